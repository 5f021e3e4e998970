//! Starts a proxy that has no terminal, as `ferrodex start --detach` and the service do, and gives it a log file.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrodex_server::atomic::create_private_dir;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::daemon::api::HealthRoute;
use crate::daemon::instance::{Instance, WAIT_POLL_INTERVAL};
use crate::home::Home;
use crate::process;
use crate::terminal::{self, Activity};

const START_TIMEOUT: Duration = Duration::from_secs(45);
/// When the log is opened and exceeds this size, it is renamed to `ferrodex.log.old` and a new one is started.
const MAX_LOG_BYTES: u64 = 8 << 20;

/// Where a proxy that has no terminal writes its output.
pub(crate) fn log_file(home: &Home) -> PathBuf {
    home.data_dir().join("ferrodex.log")
}

/// Opens the log file for appending.
pub(crate) fn open_log(home: &Home) -> Result<File> {
    let path = log_file(home);
    if path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        let _ = std::fs::rename(&path, path.with_extension("log.old"));
    }
    create_private_dir(home.data_dir())
        .and_then(|()| OpenOptions::new().create(true).append(true).open(&path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Runs `command`, which is `ferrodex serve` or `ferrodex start`, in the background, and waits until it is ready.
pub(crate) async fn spawn(home: &Home, mut command: Command) -> Result<Instance> {
    let _activity = Activity::show("Starting ferrodex");
    let log = open_log(home)?;
    let log_start = log.metadata()?.len();
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let mut child = process::detach(&mut command).spawn().context("cannot start ferrodex")?;
    let pid = child.id();
    let log_hint = format!("see {}", log_file(home).display());
    let exited = async {
        while let Ok(None) = child.try_wait() {
            sleep(WAIT_POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        ready = wait_until_ready(home, |instance| instance.pid == pid) => ready.context(log_hint.clone()),
        () = exited => bail!("ferrodex exited while starting: {}", error_in_log(home, log_start).unwrap_or(log_hint)),
    }
}

/// The error that a proxy has printed to the log after the offset `start`.
fn error_in_log(home: &Home, start: u64) -> Option<String> {
    let log = std::fs::read(log_file(home)).ok()?;
    let printed = String::from_utf8_lossy(log.get(usize::try_from(start).ok()?..)?);
    let error = &printed[printed.find("error: ")? + "error: ".len()..];
    Some(error.trim_end().to_owned())
}

/// Prints where a proxy runs, and what it printed at its start.
pub(crate) fn report_start(home: &Home, instance: &Instance, as_json: bool) -> Result<()> {
    let report = instance.start_report(home).unwrap_or_default();
    let (warnings, notes): (Vec<&str>, Vec<&str>) = report.lines().partition(|line| line.starts_with("warning: "));
    if as_json {
        terminal::print_json_line(&json!({"ok": true, "pid": instance.pid, "port": instance.address.port()}))?;
    } else {
        let running = format!("ferrodex is running in the background at {} (pid {}).", instance.url(), instance.pid);
        terminal::print([&[running.as_str()], &notes[..]].concat().join("\n"))?;
    }
    warnings.into_iter().for_each(terminal::eprint);
    Ok(())
}

/// Waits until a proxy that `is_wanted` accepts has started in another process and is ready.
pub(crate) async fn wait_until_ready(home: &Home, is_wanted: impl Fn(&Instance) -> bool) -> Result<Instance> {
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(instance) = Instance::including_private(home)?.into_iter().find(&is_wanted)
            && instance.start_report(home).is_some()
            && instance.query(HealthRoute::Readyz, None).await.is_some_and(|health| health.status == "ready")
        {
            return Ok(instance);
        }
        sleep(WAIT_POLL_INTERVAL).await;
    }
    bail!("ferrodex is not ready after {} s", START_TIMEOUT.as_secs())
}
