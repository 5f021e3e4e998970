//! A proxy that runs with no terminal, as after `ferrodex restart` or under a service manager.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use crate::daemon::instance::{Instance, WAIT_POLL};
use crate::home::{Home, create_private_dir};
use crate::process;

const START_TIMEOUT: Duration = Duration::from_secs(45);
/// A background log beyond this size is started afresh.
const MAX_LOG_BYTES: u64 = 8 << 20;

/// Where a proxy that has no terminal writes its output.
pub(crate) fn log_file(home: &Home) -> PathBuf {
    home.data_dir().join("ferrodex.log")
}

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
    let see = format!("see {}", log_file(home).display());
    tokio::select! {
        ready = wait_until_ready(home, |instance| instance.pid == pid) => ready.context(see),
        () = async { while matches!(child.try_wait(), Ok(None)) { sleep(WAIT_POLL).await } } => {
            bail!("ferrodex ended as it started; {see}")
        }
    }
}

/// Waits for a proxy that is starting in another process.
pub(crate) async fn wait_until_ready(home: &Home, wanted: impl Fn(&Instance) -> bool) -> Result<Instance> {
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(instance) = Instance::all(home)?.into_iter().find(&wanted)
            && instance.ask("readyz").await.is_some_and(|health| health.status == "ready")
        {
            return Ok(instance);
        }
        sleep(WAIT_POLL).await;
    }
    bail!("ferrodex is not ready after {} s", START_TIMEOUT.as_secs())
}
