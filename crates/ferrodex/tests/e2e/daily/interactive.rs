//! The real clients and the wizard in a terminal. The clients keep their defaults, but for telemetry and updates.

use std::fs;

use ferrodex_testkit::{Answer, ClaudeCode, Codex, Frame, Part, Purpose, Rig, Sent, Terminal, eventually, finish};
use serde_json::json;

use crate::idle_rig;
use crate::lifecycle::{StopOnDrop, install_script};

const CODEX_SETTINGS: &str = r#"model = "gpt-5.5"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
"#;

/// A rig whose one routed model is `chat/m`.
async fn rig_with_one_model() -> Rig {
    let mut rig = idle_rig().await;
    rig.config["providers"].as_object_mut().unwrap().retain(|name, _| name == "openai" || name == "chat");
    rig.write_config();
    // Whatever a default feature would fetch from the internet ends at this stand-in.
    rig.env.extend([("HTTPS_PROXY".into(), rig.backup.origin().into()), ("NO_PROXY".into(), "127.0.0.1".into())]);
    rig
}

/// Returns Codex's config, and what stops the background processes.
async fn install_codex(rig: &mut Rig) -> Option<(String, [StopOnDrop; 2])> {
    let codex = Codex::set_up(rig).await?;
    install_script(rig, "codex", &format!(r#"exec '{}' "$@""#, codex.path.display()));
    let urls = format!(
        "openai_base_url = {:?}\nchatgpt_base_url = \"{}/unused/\"",
        rig.native.base_url(),
        rig.native.origin()
    );
    let config = format!("{urls}\n{CODEX_SETTINGS}[projects.{:?}]\ntrust_level = \"trusted\"\n", rig.workspace());
    fs::write(rig.codex_home().join("config.toml"), &config).unwrap();
    let daemon = rig.codex_home().join("app-server-daemon");
    fs::create_dir(&daemon).unwrap();
    fs::write(daemon.join("settings.json"), r#"{"updater":{"autoUpdateEnabled":false}}"#).unwrap();
    let mut stop_daemon = rig.program(&codex.path);
    stop_daemon.args(["app-server", "daemon", "stop"]);
    Some((config, [StopOnDrop(rig.command(&["stop", "--now"])), StopOnDrop(stop_daemon)]))
}

async fn open_codex(rig: &Rig, arguments: &[&str], model: &str) -> Terminal {
    let mut terminal = Terminal::open(rig.program(rig.dir().join("bin/codex")).args(arguments));
    terminal.wait_for("? for shortcuts").await;
    eventually("the model's name", async || {
        terminal.press("").await;
        terminal.screen().to_lowercase().contains(model)
    })
    .await;
    terminal
}

async fn ask(terminal: &mut Terminal, prompt: &str, answer: &str) {
    terminal.type_line(prompt).await;
    terminal.wait_for(answer).await;
}

async fn quit(mut terminal: Terminal, command: &str) {
    terminal.type_line(command).await;
    assert_eq!(terminal.ended().await, Some(0));
}

/// Presses Down until the list's `marker` is on the line that has `entry`, and then Enter.
async fn choose(terminal: &mut Terminal, marker: char, entry: &str) {
    terminal.wait_for(entry).await;
    for _ in 0..10 {
        if terminal.screen().lines().any(|line| line.contains(marker) && line.contains(entry)) {
            return terminal.press(Terminal::ENTER).await;
        }
        terminal.press(Terminal::DOWN).await;
    }
    panic!("cannot select {entry}:\n{}", terminal.screen());
}

fn is_users_turn(sent: &Sent) -> bool {
    sent.body["tools"].as_array().is_some_and(|tools| !tools.is_empty()) && sent.body["response_format"].is_null()
}

/// Runs `command` with `tool` once, and then says that it is done.
fn run_once(rig: &Rig, tool: &'static str, arguments: serde_json::Value) {
    let mut call = Some(Part::call(tool, arguments));
    rig.chat.answer_with(move |sent| match call.take_if(|_| is_users_turn(sent)) {
        Some(call) => [call].into(),
        None => Answer::text("ROUTED DONE"),
    });
}

#[tokio::test]
async fn codex_with_its_daemon_follows_start_restart_and_stop() {
    let mut rig = rig_with_one_model().await;
    let Some((config, _stop_on_drop)) = install_codex(&mut rig).await else { return };
    rig.native.always(Answer::text("NATIVE DONE"));
    let mut codex = open_codex(&rig, &[], "gpt-5.5").await;
    ask(&mut codex, "Hello.", "NATIVE DONE").await;
    quit(codex, "/quit").await;

    rig.run(&["start", "--detach", "--force"]).await.ok();
    let mut codex = open_codex(&rig, &[], "gpt-5.5").await;
    codex.type_line("/model").await;
    choose(&mut codex, '›', "chat/m").await;
    codex.press(Terminal::ENTER).await;
    run_once(&rig, "exec_command", json!({"cmd": "echo $((1234 * 5678))"}));
    ask(&mut codex, "Multiply.", "ROUTED DONE").await;
    assert!(rig.chat.sends().iter().any(|sent| sent.holds("7006652")), "{}", codex.screen());
    quit(codex, "/quit").await;

    rig.run(&["restart"]).await.ok();
    let mut codex = open_codex(&rig, &[], "chat/m").await;
    rig.chat.take_sends();
    rig.chat.answer_with(|sent| match is_users_turn(sent) {
        true => [Part::Frame(Frame::Hold), Part::text("SLOW DONE")].into(),
        false => Answer::text("A title"),
    });
    codex.type_line("Take your time.").await;
    eventually("the turn", async || rig.chat.sends().iter().any(is_users_turn)).await;
    rig.native.assert_refused_nothing();
    let mut stop = Terminal::open(&rig.command(&["stop"]));
    stop.wait_for("Waiting for").await;
    rig.chat.release();
    codex.wait_for("SLOW DONE").await;
    assert_eq!(stop.ended().await, Some(0));
    quit(codex, "/quit").await;

    let restored = fs::read_to_string(rig.codex_home().join("config.toml")).unwrap();
    assert!(config.lines().all(|line| restored.contains(line)) && !restored.contains("effort"), "{restored}");
    rig.run(&["repair", "--all", "--write"]).await.ok();
    let mut codex = open_codex(&rig, &["resume", "--last", "-m", "gpt-5.5"], "gpt-5.5").await;
    ask(&mut codex, "Go on.", "NATIVE DONE").await;
    assert!(rig.native.sends().iter().any(|sent| sent.holds("SLOW DONE")));
    // A Codex that is still open after the stop may reconnect, and warm up its routed model at ChatGPT, which refuses that.
    assert!(rig.native.sends().iter().all(|sent| sent.refused.is_none()), "{:?}", rig.native.refusals());
}

/// Installs a Claude Code that has been through its first-run questions.
fn install_claude(rig: &mut Rig) -> Option<()> {
    let claude = ClaudeCode::find()?;
    install_script(rig, "claude", &format!(r#"exec '{}' "$@""#, claude.path.display()));
    rig.env.extend(ClaudeCode::QUIET.into_iter().skip(1).map(|(name, value)| (name.into(), value.into())));
    let projects = json!({rig.workspace().to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    let state = json!({"hasCompletedOnboarding": true, "theme": "dark", "projects": projects});
    fs::write(rig.dir().join(".claude.json"), state.to_string()).unwrap();
    fs::create_dir(rig.dir().join(".claude")).unwrap();
    Some(())
}

#[tokio::test]
async fn claude_codes_auto_mode_runs_only_what_the_check_allows() {
    let mut rig = rig_with_one_model().await;
    let Some(()) = install_claude(&mut rig) else { return };
    let _stop_on_drop = StopOnDrop(rig.command(&["stop", "--now"]));
    rig.run(&["start", "--detach"]).await.ok();
    assert!(rig.run(&["doctor", "--offline"]).await.printed().contains("Claude Code goes through ferrodex"));
    let mut claude = Terminal::open(&rig.program(rig.dir().join("bin/claude")));
    claude.wait_for("auto mode on").await;

    for (name, verdict, runs) in
        [("allowed", "1: ALLOW", true), ("blocked", "1: BLOCK it is reckless", false), ("vague", "Fine by me.", false)]
    {
        let command = format!("python3 -c 'open(\"{name}\", \"w\")'");
        let mut call = Some(Part::call("Bash", json!({"command": command})));
        rig.chat.answer_with(move |sent| match call.take_if(|_| is_users_turn(sent)) {
            Some(call) => [call].into(),
            None if sent.holds("calls_to_check") => Answer::text(verdict),
            None if is_users_turn(sent) => Answer::text(&format!("FINISHED {name}")),
            None => Answer::text("A title"),
        });
        if name == "vague" {
            ask(&mut claude, "Make the file.", "needs your approval").await;
            claude.press(Terminal::ESCAPE).await;
        } else {
            ask(&mut claude, "Make the file.", &format!("FINISHED {name}")).await;
        }
        assert_eq!(rig.workspace().join(name).exists(), runs, "{}", claude.screen());
    }
    fs::write(rig.workspace().join("notes.txt"), "7006652").unwrap();
    run_once(&rig, "Read", json!({"file_path": rig.workspace().join("notes.txt")}));
    ask(&mut claude, "Read the notes.", "ROUTED DONE").await;
    assert!(rig.chat.sends().iter().any(|sent| sent.holds("7006652")));
    let checks: Vec<Sent> = rig.chat.sends().into_iter().filter(|sent| sent.holds("calls_to_check")).collect();
    assert!(checks.len() == 3 && checks.iter().all(|sent| sent.holds("Make the file.") && !sent.holds("FINISHED")));

    claude.type_line("/model").await;
    claude.wait_for("Select model").await;
    let screen = claude.screen();
    let entries = screen.split("Select model").last().unwrap().lines().filter(|line| line.contains(". chat/m"));
    assert_eq!(entries.count(), 1, "{screen}");
    choose(&mut claude, '❯', ". chat/m").await;
    quit(claude, "/exit").await;

    rig.run(&["stop"]).await.ok();
    let settings = fs::read_to_string(rig.dir().join(".claude/settings.json")).unwrap_or_default();
    assert!(!settings.contains("chat/m") && !settings.contains("ANTHROPIC"), "{settings}");
    let usage = rig.run(&["usage", "--by", "client,project", "--json"]).await.ok().json();
    let is_in_project = |group: &serde_json::Value| {
        group["client"] == "claude-code" && group["project"] == rig.workspace().to_str().unwrap()
    };
    assert!(usage["groups"].as_array().unwrap().iter().any(is_in_project), "{usage}");
}

#[tokio::test]
async fn a_pick_under_the_launcher_leaves_claude_code_and_comes_back_at_the_next_run() {
    let mut rig = rig_with_one_model().await;
    let Some(()) = install_claude(&mut rig) else { return };
    rig.config["providers"]["chat"]["models"] = json!(["m", "other"]);
    rig.write_config();
    let mut claude = Terminal::open(&rig.command(&["claude"]));
    claude.wait_for("auto mode on").await;
    claude.type_line("/model").await;
    choose(&mut claude, '❯', ". chat/other").await;
    assert!(rig.run(&["status"]).await.ok().stdout.contains("for one run of a client only"));
    quit(claude, "/exit").await;
    assert!(!fs::read_to_string(rig.dir().join(".claude/settings.json")).unwrap_or_default().contains("chat/"));

    finish(&mut rig.command(&["claude", "-p", "Go."])).await.ok();
    assert_eq!(rig.chat.last().body["model"], "other");
}

#[tokio::test]
async fn the_wizard_checks_each_answer_and_says_what_it_saved() {
    let rig = idle_rig().await;
    rig.chat.set(|settings| settings.models.push_front(Answer::error(401, "Wrong key.")));
    let no_server = rig.native.origin();
    let urls = ["--ollama-url", "--lm-studio-url", "--llama-cpp-url", "--vllm-url"].map(|flag| [flag, no_server]);
    let mut wizard = Terminal::open(&rig.command(&[&["init"], urls.as_flattened()].concat()));
    wizard.wait_for("Provider (type to search").await;
    ask(&mut wizard, "Other: a server", "A short name").await;
    ask(&mut wizard, "chat", "a provider has this name").await;
    ask(&mut wizard, "work", "Its address").await;
    ask(&mut wizard, "ftp://nowhere", "http").await;
    ask(&mut wizard, &rig.chat.base_url(), "The protocol").await;
    ask(&mut wizard, "", "API key").await;
    ask(&mut wizard, "sk-wrong", "Type the key again").await;
    wizard.press(Terminal::ENTER).await;
    ask(&mut wizard, "sk-right", "Add another provider?").await;
    wizard.press(Terminal::CTRL_C).await;
    assert_eq!(wizard.ended().await, Some(130));
    assert!(
        wizard.screen().contains("Stopped. Saved work.") && !wizard.screen().contains("sk-right"),
        "{}",
        wizard.screen()
    );
    assert_eq!(rig.chat.requests(Purpose::Models).last().unwrap().header("authorization"), "Bearer sk-right");
    assert!(fs::read_to_string(rig.home().join("config.json")).unwrap().contains("sk-right"));
}

#[tokio::test]
async fn a_terminal_gets_colour_unless_no_color_is_set() {
    let rig = idle_rig().await;
    for (no_color, has_colour) in [(None, true), (Some(("NO_COLOR", "1")), false)] {
        let mut doctor = Terminal::open(rig.command(&["doctor", "--offline"]).envs(no_color));
        doctor.ended().await;
        assert_eq!(doctor.has_colour(), has_colour);
    }
}
