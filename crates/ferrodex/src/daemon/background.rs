//! Starts a proxy that has no terminal, as `ferrodex restart` and the service do, and gives it a log file.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrodex_server::atomic::create_private_dir;
use tokio::time::{Instant, sleep};

use crate::daemon::instance::{Instance, WAIT_POLL_INTERVAL};
use crate::home::Home;
use crate::process;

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
    let log = open_log(home)?;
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
        ready = wait_until_ready(home, |instance| instance.pid == pid) => ready.context(log_hint),
        () = exited => bail!("ferrodex exited while starting; {log_hint}"),
    }
}

/// Waits until a proxy that `is_wanted` accepts has started in another process and is ready.
pub(crate) async fn wait_until_ready(home: &Home, is_wanted: impl Fn(&Instance) -> bool) -> Result<Instance> {
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(instance) = Instance::all(home)?.into_iter().find(&is_wanted)
            && instance.readiness().await.is_some_and(|health| health.status == "ready")
        {
            return Ok(instance);
        }
        sleep(WAIT_POLL_INTERVAL).await;
    }
    bail!("ferrodex is not ready after {} s", START_TIMEOUT.as_secs())
}
