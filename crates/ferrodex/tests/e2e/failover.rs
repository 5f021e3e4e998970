//! Combos, key pools, cooldowns and retries.

use ferrodex_testkit::items::{NATIVE, agent_item, compaction_trigger, sealed_part, user};
use ferrodex_testkit::{Answer, Caller, Frame, Part, Reaction, Reply, Rig, Sent, Transport, chunk};
use serde_json::{Value, json};

use crate::keys::{a_dollar_a_turn, holding, issue};
use crate::rig_with;

const MAIN: &str = "combo/main";

/// A proxy whose combo `main` has these `provider/model` targets and `settings`.
async fn combo(ids: &[&str], mut settings: Value) -> Rig {
    let target = |id: &&str| id.split_once('/').map(|(provider, model)| json!({"provider": provider, "model": model}));
    settings["targets"] = ids.iter().filter_map(target).collect();
    rig_with(|config| config["combos"] = json!({"main": settings})).await
}

async fn pair() -> Rig {
    combo(&["chat/m", "backup/m"], json!({})).await
}

async fn plan_then_claude() -> Rig {
    combo(&[&format!("openai/{NATIVE}"), "claude/claude-sonnet-4-5"], json!({})).await
}

async fn pool(strategy: Value) -> Rig {
    let keys = ["a", "b", "c"].map(|id| json!({"id": id, "key": format!("sk-pool-{id}")}));
    rig_with(|config| {
        let chat = &mut config["providers"]["chat"];
        (chat["apiKey"], chat["apiKeyPool"], chat["apiKeyPoolStrategy"]) = (json!("sk-pool-a"), json!(keys), strategy);
    })
    .await
}

async fn ask(rig: &Rig, thread: &str, model: &str) -> Reply {
    rig.caller().thread(thread).turn(Transport::Sse, model, &[user("Go.")]).await
}

fn counts(rig: &Rig) -> [usize; 2] {
    [rig.chat.sends().len(), rig.backup.sends().len()]
}

fn keys_used(rig: &Rig) -> String {
    rig.chat.sends().iter().map(|sent| sent.header("authorization").trim_start_matches("Bearer sk-pool-")).collect()
}

fn limited(seconds: &str) -> Answer {
    Answer::error(429, "Slow down.").header("retry-after", seconds)
}

fn plan_limit(resets_at: i64) -> Answer {
    let error =
        json!({"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_at": resets_at});
    Answer::status(429, json!({"error": error}))
}

async fn reasons(rig: &mut Rig) -> Value {
    rig.logs().await.iter().map(|row| row["recoveryKinds"].clone()).collect()
}

#[tokio::test]
async fn a_target_that_fails_before_output_is_passed_over_and_put_on_cooldown() {
    let opening = || Frame::from(chunk(json!({"role": "assistant"}), None));
    let statuses = [401, 402, 403, 404, 408, 425, 429, 500, 503].map(|status| Answer::error(status, "No."));
    let inside = Answer::events([json!({"error": {"code": 502, "message": "Provider overloaded"}})]);
    for failure in statuses.into_iter().chain([inside, [opening(), Frame::Cut].into()]) {
        let rig = pair().await;
        rig.chat.always(failure.clone());
        for (thread, via) in ["one", "two", "three"].into_iter().zip(Transport::ALL) {
            assert_eq!(rig.caller().thread(thread).turn(via, MAIN, &[user("Go.")]).await.ok().text(), "ok");
        }
        assert_eq!(counts(&rig), [1, 3], "{failure:?}");
    }
}

#[tokio::test]
async fn a_fault_of_the_request_puts_nobody_on_cooldown() {
    let rig = pair().await;
    for words in ["Bad tool.", "Blocked by content_policy."] {
        rig.chat.take_sends();
        rig.chat.always(Answer::error(400, words));
        assert_eq!(ask(&rig, "one", MAIN).await.failed_with(words).reaction(), Reaction::Stops);
    }
    assert_eq!(counts(&rig), [1, 0]);

    let overflow = Answer::error(400, "This model's maximum context length is 8 tokens.");
    rig.chat.script(overflow.clone()).always(Answer::text("ok"));
    ask(&rig, "long", MAIN).await.ok();
    ask(&rig, "short", MAIN).await.ok();
    assert_eq!(counts(&rig), [3, 1]);
    rig.chat.script(overflow.clone());
    rig.backup.script(overflow);
    assert_eq!(ask(&rig, "longer", MAIN).await.reaction(), Reaction::Compacts);
}

#[tokio::test]
async fn after_output_the_turn_fails_and_the_clients_retry_goes_elsewhere() {
    let mut rig = pair().await;
    rig.chat.script([Part::text("half"), Part::Frame(Frame::Cut)]);
    assert_eq!(ask(&rig, "one", MAIN).await.failed().reaction(), Reaction::Retries);
    assert_eq!(counts(&rig), [1, 0]);
    ask(&rig, "one", MAIN).await.ok();
    assert_eq!(counts(&rig), [1, 1]);
    assert_eq!(rig.logs().await[0]["withheld"], "output-sent");
}

#[tokio::test]
async fn a_moved_thread_stays_and_new_ones_go_back() {
    let rig = pair().await;
    rig.chat.script(limited("0"));
    for thread in ["moved", "moved", "new"] {
        ask(&rig, thread, MAIN).await.ok();
    }
    assert_eq!(counts(&rig), [2, 2]);
}

#[tokio::test]
async fn round_robin_shares_out_threads_by_weight_with_the_combos_effort() {
    let targets = json!([{"provider": "gateway", "model": "m", "weight": 3}, {"provider": "backup", "model": "m"}]);
    let main = json!({"strategy": "round-robin", "alias": "daily", "targets": targets,
                      "defaultEffort": "low", "defaultEffortMode": "force"});
    let rig = rig_with(|config| config["combos"] = json!({"main": main})).await;
    for thread in ["a", "b", "c", "d", "c", "c"] {
        ask(&rig, thread, "daily").await.ok();
    }
    assert_eq!([rig.gateway.sends().len(), rig.backup.sends().len()], [3, 3]);
    assert_eq!(rig.gateway.last().body["reasoning"]["effort"], "low");
}

#[tokio::test]
async fn when_everything_is_on_cooldown_the_client_learns_until_when() {
    for (seconds, reaction) in [("50", Reaction::Retries), ("5000", Reaction::Stops)] {
        let rig = pair().await;
        rig.chat.always(limited("9000"));
        rig.backup.always(limited(seconds));
        for _ in 0..2 {
            let reply = ask(&rig, "one", MAIN).await.failed_with("backup: Slow down.");
            let reply = reply.failed_with("`chat/m` failed too: Slow down.");
            assert_eq!(reply.failed_with("Every target is on cooldown, the first until ").reaction(), reaction);
        }
        assert_eq!(counts(&rig), [1, 1]);
    }
}

#[tokio::test]
async fn an_estimated_cooldown_never_shuts_a_thread_out() {
    let rig = pair().await;
    rig.chat.script(Answer::error(503, "Down."));
    rig.backup.script(Answer::error(401, "Wrong key."));
    assert_eq!(ask(&rig, "one", MAIN).await.failed_with("Wrong key.").reaction(), Reaction::Retries);
    ask(&rig, "one", MAIN).await.ok();

    rig.chat.script(limited("9000"));
    ask(&rig, "one", "chat/m").await.failed();
    ask(&rig, "one", "chat/m").await.ok();
}

#[tokio::test]
async fn a_combo_may_wait_for_a_cooldown_to_end() {
    let mut rig = combo(&["chat/m", "backup/m"], json!({"waitForCooldownMs": 5000})).await;
    rig.chat.script(limited("9000"));
    rig.backup.script(limited("1"));
    ask(&rig, "one", MAIN).await.ok();
    assert_eq!(reasons(&mut rig).await, json!([["next-target", "cooldown-over"]]));
}

#[tokio::test]
async fn the_budget_bounds_a_request_and_its_retry_goes_on_from_there() {
    let targets = ["m1", "m2", "m3"].map(|model| json!({"provider": "chat", "model": model}));
    let mut rig = rig_with(|config| {
        (config["sendBudget"], config["combos"]) = (2.into(), json!({"main": {"targets": targets}}));
    })
    .await;
    rig.chat.script(Answer::error(404, "No such model.")).script(Answer::error(404, "No such model."));
    assert_eq!(ask(&rig, "one", MAIN).await.failed().reaction(), Reaction::Retries);
    ask(&rig, "one", MAIN).await.ok();
    assert_eq!(rig.chat.sends().iter().map(|sent| &sent.body["model"]).collect::<Vec<_>>(), ["m1", "m2", "m3"]);
    assert_eq!(rig.logs().await[0]["withheld"], "budget-spent");
}

#[tokio::test]
async fn a_pool_moves_on_from_a_limited_or_dead_key_but_not_from_a_dead_server() {
    let rig = pool(Value::Null).await;
    rig.chat.script(Answer::error(503, "Down."));
    ask(&rig, "one", "chat/m").await.failed_with("Down.");
    assert_eq!(keys_used(&rig), "a");

    let rig = pool(Value::Null).await;
    rig.chat.script(Answer::error(429, "Please try again in 20m.")).script(Answer::error(402, "Insufficient Balance"));
    for (thread, model) in [("one", "chat/m"), ("two", "chat/m"), ("three", "chat/other")] {
        ask(&rig, thread, model).await.ok();
    }
    assert_eq!(keys_used(&rig), "abcca");
}

#[tokio::test]
async fn a_thread_keeps_its_key_while_a_pool_goes_round() {
    let rig = pool("round-robin".into()).await;
    for thread in ["1", "2", "2", "3", "1", "4"] {
        ask(&rig, thread, "chat/m").await.ok();
    }
    assert_eq!(keys_used(&rig), "abbcaa");
}

#[tokio::test]
async fn a_quota_pool_takes_the_key_with_most_left() {
    let rig = pool("quota".into()).await;
    rig.chat.answer_with(|sent| {
        let left = if sent.header("authorization").ends_with('b') { "90" } else { "10" };
        Answer::status(200, json!({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}))
            .header("x-ratelimit-limit-requests", "100")
            .header("x-ratelimit-remaining-requests", left)
            .header("x-ratelimit-reset-requests", "1h")
    });
    for thread in ["1", "2", "3", "4"] {
        ask(&rig, thread, "chat/m").await.ok();
    }
    assert_eq!(keys_used(&rig), "abcb");
}

#[tokio::test]
async fn a_thread_outlasts_the_plans_limit_and_returns_with_its_reasoning() {
    for via in Transport::STREAMS {
        let rig = plan_then_claude().await;
        let thought = || [Part::think("plan"), Part::call("exec_command", json!({"cmd": "ls"}))];
        rig.native.script(thought()).script(plan_limit(1));
        rig.claude.script(thought());
        let mut history = vec![user("Go.")];
        for _ in 0..3 {
            history = rig.turn_via(via, MAIN, &history).await.ok().after(&history);
        }
        assert_eq!([rig.native.sends().len(), rig.claude.sends().len()], [3, 1]);
        assert_eq!(rig.native.last().blobs(), rig.native.issued());
        assert!(!rig.claude.last().holds(&rig.native.issued()[0]));
        assert_eq!(rig.claude.last().header("chatgpt-account-id"), "");
        rig.native.assert_refused_nothing();
        rig.claude.assert_refused_nothing();
    }
}

#[tokio::test]
async fn the_plan_is_on_cooldown_until_its_reset_for_that_account_alone() {
    let rig = plan_then_claude().await;
    let reset = jiff::Timestamp::now().as_second() + 7200;
    rig.native.script(plan_limit(reset));
    for thread in ["one", "two"] {
        ask(&rig, thread, MAIN).await.ok();
    }
    let until = rig.caller().get("/healthz").await.json()["providers"][1]["rests"][0]["until"].take();
    assert_eq!(until, json!(jiff::Timestamp::from_second(reset).unwrap()));
    rig.caller().account("acct-b").thread("three").turn(Transport::Sse, MAIN, &[user("Go.")]).await.ok();
    assert_eq!([rig.native.sends().len(), rig.claude.sends().len()], [2, 2]);
}

/// The members of a ChatGPT workspace all send its id as their account.
#[tokio::test]
async fn one_members_plan_limit_moves_no_colleague() {
    let rig = plan_then_claude().await;
    let [a, b] = [issue(&rig, "a", &[]).await, issue(&rig, "b", &[]).await].map(|key| holding(&rig, &key));
    rig.native.script(plan_limit(jiff::Timestamp::now().as_second() + 7200));
    for (member, sends) in [(&a, [1, 1]), (&b, [2, 1]), (&a, [2, 2])] {
        member.turn(Transport::Sse, MAIN, &[user("Go.")]).await.ok();
        assert_eq!([rig.native.sends().len(), rig.claude.sends().len()], sends);
    }
}

#[tokio::test]
async fn a_thread_of_the_same_id_under_another_key_has_its_own_target() {
    let rig = combo(&["chat/m", "backup/m"], json!({"strategy": "round-robin"})).await;
    let [a, b] = [issue(&rig, "a", &[]).await, issue(&rig, "b", &[]).await].map(|key| holding(&rig, &key));
    for member in [&a, &b, &b] {
        member.turn(Transport::Sse, MAIN, &[user("Go.")]).await.ok();
    }
    assert_eq!(counts(&rig), [1, 2]);
}

#[tokio::test]
async fn an_expired_login_goes_to_codex_and_spends_no_key() {
    let rig = plan_then_claude().await;
    rig.native.always(Answer::error(401, "Your authentication token has expired."));
    for via in [Transport::Sse, Transport::Ws, Transport::Sse] {
        assert_eq!(rig.turn_via(via, MAIN, &[user("Go.")]).await.reaction(), Reaction::RefreshesLogin);
    }
    assert!(rig.claude.sends().is_empty());
}

fn child(rig: &Rig, kind: &str) -> Caller {
    rig.caller().thread(kind).header("x-openai-subagent", kind).header("x-codex-parent-thread-id", Rig::THREAD)
}

#[tokio::test]
async fn only_a_sub_agent_falls_back_and_only_to_a_model_that_can_read_its_task() {
    let rig = rig_with(|config| {
        config["subagentModelFallback"] = json!(["nobody/m", "backup/m"]);
        config["subagentModelFallbackByModel"] = json!({NATIVE: ["chat/m"]});
    })
    .await;
    rig.native.always(plan_limit(1));
    rig.chat.always(Answer::error(503, "Down."));
    child(&rig, "collab_spawn").turn(Transport::Ws, NATIVE, &[user("Go.")]).await.ok();
    assert_eq!(counts(&rig), [1, 1]);

    rig.native.always(plan_limit(jiff::Timestamp::now().as_second() + 7200));
    let sealed = [agent_item("NEW_TASK", &[sealed_part(&rig.native.mint(Rig::ACCOUNT))])];
    let reply = child(&rig, "collab_spawn").turn(Transport::Sse, NATIVE, &sealed).await;
    assert_eq!(reply.failed_with("unreadable_encrypted_agent_task").reaction(), Reaction::ShowsPlanLimit);
    for caller in [rig.caller(), child(&rig, "guardian")] {
        assert_eq!(caller.turn(Transport::Sse, NATIVE, &[user("Go.")]).await.reaction(), Reaction::ShowsPlanLimit);
    }
    assert_eq!(counts(&rig), [1, 1]);
}

#[tokio::test]
async fn retries_count_their_own_attempts_and_an_empty_balance_gets_none() {
    let mut rig = rig_with(|config| {
        config["providers"]["chat"]["retryOn429"] = json!({"attempts": 2, "intervalMs": 1, "maxIntervalMs": 150});
        config["providers"]["chat"]["transientRetryOn5xx"] = json!({"attempts": 2});
    })
    .await;
    rig.chat.script(limited("9000")).script(Answer::error(500, "Oops."));
    rig.turn_via(Transport::Ws, "chat/m", &[user("Go.")]).await.ok();
    for failure in [limited("0"), Answer::error(500, "Oops."), Answer::error(429, "insufficient_quota")] {
        rig.chat.always(failure);
        ask(&rig, "one", "chat/m").await.failed();
    }
    let (limit, fault) = ("rate-limit-retry", "transient-retry");
    assert_eq!(reasons(&mut rig).await, json!([[limit, fault], [limit, limit], [fault], []]));
    assert!(rig.logs().await[0]["sends"][1]["atMs"].as_u64() >= Some(150));
}

#[tokio::test]
async fn an_empty_reply_is_asked_for_once_more_and_then_fails() {
    let rig = crate::rig().await;
    for (model, upstream, empty) in [("chat/m", &rig.chat, vec![Part::text("\n\n")]), (NATIVE, &rig.native, vec![])] {
        upstream.script(Answer::Parts(empty.clone()));
        assert_eq!(ask(&rig, "one", model).await.ok().text(), "ok");
        upstream.always(Answer::Parts(empty));
        ask(&rig, "one", model).await.failed_with("no text and no tool call");
        assert_eq!(upstream.sends().len(), 4);
    }
}

#[tokio::test]
async fn a_reply_that_was_asked_for_twice_costs_twice() {
    let mut rig = rig_with(|config| {
        config["emptyCompletionRetry"] = true.into();
        config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
    })
    .await;
    rig.chat.script(Answer::Parts(Vec::new()));
    ask(&rig, "one", "chat/m").await.ok();
    let row = rig.logs().await.remove(0);
    assert_eq!(json!([row["sendCount"], row["usage"]["input"], row["cost"]]), json!([2, 200, 2.0]));
}

#[tokio::test]
async fn pacing_spreads_out_the_starts() {
    let pacing = json!({"enabled": true, "requestsPerMinute": 600, "minIntervalMs": 20});
    let rig = rig_with(|config| config["providers"]["chat"]["requestPacing"] = pacing).await;
    let began = std::time::Instant::now();
    let replies = tokio::join!(ask(&rig, "1", "chat/m"), ask(&rig, "2", "chat/m"), ask(&rig, "3", "chat/m"));
    <[Reply; 3]>::from(replies).into_iter().for_each(|reply| _ = reply.ok());
    assert!(began.elapsed().as_millis() >= 200);
}

#[tokio::test]
async fn blocked_and_shadow_models_are_replaced() {
    let rig = rig_with(|config| {
        config["blockedModelRedirects"] = json!({"old": "new", "gpt-5.4": "backup/m", "gone/m": "backup/m"});
        config["shadowCallIntercept"] = json!({"enabled": true, "model": "chat/small"});
        config["combos"] = json!({"main": {"targets": [{"provider": "chat", "model": "old"}]}});
    })
    .await;
    for model in ["chat/old", MAIN, "gpt-5.6-luna", "gpt-5.4", "openai/gpt-5.4", "gone/m"] {
        ask(&rig, "one", model).await.ok();
    }
    assert_eq!(rig.chat.sends().iter().map(|sent| &sent.body["model"]).collect::<Vec<_>>(), ["new", "new", "small"]);
    assert_eq!((counts(&rig), rig.native.sends().len()), ([3, 3], 0));
}

async fn compact(rig: &Rig, model: &str, trigger: &str) -> Vec<Value> {
    let metadata = json!({"request_kind": "compaction", "compaction": {"trigger": trigger}});
    let caller = rig.caller().header("x-codex-turn-metadata", &metadata.to_string());
    caller.turn(Transport::Sse, model, &[user("Go."), compaction_trigger()]).await.ok().items()
}

#[tokio::test]
async fn compaction_goes_to_the_summariser_in_a_form_that_the_threads_model_reads() {
    let rig = rig_with(|config| config["compactionRouting"] = json!({"model": NATIVE, "reasoningEffort": "low"})).await;
    compact(&rig, "chat/m", "auto").await;
    assert!(rig.native.sends().is_empty());

    rig.native.script(Answer::text("What came before."));
    let history = [compact(&rig, "chat/m", "manual").await, vec![user("Go on.")]].concat();
    assert_eq!(rig.native.last().body["reasoning"]["effort"], "low");
    rig.turn("chat/m", &history).await.ok();
    assert!(rig.chat.last().holds("What came before."));

    compact(&rig, "gpt-5.4", "manual").await;
    let is_native_compaction = |sent: Sent| sent.body["model"] == NATIVE && sent.items("compaction_trigger").len() == 1;
    assert!(is_native_compaction(rig.native.last()));
}

#[tokio::test]
async fn status_and_the_log_show_each_key_and_what_it_said_without_the_key() {
    let mut rig = pool(Value::Null).await;
    rig.chat.script(Answer::error(401, "Incorrect API key: sk-pool-a"));
    ask(&rig, "one", "chat/m").await.ok();

    let rows = rig.run(&["status", "--json"]).await.ok().json()["providers"].take();
    let brief = |row: &Value| json!([row["key"], row["state"], row["successes"], row["failures"]]);
    assert_eq!([brief(&rows[0]), brief(&rows[1])], [json!(["a", "resting", 0, 1]), json!(["b", "healthy", 1, 0])]);
    let shown = rig.run(&["status"]).await.ok().stdout;
    assert!(
        shown.contains("on cooldown (all back in 9 min)") && shown.contains("Incorrect API key: [redacted]"),
        "{shown}"
    );

    let row = rig.logs().await.remove(0);
    assert_eq!(row["sends"][0]["error"]["message"], "Incorrect API key: [redacted]");
    assert_eq!((&row["sends"][1]["reason"], &row["sends"][1]["key"]), (&json!("next-key"), &json!("b")));
    assert!(!format!("{rows}{shown}{row}{}", rig.printed()).contains("sk-pool"));
}

#[tokio::test]
async fn when_every_target_is_limited_for_long_the_client_stops_and_learns_the_earliest_end() {
    let rig = combo(&["chat/m", "backup/m"], json!({"cooldownMs": 600_000})).await;
    rig.chat.always(Answer::error(429, "Slow down."));
    rig.backup.always(Answer::error(429, "Slow down."));
    assert_eq!(ask(&rig, "one", MAIN).await.reaction(), Reaction::Stops);

    let rig = pair().await;
    rig.chat.always(limited("300"));
    rig.backup.always(limited("600"));
    let request = json!({"model": MAIN, "messages": [{"role": "user", "content": "Go."}]});
    let reply = Caller::bare(rig.origin()).post("/v1/chat/completions", request.to_string()).await;
    let wait: u64 = reply.header("retry-after").parse().unwrap();
    assert!((290..=300).contains(&wait), "{wait}");
}
