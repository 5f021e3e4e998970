//! `ferrodex restart`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_server::Server;
use serde_json::json;

use super::status::Target;
use crate::daemon::background;
use crate::daemon::instance::{Instance, Role};
use crate::daemon::service::Service;
use crate::home::Home;
use crate::{process, terminal};

pub(crate) async fn run(target: Target, home: &Home) -> Result<ExitCode> {
    let earlier = Instance::on(home, target.port)?.into_iter().next();
    let service = Service::locate(home)?;
    let usable = Server::check(&crate::daemon::proxy::options(home, None)).await;
    usable.context("ferrodex would not start with this config, so nothing was changed")?;
    if let Some(earlier) = &earlier {
        earlier.stop(home).await?;
    }
    let started = match &earlier {
        Some(Instance { role: Role::Service, .. }) => service.start(home).await?,
        None if target.port.is_none() && service.is_installed() => service.start(home).await?,
        Some(earlier) => spawn(home, earlier.role, Some(earlier.address.port()), earlier.force).await?,
        None => spawn(home, Role::Start, target.port, false).await?,
    };
    if target.json {
        terminal::json_line(&json!({"ok": true, "pid": started.pid, "port": started.address.port()}))?;
    } else {
        let (url, pid) = (started.url(), started.pid);
        terminal::say(format_args!("ferrodex is running in the background at {url} (pid {pid})."))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn spawn(home: &Home, role: Role, port: Option<u16>, force: bool) -> Result<Instance> {
    let mut command = process::ferrodex()?;
    command.arg(if role == Role::Serve { "serve" } else { "start" });
    command.args(port.map(|port| format!("--port={port}"))).args(force.then_some("--force"));
    background::spawn(home, command).await
}
