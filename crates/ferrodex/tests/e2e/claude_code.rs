//! The real Claude Code, through the proxy and through `ferrodex claude`.

use std::fs;

use ferrodex_testkit::{Answer, ClaudeCode, Part, Rig, Route, finish};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

fn run(command: &str) -> Part {
    Part::call("Bash", json!({"command": command}))
}

#[tokio::test]
async fn it_runs_a_command_on_every_route() {
    let Some(claude) = ClaudeCode::find() else { return };
    let rig = rig().await;
    for route in Route::ROUTED {
        let upstream = rig.upstream(route);
        upstream.script([Part::think("Multiply."), run("echo $((1234 * 5678))")]);
        let printed = claude.print(&rig, route.model(), "Go.").await.ok().json();
        assert_eq!((&printed["result"], &printed["usage"]["cache_read_input_tokens"]), (&json!("ok"), &json!(120)));
        assert!(upstream.last().holds("7006652"), "{route:?}");
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn it_finds_a_deferred_tool_and_compacts_after_an_overflow() {
    let Some(claude) = ClaudeCode::find() else { return };
    let rig = rig().await;
    rig.chat.script([Part::call("ToolSearch", json!({"query": "select:NotebookEdit"}))]).script([run("true")]);
    rig.chat.script(Answer::error(400, "Range of input length should be [1, 30720]"));
    rig.chat.script(Answer::text("<summary>SUMMARY</summary>"));
    assert_eq!(claude.print(&rig, "claude-ocx-chat--m", "Go.").await.ok().json()["result"], "ok");
    assert!(rig.chat.sends()[1].holds("You can now call these tools: NotebookEdit."));
    assert!(rig.chat.last().holds("SUMMARY"));
}

#[tokio::test]
async fn a_providers_bad_key_is_reported_at_once() {
    let Some(claude) = ClaudeCode::find() else { return };
    let rig = rig().await;
    rig.chat.always(Answer::error(401, "That key is wrong."));
    let output = finish(claude.command(&rig, "chat/m", "Go.").env("CLAUDE_CODE_MAX_RETRIES", "3")).await;
    output.failed_with(&["That key is wrong."]);
    assert_eq!(rig.chat.sends().len(), 1);
}

#[tokio::test]
async fn a_conversation_moves_between_models_and_goes_on_without_ferrodex() {
    let Some(claude) = ClaudeCode::find() else { return };
    let rig = rig().await;
    let turn = async |url: &str, model: &str| {
        let mut command = rig.program(&claude.path);
        command.envs(ClaudeCode::QUIET).env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_AUTH_TOKEN", "dummy");
        finish(command.args(["-p", "Go.", "--continue", "--model", model, "--allowedTools", "Bash"])).await.ok().stdout
    };
    rig.gemini.script([Part::think("First."), run("echo $((1234 * 5678))")]);
    turn(rig.origin(), Route::Gemini.model()).await;
    rig.claude.script([Part::think("Second."), run("true")]);
    turn(rig.origin(), Route::Claude.model()).await;
    rig.claude.assert_refused_nothing();
    assert_eq!(turn(rig.claude.origin(), "claude-sonnet-4-5").await.trim(), "ok");
    assert!(rig.claude.last().holds("7006652"));
}

/// `ferrodex claude -p`, with the real client on its `PATH`.
#[cfg(unix)]
fn launcher(rig: &Rig, claude: &ClaudeCode) -> tokio::process::Command {
    let bin = rig.dir().join("bin");
    if fs::create_dir(&bin).is_ok() {
        std::os::unix::fs::symlink(&claude.path, bin.join("claude")).unwrap();
    }
    rig.write_config();
    let mut command = rig.command(&["claude", "-p", "--no-session-persistence"]);
    command.envs(ClaudeCode::QUIET).env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    command
}

#[cfg(unix)]
async fn launched(rig: &Rig, claude: &ClaudeCode, arguments: &[&str]) -> Value {
    finish(launcher(rig, claude).args(["Go.", "--output-format", "json"]).args(arguments)).await.ok().json()
}

#[cfg(unix)]
#[tokio::test]
async fn with_nothing_chosen_the_launcher_takes_a_routed_model_and_lists_the_others() {
    let Some(claude) = ClaudeCode::find() else { return };
    let mut rig = idle_rig().await;
    rig.config["providers"]["backup"]["contextWindow"] = 150_000.into();
    assert_eq!(launched(&rig, &claude, &[]).await["modelUsage"]["backup/m"]["contextWindow"], 150_000);
    let fetched = fs::read_to_string(rig.dir().join(".claude/cache/gateway-models.json")).unwrap();
    assert!(fetched.contains("claude-ocx-gem--gemini-3-pro"), "{fetched}");
}

#[cfg(unix)]
#[tokio::test]
async fn the_launcher_fills_every_slot_and_tells_the_true_window() {
    let Some(claude) = ClaudeCode::find() else { return };
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["contextWindow"] = 150_000.into();
    rig.config["claudeCode"] = json!({"model": "chat/m", "smallFastModel": "backup/m"});
    let settings = json!({"env": {"ANTHROPIC_BASE_URL": rig.gateway.origin()}}).to_string();
    let file = rig.dir().join(".claude/settings.json");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, &settings).unwrap();

    assert_eq!(launched(&rig, &claude, &[]).await["modelUsage"]["chat/m"]["contextWindow"], 150_000);
    for (name, model) in [("sonnet", "chat/m"), ("haiku", "backup/m")] {
        assert!(launched(&rig, &claude, &["--model", name]).await["modelUsage"][model].is_object(), "{name}");
    }
    assert_eq!(fs::read_to_string(file).unwrap(), settings);
}

#[cfg(unix)]
#[tokio::test]
async fn the_launcher_keeps_a_login_for_claudes_own_models() {
    let Some(claude) = ClaudeCode::find() else { return };
    let mut rig = idle_rig().await;
    rig.config["claudeCode"] = json!({"anthropicBaseUrl": rig.claude.origin()});
    let login = json!({"claudeAiOauth": {"accessToken": "sk-ant-oat01-dummy", "expiresAt": 4_102_444_800_000_u64,
        "scopes": ["user:inference"], "subscriptionType": "max"}});
    fs::create_dir(rig.dir().join(".claude")).unwrap();
    fs::write(rig.dir().join(".claude/.credentials.json"), login.to_string()).unwrap();
    let printed = launched(&rig, &claude, &["--model", "claude-sonnet-4-5"]).await;
    assert_eq!(printed["modelUsage"]["claude-sonnet-4-5"]["contextWindow"], 200_000);
    assert_eq!(rig.claude.last().header("authorization"), "Bearer sk-ant-oat01-dummy");
    rig.claude.assert_refused_nothing();

    let question = rig.dir().join("question.json");
    fs::write(
        &question,
        "{\"type\":\"control_request\",\"request_id\":\"1\",\"request\":{\"subtype\":\"initialize\"}}\n",
    )
    .unwrap();
    let mut command = launcher(&rig, &claude);
    command.args(["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]);
    let picker = finish(command.stdin(fs::File::open(question).unwrap())).await.ok().stdout;
    assert!([r#""value":"opus""#, r#""value":"chat/m""#].iter().all(|entry| picker.contains(entry)), "{picker}");
}
