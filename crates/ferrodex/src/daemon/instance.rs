//! How commands find, question and stop the proxies that run from a home.
//!
//! Each proxy holds a lock on `run/ID.lock` and describes itself in `run/ID.json`. The system drops the lock however
//! the process ends, so a record is never taken for a live proxy because its process id or port was reused. A stop is
//! asked for by creating `run/ID.stop`, which works alike on every platform and cannot reach the wrong process.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrodex_core::config::ClientKey;
use ferrodex_core::health;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::atomic::{self, Mode};
use crate::home::{Home, create_private_dir};

/// How often a proxy looks for a request to stop.
const STOP_POLL: Duration = Duration::from_millis(250);
/// How often a command looks again at a proxy that it waits for.
pub(crate) const WAIT_POLL: Duration = Duration::from_millis(25);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// What a proxy may take beyond its drain, to put Codex's config back and flush its log.
const STOP_MARGIN: Duration = Duration::from_secs(10);

/// The command that a proxy was started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Serve,
    Start,
    Service,
}

/// A proxy process that is alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    /// Unique to this run, and ordered by starting time.
    pub(crate) id: String,
    pub(crate) pid: u32,
    /// Where a client on this machine reaches it.
    pub(crate) address: SocketAddr,
    /// Whether it listens beyond loopback, and so asks every client for a key.
    pub(crate) needs_key: bool,
    pub(crate) role: Role,
    /// Whether it was started with `--force`, which a restart repeats.
    pub(crate) force: bool,
    shutdown_timeout_ms: u64,
}

/// What `/healthz` and `/readyz` answer.
#[derive(Debug, Deserialize)]
pub(crate) struct Health {
    service: String,
    pid: u32,
    pub(crate) status: String,
    pub(crate) version: String,
    pub(crate) uptime: f64,
    pub(crate) store: Option<ferrodex_store::StoreHealth>,
    /// Beyond loopback, only for one who shows a key.
    #[serde(default)]
    pub(crate) providers: Vec<health::HealthReport>,
}

/// This process's own entry, which lasts until it is dropped.
pub(crate) struct Registration {
    pub(crate) instance: Instance,
    stem: PathBuf,
    _lock: File,
}

impl Registration {
    pub(crate) fn new(
        home: &Home,
        bound: SocketAddr,
        needs_key: bool,
        role: Role,
        force: bool,
        shutdown_timeout: Duration,
    ) -> Result<Self> {
        let pid = std::process::id();
        let id = format!("{}-{pid}", jiff::Timestamp::now().as_microsecond());
        let stem = stem(home, &id);
        let lock = create_private_dir(&folder(home))
            .and_then(|()| File::create(stem.with_extension("lock")))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot write to {}", folder(home).display()))?;
        let shutdown_timeout_ms = u64::try_from(shutdown_timeout.as_millis()).unwrap_or(u64::MAX);
        let address = match bound {
            SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, bound.port()).into(),
            SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, bound.port()).into(),
            one => one,
        };
        let instance = Instance { id, pid, address, needs_key, role, force, shutdown_timeout_ms };
        // Written last, so that whoever sees the record also sees the lock.
        atomic::write(&stem.with_extension("json"), &serde_json::to_vec(&instance)?, Mode::Private)?;
        Ok(Self { instance, stem, _lock: lock })
    }

    /// Ends when `ferrodex stop` has asked for it.
    pub(crate) async fn stop_requested(&self) {
        let request = self.stem.with_extension("stop");
        while !request.exists() {
            sleep(STOP_POLL).await;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        remove_files(&self.stem);
    }
}

impl Instance {
    /// The live proxies of `home`: the one that wires Codex first, then the oldest. Records of dead ones are removed.
    pub(crate) fn all(home: &Home) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(folder(home)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", folder(home).display()))?,
        };
        let mut live = Vec::new();
        for record in entries.flatten().map(|entry| entry.path()) {
            if record.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            if !is_held(&record) {
                remove_files(&record);
            } else if let Ok(bytes) = fs::read(&record) {
                live.extend(serde_json::from_slice::<Self>(&bytes));
            }
        }
        live.sort_by_key(|instance| (instance.role == Role::Serve, instance.id.clone()));
        Ok(live)
    }

    /// The live proxies on `port`, or all of them.
    pub(crate) fn on(home: &Home, port: Option<u16>) -> Result<Vec<Self>> {
        let mut live = Self::all(home)?;
        live.retain(|instance| port.is_none_or(|port| port == instance.address.port()));
        Ok(live)
    }

    /// The first live proxy that answers `/healthz`, and is not stopping.
    pub(crate) async fn healthy(home: &Home, port: Option<u16>) -> Result<Option<(Self, Health)>> {
        for instance in Self::on(home, port)? {
            if let Some(health) = instance.ask("healthz").await.filter(|health| health.status == "ok") {
                return Ok(Some((instance, health)));
            }
        }
        Ok(None)
    }

    pub(crate) fn is_alive(home: &Home, id: &str) -> bool {
        is_held(&stem(home, id))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Asks `healthz` or `readyz`. An answer from any other process counts as none.
    pub(crate) async fn ask(&self, route: &str) -> Option<Health> {
        self.ask_with(route, None).await
    }

    pub(crate) async fn ask_with(&self, route: &str, key: Option<&ClientKey>) -> Option<Health> {
        ask_with(self.address, route, key).await.filter(|health| health.pid == self.pid)
    }

    /// Asks the proxy to stop, and waits until it has let its running turns finish.
    pub(crate) async fn stop(&self, home: &Home) -> Result<()> {
        let stem = stem(home, &self.id);
        File::create(stem.with_extension("stop")).context("cannot ask ferrodex to stop")?;
        let patience = Duration::from_millis(self.shutdown_timeout_ms).saturating_add(STOP_MARGIN);
        let ended = async {
            while is_held(&stem) {
                sleep(WAIT_POLL).await;
            }
        };
        timeout(patience, ended).await.ok().with_context(|| {
            format!("ferrodex has not stopped after {} s; end process {} yourself", patience.as_secs(), self.pid)
        })?;
        remove_files(&stem);
        Ok(())
    }
}

/// Asks whichever ferrodex listens at `address`, from any home.
pub(crate) async fn ask(address: SocketAddr, route: &str) -> Option<Health> {
    ask_with(address, route, None).await
}

async fn ask_with(address: SocketAddr, route: &str, key: Option<&ClientKey>) -> Option<Health> {
    let request = local_client().ok()?.get(format!("http://{address}/{route}")).timeout(PROBE_TIMEOUT);
    let reply =
        key.into_iter().fold(request, |request, key| request.bearer_auth(key.secret.expose_secret())).send().await;
    let health: Health = serde_json::from_slice(&reply.ok()?.bytes().await.ok()?).ok()?;
    (health.service == "ferrodex").then_some(health)
}

/// A client for a proxy on this machine, which needs no outbound proxy and no certificates.
pub(crate) fn local_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]).build()
}

fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("run")
}

fn stem(home: &Home, id: &str) -> PathBuf {
    folder(home).join(id)
}

/// Probes with a shared lock, so that two commands that look at once do not take each other for the proxy.
fn is_held(stem: &Path) -> bool {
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

    fn register(home: &Home, port: u16, role: Role) -> Registration {
        Registration::new(home, ([127, 0, 0, 1], port).into(), false, role, false, Duration::ZERO).unwrap()
    }

    #[test]
    fn the_proxy_that_wires_codex_is_listed_first() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        let _running = [register(&home, 1, Role::Serve), register(&home, 2, Role::Start)];
        let ports = |port| Instance::on(&home, port).unwrap().iter().map(|i| i.address.port()).collect::<Vec<_>>();
        assert_eq!(ports(None), [2, 1]);
        assert_eq!(ports(Some(1)), [1]);
    }

    #[test]
    fn record_that_nobody_locks_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        let crashed = register(&home, 1, Role::Serve);
        crashed._lock.unlock().unwrap();
        assert!(Instance::all(&home).unwrap().is_empty());
        assert_eq!(fs::read_dir(folder(&home)).unwrap().count(), 0);
    }
}
