//! `ferrodex export` prints the settings that point another agent at the proxy, writes them, or takes them out again.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use ferrodex_server::BasePath;

use crate::clients::agents::offer::Offer;
use crate::clients::agents::{self, Agent};
use crate::clients::editor::Editor;
use crate::clients::endpoint::ProxyEndpoint;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::launcher;
use crate::daemon::api;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent to set up
    #[arg(value_parser = agents::ALL.map(|agent| agent.id))]
    client: String,
    /// The model to list first, and to start on if the agent's settings name one
    #[arg(short, long, value_name = "MODEL")]
    model: Option<String>,
    /// Merge the settings into the agent's own files, and keep the rest of them
    #[arg(long)]
    write: bool,
    /// Take out what `--write` put in
    #[arg(long, conflicts_with_all = ["write", "model"])]
    undo: bool,
}

/// An offer for an agent's lasting settings.
struct Export {
    offer: Offer,
    /// It holds a client key or the owner token.
    is_secret: bool,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let agent = agents::named(&args.client)?;
    if args.undo {
        return undo(agent, home);
    }
    let Export { offer, is_secret } = match GatewayConnection::load(home) {
        Some(connection) => of_gateway(agent, &args, connection).await?,
        None => of_local_proxy(agent, args.model.as_deref(), home).await?,
    };
    let (files, settings) = ((agent.files)()?, (agent.settings)(&offer));
    if args.write {
        Editor::lock(home)?.export(agent.id, &files, &settings, is_secret)?;
        for file in &files {
            terminal::print(format_args!("Wrote {}.", file.path.display()))?;
        }
        terminal::print(format_args!("{} To undo this, run `ferrodex export {} --undo`.", agent.next_step, agent.id))?;
        return Ok(ExitCode::SUCCESS);
    }
    // Only the settings go to stdout, so that they can be redirected to a file.
    for (file, settings) in files.iter().zip(&settings) {
        terminal::eprint(format_args!("For {}:", file.path.display()));
        terminal::print(file.syntax.merged("", settings)?.trim())?;
    }
    terminal::eprint(format_args!("To merge this into {}'s files, add `--write`.", agent.title));
    Ok(ExitCode::SUCCESS)
}

async fn of_gateway(
    agent: &Agent,
    args: &Args,
    GatewayConnection { gateway, .. }: GatewayConnection,
) -> Result<Export> {
    ensure!(
        !args.write || gateway.key_variable.is_none(),
        "you connected with `--key-variable`, so your key is written to no client's file; leave out `--write`, and \
         add the key yourself"
    );
    let mut offer = Offer::fetch(ProxyEndpoint::Gateway(&gateway), agent, args.model.as_deref()).await?;
    offer.set_lasting_url(agent, &gateway.url);
    if gateway.key_variable.is_some() {
        "YOUR_KEY".clone_into(&mut offer.key);
    }
    Ok(Export { offer, is_secret: true })
}

/// The settings name the running proxy, or else the port that the config gives to the next one.
async fn of_local_proxy(agent: &Agent, model: Option<&str>, home: &Home) -> Result<Export> {
    let with_token = BasePath { secret: Some(home.owner_token()?), ..BasePath::default() };
    let ask = async |proxy: &Instance, origin: String| {
        let mut offer = Offer::fetch(ProxyEndpoint::Wired(&with_token.url(&proxy.url())), agent, model).await?;
        // The token is left out if the proxy does without it, so that the file can be shared.
        let is_secret = api::list_models(&proxy.url()).await.is_none();
        offer.set_lasting_url(agent, &if is_secret { with_token.url(&origin) } else { origin });
        Ok(Export { offer, is_secret })
    };
    if let Some(running) = Instance::serving(home)?.first() {
        return ask(running, running.url()).await;
    }
    let port = home.read_config()?.port;
    ensure!(port != 0, "the config's `port` is 0, so the proxy's address is not known; start it first, or set a port");
    let origin = format!("http://{}", api::on_loopback(port));
    let export = launcher::with_private_proxy(home, async |proxy| ask(proxy, origin).await).await?;
    terminal::eprint(format_args!(
        "{} will need a running proxy. Start one with `ferrodex start --detach`.",
        agent.title
    ));
    Ok(export)
}

fn undo(agent: &Agent, home: &Home) -> Result<ExitCode> {
    let undone = Editor::lock(home)?.undo_export(agent.id, &(agent.files)()?)?;
    if undone.is_empty() {
        terminal::print(format_args!("ferrodex has written nothing to {}'s files.", agent.title))?;
    }
    for undone in undone {
        terminal::print(format_args!("Restored {}.", undone.file.display()))?;
        for key in undone.kept {
            terminal::print(format_args!("`{key}` there has been changed since the export, so it stays as it is."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
