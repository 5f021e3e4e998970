//! Faults of the machine: its clock, its disk, its file descriptors, and files that vanish.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use ferrodex_testkit::items::{NATIVE, output, user};
use ferrodex_testkit::{Part, Rig, Transport, eventually, finish, skip};
use futures_util::future::join_all;
use serde_json::json;
use tokio::process::Command;

use crate::{idle_rig, rig};

/// Runs `script` with ferrodex as `$0`.
fn shell(rig: &Rig, wrapper: &[&str], script: &str) -> Command {
    let mut command = rig.program("env");
    command.args(wrapper).args(["sh", "-ec", script, env!("CARGO_BIN_EXE_ferrodex")]);
    command
}

/// Like [`shell`], with mounts of its own. Returns `None` where a container forbids that, which no package can change.
async fn shell_with_mounts(rig: &Rig, script: &str) -> Option<Command> {
    let wrapper = ["unshare", "--map-root-user", "--mount"];
    if shell(rig, &wrapper, "mount -t tmpfs none .").output().await.unwrap().status.success() {
        return Some(shell(rig, &wrapper, script));
    }
    writeln!(std::io::stderr(), "skipped a test of disks: this system allows no user namespace").unwrap();
    None
}

/// Gives the rig's programs a wall clock that is off by what the returned file says, such as `+1y`.
fn fake_clock(rig: &mut Rig) -> Option<PathBuf> {
    let mut libraries =
        fs::read_dir("/usr/lib").unwrap().map(|it| it.unwrap().path().join("faketime/libfaketime.so.1"));
    let Some(library) = libraries.find(|library| library.exists()) else {
        skip("libfaketime");
        return None;
    };
    let file = rig.dir().join("clock");
    fs::write(&file, "+0").unwrap();
    let variables = [
        ("LD_PRELOAD", library.to_str().unwrap()),
        ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("FAKETIME_DISABLE_SHM", "1"),
        ("NO_FAKE_STAT", "1"),
    ];
    rig.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Some(file)
}

#[tokio::test]
async fn a_start_with_the_clock_a_year_ahead_deletes_nothing() {
    let mut rig = idle_rig().await;
    let Some(clock) = fake_clock(&mut rig) else { return };
    rig.start().await;
    rig.gemini.script([Part::call("exec_command", json!({"cmd": "ls"}))]);
    let model = "gem/gemini-3-pro";
    let reply = rig.turn(model, &[user("Go.")]).await.ok();
    let result = output(reply.calls()[0]["call_id"].as_str().unwrap(), "done");
    rig.stop().await;

    fs::write(&clock, "+1y").unwrap();
    rig.start().await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    rig.stop().await;

    fs::write(&clock, "+0").unwrap();
    rig.start().await;
    rig.turn(model, &[reply.after(&[user("Go.")]), vec![result]].concat()).await.ok();
    assert!(rig.gemini.last().holds(&rig.gemini.issued()[0]));
    let years: Vec<_> = rig.logs().await.iter().map(|row| row["startedAt"].as_str().unwrap()[..4].to_owned()).collect();
    assert!(years.len() == 3 && years[0] != years[2], "{years:?}");
}

#[tokio::test]
async fn a_clock_that_goes_back_prolongs_no_rate_limit() {
    let mut rig = idle_rig().await;
    let Some(clock) = fake_clock(&mut rig) else { return };
    let key = rig.run(&["key", "create", "ci", "--rpm", "1"]).await.ok().stdout;
    rig.start().await;
    let caller = rig.caller().header("x-ferrodex-api-key", key.trim());
    let turn = async || caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await;
    turn().await.ok();
    turn().await.failed_with("rate limit");
    fs::write(&clock, "-2h").unwrap();
    turn().await.ok();
    turn().await.failed_with("rate limit");
}

#[tokio::test]
async fn codex_is_restored_on_a_full_disk() {
    let rig = idle_rig().await;
    let script = r#"
        mount -t tmpfs -o size=2m none "$CODEX_HOME"
        cp -r "$FERRODEX_HOME" "$CODEX_HOME/state"
        export FERRODEX_HOME="$CODEX_HOME/state"
        echo 'model = "gpt-5.5"' > "$CODEX_HOME/config.toml"
        "$0" start --only codex >&2 &
        "$0" ready --wait >&2
        until [ -e "$FERRODEX_HOME"/run/*.ready ]; do sleep 0.01; done
        grep -q 127.0.0.1 "$CODEX_HOME/config.toml"
        cat /dev/zero > "$CODEX_HOME/filler" || true
        kill -TERM $!
        wait
        cat "$CODEX_HOME/config.toml""#;
    let Some(mut command) = shell_with_mounts(&rig, script).await else { return };
    let output = finish(&mut command).await.ok();
    assert_eq!(output.stdout, "model = \"gpt-5.5\"\n", "{}", output.printed());
}

#[tokio::test]
async fn stop_works_on_a_full_disk() {
    let rig = idle_rig().await;
    let script = r#"
        mount -t tmpfs -o size=2m none "$CODEX_HOME"
        cp -r "$FERRODEX_HOME" "$CODEX_HOME/state"
        export FERRODEX_HOME="$CODEX_HOME/state"
        "$0" serve >&2 &
        trap 'kill $! || true' EXIT
        "$0" ready --wait >&2
        cat /dev/zero > "$CODEX_HOME/filler" || true
        "$0" stop"#;
    let Some(mut command) = shell_with_mounts(&rig, script).await else { return };
    assert!(finish(&mut command).await.ok().stdout.contains("Stopped ferrodex"));
}

#[tokio::test]
async fn a_read_only_data_folder_is_served_from_memory() {
    let mut rig = idle_rig().await;
    let script = r#"mount --bind -o ro "$FERRODEX_HOME" "$FERRODEX_HOME"; exec "$0" serve"#;
    let Some(mut command) = shell_with_mounts(&rig, script).await else { return };
    rig.start_command(&mut command).await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
    let port = rig.origin().rsplit(':').next().unwrap();
    rig.run(&["health", "--port", port]).await.ok();
    rig.run(&["stop", "--port", port]).await.failed_with(&["has no record", "SIGTERM"]);
    rig.stop().await;
    assert!(rig.printed().contains("Read-only file system"), "{}", rig.printed());
}

#[tokio::test]
async fn a_proxy_whose_run_folder_is_deleted_is_found_again() {
    let mut rig = rig().await;
    fs::rename(rig.home().join("run"), rig.dir().join("old-run")).unwrap();
    eventually("the new record", async || rig.run(&["status", "--json"]).await.json()["running"] == true).await;
    rig.run(&["stop"]).await.ok();
    assert_eq!(rig.ended().await, Some(0));
}

#[tokio::test]
async fn a_database_that_is_deleted_starts_again_with_its_new_keys_only() {
    let mut rig = idle_rig().await;
    rig.env.clear();
    let create = async |rig: &Rig, name| rig.run(&["key", "create", name]).await.ok().stdout.trim().to_owned();
    let old_key = create(&rig, "old").await;
    rig.start().await;
    for file in ["ferrodex.db", "ferrodex.db-wal", "ferrodex.db-shm"] {
        fs::remove_file(rig.home().join(file)).unwrap();
    }
    let new_key = create(&rig, "new").await;
    let status = async |key: &str| {
        let caller = rig.caller().header("x-ferrodex-api-key", key);
        caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.effective_status()
    };
    eventually("the new key", async || status(&new_key).await == 200).await;
    assert_eq!(status(&old_key).await, 403);
    assert_eq!(rig.logs().await.last().unwrap()["clientKey"], "new");
    assert!(rig.printed().contains("opens it anew"), "{}", rig.printed());
}

#[tokio::test]
async fn too_few_file_descriptors_give_a_503_that_says_so_and_no_cooldown() {
    let mut rig = idle_rig().await;
    let mut command = shell(&rig, &[], r#"ulimit -n 64; exec "$0" serve"#);
    rig.start_command(&mut command).await;
    let replies = join_all((0..60).map(|_| async { rig.turn("chat/m", &[user("Go.")]).await })).await;
    let (served, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.effective_status() == 200);
    assert!(!served.is_empty() && !refused.is_empty());
    for reply in refused {
        assert_eq!(reply.failed_with("ulimit").effective_status(), 503);
    }
    let is_unblamed = async || {
        let providers = rig.caller().get("/healthz").await.json()["providers"].take();
        providers.as_array().is_some_and(|keys| keys.iter().all(|key| key["rests"] == json!([])))
    };
    eventually("room for a health check", is_unblamed).await;
    assert!(rig.logs().await.iter().all(|row| row["status"] != 502));
}

/// Relays to `origin`. At each message on the returned channel, its open connections go silent without closing.
async fn fragile_relay(origin: &str) -> (String, tokio::sync::watch::Sender<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, target) = (listener.local_addr().unwrap(), origin.trim_start_matches("http://").to_owned());
    let silence = tokio::sync::watch::Sender::new(());
    let sender = silence.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut silenced) = (tokio::net::TcpStream::connect(&target).await.unwrap(), sender.subscribe());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = silenced.changed() => std::future::pending().await,
                }
            });
        }
    });
    (format!("http://{address}"), silence)
}

#[tokio::test]
async fn after_a_suspend_no_turn_waits_on_a_connection_from_before_it() {
    let mut rig = idle_rig().await;
    let Some(clock) = fake_clock(&mut rig) else { return };
    let (relay, silence) = fragile_relay(rig.native.origin()).await;
    rig.config["providers"]["openai"]["baseUrl"] = format!("{relay}/codex").into();
    rig.start().await;
    let caller = rig.caller();
    let mut socket = caller.connect().await;
    let first = socket.exchange(caller.request(NATIVE, &[user("Go.")])).await.ok();
    rig.turn(NATIVE, &[user("Go.")]).await.ok();

    silence.send_replace(());
    fs::write(&clock, "+10m").unwrap();
    socket.exchange(caller.continuation(NATIVE, &first, &[user("More.")])).await.ok();
    rig.turn(NATIVE, &[user("More.")]).await.ok();
    assert_eq!(rig.native.sends().len(), 4);
}
