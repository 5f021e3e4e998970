//! Finds and stops the proxies that run from a home.
//!
//! A proxy counts as running only while it holds its [lock](super::registration), so a leftover record is never mistaken
//! for a live proxy, even if its process id or port is reused.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrodex_server::ProxyStatus;
use ferrodex_server::atomic::{self, Mode};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{self, HealthResponse, HealthRoute};
use super::last_exit::LastExit;
use super::registration::RunFiles;
use super::stopping::StopRequest;
use crate::home::Home;
use crate::{process, terminal};

/// How often a command checks on a proxy that it is waiting for.
pub(crate) const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The time that a stopping proxy gets beyond its running turns, to restore the clients and flush its log.
pub(super) const STOP_MARGIN: Duration = Duration::from_secs(30);

/// The command that a proxy was started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProxyRole {
    /// `ferrodex serve`, which leaves the clients' settings alone.
    Serve,
    /// `ferrodex start`, which wires the clients.
    Start,
    /// `ferrodex start`, run by the service manager.
    Service,
    /// `ferrodex codex` or `ferrodex claude`, for that one run.
    Launcher,
    /// `ferrodex dashboard`, while no other proxy runs.
    Dashboard,
}

impl ProxyRole {
    /// Whether it may end at any time, so that no client should be pointed at it.
    pub(crate) fn is_private(self) -> bool {
        matches!(self, Self::Launcher | Self::Dashboard)
    }

    pub(crate) fn wires_clients(self) -> bool {
        matches!(self, Self::Start | Self::Service)
    }
}

/// How a proxy was started, which `ferrodex restart` repeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StartMode {
    pub(crate) role: ProxyRole,
    /// Whether `--force` was given.
    pub(crate) force: bool,
    /// The value of `--only`.
    #[serde(default)]
    pub(crate) only: Option<String>,
    /// No `--port` was given.
    #[serde(default)]
    pub(crate) has_configs_port: bool,
}

impl StartMode {
    /// The mode of a command that was given no flags.
    pub(crate) fn of(role: ProxyRole) -> Self {
        Self { role, force: false, only: None, has_configs_port: true }
    }

    /// The command that starts a proxy in this mode, without a service manager.
    pub(crate) fn command(&self, port: Option<u16>) -> Result<Command> {
        let mut command = process::ferrodex_command()?;
        command.arg(if self.role == ProxyRole::Serve { "serve" } else { "start" });
        command.args(port.map(|port| format!("--port={port}")));
        command.args(self.only.as_ref().map(|client| format!("--only={client}")));
        command.args(self.force.then_some("--force"));
        Ok(command)
    }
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
    pub(super) shutdown_timeout_ms: u64,
    /// See [`ferrodex_server::ServerHandle::token_alone_admits`].
    #[serde(default)]
    pub(crate) token_alone_admits: bool,
}

impl Instance {
    /// Lists the running proxies of `home`, and removes the files of dead ones.
    ///
    /// The proxy that wires the clients comes first, and private ones last. Otherwise they go from oldest to newest.
    pub(crate) fn including_private(home: &Home) -> Result<Vec<Self>> {
        let folder = RunFiles::folder(home);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        let mut running = Vec::new();
        for entry in entries.flatten() {
            let name = entry.file_name();
            let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".json")) else { continue };
            let files = RunFiles::of(home, id);
            // A proxy that stops removes its record before its lock, so the record is read second.
            let is_alive = files.is_locked();
            let instance = fs::read(entry.path()).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
            if is_alive {
                running.extend(instance);
                continue;
            }
            if instance.is_some_and(|instance| !instance.mode.role.is_private()) {
                LastExit::record_end(home, id, None);
            }
            files.remove();
        }
        running.sort_by_key(|instance| {
            let role = instance.mode.role;
            (!role.wires_clients(), role.is_private(), role == ProxyRole::Dashboard, instance.id.clone())
        });
        Ok(running)
    }

    /// Lists the running proxies that any client may use.
    pub(crate) fn all(home: &Home) -> Result<Vec<Self>> {
        let mut running = Self::including_private(home)?;
        running.retain(|instance| !instance.mode.role.is_private());
        Ok(running)
    }

    /// Lists the running proxies that serve turns, a launcher's included.
    pub(crate) fn serving(home: &Home) -> Result<Vec<Self>> {
        let mut running = Self::including_private(home)?;
        running.retain(|instance| instance.mode.role != ProxyRole::Dashboard);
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
        RunFiles::of(home, id).is_locked()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Queries `/healthz`. Returns `None` if this proxy does not answer.
    pub(crate) async fn health(&self, owner_token: Option<&str>) -> Option<HealthResponse> {
        self.query(HealthRoute::Healthz, owner_token).await
    }

    /// Why [`Self::health`] got no answer, and what to do about it.
    pub(crate) async fn describe_silence(&self) -> String {
        match api::refusal(self.address).await {
            Some(message) => format!("pid {} answers 503 at {}: {message}", self.pid, self.url()),
            None => format!("pid {} does not answer at {}; run `ferrodex restart`", self.pid, self.url()),
        }
    }

    /// Ignores an answer from any other process that listens at this address.
    pub(crate) async fn query(&self, route: HealthRoute, owner_token: Option<&str>) -> Option<HealthResponse> {
        api::health(self.address, route, owner_token).await.filter(|health| health.pid == self.pid)
    }

    /// Queries `/api/status`. Returns `None` if this proxy does not answer.
    pub(crate) async fn status(&self, home: &Home) -> Option<ProxyStatus> {
        serde_json::from_value(self.call(home, Method::GET, &["status"]).await.ok()?).ok()
    }

    /// Calls a route under `/api` with the admin token.
    pub(crate) async fn call(&self, home: &Home, method: Method, route: &[&str]) -> Result<Value> {
        api::call_as_admin(&self.url(), &ferrodex_server::admin_token(home.data_dir())?, method, route).await
    }

    /// What the proxy printed at its start. Returns `None` while it is still starting.
    pub(super) fn start_report(&self, home: &Home) -> Option<String> {
        fs::read_to_string(RunFiles::of(home, &self.id).path("ready")).ok()
    }

    /// Asks the proxy to stop, and repeats what it says until it has exited.
    pub(crate) async fn stop(&self, home: &Home, request: StopRequest) -> Result<()> {
        let files = RunFiles::of(home, &self.id);
        let mut output = File::open(files.path("out")).ok().map(BufReader::new);
        if atomic::write(&files.path("stop"), &serde_json::to_vec(&request)?, Mode::Private).is_err() {
            // An empty file fits on a full disk, and asks for an ordinary stop.
            File::create(files.path("stop")).context("cannot ask ferrodex to stop")?;
        }
        let wait_for_turns = if request.now { Duration::ZERO } else { Duration::from_millis(self.shutdown_timeout_ms) };
        let started = Instant::now();
        loop {
            let has_exited = !files.is_locked();
            output.iter_mut().flat_map(BufRead::lines).map_while(Result::ok).for_each(terminal::eprint);
            if has_exited {
                files.remove();
                return Ok(());
            }
            // A proxy that has not answered by now is not waiting for turns.
            let is_late = started.elapsed() > STOP_MARGIN;
            if is_late && (started.elapsed() - STOP_MARGIN > wait_for_turns || self.has_hung(&files).await) {
                bail!(
                    "ferrodex has not stopped after {} s; end process {} yourself",
                    started.elapsed().as_secs(),
                    self.pid
                );
            }
            sleep(if is_late { Duration::from_secs(1) } else { WAIT_POLL_INTERVAL }).await;
        }
    }

    async fn has_hung(&self, files: &RunFiles) -> bool {
        let has_said_nothing = files.path("out").metadata().is_ok_and(|output| output.len() == 0);
        has_said_nothing && self.health(None).await.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED_RECORD: &str = r#"{"id":"1-2","pid":2,"address":"127.0.0.1:3","needsKey":false,"role":"start","force":true,"shutdownTimeoutMs":4}"#;

    /// The proxy counts as running until the returned lock is dropped.
    fn register(home: &Home, id: &str, role: &str) -> File {
        let files = RunFiles::of(home, id);
        let record = RELEASED_RECORD.replace("1-2", id).replace("start", role);
        atomic::write(&files.path("json"), record.as_bytes(), Mode::Private).unwrap();
        let lock = File::create(files.path("lock")).unwrap();
        lock.lock().unwrap();
        lock
    }

    #[test]
    fn the_proxy_that_wires_the_clients_is_listed_first_and_private_ones_last() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        let _running = [("1", "launcher"), ("2", "serve"), ("3", "start")].map(|(id, role)| register(&home, id, role));
        let ids = |instances: Vec<Instance>| instances.into_iter().map(|instance| instance.id).collect::<Vec<_>>();
        assert_eq!(ids(Instance::all(&home).unwrap()), ["3", "2"]);
        assert_eq!(ids(Instance::including_private(&home).unwrap()), ["3", "2", "1"]);
    }

    #[test]
    fn record_that_nobody_locks_is_removed_and_counts_as_a_death() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::at(dir.path());
        drop(register(&home, "1", "serve"));
        assert!(Instance::all(&home).unwrap().is_empty());
        assert_eq!(fs::read_dir(RunFiles::folder(&home)).unwrap().count(), 0);
        assert!(LastExit::death(&home).is_some());
    }
}
