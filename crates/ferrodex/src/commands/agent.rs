//! `ferrodex opencode`, `gemini`, `pi` and `aider` run that agent through the proxy, and edit none of its files.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::clients::agents::{self, launch};
use crate::home::Home;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Arguments that are passed to the agent. Its `--model` takes any routed model
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(agent: &str, Args { args }: Args, home: &Home) -> Result<ExitCode> {
    launch::run(agents::named(agent)?, args, home).await
}
