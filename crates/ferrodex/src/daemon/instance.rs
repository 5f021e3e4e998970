//! Finds and stops the proxies that run from a home.
//!
//! Each proxy holds a lock on `run/ID.lock` and describes itself in `run/ID.json`. The system releases the lock however
//! the process ends, so a leftover record is never mistaken for a live proxy, even if its process id or port is reused.
//! A command requests a stop by creating `run/ID.stop`. Unlike a signal, that works the same on every platform and
//! cannot reach the wrong process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrodex_server::atomic::{self, Mode, create_private_dir};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::api::{self, HealthResponse, HealthRoute};
use crate::home::Home;

/// How often a proxy checks for its stop file.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a command checks on a proxy that it is waiting for.
pub(crate) const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The time that a stopping proxy gets beyond its shutdown timeout, to restore Codex's config and flush its log.
const STOP_MARGIN: Duration = Duration::from_secs(10);

/// The command that a proxy was started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProxyRole {
    /// `ferrodex serve`, which leaves Codex's config alone.
    Serve,
    /// `ferrodex start`, which wires Codex.
    Start,
    /// `ferrodex start`, run by the service manager.
    Service,
}

/// How a proxy was started, which `ferrodex restart` repeats.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct StartMode {
    pub(crate) role: ProxyRole,
    /// Whether `--force` was given.
    pub(crate) force: bool,
}

/// A running proxy. This is also the stored format of `run/ID.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    /// Unique to this run. Ids sort by starting time.
    pub(crate) id: String,
    pub(crate) pid: u32,
    /// Where a client on this machine reaches the proxy.
    pub(crate) address: SocketAddr,
    /// Whether other machines can call the proxy.
    #[serde(rename = "needsKey")]
    pub(crate) is_exposed: bool,
    #[serde(flatten)]
    pub(crate) mode: StartMode,
    shutdown_timeout_ms: u64,
}

/// The files by which other commands find this process's proxy. Dropping it removes them.
pub(crate) struct Registration {
    pub(crate) instance: Instance,
    /// The path of the files, without an extension.
    stem: PathBuf,
    _lock: File,
}

impl Registration {
    pub(crate) fn new(
        home: &Home,
        bound_address: SocketAddr,
        is_exposed: bool,
        mode: StartMode,
        shutdown_timeout: Duration,
    ) -> Result<Self> {
        let pid = std::process::id();
        let id = format!("{}-{pid}", jiff::Timestamp::now().as_microsecond());
        let stem = file_stem(home, &id);
        let lock = create_lock(home, &stem).with_context(|| format!("cannot write to {}", run_dir(home).display()))?;
        let instance = Instance {
            id,
            pid,
            address: local_address(bound_address),
            is_exposed,
            mode,
            shutdown_timeout_ms: u64::try_from(shutdown_timeout.as_millis()).unwrap_or(u64::MAX),
        };
        // The record is written after the lock is taken, or another command could remove it as a leftover.
        atomic::write(&stem.with_extension("json"), &serde_json::to_vec(&instance)?, Mode::Private)?;
        Ok(Self { instance, stem, _lock: lock })
    }

    /// Completes when another process has asked this proxy to stop.
    pub(crate) async fn stop_requested(&self) {
        let stop_file = self.stem.with_extension("stop");
        while !stop_file.exists() {
            sleep(STOP_POLL_INTERVAL).await;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        remove_files(&self.stem);
    }
}

impl Instance {
    /// Lists the running proxies of `home`, and removes the files of dead ones.
    ///
    /// The proxy that wires Codex comes first, and the others follow from oldest to newest.
    pub(crate) fn all(home: &Home) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(run_dir(home)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", run_dir(home).display()))?,
        };
        let mut running = Vec::new();
        for record in entries.flatten().map(|entry| entry.path()) {
            if record.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            if !is_locked(&record) {
                remove_files(&record);
            } else if let Ok(bytes) = fs::read(&record)
                && let Ok(instance) = serde_json::from_slice::<Self>(&bytes)
            {
                running.push(instance);
            }
        }
        running.sort_by_key(|instance| (instance.mode.role == ProxyRole::Serve, instance.id.clone()));
        Ok(running)
    }

    /// Lists the running proxies on `port`, or all of them if no port is given.
    pub(crate) fn on_port(home: &Home, port: Option<u16>) -> Result<Vec<Self>> {
        let mut running = Self::all(home)?;
        if let Some(port) = port {
            running.retain(|instance| instance.address.port() == port);
        }
        Ok(running)
    }

    /// Finds the first running proxy that answers `/healthz` and is not stopping.
    pub(crate) async fn first_healthy(home: &Home, port: Option<u16>) -> Result<Option<Self>> {
        for instance in Self::on_port(home, port)? {
            if instance.health(None).await.is_some_and(|health| health.status == "ok") {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }

    pub(crate) fn is_alive(home: &Home, id: &str) -> bool {
        is_locked(&file_stem(home, id))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Queries `/healthz`. Returns `None` if this proxy does not answer.
    pub(crate) async fn health(&self, owner_token: Option<&str>) -> Option<HealthResponse> {
        self.query(HealthRoute::Healthz, owner_token).await
    }

    /// Queries `/readyz`. Returns `None` if this proxy does not answer.
    pub(crate) async fn readiness(&self) -> Option<HealthResponse> {
        self.query(HealthRoute::Readyz, None).await
    }

    /// Ignores an answer from any other process that listens at this address.
    async fn query(&self, route: HealthRoute, owner_token: Option<&str>) -> Option<HealthResponse> {
        api::health(self.address, route, owner_token).await.filter(|health| health.pid == self.pid)
    }

    /// Asks the proxy to stop, and waits until it has finished its running turns and exited.
    pub(crate) async fn stop(&self, home: &Home) -> Result<()> {
        let stem = file_stem(home, &self.id);
        File::create(stem.with_extension("stop")).context("cannot ask ferrodex to stop")?;
        let stop_timeout = Duration::from_millis(self.shutdown_timeout_ms).saturating_add(STOP_MARGIN);
        let exited = async {
            while is_locked(&stem) {
                sleep(WAIT_POLL_INTERVAL).await;
            }
        };
        if timeout(stop_timeout, exited).await.is_err() {
            bail!("ferrodex has not stopped after {} s; end process {} yourself", stop_timeout.as_secs(), self.pid);
        }
        remove_files(&stem);
        Ok(())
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

fn run_dir(home: &Home) -> PathBuf {
    home.data_dir().join("run")
}

fn file_stem(home: &Home, id: &str) -> PathBuf {
    run_dir(home).join(id)
}

fn create_lock(home: &Home, stem: &Path) -> io::Result<File> {
    create_private_dir(&run_dir(home))?;
    let file = File::create(stem.with_extension("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Whether a proxy holds the lock. The test takes a shared lock, so that two commands that test at the same time do not
/// mistake each other for the proxy.
fn is_locked(stem: &Path) -> bool {
    File::open(stem.with_extension("lock"))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn remove_files(stem: &Path) {
    for extension in ["json", "stop", "lock"] {
        let _ = fs::remove_file(stem.with_extension(extension));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register(home: &Home, port: u16, role: ProxyRole) -> Registration {
        Registration::new(home, ([127, 0, 0, 1], port).into(), false, StartMode { role, force: false }, Duration::ZERO)
            .unwrap()
    }

    #[test]
    fn the_proxy_that_wires_codex_is_listed_first() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        let _running = [register(&home, 1, ProxyRole::Serve), register(&home, 2, ProxyRole::Start)];
        let ports = |port| {
            Instance::on_port(&home, port).unwrap().iter().map(|instance| instance.address.port()).collect::<Vec<_>>()
        };
        assert_eq!(ports(None), [2, 1]);
        assert_eq!(ports(Some(1)), [1]);
    }

    #[test]
    fn record_keeps_its_stored_format() {
        let stored = r#"{"id":"1-2","pid":2,"address":"127.0.0.1:3","needsKey":false,"role":"start","force":true,"shutdownTimeoutMs":4}"#;
        let instance: Instance = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&instance).unwrap(), stored);
    }

    #[test]
    fn record_that_nobody_locks_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        let crashed = register(&home, 1, ProxyRole::Serve);
        crashed._lock.unlock().unwrap();
        assert!(Instance::all(&home).unwrap().is_empty());
        assert_eq!(fs::read_dir(run_dir(&home)).unwrap().count(), 0);
    }
}
