//! A second process that restores the clients' settings when a proxy or a launcher cannot, as after `kill -9`.
//!
//! The watcher reads from a pipe whose write end only the watched process holds. The system closes that end however
//! that process exits, and the watcher then runs `ferrodex restore`.

use std::io::{self, Read};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};

use crate::{process, terminal};

/// A process's handle on its watcher. Dropping it closes the pipe, and waits for the watcher to exit.
pub(crate) struct Watcher(Child);

impl Watcher {
    /// Starts a watcher that runs `ferrodex restore FLAG`, and waits until it has installed its signal handlers.
    pub(crate) fn spawn(flag: &str) -> Result<Self> {
        let mut command = process::ferrodex_command()?;
        command.args(["restore", flag]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut watcher = Self(process::detach(&mut command).spawn().context("cannot start the watcher process")?);
        let mut stdout = watcher.0.stdout.take().context("the watcher has no output")?;
        stdout.read_exact(&mut [0]).context("the watcher process exited while starting")?;
        Ok(watcher)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// Runs in the watcher process, and returns when the watched process has exited.
pub(crate) fn wait_for_exit() -> Result<()> {
    // A service manager, or a kill by name, signals both processes at once, and the watcher must survive that. Tokio
    // keeps a handler installed after its listener is dropped, so these signals are ignored from here on.
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            drop(signal(kind)?);
        }
    }
    // This byte tells the watched process that the watcher is ready.
    terminal::print_raw(b"\n")?;
    // A read error also means that it has exited.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Ok(())
}
