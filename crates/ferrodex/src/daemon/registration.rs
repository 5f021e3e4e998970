//! The files by which other commands find a proxy, ask it to stop, and hear what it says.
//!
//! | File in `run/` | Purpose |
//! |---|---|
//! | `ID.lock` | The proxy holds a lock on it, which the system releases however the process ends |
//! | `ID.json` | Describes the proxy |
//! | `ID.ready` | Appears once it has started, and holds what it printed then |
//! | `ID.stop` | A command writes it to ask for a stop. Unlike a signal, that cannot reach the wrong process |
//! | `ID.out` | What the proxy has printed since then, for that command to repeat |

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrodex_server::Server;
use ferrodex_server::atomic::{self, Mode, create_private_dir};

use super::instance::{Instance, StartMode};
use super::last_exit::LastExit;
use crate::home::Home;
use crate::terminal;

/// The path of one instance's files, without an extension.
pub(super) struct RunFiles(PathBuf);

impl RunFiles {
    pub(super) fn of(home: &Home, id: &str) -> Self {
        Self(Self::folder(home).join(id))
    }

    pub(super) fn folder(home: &Home) -> PathBuf {
        home.data_dir().join("run")
    }

    pub(super) fn path(&self, extension: &str) -> PathBuf {
        self.0.with_extension(extension)
    }

    /// Whether a proxy holds the lock. The test takes a shared lock, so that two commands that test at the same time do
    /// not mistake each other for the proxy.
    pub(super) fn is_locked(&self) -> bool {
        File::open(self.path("lock")).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(super) fn remove(&self) {
        for extension in ["json", "ready", "stop", "out", "lock"] {
            let _ = fs::remove_file(self.path(extension));
        }
    }
}

/// This process's proxy, as other commands see it. Dropping it records a stop in good order, and removes the files.
pub(crate) struct Registration {
    pub(crate) instance: Instance,
    pub(super) files: RunFiles,
    home: Home,
    output: File,
    _lock: File,
}

impl Registration {
    pub(super) fn new(home: &Home, server: &Server, mode: StartMode) -> Result<Self> {
        let pid = std::process::id();
        let id = format!("{}-{pid}", jiff::Timestamp::now().as_microsecond());
        let files = RunFiles::of(home, &id);
        let folder = RunFiles::folder(home);
        let (lock, output) =
            create_files(&folder, &files).with_context(|| format!("cannot write to {}", folder.display()))?;
        let handle = server.handle();
        let config = handle.config();
        let instance = Instance {
            id,
            pid,
            address: local_address(server.address()),
            is_exposed: handle.is_exposed(),
            mode,
            shutdown_timeout_ms: u64::try_from((config.drain_delay + config.stop_timeout).as_millis())
                .unwrap_or(u64::MAX),
            token_alone_admits: handle.token_alone_admits(),
        };
        // The record is written after the lock is taken, or another command could remove it as a leftover.
        atomic::write(&files.path("json"), &serde_json::to_vec(&instance)?, Mode::Private)?;
        Ok(Self { instance, files, home: home.clone(), output, _lock: lock })
    }

    /// Prints that the proxy has started. `report` and `warnings` also go to a command that is waiting for that.
    pub(crate) fn announce(&self, report: &[String], warnings: &[String]) {
        // The proxy keeps serving even if its output is closed.
        let listening = format!("ferrodex is listening on {}", self.instance.url());
        let _ = terminal::print([&[listening], report].concat().join("\n"));
        let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines: Vec<String> = report.iter().cloned().chain(warnings).collect();
        let _ = atomic::write(&self.files.path("ready"), lines.join("\n").as_bytes(), Mode::Private);
    }

    /// Prints a line about the stop, here and in the command that asked for it.
    pub(crate) fn say(&self, line: &str) {
        terminal::report(line);
        let _ = (&self.output).write_all(format!("{line}\n").as_bytes());
    }

    /// Records that this proxy has not died, which its watcher must know before the registration is dropped.
    pub(crate) fn record_stop(&self) {
        if !self.instance.mode.role.is_private() && !std::thread::panicking() {
            LastExit::record_stop(&self.home, &self.instance.id);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.record_stop();
        self.files.remove();
    }
}

fn create_files(folder: &Path, files: &RunFiles) -> io::Result<(File, File)> {
    create_private_dir(folder)?;
    let lock = File::create(files.path("lock"))?;
    lock.lock()?;
    Ok((lock, File::create(files.path("out"))?))
}

/// The address at which this machine reaches a listener. One that is bound to every interface is reached on loopback.
fn local_address(bound: SocketAddr) -> SocketAddr {
    if !bound.ip().is_unspecified() {
        return bound;
    }
    match bound {
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
    }
}
