//! `ferrodex provider test --full`, and the faults of real providers that take a whole turn to show.

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Part, Reaction, Route, Sent, Transport, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

/// A model that does all that the test asks.
fn capable(sent: &Sent) -> Answer {
    if sent.holds("Call code_word") && !sent.holds("marble") {
        let call = |city| Part::call("code_word", json!({"city": city}));
        return [Part::think("Both at once."), call("Oslo"), call("Lima")].into();
    }
    Answer::text(if sent.holds("sum of 2") { r#"{"sum": 5}"# } else { "red marble violet" })
}

fn row<'a>(report: &'a Value, subject: &str) -> &'a Value {
    report["findings"].as_array().unwrap().iter().find(|finding| finding["subject"] == subject).unwrap()
}

#[tokio::test]
async fn the_full_test_passes_each_protocol_and_names_the_step_that_a_fault_breaks() {
    for route in Route::ROUTED {
        case(route);
        let rig = idle_rig().await;
        let (provider, _) = route.model().split_once('/').unwrap();
        let command = ["provider", "test", provider, "--full", "--json"];
        rig.upstream(route).answer_with(capable);
        let output = rig.run(&command).await.ok();
        let report = output.json();
        for step in ["text", "stream", "parallel calls", "call results", "reasoning replayed", "image", "compaction"] {
            assert_eq!(row(&report, step)["level"], "ok", "{report:#}");
        }
        assert_eq!(rig.upstream(route).take_sends().len(), 10);
        assert!(output.stderr.contains("at most"));
        rig.upstream(route).assert_refused_nothing();

        rig.upstream(route).answer_with(move |sent| match sent.holds("iVBORw0KGgo") {
            true => Answer::error(400, &format!("No pictures for sk-test-{provider}.")),
            false if sent.holds("Call code_word") => Answer::text("I would rather not."),
            false if sent.holds("Which colour") => Answer::text("I see nothing."),
            false => capable(sent),
        });
        let output = rig.run(&command).await.failed_with(&[]);
        let report = output.json();
        assert_eq!(row(&report, "parallel calls")["level"], "fail");
        assert!(row(&report, "image")["message"].as_str().unwrap().contains("No pictures"), "{report:#}");
        assert!(!output.printed().contains("sk-test"));
    }
}

#[tokio::test]
async fn the_full_test_states_its_cost_first_and_stops_at_a_refused_key() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["modelCosts"] = json!({"m": {"input": 10, "output": 0}});
    rig.write_config();
    rig.chat.always(Answer::error(401, "Who are you?"));
    rig.run(&["provider", "test", "chat", "--full"]).await.failed_with(&["at most $1.20", "Who are you?", "fix:"]);
    assert_eq!(rig.chat.sends().len(), 1);
}

#[tokio::test]
async fn codex_is_told_to_stop_at_a_safety_filter() {
    let rig = rig().await;
    for route in Route::ALL {
        case(route);
        rig.upstream(route).script([Part::text("I"), Part::Filtered]);
        let reply = rig.turn(route.model(), &[user("Go.")]).await.failed_with("safety filter");
        assert_eq!(reply.reaction(), Reaction::Stops);
    }
}

#[tokio::test]
async fn a_malformed_call_is_asked_for_again_and_starts_no_cooldown() {
    let rig = rig().await;
    let malformed = || Answer::events([json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})]);
    rig.gemini.script(malformed());
    rig.turn(Route::Gemini.model(), &[user("Go.")]).await.ok();
    rig.gemini.script(malformed()).script(malformed());
    rig.turn(Route::Gemini.model(), &[user("Go.")]).await.failed_with("MALFORMED");
    let health = rig.caller().get("/healthz").await.json();
    assert!(health["providers"].as_array().unwrap().iter().all(|key| key["rests"] == json!([])), "{health}");
}

#[tokio::test]
async fn the_tier_that_served_a_request_and_its_size_decide_its_price() {
    let long = json!({"above": 1_500_000, "input": 5, "output": 0});
    let prices = json!({"m": {"input": 2, "tiers": [long]}, "m--flex": {"input": 1}, "m--fast": {"input": 4}});
    let mut rig = rig_with(|config| config["providers"]["chat"]["modelCosts"] = prices).await;
    for (tier, millions) in [("default", 1), ("flex", 1), ("priority", 1), ("default", 2)] {
        let choices = json!([{"delta": {"content": "a"}, "finish_reason": "stop"}]);
        let usage = json!({"prompt_tokens": millions * 1_000_000});
        rig.chat.script(Answer::events([json!({"choices": choices, "usage": usage, "service_tier": tier})]));
        rig.turn_via(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    }
    assert_eq!(rig.logs().await.iter().map(|row| row["cost"].clone()).collect::<Vec<_>>(), [2.0, 1.0, 4.0, 10.0]);
}

#[tokio::test]
async fn the_full_test_warns_of_a_provider_that_reports_no_tokens() {
    let rig = idle_rig().await;
    rig.chat.always(Answer::events([json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]})]));
    let report = rig.run(&["provider", "test", "chat", "--full", "--json"]).await.json();
    assert_eq!(row(&report, "stream")["message"], "it reports no token counts, so costs are estimates");
}
