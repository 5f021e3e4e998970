//! Figures and lists are whole, and agree with the commands.

use ferrodex_core::log::record::LogRecord;
use ferrodex_store::{Database, DatabaseLocation};
use ferrodex_testkit::case;
use ferrodex_testkit::items::compaction;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::keys::{holding, issue};

wide_and_narrow!(any_thread_can_be_found, a_threads_page_has_its_charts_its_own_figures_and_every_loss);

/// Each record gets an id of its own. The rig must use SQLite.
async fn append_to_log(rig: &Rig, records: &[LogRecord]) {
    let with_new_id = |record: &LogRecord| LogRecord { id: fastrand::u64(..).to_string(), ..record.clone() };
    let records: Vec<LogRecord> = records.iter().map(with_new_id).collect();
    let mut database = Database::open(&DatabaseLocation::File(rig.home().join("ferrodex.db"))).await.unwrap();
    database.append(&records, 10_000).await.unwrap();
    database.close().await;
}

async fn any_thread_can_be_found(width: u64) {
    let rig = rig().await;
    let history = [user("Begin."), agent_message(&forged()), user("Go on.")];
    rig.caller().thread("0199aaaa-repaired-0000-0001").turn(Transport::Sse, NATIVE, &history).await.ok();
    for number in 0..35 {
        turn_in(&rig, &format!("0199bbbb-plain-0000-{number:04}"), "chat/m").await;
    }
    let Some(browser) = browse(&rig, width, "/threads").await else { return };
    assert!(!browser.sees("000-0034").await.contains("Repaired"));
    browser.click("#older").await;
    browser.counts(".threads tbody", 6).await;
    assert_eq!(browser.sees("Repaired").await.matches("Repaired").count(), 1);
    browser.fill("[name=find]", "0199AAAA").await;
    browser.counts(".threads tbody", 1).await;

    visit(&browser, &rig, "/requests").await;
    browser.fill("[name=thread]", "0199aaaa").await;
    browser.counts("tbody tr, #request-1", 1).await;
    browser.fill("[name=thread]", "plain-0000-003").await;
    browser.counts("#matches a", 5).await;
    browser.click("#matches a").await;
    browser.counts("#request-36", 1).await;
    browser.counts("tbody tr", 1).await;
}

async fn a_threads_page_has_its_charts_its_own_figures_and_every_loss(width: u64) {
    let rig = rig_with(|config| {
        config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
        config["providers"]["chat"]["contextWindow"] = 20_000.into();
    })
    .await;
    let parent = rig.caller().thread("parent");
    parent.turn(Transport::Sse, "chat/m", &[compaction(&forged()), user("Go.")]).await.ok();
    turn_in(&rig, "parent", "chat/m").await;
    let child = rig.caller().thread("child").header("x-codex-parent-thread-id", "parent");
    child.header("x-claude-code-agent-id", "explorer").turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();

    let Some(browser) = browse(&rig, width, "/threads/one?id=parent").await else { return };
    let page = browser.sees("$3.00 with its sub-agents").await;
    assert!(page.contains("compaction withheld, in 1 turn") && page.contains("of a window of 20.0k"), "{page}");
    for bars in [".turns .value", ".turns .limit", ".spend .value", ".cache .value"] {
        browser.counts(&format!("#charts {bars}"), 2).await;
    }
    assert!(browser.text_of(".spend .headline").await.starts_with("$2.00"));
    assert!(browser.text_of(".cache .headline").await.starts_with("60%"));
    browser.click(".threads tr + tr .cover").await;
    browser.sees("Sub-agent explorer").await;
    let figures = browser.text_of(".figures").await;
    assert!(figures.contains("$1.00") && !figures.contains("$3.00"), "{figures}");

    assert_eq!(rig.caller().get("/v1/models?client_version=0.200.0").await.status, 200);
    turn_in(&rig, "child", NATIVE).await;
    browser.sees("of a window of 272.0k").await;
}

#[tokio::test]
async fn the_table_of_models_starts_with_the_costliest_and_adds_up() {
    let rig = rig_with(|config| {
        for number in 0..14 {
            config["providers"]["chat"]["modelCosts"][format!("m{number}")] = a_dollar_a_turn();
        }
        config["providers"]["chat"]["modelCosts"]["dear"] = json!({"input": 50_000, "output": 0});
    })
    .await;
    for model in (0..28).map(|turn| format!("chat/m{}", turn % 14)).chain(["chat/dear".to_owned()]) {
        turn_in(&rig, "t", &model).await;
    }
    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    browser.sees("$33.00").await;
    let rows = browser.evaluate("[...document.querySelectorAll('#models tbody tr')].map((row) => row.innerText)").await;
    let rows: Vec<String> = serde_json::from_value(rows).unwrap();
    assert!(rows[0].starts_with("chat/dear") && rows[12].starts_with("3 other models"), "{rows:?}");
    let dollars = |row: &String| row.rsplit_once('$').unwrap().1.parse::<f64>().unwrap();
    assert_eq!(rows.iter().map(dollars).sum::<f64>(), 33.0);
}

#[tokio::test]
async fn each_range_has_the_figures_of_its_command_across_a_change_of_the_clocks() {
    let mut rig = idle_rig().await;
    let now = Timestamp::now();
    // Summer time began three days ago. Days are counted from 0.
    let day = TimeZone::UTC.to_datetime(now - SignedDuration::from_hours(72)).day_of_year() - 1;
    rig.env = vec![("TZ".into(), format!("AAA0BBB,{},{}", day.min(364), (day + 100) % 365))];
    rig.config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
    rig.start().await;
    turn_in(&rig, "t", "chat/m").await;
    let sample: LogRecord = serde_json::from_value(rig.logs().await.remove(0)).unwrap();
    let hours_ago = |hours| LogRecord { started_at: now - SignedDuration::from_hours(hours), ..sample.clone() };
    let records: Vec<LogRecord> = (1..32 * 24).map(hours_ago).collect();
    append_to_log(&rig, &records).await;
    rig.start().await;

    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    for range in ["today", "yesterday", "24h", "7d", "30d"] {
        case(range);
        visit(&browser, &rig, &format!("/?range={range}")).await;
        let command = browser.text_of("#command").await;
        let arguments: Vec<&str> = command.split(' ').skip(1).chain(["--json"]).collect();
        // The two are read at different moments, and an hour may end in between.
        let agree = async || {
            let turns = rig.run(&arguments).await.ok().json()["total"]["requests"].as_u64().unwrap();
            assert!(turns > 0);
            browser.text_of(".turns .headline").await.starts_with(&format!("{turns}\n"))
                && browser.text_of(".spend .headline").await.starts_with(&format!("${turns}.00"))
        };
        eventually("the page and the command to agree", agree).await;
    }
}

#[tokio::test]
async fn the_overview_sums_the_cost_of_cache_misses_by_cause() {
    let mut rig = idle_rig().await;
    rig.env.clear();
    rig.start().await;
    turn_in(&rig, "t", "chat/m").await;
    let sample = rig.logs().await.remove(0);
    let missed = |(cause, cost): (&str, f64)| {
        let mut record = sample.clone();
        record["cacheMiss"] = json!({"cause": cause, "detail": "", "tokens": 5000, "cost": cost});
        serde_json::from_value(record).unwrap()
    };
    append_to_log(&rig, &[("idle", 0.25), ("tools", 1.0), ("tools", 2.0)].map(missed)).await;
    rig.start().await;
    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    assert_eq!(browser.text_of("#cache-misses tbody tr").await, "The tools changed\t2\t10.0k\t$3.00");
    assert!(browser.text_of("#cache-misses [data-key=idle]").await.ends_with("$0.25"));
    visit(&browser, &rig, "/?range=yesterday").await;
    browser.counts("#cache-misses", 0).await;
}

#[tokio::test]
async fn a_providers_requests_include_those_that_failed_over_from_it() {
    let rig = rig_with(|config| config["combos"]["main"] = combo_of_chat_and_backup()).await;
    turn_in(&rig, "a", "backup/m").await;
    turn_in(&rig, "a", "chat/m").await;
    rig.chat.script(Answer::error(500, "Down."));
    turn_in(&rig, "b", "combo/main").await;
    let Some(browser) = browse(&rig, WIDE, "/").await else { return };
    browser.sees("Failing").await;
    browser.click("#status-chat a").await;
    browser.counts("#request-2, #request-3", 2).await;
    browser.counts("tbody tr", 2).await;
    for (target, count) in [("chat/m", 2), ("chat/other", 0), ("gem", 0)] {
        visit(&browser, &rig, &format!("/requests?target={target}")).await;
        browser.counts("tbody tr", count).await;
    }
}

#[tokio::test]
async fn the_spend_of_a_name_is_shown_once() {
    let rig = rig_with(|config| config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn()).await;
    let key = issue(&rig, "ci", &[]).await;
    holding(&rig, &key).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    rig.run(&["key", "revoke", "ci"]).await.ok();
    issue(&rig, "ci", &[]).await;
    let Some(browser) = browse(&rig, WIDE, "/keys").await else { return };
    let (active, revoked) = (browser.text_of("tbody tr").await, browser.text_of("tbody tr + tr").await);
    assert!(active.contains("Active") && active.contains("$1.00"), "{active}");
    assert!(revoked.contains("Counted with the key of this name above") && !revoked.contains('$'), "{revoked}");
}
