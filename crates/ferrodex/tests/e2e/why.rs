//! `ferrodex why`, the causes of cache misses, and that no row is lost.

use ferrodex_testkit::items::{assistant, function, tools, user, with};
use ferrodex_testkit::{Answer, Caller, Frame, Part, Transport, case, chunk};
use serde_json::{Value, json};

use crate::{rig, rig_with};

#[tokio::test]
async fn why_tells_the_rule_each_send_with_the_providers_words_and_what_was_skipped() {
    let rig = rig_with(|config| {
        let targets = ["chat", "backup"].map(|provider| json!({"provider": provider, "model": "m"}));
        config["combos"] = json!({"main": {"targets": targets}});
        config["routingRules"] = json!([{"name": "spread", "when": {"model": "gateway/*"}, "use": "combo/main"}]);
    })
    .await;
    rig.run(&["why"]).await.failed_with(&["no such turn"]);
    rig.chat.script(Answer::error(429, "Slow down, \u{1b}[31mplease."));
    rig.turn("gateway/m", &[user("Go.")]).await.ok();
    let first = rig.run(&["why", "--json"]).await.ok().json();
    rig.backup.script([Part::text("Half"), Part::Capped]);
    rig.caller().new_thread().turn(Transport::Sse, "combo/main", &[user("Go.")]).await;

    let latest = rig.run(&["why"]).await.ok().stdout;
    assert!(
        latest.contains("the output limit cut off") && latest.contains("`chat/m` was skipped: rate limited (429)"),
        "{latest}"
    );
    for id in [&first["request"]["id"].as_str().unwrap()[..16], "00000001"] {
        let told = rig.run(&["why", id]).await.ok().stdout;
        for words in [
            "The rule `spread`",
            "The combo `main` chose `chat/m`.",
            "Send 1 failed: rate limited (429), \"Slow down,",
            "send 2 to `backup/m` was answered",
            "It took ",
            "100 tokens of input (60 from the cache)",
            "Next: ferrodex status",
        ] {
            assert!(told.contains(words) && !told.contains('\u{1b}'), "{words:?} is not in {told}");
        }
    }
    rig.run(&["why", "req_none"]).await.failed_with(&["no request has the id"]);
}

#[tokio::test]
async fn the_command_that_why_names_fits_the_failure_and_holds_no_text_of_the_clients() {
    let rig = rig().await;
    for (model, answer, command) in [
        ("chat/m", Some(Answer::error(401, "Key revoked.")), "ferrodex provider test chat"),
        ("chat/m", Some(Answer::error(402, "Insufficient Balance")), "ferrodex provider balance chat"),
        ("nobody/m", None, "ferrodex route nobody/m"),
        ("nobody/$(reboot)", None, "ferrodex route MODEL"),
    ] {
        case(command);
        if let Some(answer) = answer {
            rig.chat.script(answer);
        }
        rig.turn(model, &[user("Go.")]).await.failed();
        assert_eq!(rig.run(&["why", "--json"]).await.ok().json()["command"], command);
    }
}

fn answer_with_cached(cached: u64) -> Answer {
    let usage =
        json!({"prompt_tokens": 10_000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": cached}});
    let events = [chunk(json!({"content": "ok"}), Some("stop")), json!({"choices": [], "usage": usage})];
    Answer::Frames(events.into_iter().map(Frame::Json).chain([Frame::done()]).collect())
}

#[tokio::test]
async fn each_cache_miss_has_its_cause_and_its_cost_and_usage_sums_them() {
    let mut rig = rig_with(|config| {
        let price = json!({"input": 110, "output": 0, "cacheRead": 10});
        config["providers"]["chat"]["modelCosts"] = json!({"m": price, "other": price});
        config["providers"]["chat"]["apiKeyPool"] = json!([{"key": "sk-test-chat"}, {"key": "sk-test-spare"}]);
    })
    .await;
    let history = [user("One."), assistant("Two."), user("Three."), assistant("Four."), user("Five.")];
    let request =
        |caller: &Caller, items: &[Value]| with(caller.request("chat/m", items), json!({"instructions": "Be brief."}));
    let edited =
        rig.caller().request("", &[&history[..2], &[user("Changed.")], &history[3..]].concat())["input"].take();
    let with_tool = [tools(), vec![function("lint", json!({}))]].concat();
    let cases = [
        (json!({"tools": with_tool}), "tools", "the tool `lint` was added"),
        (json!({"tools": tools()[1..]}), "tools", "a tool was removed"),
        (json!({"instructions": "Be long."}), "instructions", "changed its instructions"),
        (json!({"input": edited}), "history", "item 4 of 6, a user message, changed"),
        (json!({"model": "chat/other"}), "model", "`chat/m`"),
        (json!({}), "provider", "nothing had changed"),
        (json!({}), "account", "another key"),
    ];
    for (change, cause, detail) in cases {
        case(detail);
        let caller = rig.caller().new_thread();
        rig.chat.script(answer_with_cached(0)).script(answer_with_cached(9900));
        caller.send(Transport::Sse, request(&caller, &history[..1])).await.ok();
        caller.send(Transport::Sse, request(&caller, &history[..3])).await.ok();
        if cause == "account" {
            rig.chat.script(Answer::error(429, "Slow down."));
        }
        rig.chat.script(answer_with_cached(0));
        caller.send(Transport::Sse, with(request(&caller, &history), change)).await.ok();
        let why = rig.run(&["why", "--json"]).await.ok().json();
        let miss = &why["request"]["cacheMiss"];
        assert_eq!((&miss["cause"], &miss["tokens"]), (&json!(cause), &json!(10_000)));
        assert!(
            (miss["cost"].as_f64().unwrap() - 1.0).abs() < 1e-9 && why["sentences"].to_string().contains(detail),
            "{why}"
        );
    }
    let by_cause = rig.run(&["usage", "--json"]).await.ok().json()["cacheMisses"].take();
    assert_eq!(
        (&by_cause[0]["cause"], &by_cause[0]["requests"], &by_cause[0]["tokens"]),
        (&json!("tools"), &json!(2), &json!(20_000))
    );
    assert!(
        rig.run(&["usage"])
            .await
            .ok()
            .stdout
            .lines()
            .any(|line| line.starts_with("The tools changed") && line.contains("$2.00"))
    );
    assert_eq!(rig.run(&["usage", "--provider", "backup", "--json"]).await.ok().json()["cacheMisses"], json!([]));
    assert_eq!(rig.logs().await.iter().filter(|row| row.get("cacheMiss").is_some()).count(), 7);
}

#[tokio::test]
async fn a_turn_that_the_client_saw_complete_is_in_the_log_and_the_totals_after_a_kill() {
    let mut rig = rig().await;
    for via in Transport::ALL {
        rig.turn_via(via, "chat/m", &[user("Go.")]).await.ok();
        rig.crash_and_restart().await;
    }
    assert_eq!(rig.run(&["usage", "--json"]).await.ok().json()["total"]["input"], 300);
    assert_eq!(rig.logs().await.len(), 3);
}
