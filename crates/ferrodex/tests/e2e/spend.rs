//! Caps on spend, balances, and turns that wait for a limit to end.

use std::env;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, ClaudeCode, Codex, Purpose, Reaction, Rig, Transport, eventually};
use serde_json::{Value, json};

use crate::{idle_rig, rig_at_noon_with, rig_with};

fn plan_limit(seconds: u64) -> Answer {
    Answer::status(429, json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": seconds}}))
}

#[tokio::test]
async fn at_a_providers_cap_a_combo_moves_on_and_a_lone_model_says_how_to_lift_it() {
    let mut rig = rig_at_noon_with(|config| {
        let targets = ["chat", "backup"].map(|provider| json!({"provider": provider, "model": "m"}));
        config["combos"] = json!({"main": {"targets": targets}});
        config["providers"]["chat"]["modelCosts"] = json!({"m": {"input": 10_000, "output": 0}});
        config["spend"] = json!({"providers": {"chat": {"maxDollars": 1.5}}});
    })
    .await;
    for _ in 0..3 {
        rig.turn("combo/main", &[user("Go.")]).await.ok();
    }
    rig.crash_and_restart().await;
    let refused = rig.turn("chat/m", &[user("Go.")]).await.failed_with("config set spend.providers.chat.maxDollars");
    assert_eq!((rig.chat.sends().len(), rig.backup.sends().len(), refused.reaction()), (2, 1, Reaction::Stops));
}

#[tokio::test]
async fn a_task_and_its_sub_agents_share_one_cap() {
    let rig = rig_with(|config| config["spend"] = json!({"task": {"maxTokens": 200}})).await;
    let child = rig.caller().new_thread().header("x-codex-parent-thread-id", Rig::THREAD);
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    child.turn(Transport::Sse, "backup/m", &[user("Go.")]).await.ok();
    for caller in [rig.caller(), child] {
        caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.failed_with("this task has used 214 of 200 tokens");
    }
    rig.caller().new_thread().turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn only_the_command_asks_for_a_balance() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["deepseek"] = rig.chat.provider("sk-test-deepseek", "m");
    let reply = json!({"balance_infos": [{"currency": "CNY", "total_balance": "110.50"}]});
    rig.chat.set(|settings| settings.other_routes = [Answer::status(200, reply)].into());
    rig.start().await;
    rig.turn("deepseek/m", &[user("Go.")]).await.ok();
    assert!(rig.chat.requests(Purpose::Other).is_empty());
    assert!(rig.run(&["provider", "balance"]).await.ok().stdout.contains("110.50 CNY"));
    rig.run(&["provider", "balance", "backup"]).await.failed_with(&["no route for its balance"]);
}

#[tokio::test]
async fn a_waiting_turn_is_shown_with_its_end_lets_others_run_and_ends_at_a_stop() {
    let mut rig = rig_with(|config| config["waitForLimitMs"] = 36_000_000.into()).await;
    rig.native.script(plan_limit(18_000));
    let caller = rig.caller();
    let waiting =
        tokio::spawn(async move { caller.salvage(Transport::Sse, caller.request(NATIVE, &[user("Go.")])).await });
    let is_waiting = async || rig.run(&["status", "--json"]).await.stdout.contains("\"waitsUntil\": \"");
    eventually("the turn to wait", is_waiting).await;
    rig.caller().new_thread().turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    rig.run(&["stop"]).await.ok();
    rig.ended().await;
    assert_ne!(waiting.await.unwrap().reaction(), Reaction::Accepts);
}

/// Set `FERRODEX_LIMIT_SECONDS` to 330 or more to outlast the clients' idle timeouts.
#[tokio::test]
async fn the_real_clients_wait_out_a_limit_without_a_retry() {
    let seconds = env::var("FERRODEX_LIMIT_SECONDS").map_or(1, |seconds| seconds.parse().unwrap());
    let mut rig = rig_with(|config| config["waitForLimitMs"] = 3_600_000.into()).await;
    let (Some(codex), Some(claude)) = (Codex::set_up(&rig).await, ClaudeCode::find()) else { return };
    rig.native.script(plan_limit(seconds));
    rig.chat.script(Answer::error(429, "Slow down.").header("retry-after", &seconds.to_string()));
    let mut codex = rig.program(&codex.path);
    codex.args(Codex::EXEC).args(["-c", &format!("openai_base_url=\"{}/v1\"", rig.origin()), "-m", NATIVE, "Go."]);
    let outputs = tokio::join!(codex.output(), claude.command(&rig, "chat/m", "Go.").output());
    for output in <[_; 2]>::from(outputs).map(Result::unwrap) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    let logs = rig.logs().await;
    let waited: Vec<&Value> = logs.iter().filter(|row| row["recoveryKinds"][0] == "limit-ended").collect();
    assert!(waited.len() == 2 && logs.iter().all(|row| row["outcome"] == "completed"), "{logs:#?}");
}
