//! What the launchers give an agent. A script stands in for the agent here, and `real` runs the agents themselves.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferrodex_testkit::items::NATIVE;
use ferrodex_testkit::{Caller, Output, Rig, case, finish};
use serde_json::json;

use crate::{idle_rig, rig};

/// Runs `ferrodex ARGUMENTS`, with a shell `script` as the only copy of the agent that the first argument names.
async fn launch(rig: &Rig, script: &str, arguments: &[&str]) -> Output {
    let program = rig.workspace().join(arguments[0]);
    fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    finish(rig.command(arguments).env("PATH", format!("{}:/usr/bin:/bin", rig.workspace().display()))).await
}

#[tokio::test]
async fn a_model_gets_the_prefix_that_its_agent_needs_and_other_arguments_stay() {
    let rig = rig().await;
    for (arguments, expected) in [
        (&["opencode", "run", "-m", "chat/m", "--", "-m", "x"][..], "run -m ferrodex/chat/m -- -m x"),
        (&["opencode", "--model=ferrodex/chat/m", "--json"], "--model=ferrodex/chat/m --json"),
        (&["gemini", "-m", "chat/m", "--help"], "-m chat/m --help"),
        (&["aider", "-m", "Fix it.", "--model", "chat/m"], "-m Fix it. --model openai/chat/m"),
        (&["pi", "--model", "chat/m:high"], "ferrodex.js --model ferrodex/chat/m:high"),
        (&["pi", "install", "x"], "<install x"),
    ] {
        case(arguments);
        let output = launch(&rig, "echo \"<$*\"; exit 7", arguments).await;
        assert!(output.code == Some(7) && output.stdout.trim_end().ends_with(expected), "{}", output.printed());
    }
}

#[tokio::test]
async fn a_model_with_no_route_or_a_missing_agent_is_reported_before_anything_runs() {
    let rig = idle_rig().await;
    for (model, words) in [("nowhere/m", "no provider `nowhere`"), (NATIVE, "openai-apikey")] {
        let output = launch(&rig, "echo RAN", &["gemini", "-m", model]).await.failed_with(&[words]);
        assert_eq!(output.stdout, "");
    }
    finish(rig.command(&["pi"]).env("PATH", rig.workspace())).await.failed_with(&["npm install"]);
}

#[tokio::test]
async fn a_run_names_its_project_and_the_next_starts_on_its_model() {
    let mut rig = rig().await;
    let url = launch(&rig, "echo $AIDER_OPENAI_API_BASE", &["aider"]).await.ok().stdout;
    let body = json!({"model": "gateway/m", "messages": [{"role": "user", "content": "Hello."}]});
    Caller::bare(url.trim()).post("/chat/completions", body.to_string()).await;
    let row = rig.logs().await.pop().unwrap();
    assert_eq!((&row["client"], &row["project"]), (&json!("aider"), &json!(rig.workspace())));

    let next = launch(&rig, "echo $AIDER_MODEL; cat $AIDER_MODEL_METADATA_FILE", &["aider"]).await.ok();
    assert!(next.stdout.starts_with("openai/gateway/m\n") && next.stdout.contains("\"max_input_tokens\": 128000"));
    assert!(
        !fs::read_dir(rig.home()).unwrap().any(|entry| entry.unwrap().file_name().to_string_lossy().contains("-run-"))
    );
}

#[tokio::test]
async fn settings_that_the_user_or_the_administrator_gave_in_the_same_place_are_kept() {
    let mut rig = idle_rig().await;
    let policy = rig.dir().join("policy.json");
    fs::write(&policy, r#"{"security": {"disableYoloMode": true}}"#).unwrap();
    rig.env.push(("GEMINI_CLI_SYSTEM_SETTINGS_PATH".into(), policy.display().to_string()));
    rig.env.push(("OPENCODE_CONFIG_CONTENT".into(), r#"{"share": "disabled"}"#.into()));
    let gemini = launch(&rig, "cat $GEMINI_CLI_SYSTEM_SETTINGS_PATH", &["gemini"]).await.ok().json();
    assert_eq!(gemini["security"], json!({"disableYoloMode": true, "auth": {"selectedType": "gemini-api-key"}}));
    let opencode = launch(&rig, "echo \"$OPENCODE_CONFIG_CONTENT\"", &["opencode", "-m", "chat/m"]).await.ok().json();
    assert_eq!((&opencode["share"], &opencode["model"]), (&json!("disabled"), &json!("ferrodex/chat/m")));
}
