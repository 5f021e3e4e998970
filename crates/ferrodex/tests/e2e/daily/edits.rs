//! Every edit does what it says, or says why not.

use std::fs;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Rig, finish};
use serde_json::json;

use crate::idle_rig;
use crate::lifecycle::install_script;

fn config_text(rig: &Rig) -> String {
    fs::read_to_string(rig.home().join("config.json")).unwrap()
}

async fn run(rig: &Rig, line: &str) -> String {
    rig.run(&line.split(' ').collect::<Vec<_>>()).await.ok().printed()
}

#[tokio::test]
async fn a_mistyped_model_gets_the_nearest_name_when_it_is_saved_and_in_doctor() {
    let rig = idle_rig().await;
    for line in [
        "combo set x --targets claude/claude-sonet-4-5",
        "alias set claude/claude-sonet-4-5 s",
        "models set-price claude/claude-sonet-4-5 --input 1 --output 1",
        "models disable claude/claude-sonet-4-5",
    ] {
        assert!(run(&rig, line).await.contains("did you mean `claude-sonnet-4-5`"), "{line}");
    }
    assert!(run(&rig, "config set claudeCode.model chta/m").await.contains("did you mean `chat`"));
    assert!(rig.run(&["doctor"]).await.printed().contains("`combos.x` names `claude/claude-sonet-4-5`"));
}

#[tokio::test]
async fn keys_are_listed_replaced_and_removed() {
    let rig = idle_rig().await;
    let script = r#"echo sk-second | "$0" provider add-key chat --label spare && echo sk-third | "$0" provider replace-key chat spare"#;
    finish(rig.program("sh").args(["-c", script, env!("CARGO_BIN_EXE_ferrodex")])).await.ok();
    run(&rig, "provider edit chat --api-key sk-new").await;
    let text = config_text(&rig);
    assert!(text.contains("sk-third") && !text.contains("sk-second") && !text.contains("sk-test-chat"), "{text}");
    let listed = run(&rig, "provider keys chat").await;
    assert!(listed.contains("spare") && !listed.contains("sk-third"), "{listed}");
    run(&rig, "provider remove-key chat spare").await;
    assert!(!config_text(&rig).contains("sk-third") && config_text(&rig).contains("sk-new"));
    assert!(run(&rig, "provider edit chat --api-key CHAT_API_KEY").await.contains("looks like a variable's name"));
}

#[tokio::test]
async fn a_key_turns_on_a_provider_that_had_a_login() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["claude"] =
        json!({"adapter": "anthropic", "baseUrl": rig.claude.origin(), "authMode": "oauth"});
    rig.write_config();
    run(&rig, "provider edit claude --api-key sk-new").await;
    rig.start_as(&["serve"]).await;
    rig.turn("claude/claude-sonnet-4-5", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn variables_work_inside_a_header_and_an_address() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["baseUrl"] = "${ORIGIN}/v1".into();
    rig.config["providers"]["chat"]["headers"] = json!({"x-token": "Bearer ${TOKEN}"});
    rig.env.extend([("ORIGIN".into(), rig.chat.origin().into()), ("TOKEN".into(), "secret".into())]);
    rig.start().await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.last().header("x-token"), "Bearer secret");
}

#[tokio::test]
async fn a_pattern_hides_every_model_that_it_matches() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["models"] = json!(["a:free", "b:free", "paid"]);
    rig.write_config();
    run(&rig, "models disable chat/*:free").await;
    rig.run(&["models", "enable", "chat/b:free"]).await.failed_with(&["`chat/*:free` hides it"]);
    let listed = run(&rig, "models list --provider chat").await;
    assert!(!listed.contains(":free") && listed.contains("paid"), "{listed}");
}

#[tokio::test]
async fn validate_shows_every_fault_with_its_line_and_edit_saves_only_a_valid_file() {
    let mut rig = idle_rig().await;
    fs::write(rig.workspace().join("bad.json"), "{\n\"port\": \"x\",\n\"sendBudget\": []\n}").unwrap();
    rig.run(&["config", "validate", "bad.json"]).await.failed_with(&[
        "line 2",
        r#""port": "x""#,
        "line 3",
        r#""sendBudget": []"#,
    ]);

    install_script(&mut rig, "editor", r#"printf %s "$TEXT" >"$1""#);
    let before = config_text(&rig);
    let edit =
        async |text: &str| finish(rig.command(&["config", "edit"]).env("EDITOR", "editor").env("TEXT", text)).await;
    edit(r#"{"port": "x"}"#).await.failed_with(&["`port`"]);
    assert_eq!(config_text(&rig), before);
    edit(r#"{"port": 0}"#).await.ok();
    assert_eq!(config_text(&rig).trim(), r#"{"port": 0}"#);
}
