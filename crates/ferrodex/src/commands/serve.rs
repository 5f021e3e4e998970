//! `ferrodex serve`.

use std::process::ExitCode;

use anyhow::Result;

use crate::daemon::instance::Role;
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
    let (server, registration) = proxy::bind(home, args.port, Role::Serve, false).await?;
    let stop = proxy::stop_signal(&registration)?;
    // A proxy keeps serving when nobody reads its output.
    let _ = terminal::say(format_args!("ferrodex is listening on {}", registration.instance.url()));
    server.run(stop).await;
    Ok(ExitCode::SUCCESS)
}
