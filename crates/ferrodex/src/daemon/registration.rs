//! The files by which other commands find a proxy, ask it to stop, and hear what it says.
//!
//! | File in `run/` | Purpose |
//! |---|---|
//! | `ID.lock` | The proxy holds a lock on it, which the system releases however the process ends |
//! | `ID.json` | Describes the proxy |
//! | `ID.ready` | Appears once it has started, and holds what it printed then |
//! | `ID.stop` | A command writes it to ask for a stop. Unlike a signal, that cannot reach the wrong process |
//! | `ID.out` | What the proxy has printed since then, for that command to repeat |

use std::cell::RefCell;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrodex_server::Server;
use ferrodex_server::atomic::{self, Mode, create_private_dir};

use super::instance::{Instance, ProxyRole, StartMode};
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
    /// `None` while the folder cannot be written.
    open_files: RefCell<Option<OpenFiles>>,
    /// The contents of `ID.ready`, once the proxy has started.
    start_report: RefCell<Option<String>>,
}

struct OpenFiles {
    output: File,
    _lock: File,
}

impl Registration {
    pub(super) fn new(home: &Home, server: &Server, mode: StartMode) -> Result<Self> {
        let pid = std::process::id();
        let id = format!("{}-{pid}", jiff::Timestamp::now().as_microsecond());
        let files = RunFiles::of(home, &id);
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
        let registration =
            Self { instance, files, home: home.clone(), open_files: None.into(), start_report: None.into() };
        match registration
            .write_files()
            .with_context(|| format!("cannot write to {}", RunFiles::folder(home).display()))
        {
            // A proxy that wires a client needs the folder to undo that.
            Err(error) if registration.instance.mode.role == ProxyRole::Serve => {
                tracing::warn!("{error:#}. Other commands will not find this proxy, so stop it with Ctrl-C or SIGTERM");
            }
            written => written?,
        }
        Ok(registration)
    }

    fn write_files(&self) -> io::Result<()> {
        self.open_files.take();
        create_private_dir(&RunFiles::folder(&self.home))?;
        let lock = File::create(self.files.path("lock"))?;
        lock.lock()?;
        let output = File::create(self.files.path("out"))?;
        self.open_files.replace(Some(OpenFiles { output, _lock: lock }));
        // The record is written after the lock is taken, or another command could remove it as a leftover.
        atomic::write(&self.files.path("json"), &serde_json::to_vec(&self.instance)?, Mode::Private)?;
        self.write_start_report()
    }

    fn write_start_report(&self) -> io::Result<()> {
        let Some(report) = &*self.start_report.borrow() else { return Ok(()) };
        atomic::write(&self.files.path("ready"), report.as_bytes(), Mode::Private)
    }

    /// Writes the files again if they have been deleted, or could not be written before.
    pub(super) fn restore_files(&self) {
        if !self.files.path("json").exists() {
            let _ = self.write_files();
        }
    }

    /// Prints that the proxy has started. `report` and `warnings` also go to a command that is waiting for that.
    pub(crate) fn announce(&self, report: &[String], warnings: &[String]) {
        // The proxy keeps serving even if its output is closed.
        let listening = format!("ferrodex is listening on {}", self.instance.url());
        let _ = terminal::print([&[listening], report].concat().join("\n"));
        let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines: Vec<String> = report.iter().cloned().chain(warnings).collect();
        self.start_report.replace(Some(lines.join("\n")));
        let _ = self.write_start_report();
    }

    /// Prints a line about the stop, here and in the command that asked for it.
    pub(crate) fn say(&self, line: &str) {
        terminal::log::report(line);
        if let Some(files) = &mut *self.open_files.borrow_mut() {
            let _ = files.output.write_all(format!("{line}\n").as_bytes());
        }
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
