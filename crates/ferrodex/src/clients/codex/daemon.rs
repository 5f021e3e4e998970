//! Codex's daemon: the background server that runs the turns of its terminal client, and outlives it.
//!
//! The daemon keeps the model list that it started with, and each open thread keeps its base URL and its lock on the
//! thread's file. Only a restart changes that. An open terminal client reconnects by itself afterwards.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::Join;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use super::CodexInstall;
use crate::process;

pub(crate) const RESTART_COMMAND: &str = "codex app-server daemon restart";
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// Codex gives its own daemon a minute to end.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(90);
/// The daemon puts its latest client's name in the requests that it sends to OpenAI, except for this name, which is
/// that of its own management commands.
const CLIENT_NAME: &str = "codex_app_server_daemon";

/// A daemon that seems to be running.
pub(crate) struct CodexDaemon {
    program: PathBuf,
    codex_home: PathBuf,
}

/// What a restart of the daemon would cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Idle,
    /// A command that an earlier turn left running, such as a development server.
    BackgroundCommand,
    Turn,
}

impl CodexDaemon {
    pub(crate) fn find(codex: &CodexInstall) -> Option<Self> {
        if !codex.home.join("app-server-control/app-server-control.sock").exists() {
            return None;
        }
        let program = codex.program.clone();
        let program =
            program.or_else(|| which::which(codex.home.join("packages/app-server-daemon/current/bin/codex")).ok())?;
        Some(Self { program, codex_home: codex.home.clone() })
    }

    /// Fails if no daemon answers, as when it was killed and left its socket.
    pub(crate) async fn activity(&self) -> Result<Activity> {
        self.query(async |connection| {
            let loaded = connection.call("thread/loaded/list", json!({})).await?;
            let mut activity = Activity::Idle;
            for id in loaded["data"].as_array().into_iter().flatten() {
                let thread = connection.call("thread/read", json!({"threadId": id})).await?;
                if thread["thread"]["status"]["type"] == "active" {
                    return Ok(Activity::Turn);
                }
                // This method is experimental, so a daemon that lacks it counts as having no such command.
                let commands = connection.call("thread/backgroundTerminals/list", json!({"threadId": id})).await;
                if commands.is_ok_and(|commands| commands["data"][0].is_object()) {
                    activity = Activity::BackgroundCommand;
                }
            }
            Ok(activity)
        })
        .await
    }

    /// The ids of the models that `/model` offers.
    pub(crate) async fn models(&self) -> Result<Vec<String>> {
        let list =
            self.query(async |connection| connection.call("model/list", json!({"limit": 100_000})).await).await?;
        let models = list["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    /// Stops the daemon, runs `work` while no thread is locked, and starts it again. The caller checks that it is idle.
    pub(crate) async fn restart_around<T>(&self, work: impl Future<Output = T>) -> (T, Result<()>) {
        // The daemon's environment is that of every command that Codex runs, so it must not become ours.
        let environment = self.pid().and_then(process::environment_of);
        let stopped = self.manage("stop", None).await;
        let outcome = work.await;
        let restarted = match stopped {
            Ok(()) => self.manage("start", environment).await,
            Err(error) => Err(error),
        };
        (outcome, restarted)
    }

    fn pid(&self) -> Option<u32> {
        let record = fs::read(self.codex_home.join("app-server-daemon/daemon.pid")).ok()?;
        serde_json::from_slice::<Value>(&record).ok()?["pid"].as_u64()?.try_into().ok()
    }

    async fn manage(&self, action: &str, environment: Option<Vec<(OsString, OsString)>>) -> Result<()> {
        let mut command = std::process::Command::new(&self.program);
        if let Some(environment) = environment {
            command.env_clear().envs(environment);
        }
        command.args(["app-server", "daemon", action]).env("CODEX_HOME", &self.codex_home);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // A second Ctrl-C must not end it halfway.
        process::detach(&mut command);
        let status = timeout(COMMAND_TIMEOUT, Command::from(command).status()).await;
        ensure!(matches!(status, Ok(Ok(status)) if status.success()), "`codex app-server daemon {action}` failed");
        Ok(())
    }

    async fn query<T>(&self, ask: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let answer = async { ask(&mut Connection::open(self).await?).await };
        timeout(QUERY_TIMEOUT, answer).await.context("Codex's daemon does not answer")?
    }
}

/// JSON-RPC over a WebSocket, through `codex app-server proxy`, which finds the daemon's socket on every platform.
struct Connection {
    socket: WebSocketStream<Join<ChildStdout, ChildStdin>>,
    /// It exits when the socket is dropped, since that closes its input.
    _proxy: Child,
}

impl Connection {
    async fn open(daemon: &CodexDaemon) -> Result<Self> {
        let mut command = Command::new(&daemon.program);
        command.args(["app-server", "proxy"]).env("CODEX_HOME", &daemon.codex_home);
        let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (output, input) = proxy.stdout.take().zip(proxy.stdin.take()).context("Codex's proxy has no pipes")?;
        let (socket, _) = tokio_tungstenite::client_async("ws://localhost/", tokio::io::join(output, input)).await?;
        let mut connection = Self { socket, _proxy: proxy };
        let client = json!({"name": CLIENT_NAME, "title": "ferrodex", "version": env!("CARGO_PKG_VERSION")});
        connection.call("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}})).await?;
        Ok(connection)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.socket.send(Message::text(json!({"id": 1, "method": method, "params": params}).to_string())).await?;
        while let Some(message) = self.socket.next().await {
            let mut message: Value = serde_json::from_slice(&message?.into_data()).unwrap_or_default();
            // The daemon's own notifications and requests have a method.
            if message["id"] == 1 && message["method"].is_null() {
                ensure!(
                    message["error"].is_null(),
                    "Codex's daemon refused `{method}`: {}",
                    message["error"]["message"]
                );
                return Ok(message["result"].take());
            }
        }
        bail!("Codex's daemon closed the connection")
    }
}
