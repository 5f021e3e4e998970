//! The reports of past turns: `logs`, `usage`, `custody` and `/metrics`.

use std::fs;
use std::process::Stdio;

use ferrodex_testkit::items::{NATIVE, agent_message, forged, user};
use ferrodex_testkit::{Answer, Rig, Transport, finish, skip, within};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{idle_rig, rig, rig_with};

/// Returns a history with an opaque value that the upstream will refuse.
fn history_with_forged_value() -> [Value; 3] {
    [user("Begin."), agent_message(&forged()), user("Go on.")]
}

/// The cost of one turn of `chat/m`: 40 uncached tokens at $10 a million, 60 cached at $1 and 7 output at $100.
const CHAT_COST: f64 = 0.001_16;

async fn priced_rig() -> Rig {
    let price = json!({"m": {"input": 10, "output": 100, "cacheRead": 1}});
    rig_with(|config| config["providers"]["chat"]["modelCosts"] = price).await
}

async fn stdout_of(rig: &Rig, arguments: &[&str]) -> String {
    rig.run(arguments).await.ok().stdout
}

#[tokio::test]
async fn a_fresh_home_has_empty_reports_and_gets_no_database() {
    let rig = idle_rig().await;
    assert_eq!(rig.run(&["logs", "--json"]).await.ok().json(), json!([]));
    assert!(stdout_of(&rig, &["usage"]).await.starts_with("No usage since"));
    assert_eq!(stdout_of(&rig, &["custody", "show"]).await, "The ledger is empty.\n");
    assert_eq!(stdout_of(&rig, &["custody", "forget"]).await, "There were no marks to lift.\n");
    rig.run(&["logs", "req_x"]).await.failed_with(&["no request has the id req_x"]);
    rig.run(&["usage", "--since", "soon"]).await.failed_with(&["7d"]);
    assert!(!rig.home().join("ferrodex.db").exists());
}

#[tokio::test]
async fn the_log_is_filtered_and_shows_one_request_send_by_send() {
    let mut rig = rig().await;
    rig.chat.script(Answer::error(401, "Bad key sk-test-chat \u{1b}[2J"));
    rig.turn("chat/m", &[user("One.")]).await;
    rig.turn(NATIVE, &history_with_forged_value()).await.ok();
    rig.caller().thread("other").turn(Transport::Sse, "backup/org/m", &[user("Three.")]).await.ok();
    let ids: Vec<Value> = rig.logs().await.iter().map(|row| row["id"].clone()).collect();

    for (filter, wanted) in [
        (&["--failed"][..], &ids[..1]),
        (&["--resent"], &ids[1..2]),
        (&["--provider", "openai", "--since", "1h"], &ids[1..2]),
        (&["--model", "chat/m"], &ids[..1]),
        (&["--model", "org/m"], &ids[2..]),
        (&["--thread", "other"], &ids[2..]),
        (&["-n", "2"], &ids[1..]),
        (&["--until", "1h"], &[]),
    ] {
        let rows = rig.run(&[&["logs", "--json"], filter].concat()).await.ok().json();
        assert!(rows.as_array().unwrap().iter().map(|row| &row["id"]).eq(wanted), "{filter:?}: {rows}");
    }
    let table = stdout_of(&rig, &["logs"]).await;
    assert!(table.contains("not authorised") && table.contains("repaired"), "{table}");
    let failed = stdout_of(&rig, &["logs", ids[0].as_str().unwrap()]).await;
    assert!(failed.contains("Bad key") && !failed.contains('\u{1b}') && !failed.contains("sk-test-chat"), "{failed}");
    let repaired = stdout_of(&rig, &["logs", &ids[1].as_str().unwrap()[..16]]).await;
    for phrase in ["Send 2", "could not be decrypted", "1 value marked as refused", "Changed: message part withheld"] {
        assert!(repaired.contains(phrase), "{phrase}: {repaired}");
    }
}

#[tokio::test]
async fn following_prints_each_request_once_as_it_ends() {
    let rig = rig().await;
    let mut follower = rig.command(&["logs", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for model in ["chat/m", "backup/m"] {
        rig.turn(model, &[user("Hello.")]).await.ok();
        let line = within("a row", lines.next_line()).await.unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["requestedModel"], model);
    }
}

#[tokio::test]
async fn usage_outlives_the_log_and_never_takes_an_unknown_price_for_zero() {
    let mut rig = priced_rig().await;
    rig.stop().await;
    rig.config["logMaxRows"] = 1.into();
    rig.start().await;
    for model in ["chat/m", "chat/m", "backup/m", NATIVE] {
        rig.caller().thread("=1+1,\"x\"").turn(Transport::Sse, model, &[user("Hello.")]).await.ok();
    }
    assert_eq!(rig.logs().await.len(), 1);

    let usage = rig.run(&["usage", "--by", "provider", "--json"]).await.ok().json();
    let row =
        |group: &Value| json!([group["provider"], group["cost"], group["unpricedRequests"], group["planRequests"]]);
    let rows: Value = usage["groups"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, json!([["backup", null, 1, 0], ["chat", 2.0 * CHAT_COST, 0, 0], ["openai", null, 0, 1]]));
    let total =
        ["requests", "input", "cached", "output", "reasoning", "cacheHitRate"].map(|name| &usage["total"][name]);
    assert_eq!(json!(total), json!([4, 400, 240, 28, 12, 0.6]));

    let table = stdout_of(&rig, &["usage", "--by", "day,model"]).await;
    assert!(table.contains("$0.0023 + unknown") && table.contains("5-hour limit: 12% used, resets in"), "{table}");
    let csv = stdout_of(&rig, &["usage", "--by", "thread,model", "--csv"]).await;
    assert_eq!(csv.lines().nth(1).unwrap(), r#""'=1+1,""x""","backup/m",1,0,1,0,100,60,0,7,3,0.6,unknown,1,0"#);
}

#[tokio::test]
async fn plan_windows_are_read_from_headers_and_from_socket_events() {
    let mut rig = rig().await;
    for transport in Transport::STREAMS {
        rig.turn_via(transport, NATIVE, &[user("Hello.")]).await.ok();
    }
    let windows: Vec<Value> = rig.logs().await.iter().map(|row| row["plan"]["windows"].clone()).collect();
    let window = json!([{"minutes": 300, "usedPercent": 12.5, "resetsAt": "2100-01-01T00:00:00Z"}]);
    assert_eq!(windows, [window.clone(), window]);
}

#[tokio::test]
async fn an_exhausted_plan_is_shown_even_though_another_model_answered() {
    let targets = json!([{"provider": "openai", "model": NATIVE}, {"provider": "chat", "model": "m"}]);
    let mut rig = rig_with(|config| config["combos"] = json!({"main": {"targets": targets}})).await;
    let limit = Answer::status(429, json!({"error": {"type": "usage_limit_reached", "message": "Used up."}}));
    rig.native.script(
        limit.header("x-codex-secondary-used-percent", "100").header("x-codex-secondary-window-minutes", "10080"),
    );
    rig.turn("combo/main", &[user("Hello.")]).await.ok();
    assert_eq!(rig.logs().await[0]["provider"], "chat");
    assert!(stdout_of(&rig, &["usage"]).await.contains("100%"));
}

#[tokio::test]
async fn a_mark_is_shown_and_a_running_proxy_notices_its_removal() {
    let rig = rig().await;
    let history = history_with_forged_value();
    for _ in 0..2 {
        rig.turn(NATIVE, &history).await.ok();
    }
    assert_eq!(rig.native.sends().len(), 3);
    let shown = rig.run(&["custody", "show", Rig::THREAD, "--json"]).await.ok().json();
    assert_eq!(json!([shown["marks"][0]["slot"], shown["marks"][0]["stands"]]), json!(["part", true]));
    assert!(stdout_of(&rig, &["custody", "show"]).await.contains("left out of"));
    rig.run(&["custody", "show", "other"]).await.failed_with(&["no thread `other`"]);

    assert_eq!(stdout_of(&rig, &["custody", "forget"]).await, "Lifted 1 mark.\n");
    rig.turn(NATIVE, &history).await.ok();
    assert_eq!(rig.native.sends().len(), 5);
}

#[tokio::test]
async fn with_a_corrupt_database_turns_continue_and_every_report_shows_the_error() {
    let mut rig = idle_rig().await;
    let file = rig.home().join("ferrodex.db");
    let garbage = "garbage ".repeat(1000);
    fs::write(&file, &garbage).unwrap();
    rig.start().await;
    let history = history_with_forged_value();
    for _ in 0..2 {
        rig.turn(NATIVE, &history).await.ok();
    }
    assert_eq!(rig.native.sends().len(), 3, "the mark holds from memory");
    assert_eq!(rig.caller().get("/healthz").await.json()["store"]["ok"], false);
    assert!(rig.caller().get("/metrics").await.body.contains("\nferrodex_store_up 0\n"));
    assert!(rig.caller().get("/").await.body.contains("file is not a database"));
    rig.run(&["logs"]).await.failed_with(&["ferrodex.db", "not a database"]);
    rig.stop().await;
    assert_eq!(rig.printed().matches("not a database").count(), 1, "{}", rig.printed());
    assert_eq!(fs::read_to_string(file).unwrap(), garbage);
}

#[tokio::test]
async fn metrics_count_what_happened_within_bounded_labels_and_pass_promtool() {
    let rig = priced_rig().await;
    let caller = rig.caller();
    for (model, history) in
        [(NATIVE, &history_with_forged_value()[..]), ("chat/m", &[user("Hello.")]), ("backup/a\"b\\c", &[user("Hi.")])]
    {
        caller.turn(Transport::Sse, model, history).await.ok();
    }
    for number in 0..100 {
        caller.turn(Transport::Sse, &format!("backup/m{number}"), &[user("Hello.")]).await.ok();
    }
    let page = caller.get("/metrics").await.body;
    for line in [
        r#"ferrodex_requests_total{provider="chat",model="m",outcome="completed"} 1"#,
        r#"ferrodex_requests_total{provider="backup",model="(other)",outcome="completed"} 3"#,
        r#"ferrodex_sends_total{provider="openai",reason="first",outcome="failed"} 1"#,
        r#"ferrodex_repairs_total{provider="openai",reason="opaque-blob-rejection",outcome="completed"} 1"#,
        r#"ferrodex_tokens_total{provider="chat",model="m",kind="cached"} 60"#,
        r#"ferrodex_cost_dollars_total{provider="chat",model="m"} 0.00116"#,
        r#"ferrodex_first_token_seconds_count{provider="backup"} 101"#,
        r#"ferrodex_added_seconds_bucket{le="+Inf"} 103"#,
        "ferrodex_store_up 1",
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line} is not in:\n{page}");
    }

    let Ok(promtool) = which::which("promtool") else { return skip("promtool") };
    let file = rig.dir().join("metrics");
    // promtool reads only the older text format, in which a counter is declared with the `_total` of its samples.
    let mut older_format = page.clone();
    for counter in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")) {
        older_format = older_format.replace(&format!(" {counter} "), &format!(" {counter}_total "));
    }
    assert!(page.ends_with("# EOF\n"));
    fs::write(&file, older_format).unwrap();
    finish(rig.program(promtool).args(["check", "metrics"]).stdin(fs::File::open(file).unwrap())).await.ok();
}
