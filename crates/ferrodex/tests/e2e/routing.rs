//! Rules, fences, a combo's choice, and the commands that explain and import them.

use std::fs;

use ferrodex_testkit::items::{NATIVE, PIXEL, assistant, compaction_trigger, image_part, shown, user};
use ferrodex_testkit::{Answer, Caller, ClaudeCode, Codex, Purpose, Rig, Transport, case, finish};
use serde_json::{Value, json};

use crate::{idle_rig, rig_with};

fn both_targets() -> Value {
    json!([{"provider": "chat", "model": "m"}, {"provider": "backup", "model": "m"}])
}

fn in_repository(caller: Caller, remote: &str) -> Caller {
    let workspaces = json!({"/src/app": {"associated_remote_urls": {"origin": remote}}});
    caller.header("x-codex-turn-metadata", &json!({"workspaces": workspaces}).to_string())
}

#[tokio::test]
async fn a_thread_that_a_rule_moved_stays_moved_through_a_restart_and_the_log_names_the_rule() {
    let rule = json!({"name": "pictures", "when": {"hasImage": true}, "use": "backup/m"});
    let mut rig = rig_with(|config| config["routingRules"] = json!([rule])).await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    rig.turn("chat/m", &[shown([image_part(PIXEL)])]).await.ok();
    rig.crash_and_restart().await;
    rig.turn("chat/m", &[user("A summary, with no image.")]).await.ok();
    rig.caller().new_thread().turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    let rows: Vec<_> = rig.logs().await.iter().map(|row| json!([row["provider"], row["rules"][0]])).collect();
    assert_eq!(json!(rows), json!([["chat", null], ["backup", "pictures"], ["backup", "pictures"], ["chat", null]]));
}

#[tokio::test]
async fn no_kind_of_send_crosses_a_fence() {
    let mut rig = rig_with(|config| {
        config["fences"] = json!([{"project": "git.example/acme/*", "allow": ["chat"]}]);
        config["combos"] = json!({"main": {"targets": both_targets()}});
        config["subagentModelFallback"] = json!(["backup/m"]);
        config["compactionRouting"] = json!({"model": "backup/m"});
        config["providers"]["chat"]["noVisionModels"] = json!(["m"]);
        config["visionSidecar"] = json!({"enabled": true, "model": "backup/m"});
    })
    .await;
    let first = in_repository(rig.caller(), "git@git.example:acme/app.git");
    first.turn(Transport::Ws, "chat/m", &[shown([image_part(PIXEL)])]).await.ok();
    rig.crash_and_restart().await;

    // From here on, no request names the project.
    let history = [user("Go."), assistant("Done."), user("More.")];
    rig.chat.always(Answer::error(503, "Down."));
    rig.turn(NATIVE, &history)
        .await
        .failed_with("the fence `git.example/acme/*` keeps this work on the models `chat/*`");
    rig.turn("combo/main", &history).await.failed();
    rig.turn("chat/m", &[&history[..], &[compaction_trigger()]].concat()).await.failed();
    let child = rig.caller().new_thread().header("x-codex-parent-thread-id", Rig::THREAD);
    child.header("x-openai-subagent", "collab_spawn").turn(Transport::Sse, "chat/m", &history).await.failed();
    assert!(rig.caller().post("/v1/alpha/search", "{}").await.body.contains("the fence"));
    assert!(
        rig.backup.sends().is_empty()
            && rig.native.sends().is_empty()
            && rig.native.requests(Purpose::Other).is_empty()
    );

    in_repository(rig.caller().new_thread(), "https://git.example/other/app")
        .turn(Transport::Sse, "combo/main", &history)
        .await
        .ok();
}

#[tokio::test]
async fn the_real_clients_reveal_their_folder_outside_git_and_their_remote() {
    let mut rig = idle_rig().await;
    let (Some(codex), Some(claude)) = (Codex::set_up(&rig).await, ClaudeCode::find()) else { return };
    for project in [rig.workspace().to_str().unwrap(), "git.example/acme"] {
        case(project);
        rig.config["fences"] = json!([{"project": project, "allow": ["chat"]}]);
        rig.start().await;
        codex.exec(&rig, "backup/m", &["Go."]).await.output.failed_with(&["the fence"]);
        claude.print(&rig, "backup/m", "Go.").await.failed_with(&["the fence"]);
        assert!(rig.backup.sends().is_empty());
        rig.stop().await;
        let script = "git init -q . && git config remote.origin.url git@git.example:acme/app.git";
        finish(rig.program("sh").args(["-c", script])).await.ok();
    }
}

#[tokio::test]
async fn a_combo_prefers_a_target_that_can_take_the_request_and_then_the_cheapest() {
    let rig = rig_with(|config| {
        config["combos"] = json!({"main": {"targets": both_targets(), "strategy": "cheapest"}});
        config["providers"]["chat"]["modelCosts"] = json!({"m": {"input": 3, "output": 15}});
        config["providers"]["backup"]["modelCosts"] = json!({"m": {"input": 1, "output": 2}});
        config["providers"]["backup"]["noVisionModels"] = json!(["m"]);
        config["providers"]["backup"]["contextWindow"] = 8000.into();
    })
    .await;
    for (item, upstream) in [
        (user("Go."), &rig.backup),
        (shown([image_part(PIXEL)]), &rig.chat),
        (user(&"word ".repeat(20_000)), &rig.chat),
    ] {
        rig.caller().new_thread().turn(Transport::Sse, "combo/main", &[item]).await.ok();
        assert_eq!(upstream.take_sends().len(), 1);
    }
}

#[tokio::test]
async fn route_says_where_a_request_would_go_and_sends_nothing() {
    let mut rig = idle_rig().await;
    rig.config["combos"] = json!({"main": {"targets": both_targets()}});
    rig.config["routingRules"] = json!([{"name": "long", "when": {"minInputTokens": 50_000}, "use": "combo/main"}]);
    rig.config["fences"] = json!([{"project": "/src/secret", "allow": ["backup"]}]);
    rig.write_config();
    let route =
        rig.run(&["route", NATIVE, "--tokens", "60000", "--project", "/src/secret/app", "--json"]).await.ok().json();
    let target = json!({"provider": "backup", "model": "m", "canTake": true});
    assert_eq!(route, json!({"rules": ["long"], "fences": ["/src/secret"], "combo": "main", "targets": [target]}));
    assert!(rig.run(&["route", "chat/m"]).await.ok().stdout.starts_with("No rule or fence applies."));
    rig.run(&["route", NATIVE, "--project", "/src/secret"]).await.failed_with(&["the fence `/src/secret`"]);
    assert!(rig.backup.sends().is_empty() && rig.backup.requests(Purpose::Models).is_empty());
}

#[tokio::test]
async fn a_bad_rule_or_fence_is_an_error_that_names_its_key() {
    let rig = idle_rig().await;
    let redirect = |from: &str, to: &str| json!({"when": {"model": from}, "use": to});
    for (key, value, expected) in [
        ("routingRules", json!([redirect("gpt-[", "chat/m")]), ["routingRules.0.when.model", "glob"]),
        ("routingRules", json!([redirect("gpt-*", "caht/m")]), ["routingRules.0.use", "caht"]),
        (
            "routingRules",
            json!([redirect("chat/m", "backup/m"), redirect("backup/m", "chat/m")]),
            ["routingRules.0.use", "loop"],
        ),
        ("fences", json!([{"project": "/src", "allow": []}]), ["fences.0.allow", "allows nothing"]),
        ("fences", json!([{"project": "src/**", "allow": ["chat"]}]), ["fences.0.project", "whole path"]),
    ] {
        case(&value);
        rig.run(&["config", "set", key, &value.to_string()]).await.failed_with(&expected);
    }
}

#[tokio::test]
async fn import_takes_over_claude_code_routers_providers_and_rules() {
    let rig = idle_rig().await;
    let provider = json!({"name": "Local AI", "api_base_url": format!("{}/chat/completions", rig.chat.base_url()),
        "api_key": "sk-router", "models": ["small", "large"]});
    let router = json!({"default": "Local AI,small", "longContext": "Local AI,large", "webSearch": "Local AI,small"});
    let file = rig.dir().join("router.json");
    fs::write(&file, json!({"Providers": [provider], "Router": router}).to_string()).unwrap();
    let report = rig.run(&["import", "--from", "claude-code-router", file.to_str().unwrap()]).await.ok().printed();
    assert!(report.contains("Router.webSearch") && !report.contains("sk-router"), "{report}");
    for (tokens, model) in [("10", "small"), ("70000", "large")] {
        let route =
            rig.run(&["route", "claude-opus-4-5", "--client", "claude-code", "--tokens", tokens, "--json"]).await;
        assert_eq!(route.ok().json()["targets"][0], json!({"provider": "local-ai", "model": model, "canTake": true}));
    }
}
