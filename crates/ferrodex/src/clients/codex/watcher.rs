//! A second process that puts Codex's config back when the proxy cannot, as after `kill -9`.
//!
//! It reads a pipe whose other end only the proxy holds. The system closes that end however the proxy ends.

use std::io::{self, Read};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};

use crate::process;

/// The proxy's end. Dropping it lets the watcher finish, and waits for that.
pub(crate) struct Watcher(Child);

impl Watcher {
    /// Starts a watcher for the instance `owner`, and returns once no signal meant for the proxy can end it.
    pub(crate) fn spawn(owner: &str) -> Result<Self> {
        let mut command = process::ferrodex()?;
        command.args(["restore", "--after", owner]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut watcher = Self(process::detach(&mut command).spawn().context("cannot start the watcher process")?);
        let mut ready = watcher.0.stdout.take().context("the watcher has no output")?;
        ready.read_exact(&mut [0]).context("the watcher process ended as it started")?;
        Ok(watcher)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// The watcher's side: returns when the proxy has ended.
pub(crate) fn outlive_proxy() -> Result<()> {
    // A service manager, or a kill by name, signals both processes at once. A caught signal stays caught.
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            drop(signal(kind)?);
        }
    }
    crate::terminal::raw(b"\n")?;
    // A pipe that breaks says the same as one that closes.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Ok(())
}
