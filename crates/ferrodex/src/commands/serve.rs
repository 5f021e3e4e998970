//! `ferrodex serve` runs the proxy without changing any client's settings.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_server::{Options, Purpose};

use crate::clients::wiring;
use crate::daemon::instance::{ProxyRole, StartMode};
use crate::daemon::proxy;
use crate::home::Home;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port to listen on, instead of the config's; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let options = Options { port: args.port, wiring: wiring::probe(home), ..home.server_options() };
    let mode = StartMode { has_configs_port: args.port.is_none(), ..StartMode::of(ProxyRole::Serve) };
    let (server, registration) = proxy::bind(home, options, Purpose::Shared, mode).await?;
    let handle = server.handle();
    proxy::serve_until_stopped(server, &registration, async |stop| {
        registration.announce(&[], &handle.config().warnings);
        stop.requested().await;
        proxy::say_what_runs(&registration, &handle.open_turns());
        Ok(())
    })
    .await?;
    Ok(ExitCode::SUCCESS)
}
