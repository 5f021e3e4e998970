//! Tests starting, finding and stopping the proxy, and what that does to Codex's config.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Caller, ClaudeCode, Codex, CodexRun, Frame, Part, Purpose, Rig, Transport, finish, within};
use serde_json::json;

use crate::{idle_rig, rig, rig_with};

const USER_CONFIG: &str =
    "# my settings\r\nmodel = \"gpt-5.5\"   # keep\r\n\r\n[mcp_servers.docs]\r\ncommand = \"docs\"\r\n";

/// A rig whose Codex is logged in, and that Codex's config.
async fn with_codex_config() -> (Rig, PathBuf) {
    let rig = idle_rig().await;
    let file = rig.codex_home().join("config.toml");
    fs::write(&file, USER_CONFIG).unwrap();
    fs::write(rig.codex_home().join("auth.json"), r#"{"auth_mode":"chatgpt"}"#).unwrap();
    (rig, file)
}

fn read(file: &PathBuf) -> String {
    fs::read_to_string(file).unwrap()
}

/// Polls until `condition` is true. Use it for work in another process that gives no event to wait on.
pub(crate) async fn until(what: &str, condition: impl Fn() -> bool) {
    within(what, async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Puts a shell script first on the rig's `PATH`.
pub(crate) fn install_script(rig: &mut Rig, name: &str, script: &str) {
    let folder = rig.dir().join("bin");
    fs::create_dir_all(&folder).unwrap();
    // Another process writes the script. If this one had it open while another test forked, the child would inherit
    // the handle, and running the script would fail with "text file busy".
    let mut write = std::process::Command::new("sh");
    write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#]).arg(folder.join(name)).arg(script);
    assert!(write.status().unwrap().success());
    rig.env.push(("PATH".into(), format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())));
}

/// Runs a stop command when dropped, so that a background process ends even if the test fails.
pub(crate) struct StopOnDrop(pub(crate) tokio::process::Command);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.as_std_mut().output().unwrap();
    }
}

#[tokio::test]
async fn codex_gets_its_config_back_however_the_proxy_ends() {
    let (mut rig, file) = with_codex_config().await;
    for (ending, code) in [("TERM", Some(0)), ("INT", Some(0)), ("stop", Some(0)), ("HUP", None), ("KILL", None)] {
        // The test runner may have been started with some signals ignored, as by `nohup`, and children inherit that.
        let mut command = rig.program("perl");
        let reset_signals = "$SIG{$_} = 'DEFAULT' for qw(HUP INT TERM); exec @ARGV";
        rig.start_command(command.args(["-e", reset_signals, env!("CARGO_BIN_EXE_ferrodex"), "start"])).await;
        assert!(read(&file).contains(&format!("openai_base_url = \"{}/v1\"", rig.origin())), "{ending}");
        match ending {
            "stop" => {
                rig.run(&["stop"]).await.ok();
            }
            signal => rig.signal(signal),
        }
        assert_eq!(rig.ended().await, code, "{ending}");
        until("the config to come back", || read(&file) == USER_CONFIG).await;
    }
}

#[tokio::test]
async fn a_stop_keeps_the_users_edits_but_deselects_a_routed_model() {
    let (mut rig, file) = with_codex_config().await;
    rig.config["providers"]["chat"]["modelAliases"] = json!({"m": "quick"});
    rig.write_config();
    let mut picked_before = "gpt-5.5";
    for (chosen, after) in [("chat/m", "gpt-5.5"), ("quick", "gpt-5.5"), ("gpt-5.6-sol", "gpt-5.6-sol")] {
        rig.start_as(&["start"]).await;
        assert!(read(&file).contains(&format!("model = \"{picked_before}\"")), "{}", read(&file));
        fs::write(&file, read(&file).replace(picked_before, chosen) + "# mine too\r\n").unwrap();
        picked_before = chosen;
        rig.stop().await;
        let text = read(&file);
        assert!(text.contains(&format!("model = \"{after}\"")) && text.contains("# mine too"), "{chosen}: {text}");
        assert!(!text.contains("openai_base_url"), "{text}");
    }
}

#[tokio::test]
async fn after_a_power_cut_restore_or_the_next_start_restores_the_config() {
    let (mut rig, file) = with_codex_config().await;
    rig.start_as(&["start"]).await;
    let wired = read(&file);
    rig.stop().await;

    fs::write(&file, &wired).unwrap();
    assert_eq!(rig.run(&["status", "--json"]).await.ok().json()["codex"]["wiring"], "stale");
    rig.run(&["restore"]).await.ok();
    assert_eq!(read(&file), USER_CONFIG);

    fs::write(&file, &wired).unwrap();
    rig.start_as(&["start"]).await;
    rig.stop().await;
    assert_eq!(read(&file), USER_CONFIG);
}

#[tokio::test]
async fn start_that_cannot_wire_says_why_and_changes_nothing() {
    let (rig, file) = with_codex_config().await;
    let taken_port = rig.backup.origin().rsplit(':').next().unwrap();
    rig.run(&["start", "--port", taken_port]).await.failed_with(&["another program uses port", "--port"]);
    for (text, message) in [("openai_base_url = \"http://127.0.0.1:1/v1\"\n", "--force"), ("model = \n", "config.toml")]
    {
        fs::write(&file, text).unwrap();
        rig.run(&["start"]).await.failed_with(&[message]);
        assert_eq!(read(&file), text);
    }
    fs::write(&file, USER_CONFIG).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o444)).unwrap();
    rig.run(&["start"]).await.failed_with(&["read-only", "ferrodex codex"]);
    fs::write(rig.home().join("config.json"), "{\n\"port\": \"x\"}").unwrap();
    rig.run(&["start"]).await.failed_with(&["config.json", "line 2", "`port`"]);
    assert_eq!(read(&file), USER_CONFIG);
}

#[tokio::test]
async fn start_says_what_it_did_and_a_second_one_is_refused() {
    let (mut rig, _) = with_codex_config().await;
    rig.start_as(&["start"]).await;
    rig.run(&["start"]).await.failed_with(&["already running", rig.origin()]);
    rig.stop().await;
    until("the last line", || rig.printed().contains("has stopped")).await;
    insta::assert_snapshot!(rig.printed().replace(rig.dir().to_str().unwrap(), "~"));
}

#[tokio::test]
async fn health_ready_and_status_answer_as_opencodex_does() {
    let mut rig = rig().await;
    let health = rig.caller().get("/healthz").await.json();
    let pid = &health["pid"];
    let port = &health["port"];
    assert!(rig.origin().ends_with(&format!(":{port}")) && health["status"] == "ok" && health["uptime"].is_f64());
    assert_eq!(rig.run(&["health", "--json"]).await.ok().json(), json!({"ok": true, "pid": pid, "port": port}));
    let ready = rig.run(&["ready", "--json", "--wait"]).await.ok().json();
    assert_eq!(ready, json!({"ready": true, "status": "ready", "pid": pid, "port": port}));
    assert!(rig.run(&["status"]).await.ok().stdout.contains(rig.origin()));

    rig.kill().await;
    let down = rig.run(&["health", "--json"]).await;
    assert_eq!((down.code, down.json()), (Some(1), json!({"ok": false, "pid": null, "port": null})));
    let down = rig.run(&["ready", "--json"]).await;
    assert_eq!((down.code, &down.json()["status"]), (Some(1), &json!("unreachable")));
    assert_eq!(rig.run(&["ready", "--timeout", "5"]).await.code, Some(64));
    assert_eq!(rig.run(&["status", "--json"]).await.ok().json()["running"], false);
    rig.run(&["stop"]).await.ok();
}

#[tokio::test]
async fn restart_keeps_the_port_and_the_wiring_and_refuses_a_broken_config() {
    let (mut rig, file) = with_codex_config().await;
    rig.start_as(&["start"]).await;
    let _stop_on_drop = StopOnDrop(rig.command(&["stop"]));
    let caller = Caller::bare(rig.origin());
    let wired = read(&file);
    let before = rig.caller().get("/healthz").await.json();

    fs::write(rig.home().join("config.json"), "{").unwrap();
    rig.run(&["restart"]).await.failed_with(&["nothing was changed", "config.json"]);
    assert_eq!(rig.caller().get("/healthz").await.json()["pid"], before["pid"]);

    rig.write_config();
    let after = rig.run(&["restart", "--json"]).await.ok().json();
    assert_eq!(rig.ended().await, Some(0));
    assert_eq!(caller.get("/healthz").await.json()["pid"], after["pid"]);
    assert_eq!(read(&file), wired);
    rig.run(&["stop"]).await.ok();
    assert_eq!(read(&file), USER_CONFIG);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn service_runs_with_the_saved_environment_and_leaves_nothing_behind() {
    let (mut rig, file) = with_codex_config().await;
    // This script replaces systemd. It runs the unit's command, with none of the caller's variables.
    let systemctl = r#"[ "$2" = restart ] || exit 0
        eval "env -i HOME=$HOME $(sed -n 's/^ExecStart=//p' ~/.config/systemd/user/ferrodex.service) >/dev/null 2>&1 &""#;
    install_script(&mut rig, "systemctl", systemctl);
    rig.config["providers"]["chat"]["apiKey"] = "${CHAT_KEY}".into();
    rig.env.push(("CHAT_KEY".into(), "sk-test-chat".into()));
    rig.env.push(("FERRODEX_ADMIN_TOKEN".into(), "the-operators-own-token".into()));
    rig.write_config();
    let _stop_on_drop = StopOnDrop(rig.command(&["stop"]));
    let unit = rig.dir().join(".config/systemd/user/ferrodex.service");
    let saved = rig.home().join("service.json");

    assert!(rig.run(&["service", "install"]).await.ok().stderr.contains("may not see CHAT_KEY, FERRODEX_ADMIN_TOKEN"));
    assert!(!read(&saved).contains("sk-test-chat"));
    assert_eq!(rig.run(&["service", "install", "--save-keys"]).await.ok().stderr, "");
    assert!(read(&saved).contains("sk-test-chat") && !read(&unit).contains("sk-test-chat"));
    assert_eq!(fs::metadata(&saved).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(rig.run(&["service", "status", "--json"]).await.ok().json()["running"], true);
    assert!(read(&file).contains("openai_base_url"));

    rig.run(&["service", "uninstall"]).await.ok();
    rig.run(&["service", "status"]).await.failed_with(&["not installed"]);
    assert_eq!((read(&file), unit.exists(), saved.exists()), (USER_CONFIG.into(), false, false));
}

#[tokio::test]
async fn service_starts_the_new_program_after_an_upgrade_has_moved_it() {
    let (mut rig, _) = with_codex_config().await;
    let systemctl = r#"[ "$2" = restart ] || exit 0
        eval "env -i HOME=$HOME $(sed -n 's/^ExecStart=//p' ~/.config/systemd/user/ferrodex.service) >/dev/null 2>&1 &""#;
    install_script(&mut rig, "systemctl", systemctl);
    let [old, new] = ["version-1", "version-2"].map(|name| rig.dir().join(name));
    fs::hard_link(env!("CARGO_BIN_EXE_ferrodex"), &old).unwrap();
    // As npm does, this puts a script on `PATH` in place of the program.
    install_script(&mut rig, "ferrodex", &format!(r#"touch ~/ran-version-2; exec '{}' "$@""#, new.display()));
    let _stop_on_drop = StopOnDrop(rig.command(&["stop"]));
    finish(rig.program(&old).args(["service", "install"])).await.ok();
    assert!(!rig.dir().join("ran-version-2").exists());

    fs::rename(old, new).unwrap();
    rig.run(&["restart"]).await.ok();
    assert!(rig.dir().join("ran-version-2").exists());
    rig.run(&["service", "uninstall"]).await.ok();
    assert!(!rig.home().join("service-starter").exists());
}

#[tokio::test]
async fn doctor_tries_a_client_that_is_newer_than_the_tested_one() {
    let mut rig = idle_rig().await;
    let (Some(codex), Some(claude)) = (Codex::set_up(&rig).await, ClaudeCode::find()) else { return };
    let newer = |rest: String| format!(r#"[ "$1" = --version ] && echo 999.0.0 && exit; {rest}"#);
    let findings_with =
        async |rig: &Rig, words: &str| rig.run(&["doctor", "--offline"]).await.stdout.matches(words).count();
    for (name, real) in [("codex", &codex.path), ("claude", &claude.path)] {
        install_script(&mut rig, name, &format!(r#"exec '{}' "$@""#, real.display()));
    }
    assert_eq!(findings_with(&rig, "than").await, 0, "the tested versions are not those that scripts/test installs");
    for (name, real) in [("codex", &codex.path), ("claude", &claude.path)] {
        install_script(&mut rig, name, &newer(format!(r#"exec '{}' "$@""#, real.display())));
    }
    assert_eq!(findings_with(&rig, "it still takes the wiring").await, 2);
    install_script(&mut rig, "codex", &newer("exit 1".to_owned()));
    rig.run(&["doctor", "--offline"]).await.failed_with(&["999.0.0 is newer", "did not come through ferrodex"]);
    assert!(rig.native.sends().is_empty());
}

#[tokio::test]
async fn codex_gets_its_arguments_and_signals_and_gives_its_exit_code() {
    let (mut rig, file) = with_codex_config().await;
    install_script(
        &mut rig,
        "codex",
        r#"printf '%s\n' "$@"; trap 'exit 7' TERM; kill -TERM $PPID; while :; do sleep 0.01; done"#,
    );
    let run = rig.run(&["codex", "--help", "a b", "--", "--log"]).await;
    let arguments: Vec<_> = run.stdout.lines().collect();
    assert_eq!((run.code, &arguments[2..]), (Some(7), &["--help", "a b", "--", "--log"][..]), "{}", run.printed());

    rig.start().await;
    install_script(&mut rig, "codex", r#"printf '%s\n' "$@"; exit 3"#);
    let run = rig.run(&["codex"]).await;
    assert_eq!((run.code, run.stdout), (Some(3), format!("-c\nopenai_base_url=\"{}/v1\"\n", rig.owner_url())));
    assert_eq!(read(&file), USER_CONFIG);
    finish(rig.command(&["codex"]).env("PATH", "")).await.failed_with(&["not on your PATH", "npm install"]);
}

#[tokio::test]
async fn completions_and_the_manual_cover_the_subcommands() {
    let rig = idle_rig().await;
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(rig.run(&["completions", shell]).await.ok().stdout.contains("FERRODEX_COMPLETE"), "{shell}");
    }
    for (words, expected) in
        [("service install --sa", "--save-keys"), ("provider test ba", "backup"), ("codex -m ch", "chat/m")]
    {
        let mut ask = rig.command(&["--", "ferrodex"]);
        assert!(
            finish(ask.args(words.split(' ')).env("FERRODEX_COMPLETE", "fish")).await.ok().stdout.contains(expected),
            "{words}"
        );
    }
    assert!(rig.run(&["man"]).await.ok().stdout.contains(".TH ferrodex 1"));
    rig.run(&["man", "--out", "man pages"]).await.ok();
    assert!(read(&rig.workspace().join("man pages/ferrodex-service-install.1")).contains("save\\-keys"));
}

#[tokio::test]
async fn a_stop_waits_for_running_turns_but_not_for_idle_connections() {
    for transport in Transport::STREAMS {
        let mut rig = rig_with(|config| config["shutdownTimeoutMs"] = 600_000.into()).await;
        rig.chat.script([Part::text("slow"), Part::Frame(Frame::Hold)]);
        let caller = rig.caller();
        let history = [user("Go.")];
        let mut idle_socket = caller.connect().await;
        let _idle_connection = crate::guards::connect(&rig).await;
        let stopping = async {
            rig.chat.received(Purpose::Turn, 1).await;
            rig.signal("TERM");
            assert!(idle_socket.finish().await.events.is_empty());
            rig.chat.release();
        };
        let (reply, ()) = tokio::join!(caller.turn(transport, "chat/m", &history), stopping);
        assert_eq!(reply.ok().text(), "slow");
        assert_eq!(rig.ended().await, Some(0));
    }
}

#[tokio::test]
async fn a_stop_cancels_and_logs_turns_that_outlast_the_shutdown_timeout() {
    let mut rig = rig_with(|config| config["shutdownTimeoutMs"] = 1.into()).await;
    rig.chat.always([Part::text("half"), Part::Frame(Frame::Stall)]);
    let caller = rig.caller();
    let request = rig.caller().request("chat/m", &[user("Go.")]);
    let mut stream = caller.begin("/v1/responses", request.to_string()).await;
    stream.until("response.output_text.delta").await;
    let mut socket = caller.connect().await;
    socket.create(request).await;
    socket.until("response.output_text.delta").await;
    rig.stop().await;
    assert!(socket.finish().await.of("response.completed").is_empty());
    assert!(rig.printed().contains("shutdownTimeoutMs"));
    let outcomes: Vec<_> = rig.logs().await.iter().map(|row| row["outcome"].clone()).collect();
    assert_eq!(outcomes, ["cancelled"; 2]);
}

#[tokio::test]
async fn real_codex_runs_through_a_private_proxy_with_any_login_or_none() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    install_script(&mut rig, "codex", &format!(r#"exec '{}' "$@""#, codex.path.display()));
    let auth = rig.codex_home().join("auth.json");
    let file = rig.codex_home().join("config.toml");
    let before = read(&file);
    for login in [Some(read(&auth)), Some(r#"{"OPENAI_API_KEY":"dummy"}"#.into()), None] {
        match &login {
            Some(login) => fs::write(&auth, login).unwrap(),
            None => fs::remove_file(&auth).unwrap(),
        }
        rig.chat.script([Part::text("routed")]);
        let run = rig.run(&[&["codex"], &Codex::EXEC[..], &["-m", "chat/m", "Go."]].concat()).await;
        assert_eq!(CodexRun::from(run).ok().answer(), "routed", "{login:?}");
        assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-test-chat");
    }
    assert!(read(&file).starts_with(&before) && !read(&file).contains("ferrodex\""));
    assert!(rig.native.sends().is_empty());
}

#[tokio::test]
async fn real_codex_uses_a_started_proxy_and_goes_direct_after_it_is_killed() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.start_as(&["start", "--force"]).await;
    rig.chat.script([Part::think("plan"), Part::text("routed")]);
    let first = codex.exec_unwired(&rig, "chat/m", &["Go."]).await.ok();
    assert_eq!(first.answer(), "routed");

    rig.kill().await;
    until("the config to come back", || read(&rig.codex_home().join("config.toml")).contains(&rig.native.base_url()))
        .await;
    assert!(rig.run(&["repair"]).await.ok().stdout.contains("Nothing needs repair"));
    codex.exec_unwired(&rig, "gpt-5.5", &["resume", first.thread(), "Again."]).await.ok();
    assert!(rig.native.last().holds("routed"));
    rig.native.assert_refused_nothing();
}
