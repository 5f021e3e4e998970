//! Checks tell the truth about the proxy that is running, and about the clients' files as they are now.

use std::fs;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Caller, Frame, Part, Rig, Transport, eventually, finish};

use crate::lifecycle::StopOnDrop;
use crate::{idle_rig, rig};

async fn rig_with_key_in_variable() -> Rig {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["apiKey"] = "${CHAT_KEY}".into();
    rig.write_config();
    rig
}

#[tokio::test]
async fn checks_ask_the_proxy_for_its_keys_and_not_the_shell() {
    let mut rig = rig_with_key_in_variable().await;
    rig.start().await;
    for command in [&["doctor", "--offline"][..], &["provider", "test", "chat"], &["provider", "list"], &["status"]] {
        let printed = finish(rig.command(command).env("CHAT_KEY", "sk-test-chat")).await.printed();
        assert!(printed.contains("CHAT_KEY") && printed.contains("ferrodex restart"), "{command:?}: {printed}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn restart_from_another_shell_keeps_the_keys_and_takes_the_configs_port() {
    let rig = rig_with_key_in_variable().await;
    let _stop_on_drop = StopOnDrop(rig.command(&["stop", "--now"]));
    finish(rig.command(&["start", "--detach"]).env("CHAT_KEY", "sk-test-chat")).await.ok();
    let port = ferrodex_testkit::spare_port().to_string();
    assert!(rig.run(&["config", "set", "port", &port]).await.ok().stderr.contains("after `ferrodex restart`"));
    assert!(rig.run(&["status"]).await.ok().stdout.contains("after `ferrodex restart`"));
    rig.run(&["restart"]).await.ok();
    Caller::bare(&format!("http://127.0.0.1:{port}")).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-test-chat");
}

#[tokio::test]
async fn status_shows_an_open_turn_and_stop_says_what_it_cut() {
    let rig = rig().await;
    rig.chat.script([Part::text("half"), Part::Frame(Frame::Stall)]);
    let mut stream =
        rig.caller().begin("/v1/responses", rig.caller().request("chat/m", &[user("Go.")]).to_string()).await;
    stream.until("response.output_text.delta").await;
    assert!(rig.run(&["status"]).await.ok().stdout.contains("1 running turn (chat/m in thread 00000001, for "));
    assert!(rig.run(&["stop", "--now"]).await.ok().stderr.contains("Cut off 1 running turn"));
}

#[tokio::test]
async fn replaced_wiring_and_a_death_are_reported() {
    let mut rig = idle_rig().await;
    fs::write(rig.codex_home().join("auth.json"), r#"{"auth_mode":"chatgpt"}"#).unwrap();
    rig.start_as(&["start"]).await;
    fs::write(rig.codex_home().join("config.toml"), "# synced\n").unwrap();
    assert_eq!(rig.run(&["status", "--json"]).await.ok().json()["codex"]["wiring"], "lost");
    assert!(!rig.run(&["doctor", "--offline"]).await.printed().contains("Codex goes through"));
    rig.kill().await;
    eventually("the report", async || !rig.run(&["status", "--json"]).await.json()["lastExit"].is_null()).await;
    assert_eq!(fs::read_to_string(rig.codex_home().join("config.toml")).unwrap(), "# synced\n");
}

#[tokio::test]
async fn the_dashboard_opens_with_no_proxy_and_shows_a_broken_config() {
    let mut rig = rig().await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    fs::write(rig.home().join("config.json"), "{").unwrap();
    for page in ["/", "/providers"] {
        eventually("the banner", async || rig.caller().get(page).await.body.contains("The config file cannot be used"))
            .await;
    }
    rig.stop().await;
    rig.write_config();
    let _stop_on_drop = StopOnDrop(rig.command(&["stop", "--now"]));
    let link = rig.run(&["dashboard", "--no-open"]).await.ok().stdout;
    let origin: Vec<&str> = link.trim().split('/').take(3).collect();
    assert!(Caller::bare(&origin.join("/")).get("/requests").await.body.contains("chat/m"));
}
