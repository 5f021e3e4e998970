//! `ferrodex status` shows the running proxies, the health of their providers, and where the clients point.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::display;
use ferrodex_core::health::HealthReport;
use ferrodex_server::Wiring;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::input::InstanceArgs;
use crate::clients::claude;
use crate::clients::codex::CodexInstall;
use crate::clients::codex::wiring::{self, WiringStatus};
use crate::clients::gateway::connection::GatewayConnection;
use crate::daemon::api::HealthResponse;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::terminal;

/// Everything that the command reports.
struct StatusReport {
    proxies: Vec<ProxyStatus>,
    gateway_url: Option<String>,
    codex: WiringStatus,
    /// Claude Code's settings file, if it is connected to a gateway.
    claude_file: Option<PathBuf>,
}

struct ProxyStatus {
    instance: Instance,
    /// `None` if the proxy does not answer.
    health: Option<HealthResponse>,
}

pub(crate) async fn run(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let report = StatusReport {
        proxies: query_proxies(home, args.port).await?,
        gateway_url: GatewayConnection::load(home).map(|connection| connection.gateway.url),
        codex: wiring::status(home, &CodexInstall::locate()?)?,
        claude_file: claude::wiring::gateway_record(home).map(|record| record.file),
    };
    if args.json {
        terminal::print_json(&report.to_json(home))?;
        return Ok(ExitCode::SUCCESS);
    }
    terminal::print(report.to_text(home, &args))?;
    for health in report.proxies.iter().filter_map(|proxy| proxy.health.as_ref()) {
        if !health.providers.is_empty() {
            print_providers(&health.providers)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn query_proxies(home: &Home, port: Option<u16>) -> Result<Vec<ProxyStatus>> {
    let mut proxies = Vec::new();
    for instance in Instance::on_port(home, port)? {
        let health = instance.health(home.owner_token().ok().as_deref()).await;
        proxies.push(ProxyStatus { instance, health });
    }
    Ok(proxies)
}

impl StatusReport {
    fn to_json(&self, home: &Home) -> Value {
        let proxies: Vec<Value> = self.proxies.iter().map(ProxyStatus::to_json).collect();
        let of_first_proxy = |field| proxies.first().map(|proxy| &proxy[field]);
        let claude =
            self.claude_file.as_ref().map(|file| json!({"wiring": "connected", "config": file.to_string_lossy()}));
        json!({
            "running": !proxies.is_empty(),
            "pid": of_first_proxy("pid"),
            "port": of_first_proxy("port"),
            "proxies": proxies,
            "providers": of_first_proxy("providers"),
            "config": home.config_file().to_string_lossy(),
            "data": home.data_dir().to_string_lossy(),
            "codex": {"wiring": self.codex.state, "config": self.codex.file.to_string_lossy()},
            "claude": claude,
            "gateway": self.gateway_url,
        })
    }

    fn to_text(&self, home: &Home, args: &InstanceArgs) -> String {
        let mut lines: Vec<String> = self.proxies.iter().map(ProxyStatus::to_text).collect();
        if let Some(url) = &self.gateway_url {
            lines.push(format!("Connected to the gateway at {url}. To undo: ferrodex disconnect"));
        } else if self.proxies.is_empty() {
            lines.push(format!("{} Start it with `ferrodex start`.", args.not_running_message()));
        }
        let codex_file = self.codex.file.display();
        lines.push(match self.codex.state {
            Wiring::Wired => format!("Codex:  wired in {codex_file}"),
            Wiring::Connected => format!("Codex:  connected in {codex_file}"),
            Wiring::Unwired => "Codex:  not wired".to_owned(),
            Wiring::Stale => format!("Codex:  {codex_file} still names an earlier ferrodex. Run `ferrodex restore`."),
        });
        if let Some(file) = &self.claude_file {
            lines.push(format!("Claude: connected in {}", file.display()));
        }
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

impl ProxyStatus {
    fn to_json(&self) -> Value {
        let health = self.health.as_ref();
        json!({
            "ok": health.is_some(),
            "pid": self.instance.pid,
            "port": self.instance.address.port(),
            "url": self.instance.url(),
            "role": self.instance.mode.role,
            "version": health.map(|health| &health.version),
            "uptime": health.map(|health| health.uptime),
            "providers": health.map(|health| &health.providers),
        })
    }

    fn to_text(&self) -> String {
        let url = self.instance.url();
        let pid = self.instance.pid;
        let Some(health) = &self.health else {
            return format!("ferrodex (pid {pid}) does not answer at {url}. Try `ferrodex restart`.");
        };
        let uptime = SignedDuration::try_from_secs_f64(health.uptime.floor()).unwrap_or_default();
        format!("ferrodex {} is running at {url} (pid {pid}, up {uptime:#}).", health.version)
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
