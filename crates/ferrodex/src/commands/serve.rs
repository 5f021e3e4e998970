//! `ferrodex serve` runs the proxy without changing any client's settings.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_server::Options;

use crate::clients::codex::wiring;
use crate::daemon::instance::{ProxyRole, StartMode};
use crate::daemon::proxy;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port to listen on, instead of the config's; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let options = Options { port: args.port, wiring: wiring::probe(home), ..home.server_options() };
    let mode = StartMode { role: ProxyRole::Serve, force: false };
    let (server, registration) = proxy::bind(home, options, mode).await?;
    let stop = proxy::stop_signal(&registration)?;
    // The proxy keeps serving even if its output is closed.
    let _ = terminal::print(format_args!("ferrodex is listening on {}", registration.instance.url()));
    server.run(stop).await;
    Ok(ExitCode::SUCCESS)
}
