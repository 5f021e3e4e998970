//! `ferrodex restart` stops the proxy if one is running, and starts it again in the background.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ferrodex_server::Server;
use ferrodex_server::config::file;

use super::codex_refresh;
use super::stop::Args;
use crate::daemon::background;
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::service::Service;
use crate::daemon::stopping::{StopReason, StopRequest};
use crate::home::Home;
use crate::{process, terminal};

pub(crate) async fn run(Args { instance: args, now }: Args, home: &Home) -> Result<ExitCode> {
    let previous = Instance::on_port(home, args.port)?.into_iter().next();
    let service = Service::locate(home)?;
    let uses_service = match &previous {
        Some(previous) => previous.mode.role == ProxyRole::Service,
        None => args.port.is_none() && service.is_installed(),
    };
    let kept = match &previous {
        Some(previous) if !uses_service => variables_to_keep(home, previous).await?,
        _ => BTreeMap::new(),
    };
    let env = |name: &str| kept.get(name).cloned().or_else(|| file::variable(name));
    let config = Server::check(&home.server_options(), &env)
        .await
        .context("ferrodex would not start with this config, so nothing was changed")?;

    // The new proxy is started in the same way as the previous one.
    let mut command = match &previous {
        Some(previous) if previous.mode.has_configs_port && config.port != 0 => previous.mode.command(None)?,
        Some(previous) => previous.mode.command(Some(previous.address.port()))?,
        None => StartMode::of(ProxyRole::Start).command(args.port)?,
    };
    command.envs(&kept);
    if let Some(previous) = &previous {
        previous.stop(home, StopRequest { reason: StopReason::Restart, now }).await?;
    }
    let started = if uses_service { service.start(home).await } else { background::spawn(home, command).await };
    if started.is_err() && previous.is_some_and(|previous| previous.mode.role.wires_clients()) {
        // The previous proxy left this to its successor.
        codex_refresh::refresh(home).await.into_iter().for_each(terminal::eprint);
    }
    background::report_start(home, &started?, args.json)?;
    if !kept.is_empty() {
        let names: Vec<&str> = kept.keys().map(String::as_str).collect();
        terminal::eprint(format_args!("It keeps the last proxy's {}, which this shell lacks.", names.join(", ")));
    }
    Ok(ExitCode::SUCCESS)
}

/// The variables that the config reads, which `previous` has and this shell lacks. Fails if they cannot be read.
async fn variables_to_keep(home: &Home, previous: &Instance) -> Result<BTreeMap<String, String>> {
    let is_unset_here = |name: &str| file::variable(name).is_none_or(|value| value.trim().is_empty());
    let Some(environment) = process::environment_of(previous.pid) else {
        let status = previous.status(home).await.unwrap_or_default();
        let lost: Vec<&str> = status.variables.keys().map(String::as_str).filter(|name| is_unset_here(name)).collect();
        ensure!(
            lost.is_empty(),
            "the running ferrodex has {}, which this shell lacks, so nothing was changed; export that here, or run \
             `ferrodex stop` and `ferrodex start --detach` to do without",
            lost.join(", ")
        );
        return Ok(BTreeMap::new());
    };
    let mut kept: BTreeMap<String, String> = environment
        .into_iter()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, value)| is_unset_here(name) && !value.trim().is_empty())
        .collect();
    let read =
        file::variables_read(&home.config_file(), &|name| kept.get(name).cloned().or_else(|| file::variable(name)));
    kept.retain(|name, _| read.contains(name));
    Ok(kept)
}
