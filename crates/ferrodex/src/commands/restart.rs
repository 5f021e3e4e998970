//! `ferrodex restart` stops the proxy if one is running, and starts it again in the background.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_server::Server;
use serde_json::json;

use super::input::InstanceArgs;
use crate::daemon::background;
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::service::Service;
use crate::home::Home;
use crate::{process, terminal};

pub(crate) async fn run(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let previous = Instance::on_port(home, args.port)?.into_iter().next();
    let service = Service::locate(home)?;
    Server::check(&home.server_options())
        .await
        .context("ferrodex would not start with this config, so nothing was changed")?;
    if let Some(previous) = &previous {
        previous.stop(home).await?;
    }
    // The new proxy is started in the same way as the previous one.
    let started = match &previous {
        Some(previous) if previous.mode.role == ProxyRole::Service => service.start(home).await?,
        Some(previous) => spawn(home, previous.mode, Some(previous.address.port())).await?,
        None if args.port.is_none() && service.is_installed() => service.start(home).await?,
        None => spawn(home, StartMode { role: ProxyRole::Start, force: false }, args.port).await?,
    };
    if args.json {
        terminal::print_json_line(&json!({"ok": true, "pid": started.pid, "port": started.address.port()}))?;
    } else {
        terminal::print(format_args!(
            "ferrodex is running in the background at {} (pid {}).",
            started.url(),
            started.pid
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn spawn(home: &Home, mode: StartMode, port: Option<u16>) -> Result<Instance> {
    let mut command = process::ferrodex_command()?;
    command.arg(if mode.role == ProxyRole::Serve { "serve" } else { "start" });
    if let Some(port) = port {
        command.arg(format!("--port={port}"));
    }
    if mode.force {
        command.arg("--force");
    }
    background::spawn(home, command).await
}
