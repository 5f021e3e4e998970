//! Keys from a command or the keychain, and named ChatGPT logins.

use std::process::Stdio;
use std::{env, fs};

use ferrodex_testkit::items::{NATIVE, assistant, user};
use ferrodex_testkit::{Answer, Codex, Purpose, Reaction, Rig, Transport, finish, login, skip, within};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::idle_rig;

#[tokio::test]
async fn a_key_command_that_fails_stops_only_its_provider_and_shows_no_output() {
    let mut rig = idle_rig().await;
    for (name, script) in [("chat", "echo from-command"), ("backup", "echo half-a-secret; exit 3")] {
        let provider = rig.config["providers"][name].as_object_mut().unwrap();
        provider.shift_remove("apiKey");
        provider.insert("apiKeyCommand".to_owned(), json!(["sh", "-c", script]));
    }
    rig.start().await;
    let refused = rig.turn("backup/m", &[user("Go.")]).await.failed_with("run the `apiKeyCommand` of `backup`");
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer from-command");
    assert!(!refused.ending().contains("half-a-secret") && !rig.traces().contains("from-command"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn keys_are_stored_in_a_real_secret_service_and_opencodexs_are_found_there() {
    let mut rig = idle_rig().await;
    let is_installed = "command -v dbus-daemon && command -v gnome-keyring-daemon && command -v secret-tool";
    if finish(rig.program("sh").args(["-c", is_installed])).await.code != Some(0) {
        return skip("gnome-keyring, with dbus-daemon and secret-tool,");
    }
    let address = format!("unix:path={}", rig.dir().join("bus").display());
    rig.env.push(("DBUS_SESSION_BUS_ADDRESS".to_owned(), address.clone()));
    rig.config["providers"]["backup"]["apiKey"] = "keychain:backup".into();
    rig.config["providers"]["gateway"]["apiKey"] = "keychain:absent".into();
    // A service may start before the keychain does.
    rig.start().await;
    rig.turn("gateway/m", &[user("Go.")]).await.failed_with("keychain");

    // The keyring ends with the bus.
    let mut bus = rig.program("dbus-daemon");
    bus.args(["--session", "--nofork", "--print-address", "--address", &address]);
    let mut bus = bus.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(bus.stdout.take().unwrap()).lines();
    within("the bus", lines.next_line()).await.unwrap().unwrap();
    // The keyring takes its name after its command has returned. A call before that would make the bus start another.
    let script = "printf password | gnome-keyring-daemon --unlock --components=secrets >/dev/null 2>&1
        until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetNameOwner \\
            string:org.freedesktop.secrets >/dev/null 2>&1; do :; done
        printf sk-imported | secret-tool store --label old service opencodex.provider-api-key.v1 username backup";
    finish(rig.program("sh").args(["-c", script])).await.ok();
    rig.turn("backup/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.backup.last().header("authorization"), "Bearer sk-imported");

    rig.kill().await;
    rig.run(&["provider", "edit", "chat", "--keychain", "--api-key", "sk-stored"]).await.ok();
    assert!(!fs::read_to_string(rig.home().join("config.json")).unwrap().contains("sk-stored"));
    rig.start_as(&["serve", "--port", "0"]).await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-stored");
    rig.turn("gateway/m", &[user("Go.")]).await.failed_with("ferrodex provider edit gateway --keychain");
}

/// One reply that suits each step of Codex's device login, its refresh, and the request for a plan's usage.
fn answer_logins(rig: &Rig, access_token: &str) {
    let window = json!({"used_percent": 41, "limit_window_seconds": 18_000, "reset_at": 4_102_444_800_u64});
    let reply = json!({"device_auth_id": "d", "user_code": "CODE", "interval": "0",
        "authorization_code": "a", "code_challenge": "c", "code_verifier": "v",
        "id_token": login("acct-work"), "access_token": access_token, "refresh_token": "dummy",
        "rate_limit": {"primary_window": window}});
    rig.native.set(|settings| settings.other_routes = [Answer::status(200, reply)].into());
}

#[tokio::test]
async fn a_thread_stays_on_its_named_login_which_codex_makes_and_renews() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let origin = rig.native.origin().to_owned();
    let path = format!("{}:{}", codex.path.parent().unwrap().display(), env::var("PATH").unwrap());
    rig.env.push(("PATH".to_owned(), path));
    rig.env.push(("CODEX_REVOKE_TOKEN_URL_OVERRIDE".to_owned(), format!("{origin}/oauth/revoke")));
    // These settings keep the login's own Codex on loopback too.
    let login_home = rig.home().join("logins/login-work");
    fs::create_dir_all(&login_home).unwrap();
    fs::copy(rig.codex_home().join("config.toml"), login_home.join("config.toml")).unwrap();
    answer_logins(&rig, &login("acct-work"));
    rig.run(&["account", "add", "work", "--device-auth", "--experimental_issuer", &origin]).await.ok();
    assert!(rig.run(&["route", &format!("work/{NATIVE}")]).await.ok().stdout.contains(&origin));
    let listed = rig.run(&["account", "list"]).await.ok().stdout;
    assert!(listed.lines().any(|line| line.starts_with("work") && line.contains("41%")), "{listed}");

    rig.start_as(&["serve", "--port", "0"]).await;
    let (model, history) = (format!("work/{NATIVE}"), [user("Go."), assistant("Done."), user("More.")]);
    let account = |rig: &Rig| rig.native.last().header("chatgpt-account-id").to_owned();
    rig.turn(&model, &history[..1]).await.ok();
    rig.kill().await;
    rig.start_as(&["serve", "--port", "0"]).await;
    let child = rig.caller().new_thread().header("x-codex-parent-thread-id", Rig::THREAD);
    child.header("x-openai-subagent", "collab_spawn").turn(Transport::Sse, NATIVE, &history[..1]).await.ok();
    assert_eq!(account(&rig), "acct-work");
    rig.caller().new_thread().turn(Transport::Sse, NATIVE, &history[..1]).await.ok();
    assert_eq!(account(&rig), Rig::ACCOUNT);

    let renewed = format!("{}2", login("acct-work"));
    answer_logins(&rig, &renewed);
    rig.native.script(Answer::error(401, "Your token has expired."));
    rig.turn(&model, &history).await.ok();
    assert_eq!(rig.native.last().header("authorization"), format!("Bearer {renewed}"));

    rig.native.take_sends();
    rig.native
        .script(Answer::status(429, json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": 9000}})));
    assert_ne!(rig.turn(&model, &history).await.reaction(), Reaction::Accepts);
    assert_eq!(rig.native.sends().len(), 1, "the turn moved to another login at a limit");

    rig.run(&["account", "remove", "work"]).await.ok();
    assert!(
        !login_home.exists() && rig.native.requests(Purpose::Other).iter().any(|sent| sent.path == "/oauth/revoke")
    );
}
