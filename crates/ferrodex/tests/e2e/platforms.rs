//! The binaries for other systems, under Wine and QEMU. The stand-ins and the tests themselves run natively.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ferrodex_testkit::items::{NATIVE, agent_message, forged, user};
use ferrodex_testkit::{Part, Rig, Route, Transport, case, eventually, finish};
use serde_json::json;

/// `scripts/check-platforms` puts a script here for each system, which runs that system's binary.
const PLATFORMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/platforms");
const CODEX_CONFIG: &str = "# my settings\r\nmodel = \"gpt-5.5\"\r\n";

/// A rig whose folders have spaces and several scripts in their names, as the binary sees them.
async fn rig_for(system: &str) -> Rig {
    let mut rig = Rig::new(fs::canonicalize(format!("{PLATFORMS}/{system}/ferrodex")).unwrap()).await;
    for (variable, folder) in [("FERRODEX_HOME", rig.home()), ("CODEX_HOME", rig.codex_home())] {
        let link = rig.dir().join(format!("{variable} é 日本"));
        symlink(folder, &link).unwrap();
        rig.env.push((variable.to_owned(), link.to_str().unwrap().to_owned()));
    }
    fs::write(rig.codex_home().join("config.toml"), CODEX_CONFIG).unwrap();
    fs::write(rig.codex_home().join("auth.json"), r#"{"auth_mode":"chatgpt"}"#).unwrap();
    rig
}

fn codex_config(rig: &Rig) -> String {
    fs::read_to_string(rig.codex_home().join("config.toml")).unwrap()
}

async fn assert_serves_every_route_and_remembers_through_a_kill(system: &str) {
    let mut rig = rig_for(system).await;
    rig.start().await;
    let poisoned = [user("Go."), agent_message(&forged())];
    for (route, via) in Route::ALL.into_iter().flat_map(|route| Transport::ALL.map(|via| (route, via))) {
        case((route, via));
        rig.upstream(route).script([Part::think("Look."), Part::call("exec_command", json!({"cmd": "ls"}))]);
        let history = rig.owner().turn(via, route.model(), &[user("Go.")]).await.ok().after(&[user("Go.")]);
        assert_eq!(rig.owner().turn(via, route.model(), &history).await.ok().text(), "ok");
        rig.upstream(route).assert_refused_nothing();
    }
    rig.owner().turn(Transport::Ws, NATIVE, &poisoned).await.ok();
    rig.crash_and_restart().await;
    rig.owner().turn(Transport::Sse, NATIVE, &poisoned).await.ok();
    assert_eq!(rig.native.refusals().len(), 1);
    assert_eq!(rig.run(&["usage", "--json"]).await.ok().json()["total"]["requests"], 32);
    rig.run(&["stop"]).await.ok();
    assert_eq!(rig.ended().await, Some(0));
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn arm64_serves_every_route_and_remembers_through_a_kill() {
    assert_serves_every_route_and_remembers_through_a_kill("arm64").await;
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn windows_serves_every_route_and_remembers_through_a_kill() {
    assert_serves_every_route_and_remembers_through_a_kill("windows").await;
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn windows_restores_codexs_config_after_a_stop_and_after_a_kill() {
    let mut rig = rig_for("windows").await;
    for is_killed in [false, true] {
        case(is_killed);
        rig.start_as(&["start", "--only", "codex"]).await;
        assert!(
            codex_config(&rig).contains("openai_base_url") && !codex_config(&rig).replace("\r\n", "").contains('\n')
        );
        rig.caller().turn(Transport::Sse, "chat/m", &[user("No token.")]).await.failed();
        // The running proxy reads the file that this replaces.
        rig.run(&["config", "set", "effortCap", "high"]).await.ok();
        if is_killed {
            rig.kill().await;
        } else {
            rig.run(&["stop"]).await.ok();
            rig.ended().await;
        }
        eventually("the config to be restored", async || codex_config(&rig) == CODEX_CONFIG).await;
    }
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn windows_starts_in_the_background_and_restarts() {
    let rig = rig_for("windows").await;
    // Wine itself gives its standard error to every child. Standard output is a pipe, which must close.
    let run = async |arguments: &[&str]| {
        let binary = format!("{PLATFORMS}/windows/ferrodex");
        finish(rig.program("sh").args(["-c", r#"exec "$0" "$@" 2>>"$HOME/proxy.log""#, &binary]).args(arguments)).await
    };
    run(&["start", "--detach", "--only", "codex"]).await.ok();
    let restarted = run(&["restart"]).await;
    let was_wired = codex_config(&rig).contains("openai_base_url");
    rig.run(&["stop"]).await.ok();
    restarted.ok();
    assert!(was_wired && codex_config(&rig) == CODEX_CONFIG);
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn windows_repairs_a_thread() {
    let rig = rig_for("windows").await;
    let file = rig.codex_home().join(format!("sessions/2026/01/02/rollout-2026-01-02T03-04-05-{}.jsonl", Rig::THREAD));
    let lines = [("session_meta", json!({"id": Rig::THREAD})), ("response_item", agent_message("plain words"))];
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(
        &file,
        lines.map(|(kind, payload)| format!("{}\r\n", json!({"type": kind, "payload": payload}))).concat(),
    )
    .unwrap();
    rig.run(&["repair", "--all", "--write"]).await.ok();
    let repaired = fs::read_to_string(file).unwrap();
    assert!(repaired.contains("plain words") && !repaired.contains("encrypted_content") && repaired.ends_with("\r\n"));
}

#[tokio::test]
#[ignore = "scripts/check-platforms runs it"]
async fn windows_launchers_pass_their_arguments_through_a_cmd_shim() {
    let mut rig = rig_for("windows").await;
    let folder = rig.dir().join("npm prefix");
    fs::create_dir(&folder).unwrap();
    fs::copy(Path::new(PLATFORMS).join("print-arguments.exe"), folder.join("client.exe")).unwrap();
    rig.env.push(("WINEPATH".to_owned(), format!("Z:{}", folder.display()).replace('/', "\\")));
    for (client, own_argument) in [("codex", "openai_base_url=\"http://127.0.0.1:"), ("claude", "--settings")] {
        case(client);
        // npm installs a shell script beside the shim, which Windows cannot run.
        fs::write(folder.join(client), "#!/bin/sh\n").unwrap();
        fs::write(folder.join(format!("{client}.cmd")), "@ECHO off\r\n\"%~dp0\\client.exe\" %*\r\n").unwrap();
        let run = rig.run(&[client, "--model", "chat/m", "say \"héllo\" & exit"]).await;
        let arguments: Vec<&str> = run.stdout.lines().collect();
        assert!(arguments.iter().any(|argument| argument.starts_with(own_argument)), "{}", run.printed());
        assert_eq!((run.code, arguments.last()), (Some(7), Some(&"say \"héllo\" & exit")), "{}", run.printed());
    }
}
