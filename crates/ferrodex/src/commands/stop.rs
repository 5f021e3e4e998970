//! `ferrodex stop` stops the running proxies, and makes sure that the clients' settings are restored.

use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;

use super::input::InstanceArgs;
use super::restore;
use crate::clients::editor::{Editor, Restored};
use crate::daemon::api::{self, HealthResponse, HealthRoute};
use crate::daemon::instance::{Instance, ProxyRole};
use crate::daemon::stopping::{StopReason, StopRequest};
use crate::home::Home;
use crate::terminal;

/// The arguments of `stop` and `restart`.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) instance: InstanceArgs,

    /// Cut running turns off, instead of waiting for them
    #[arg(long)]
    pub(super) now: bool,
}

pub(crate) async fn run(Args { instance: args, now }: Args, home: &Home) -> Result<ExitCode> {
    let mut running = Instance::including_private(home)?;
    running.retain(|instance| args.port.is_none_or(|port| port == instance.address.port()));
    if let Some(port) = args.port.filter(|_| running.is_empty())
        && let Some(HealthResponse { pid, .. }) = api::health(api::on_loopback(port), HealthRoute::Healthz, None).await
    {
        bail!(
            "the ferrodex on port {port} has no record in {}; run this with its FERRODEX_HOME, or send SIGTERM to \
             process {pid}",
            home.data_dir().display()
        );
    }
    let (launchers, running): (Vec<_>, Vec<_>) =
        running.into_iter().partition(|instance| instance.mode.role == ProxyRole::Launcher);
    let mut lines = Vec::new();
    for instance in &running {
        instance.stop(home, StopRequest { reason: StopReason::Stop, now }).await?;
        lines.push(format!("Stopped ferrodex at {} (pid {}).", instance.url(), instance.pid));
    }
    for launcher in &launchers {
        lines.push(format!("The private proxy at {} (pid {}) ends with its client.", launcher.url(), launcher.pid));
    }
    if lines.is_empty() {
        lines.push(args.not_running_message());
    }
    // The user expects the plain clients to work after a stop, even if the proxy and its watcher were both killed.
    let restored = Editor::lock(home)?.undo_wiring(|owner| !Instance::is_alive(home, owner))?;
    lines.extend(restored.iter().map(Restored::message));
    restore::tidy_codex(home, &restored).await;
    if args.json {
        let stopped = running.iter().map(|instance| json!({"pid": instance.pid, "port": instance.address.port()}));
        terminal::print_json_line(&json!({"ok": true, "stopped": stopped.collect::<Vec<_>>()}))?;
    } else {
        terminal::print(lines.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
