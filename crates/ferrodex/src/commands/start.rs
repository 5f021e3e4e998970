//! `ferrodex start` runs the proxy, and points [`codex`] and [`claude`] Code at it until the proxy stops.

mod claude;
mod codex;
mod wired_proxy;

use std::process::ExitCode;

use anyhow::{Result, bail};
use ferrodex_server::{Options, Purpose};

use self::claude::ClaudeShell;
use self::wired_proxy::WiredProxy;
use super::codex_refresh;
use crate::clients::codex::wiring::marked_url;
use crate::clients::editor::{self, Editor, Restored};
use crate::clients::settings::{ClientName, EditKind};
use crate::clients::watcher::Watcher;
use crate::clients::wiring;
use crate::daemon::api::{self, HealthRoute};
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::stopping::StopReason;
use crate::daemon::{background, proxy};
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port to listen on, instead of the config's; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,

    /// Run in the background, until `ferrodex stop`
    #[arg(short, long)]
    detach: bool,

    /// Wire only this client
    #[arg(long, value_name = "CLIENT")]
    only: Option<ClientName>,

    /// Override another URL or provider in a client's settings, until ferrodex stops
    #[arg(long)]
    force: bool,

    /// Marks this process as run by a service manager
    #[arg(long, hide = true)]
    service: bool,

    /// Without it, a service does not wire Claude Code, which may have an endpoint of its own in the user's shell
    #[arg(long, hide = true)]
    claude_shell: Option<ClaudeShell>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    ensure_no_other_proxy_wires_clients(home).await?;
    let mode = StartMode {
        role: if args.service { ProxyRole::Service } else { ProxyRole::Start },
        force: args.force,
        only: args.only.map(|client| client.id().to_owned()),
        has_configs_port: args.port.is_none(),
    };
    if args.detach {
        let started = background::spawn(home, mode.command(args.port)?).await?;
        background::report_start(home, &started, false)?;
        return Ok(ExitCode::SUCCESS);
    }
    undo_stale_wiring(home)?;

    let options = Options { port: args.port, wiring: wiring::probe(home), ..home.server_options() };
    let (server, registration) = proxy::bind(home, options, Purpose::Shared, mode).await?;
    let instance = &registration.instance;
    let watcher = Watcher::spawn(&format!("--after={}", instance.id))?;
    let proxy = WiredProxy { home, instance, handle: server.handle(), claude_shell: args.claude_shell };
    let mut clients = args.only.map_or(ClientName::ALL.to_vec(), |client| vec![client]);
    clients.retain(|client| *client == ClientName::Codex || !args.service || args.claude_shell.is_some());

    // The proxy serves for the whole time that a client is wired, so none ever points at a closed port.
    let outcome = proxy::serve_until_stopped(server, &registration, async |stop| {
        let wired_with = proxy.wiring_inputs().await;
        let unwired_clients = proxy.wire_and_announce(&clients, &registration).await?;
        let reason = tokio::select! {
            reason = stop.requested() => reason,
            () = proxy.keep_wiring_current(&clients, unwired_clients, wired_with) => StopReason::Stop,
        };
        Ok((reason, proxy.unwire(reason, stop, &registration).await?))
    })
    .await;
    if let Ok((reason, restored)) = &outcome
        && *reason != StopReason::Restart
        && restored.iter().any(|restored| restored.client == ClientName::Codex)
    {
        codex_refresh::refresh(home).await.iter().for_each(|line| registration.say(line));
    }
    registration.record_stop();
    drop(watcher);
    let restored = outcome?.1.into_iter().map(|restored| format!(" {} is restored.", restored.file.display()));
    // If the log's reader has stalled, this line could block too.
    if terminal::log::flush() {
        terminal::print(format_args!("ferrodex has stopped.{}", restored.collect::<String>()))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn ensure_no_other_proxy_wires_clients(home: &Home) -> Result<()> {
    if let Some(running) = Instance::all(home)?.iter().find(|instance| instance.mode.role.wires_clients()) {
        bail!(proxy::already_running_message(running));
    }
    // A marked URL that this home has no record of was written from another home, whose proxy may still be running.
    let file = ClientName::Codex.settings_file()?;
    if let Some(url) = marked_url(&file)?
        && let Ok(address) = url.trim_start_matches("http://").split('/').next().unwrap_or_default().parse()
        && editor::record(home, ClientName::Codex, EditKind::LocalProxy).is_none()
        && api::health(address, HealthRoute::Healthz, None).await.is_some()
    {
        bail!("{} is wired to a ferrodex with another home, at {address}; stop that one first", file.display());
    }
    Ok(())
}

/// Undoes the wiring that an earlier proxy left behind, as after a power cut.
fn undo_stale_wiring(home: &Home) -> Result<()> {
    let editor = Editor::lock(home)?;
    for client in ClientName::ALL {
        let record = editor::record(home, client, EditKind::LocalProxy);
        if record.is_some_and(|record| Instance::is_alive(home, &record.owner)) {
            continue;
        }
        for Restored { file, .. } in editor.undo_all(client, EditKind::LocalProxy, &client.settings_file()?)? {
            terminal::eprint(format_args!(
                "An earlier ferrodex left its settings in {}; removed them.",
                file.display()
            ));
        }
    }
    Ok(())
}
