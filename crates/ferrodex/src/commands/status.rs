//! `ferrodex status` shows the running proxies, the health of their providers, and where the clients point.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::config::Provider;
use ferrodex_core::display;
use ferrodex_core::health::HealthReport;
use ferrodex_server::{ProxyStatus, Wiring};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::input::InstanceArgs;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::settings::ClientName;
use crate::clients::wiring::{self, WiringStatus};
use crate::daemon::api::HealthResponse;
use crate::daemon::instance::{Instance, ProxyRole};
use crate::daemon::last_exit::LastExit;
use crate::daemon::{environment, proxy};
use crate::home::Home;
use crate::terminal;

/// Everything that the command reports.
struct StatusReport {
    proxies: Vec<ProxyReport>,
    /// How the last proxy died, if it did.
    death: Option<LastExit>,
    gateway_url: Option<String>,
    codex: WiringStatus,
    claude: WiringStatus,
}

struct ProxyReport {
    instance: Instance,
    /// The error says why the proxy gave no answer.
    health: Result<HealthResponse, String>,
    status: ProxyStatus,
    /// The providers of the config that lack something in this proxy, each with the reason.
    unusable_providers: Vec<(String, String)>,
}

pub(crate) async fn run(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let report = StatusReport {
        proxies: query_proxies(home, args.port).await?,
        death: LastExit::death(home),
        gateway_url: GatewayConnection::load(home).map(|connection| connection.gateway.url),
        codex: wiring::status(home, ClientName::Codex)?,
        claude: wiring::status(home, ClientName::Claude)?,
    };
    if args.json {
        terminal::print_json(&report.to_json(home))?;
        return Ok(ExitCode::SUCCESS);
    }
    terminal::print(report.to_text(home, &args))?;
    for health in report.proxies.iter().filter_map(|proxy| proxy.health.as_ref().ok()) {
        if !health.providers.is_empty() {
            print_providers(&health.providers)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn query_proxies(home: &Home, port: Option<u16>) -> Result<Vec<ProxyReport>> {
    let config = home.read_config().unwrap_or_default();
    let mut proxies = Vec::new();
    for instance in Instance::serving(home)? {
        if port.is_none_or(|port| port == instance.address.port()) {
            let token = home.owner_token().ok();
            let (health, status) = tokio::join!(instance.health(token.as_deref()), instance.status(home));
            let health = match health {
                Some(health) => Ok(health),
                None => Err(instance.describe_silence().await),
            };
            let status = status.unwrap_or_default();
            let reason = |provider: &Provider| {
                Some((provider.name.clone(), environment::problem(home, &instance, &status, provider)?))
            };
            let unusable_providers = config.providers.values().filter_map(reason).collect();
            proxies.push(ProxyReport { instance, health, status, unusable_providers });
        }
    }
    Ok(proxies)
}

impl StatusReport {
    fn to_json(&self, home: &Home) -> Value {
        let (private, shared): (Vec<_>, Vec<_>) =
            self.proxies.iter().partition(|proxy| proxy.instance.mode.role.is_private());
        let proxies: Vec<Value> = shared.into_iter().map(ProxyReport::to_json).collect();
        let of_first_proxy = |field| proxies.first().map(|proxy| &proxy[field]);
        let wiring = |status: &WiringStatus| json!({"wiring": status.state, "config": status.file.to_string_lossy()});
        json!({
            "running": !proxies.is_empty(),
            "pid": of_first_proxy("pid"),
            "port": of_first_proxy("port"),
            "proxies": proxies,
            "providers": of_first_proxy("providers"),
            "config": home.config_file().to_string_lossy(),
            "data": home.data_dir().to_string_lossy(),
            "codex": wiring(&self.codex),
            "claude": (self.claude.state != Wiring::Unwired).then(|| wiring(&self.claude)),
            "privateProxies": private.into_iter().map(ProxyReport::to_json).collect::<Vec<_>>(),
            "lastExit": self.death,
            "gateway": self.gateway_url,
        })
    }

    fn to_text(&self, home: &Home, args: &InstanceArgs) -> String {
        let mut lines: Vec<String> = self.proxies.iter().map(ProxyReport::to_text).collect();
        if let Some(url) = &self.gateway_url {
            lines.push(format!("Connected to the gateway at {url}. To undo: ferrodex disconnect"));
        } else if self.proxies.is_empty() {
            lines.push(format!("{} Start it with `ferrodex start`.", args.not_running_message()));
        }
        lines.extend(self.death.as_ref().map(|death| format!("Note:   {}", death.describe(home))));
        lines.push(format!("Codex:  {}", describe_wiring(&self.codex)));
        lines.push(format!("Claude: {}", describe_wiring(&self.claude)));
        let config_file = home.config_file();
        let remark = if config_file.exists() { "" } else { " (none yet)" };
        lines.push(format!("Config: {}{remark}", config_file.display()));
        if let Err(error) = home.read_config() {
            lines.push(format!("        It cannot be used: {error}"));
        }
        lines.push(format!("Data:   {}", home.data_dir().display()));
        lines.join("\n")
    }
}

impl ProxyReport {
    fn to_json(&self) -> Value {
        let health = self.health.as_ref().ok();
        json!({
            "ok": health.is_some(),
            "pid": self.instance.pid,
            "port": self.instance.address.port(),
            "url": self.instance.url(),
            "role": self.instance.mode.role,
            "version": health.map(|health| &health.version),
            "uptime": health.map(|health| health.uptime),
            "providers": health.map(|health| &health.providers),
            "openTurns": self.status.open_turns,
            "needsRestart": self.status.needs_restart,
        })
    }

    fn to_text(&self) -> String {
        let url = self.instance.url();
        let pid = self.instance.pid;
        let health = match &self.health {
            Ok(health) => health,
            Err(silence) => return format!("ferrodex is not healthy: {silence}."),
        };
        let uptime = SignedDuration::try_from_secs_f64(health.uptime.floor()).unwrap_or_default();
        let scope = if self.instance.mode.role == ProxyRole::Launcher { ", for one run of a client only" } else { "" };
        let mut text = format!("ferrodex {} is running at {url} (pid {pid}, up {uptime:#}){scope}.", health.version);
        if !self.status.open_turns.is_empty() {
            text += &format!("\n        It has {}.", proxy::describe_turns(&self.status.open_turns));
        }
        if !self.status.needs_restart.is_empty() && !self.instance.mode.role.is_private() {
            let keys = self.status.needs_restart.join("` and `");
            text += &format!("\n        The change to `{keys}` takes effect after `ferrodex restart`.");
        }
        for (provider, reason) in &self.unusable_providers {
            text += &format!("\n        It cannot use `{provider}`: {reason}");
        }
        text
    }
}

fn describe_wiring(status: &WiringStatus) -> String {
    let file = status.file.display();
    match status.state {
        Wiring::Wired => format!("wired in {file}"),
        Wiring::Connected => format!("connected in {file}"),
        Wiring::Unwired => "not wired".to_owned(),
        Wiring::Lost => format!("the wiring is gone from {file}, which was replaced. Run `ferrodex restart`."),
        Wiring::Stale => format!("{file} still names an earlier ferrodex. Run `ferrodex restore`."),
    }
}

fn print_providers(reports: &[HealthReport]) -> Result<()> {
    let now = Timestamp::now();
    let cells = |report: &HealthReport| {
        [
            report.provider.clone(),
            report.key.as_deref().unwrap_or(display::NONE).to_owned(),
            report.state_text(now),
            display::number(report.successes),
            display::number(report.failures),
            report.last_error_text(now),
        ]
    };
    terminal::print("")?;
    terminal::print_table(&["PROVIDER", "KEY", "STATE", "ANSWERED", "FAILED", "LAST ERROR"], reports.iter().map(cells))
}
