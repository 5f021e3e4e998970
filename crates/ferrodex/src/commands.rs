//! The command tree. Each command is a module with its `Args` and a `run` that returns the exit code.

mod completions;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::home::Home;

/// Run any model in Codex and Claude Code, beside your own ChatGPT login.
#[derive(Parser)]
#[command(name = "ferrodex", version)]
pub(crate) struct Cli {
    /// How much to log on stderr: off, error, warn, info, debug or trace
    #[arg(long, env = "FERRODEX_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,

    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Cli {
    pub(crate) fn log_level(&self) -> LevelFilter {
        self.log.unwrap_or(LevelFilter::WARN)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a completion script for your shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, home: &Home) -> Result<ExitCode> {
        let _ = home;
        match self {
            Self::Completions(args) => completions::run(&args),
        }
    }
}
