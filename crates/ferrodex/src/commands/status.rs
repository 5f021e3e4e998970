//! `ferrodex status`, for people, and `health` and `ready`, whose JSON and exit codes are OpenCodex's.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ferrodex_core::health::HealthReport;
use ferrodex_core::log::display;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::clients::claude;
use crate::clients::codex::wiring::State;
use crate::clients::codex::{Codex, wiring};
use crate::clients::gateway::Connection;
use crate::daemon::instance::{Instance, WAIT_POLL};
use crate::home::Home;
use crate::terminal;

/// The flags of the commands that act on a running proxy.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// Which proxy, when several run from this home
    #[arg(long)]
    pub(super) port: Option<u16>,

    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Target {
    pub(super) fn not_running(&self) -> String {
        format!("ferrodex is not running{}.", self.port.map(|port| format!(" on port {port}")).unwrap_or_default())
    }

    /// Prints an answer in the form that was asked for. The exit code tells even if nobody reads it.
    fn answer(&self, ok: bool, json: &serde_json::Value, words: String) -> ExitCode {
        let _ = if self.json { terminal::json_line(json) } else { terminal::say(words) };
        if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

#[derive(clap::Args)]
pub(crate) struct ReadyArgs {
    #[command(flatten)]
    target: Target,

    /// Wait until it is ready
    #[arg(long)]
    wait: bool,

    /// How long to wait, from 1 to 300
    #[arg(long, value_name = "SECONDS", requires = "wait", default_value_t = 45)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=300))]
    timeout: u64,
}

pub(crate) async fn status(target: Target, home: &Home) -> Result<ExitCode> {
    let (mut lines, mut proxies, mut providers) = (Vec::new(), Vec::new(), Vec::new());
    let keys =
        ferrodex_server::config::file::read(&home.config_file()).map(|config| config.client_keys).unwrap_or_default();
    let key = keys.iter().find(|key| key.grant.is_unscoped());
    for instance in Instance::on(home, target.port)? {
        let (url, pid, health) = (instance.url(), instance.pid, instance.ask_with("healthz", key).await);
        lines.push(match &health {
            Some(health) => {
                let uptime = SignedDuration::try_from_secs_f64(health.uptime.floor()).unwrap_or_default();
                format!("ferrodex {} is running at {url} (pid {pid}, up {uptime:#}).", health.version)
            }
            None => format!("ferrodex (pid {pid}) does not answer at {url}. Try `ferrodex restart`."),
        });
        proxies.push(json!({
            "ok": health.is_some(), "pid": pid, "port": instance.address.port(), "url": url, "role": instance.role,
            "version": health.as_ref().map(|health| &health.version), "uptime": health.as_ref().map(|health| health.uptime),
            "providers": health.as_ref().map(|health| &health.providers),
        }));
        providers.extend(health.map(|health| health.providers).filter(|rows| !rows.is_empty()));
    }
    let gateway = Connection::load(home).map(|connection| connection.gateway.url);
    match &gateway {
        Some(url) => lines.push(format!("Connected to the gateway at {url}. To undo: ferrodex disconnect")),
        None if lines.is_empty() => lines.push(format!("{} Start it with `ferrodex start`.", target.not_running())),
        None => {}
    }

    let codex = Codex::locate()?;
    let (state, file) = wiring::state(home, &codex)?;
    let claude = claude::wiring::journal(home).map(|journal| journal.file);
    let config = home.config_file();
    if target.json {
        let first = |key| proxies.first().map(|proxy| &proxy[key]);
        terminal::json(&json!({
            "running": !proxies.is_empty(), "pid": first("pid"), "port": first("port"), "proxies": proxies,
            "providers": first("providers"),
            "config": config.to_string_lossy(), "data": home.data_dir().to_string_lossy(),
            "codex": {"wiring": state, "config": file.to_string_lossy()},
            "claude": claude.map(|file| json!({"wiring": "connected", "config": file.to_string_lossy()})),
            "gateway": gateway,
        }))?;
    } else {
        lines.push(match state {
            State::Wired => format!("Codex:  wired in {}", file.display()),
            State::Connected => format!("Codex:  connected in {}", file.display()),
            State::Unwired => "Codex:  not wired".to_owned(),
            State::Stale => {
                format!("Codex:  {} still names an earlier ferrodex. Run `ferrodex restore`.", file.display())
            }
        });
        lines.extend(claude.map(|file| format!("Claude: connected in {}", file.display())));
        lines.push(format!("Config: {}{}", config.display(), if config.exists() { "" } else { " (none yet)" }));
        lines.extend(
            crate::commands::output::read(home).err().map(|fault| format!("        It cannot be used: {fault}")),
        );
        lines.push(format!("Data:   {}", home.data_dir().display()));
        terminal::say(lines.join("\n"))?;
        providers.iter().try_for_each(|rows| show_providers(rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show_providers(rows: &[HealthReport]) -> Result<()> {
    let now = Timestamp::now();
    let cells = |row: &HealthReport| {
        let key = row.key.as_deref().unwrap_or(display::NONE).to_owned();
        let [answered, failed] = [row.successes, row.failures].map(display::number);
        [row.provider.clone(), key, row.state_words(now), answered, failed, row.error_words(now)]
    };
    terminal::say("")?;
    terminal::table(&["PROVIDER", "KEY", "STATE", "ANSWERED", "FAILED", "LAST ERROR"], rows.iter().map(cells))
}

pub(crate) async fn health(target: Target, home: &Home) -> Result<ExitCode> {
    let found = Instance::healthy(home, target.port).await?.map(|(instance, _)| instance);
    let (pid, port) = found.as_ref().map(|instance| (instance.pid, instance.address.port())).unzip();
    let words = match &found {
        Some(instance) => format!("ferrodex is healthy at {} (pid {}).", instance.url(), instance.pid),
        None => target.not_running(),
    };
    Ok(target.answer(found.is_some(), &json!({"ok": found.is_some(), "pid": pid, "port": port}), words))
}

pub(crate) async fn ready(args: ReadyArgs, home: &Home) -> Result<ExitCode> {
    let deadline = Instant::now() + Duration::from_secs(if args.wait { args.timeout } else { 0 });
    loop {
        let mut found = None;
        if let Some(instance) = Instance::on(home, args.target.port)?.into_iter().next() {
            found = instance.ask("readyz").await.map(|health| (instance, health));
        }
        let status = found.as_ref().map_or("unreachable", |(_, health)| health.status.as_str());
        if matches!(status, "ready" | "failed") || Instant::now() >= deadline {
            let (pid, port) = found.as_ref().map(|(instance, _)| (instance.pid, instance.address.port())).unzip();
            let ready = status == "ready";
            let words =
                if ready { "ferrodex is ready.".to_owned() } else { format!("ferrodex is not ready: {status}.") };
            return Ok(args.target.answer(
                ready,
                &json!({"ready": ready, "status": status, "pid": pid, "port": port}),
                words,
            ));
        }
        sleep(WAIT_POLL).await;
    }
}
