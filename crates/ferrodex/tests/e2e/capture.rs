//! `ferrodex capture`.

use std::fs;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Part, Rig, Route, Transport, case, eventually, login};
use serde_json::{Value, json};

use crate::{rig, rig_with};

/// Waits until there are `count` captures, all written, and returns their rows.
async fn captures(rig: &Rig, count: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    let are_written = async || {
        rows = serde_json::from_value::<Vec<Value>>(rig.run(&["capture", "list", "--json"]).await.ok().json()).unwrap();
        rows.iter().all(|row| !row["request"].is_null())
    };
    eventually("the captures to be written", are_written).await;
    assert_eq!(rows.len(), count);
    rows
}

#[tokio::test]
async fn a_capture_is_off_by_default_ends_by_itself_is_private_and_holds_no_credential() {
    let rig = rig_with(|config| config["providers"]["chat"]["headers"] = json!({"x-team": "team-secret"})).await;
    rig.turn("chat/m", &[user("Before.")]).await.ok();
    assert!(!rig.home().join("captures").exists());

    rig.run(&["capture", "--next", "2"]).await.ok();
    rig.chat.script(Answer::error(401, "The key sk-test-chat with team-secret is revoked."));
    rig.turn("chat/m", &[user("My config has sk-test-backup.")]).await.failed();
    rig.turn(NATIVE, &[user("Second.")]).await.ok();
    rig.turn("chat/m", &[user("After.")]).await.ok();
    let rows = captures(&rig, 2).await;
    let files: Vec<&str> = rows.iter().map(|row| row["file"].as_str().unwrap()).collect();
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    assert!(text.contains("My config has [redacted].") && text.contains("is revoked") && text.contains("Second."));
    for absent in ["sk-test-", "team-secret", &login(Rig::ACCOUNT), Rig::ACCOUNT, "Before.", "After."] {
        assert!(!text.contains(absent), "{absent}");
    }
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(files[0]).unwrap()) & 0o777, 0o600);

    let shown = rig.run(&["capture", "show", rows[0]["request"].as_str().unwrap()]).await.ok().stdout;
    let is_beside =
        |line: &str| line.contains(r#""model": "chat/m""#) && line.contains('≠') && line.contains(r#""model": "m""#);
    assert!(shown.lines().any(is_beside) && shown.contains("The reply, with status 401"), "{shown}");
    rig.run(&["capture", "clear"]).await.ok();
    captures(&rig, 0).await;
}

#[tokio::test]
async fn a_capture_takes_only_its_thread_and_no_other_persons_request() {
    let rig = rig_with(|config| config["apiKeys"] = json!([{"name": "guest", "key": "guest-key"}])).await;
    let (owner, guest) = (rig.owner(), rig.caller().header("x-ferrodex-api-key", "guest-key"));
    owner.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    rig.run(&["capture", "--thread", "00000001"]).await.ok();
    for (caller, text) in [(guest, "Guest."), (owner.clone().new_thread(), "Other thread."), (owner, "Wanted.")] {
        caller.turn(Transport::Sse, "chat/m", &[user(text)]).await.ok();
    }
    captures(&rig, 1).await;
    assert!(rig.run(&["capture", "show", "--json"]).await.ok().stdout.contains("Wanted."));
}

#[tokio::test]
async fn a_capture_of_any_route_replays_with_the_same_sends_and_no_network() {
    let mut rig = rig_with(|config| {
        let targets = ["chat", "backup"].map(|provider| json!({"provider": provider, "model": "m"}));
        config["combos"] = json!({"main": {"targets": targets}});
    })
    .await;
    rig.run(&["capture"]).await.ok();
    for route in Route::ALL {
        rig.upstream(route).script([Part::think("Look."), Part::call("exec_command", json!({"cmd": "ls"}))]);
        rig.turn(route.model(), &[user("Go.")]).await.ok();
    }
    rig.chat.script(Answer::error(503, "Down."));
    rig.turn("combo/main", &[user("Go.")]).await.ok();
    rig.backup.script(Answer::error(402, "Insufficient Balance"));
    rig.turn("backup/m", &[user("Go.")]).await.failed();
    let rows = captures(&rig, 7).await;
    let logged = rig.logs().await.len();
    let send_count = |rig: &Rig| {
        Route::ALL.map(|route| rig.upstream(route).sends().len()).iter().sum::<usize>() + rig.backup.sends().len()
    };
    let sends = send_count(&rig);

    for row in &rows[..6] {
        case(&row["target"]);
        let printed = rig.run(&["capture", "replay", row["name"].as_str().unwrap()]).await.ok().stdout;
        assert!(printed.contains("Send 1 is the same") && !printed.contains('≠'), "{printed}");
    }
    // Whoever gets the bug report has another config.
    fs::write(rig.home().join("config.json"), "{}").unwrap();
    rig.run(&["capture", "replay", rows[6]["file"].as_str().unwrap()]).await.failed_with(&["out of credit (402)"]);
    rig.run(&["capture", "replay", rig.home().join("config.json").to_str().unwrap()])
        .await
        .failed_with(&["is not a capture"]);
    assert_eq!((send_count(&rig), rig.logs().await.len()), (sends, logged));
}

#[tokio::test]
async fn a_continuation_on_a_socket_is_captured_with_its_history() {
    let rig = rig().await;
    let caller = rig.caller();
    let mut socket = caller.connect().await;
    let first = socket.exchange(caller.request(NATIVE, &[user("First.")])).await.ok();
    rig.run(&["capture", "--next", "1"]).await.ok();
    socket.exchange(caller.continuation(NATIVE, &first, &[user("Second.")])).await.ok();
    captures(&rig, 1).await;
    let sent = rig.run(&["capture", "replay", "--json"]).await.ok().json()["sends"][0]["body"].to_string();
    assert!(["First.", "\"ok\"", "Second."].iter().all(|text| sent.contains(text)), "{sent}");
}

#[tokio::test]
async fn a_gemini_clients_request_replays_although_its_model_was_in_the_url() {
    let rig = rig().await;
    rig.run(&["capture"]).await.ok();
    let body = json!({"contents": [{"role": "user", "parts": [{"text": "Go."}]}]});
    for method in ["generateContent", "streamGenerateContent?alt=sse"] {
        let path = format!("/v1beta/models/chat/m:{method}");
        assert_eq!(Caller::bare(rig.origin()).post(&path, body.to_string()).await.status, 200);
    }
    for row in captures(&rig, 2).await {
        let printed = rig.run(&["capture", "replay", row["name"].as_str().unwrap()]).await.ok().stdout;
        assert!(printed.contains("Send 1 is the same") && !printed.contains('≠'), "{printed}");
    }
}
