//! The command tree. Each command is a module with its `Args` and a `run` that returns the exit code.

mod alias;
mod claude;
mod codex;
mod combo;
mod completions;
mod config;
mod connect;
mod custody;
mod dashboard;
mod disconnect;
mod doctor;
mod import;
mod init;
mod key;
mod logs;
mod man;
mod models;
mod output;
mod provider;
mod provider_check;
mod repair;
mod restart;
mod restore;
mod serve;
mod service;
mod start;
mod status;
mod stop;
mod time;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::home::Home;

/// Run any model in Codex and Claude Code, beside your own ChatGPT login.
#[derive(Parser)]
#[command(name = "ferrodex", version)]
pub(crate) struct Cli {
    /// How much to log on stderr: off, error, warn, info, debug or trace
    #[arg(long, env = "FERRODEX_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,

    /// The form of those lines. With json, the level is info unless one is given
    #[arg(long, env = "FERRODEX_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(crate) log_format: LogFormat,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Cli {
    pub(crate) fn log_level(&self) -> LevelFilter {
        self.log.unwrap_or(if self.log_format == LogFormat::Json { LevelFilter::INFO } else { LevelFilter::WARN })
    }
}

/// The exit code for a command line that was not run: 0 after help, else 2, but 64 for `ready` as in OpenCodex.
pub(crate) fn refusal_code(refusal: &clap::Error) -> ExitCode {
    let lenient = Cli::command().ignore_errors(true).try_get_matches();
    match lenient.as_ref().ok().and_then(clap::ArgMatches::subcommand_name) {
        _ if !refusal.use_stderr() => ExitCode::SUCCESS,
        Some("ready") => ExitCode::from(64),
        _ => ExitCode::from(2),
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the proxy, with Codex wired to it for as long as it runs
    Start(start::Args),
    /// Run the proxy alone, and touch no client's files
    Serve(serve::Args),
    /// Run Codex through the proxy, for this one run
    Codex(codex::Args),
    /// Run Claude Code through the proxy, for this one run
    Claude(claude::Args),
    /// Point Codex and Claude Code at your team's gateway, until you disconnect
    Connect(connect::Args),
    /// Put Codex's and Claude Code's settings back as they were before `connect`
    Disconnect,
    /// Set up your providers, by a few questions or by flags
    #[command(alias = "setup")]
    Init(init::Args),
    /// Take over OpenCodex's config
    Import(import::Args),
    /// Add, change, test and remove providers
    Provider(provider::Args),
    /// List the routed models, and choose those that the picker shows
    Models(models::Args),
    /// Give providers and models short names
    Alias(alias::Args),
    /// Put several models behind one name
    Combo(combo::Args),
    /// Show, change and check the config file
    Config(config::Args),
    /// Check the whole set-up, and say how to mend what is wrong. Exits with 1 on a failure
    Doctor(doctor::Args),
    /// Stop the proxy, once its running turns have finished
    Stop(status::Target),
    /// Stop the proxy if it runs, and start it in the background
    Restart(status::Target),
    /// Put Codex's config back, as after a power cut
    #[command(alias = "eject")]
    Restore(restore::Args),
    /// Show what is running, and whether Codex is wired to it
    Status(status::Target),
    /// Exit with 0 if the proxy answers
    Health(status::Target),
    /// Exit with 0 if the proxy is ready for requests
    Ready(status::ReadyArgs),
    /// Open the dashboard in a browser
    Dashboard(dashboard::Args),
    /// List the latest requests, or show one in full
    Logs(Box<logs::Args>),
    /// Sum up tokens and cost
    Usage(Box<usage::Args>),
    /// Issue, list and revoke the keys with which other people call this proxy
    Key(Box<key::Args>),
    /// Show what is known of encrypted values, or lift the marks on refused ones
    #[command(subcommand)]
    Custody(custody::Command),
    /// Heal Codex's threads on disk, so that they resume with no proxy
    Repair(repair::Args),
    /// Run ferrodex at every login
    #[command(subcommand)]
    Service(service::Command),
    /// Print a completion script for your shell
    Completions(completions::Args),
    /// Print the manual page
    Man(man::Args),
}

impl Command {
    pub(crate) async fn run(self, home: &Home) -> Result<ExitCode> {
        match self {
            Self::Start(args) => start::run(args, home).await,
            Self::Serve(args) => serve::run(args, home).await,
            Self::Codex(args) => codex::run(args, home).await,
            Self::Claude(args) => claude::run(args, home).await,
            Self::Connect(args) => connect::run(args, home).await,
            Self::Disconnect => disconnect::run(home),
            Self::Init(args) => init::run(args, home).await,
            Self::Import(args) => import::run(args, home),
            Self::Provider(args) => provider::run(args, home).await,
            Self::Models(args) => models::run(args, home).await,
            Self::Alias(args) => alias::run(args, home),
            Self::Combo(args) => combo::run(args, home),
            Self::Config(args) => config::run(args, home),
            Self::Doctor(args) => doctor::run(args, home).await,
            Self::Stop(target) => stop::run(target, home).await,
            Self::Restart(target) => restart::run(target, home).await,
            Self::Restore(args) => restore::run(&args, home),
            Self::Status(target) => status::status(target, home).await,
            Self::Health(target) => status::health(target, home).await,
            Self::Ready(args) => status::ready(args, home).await,
            Self::Dashboard(args) => dashboard::run(&args, home).await,
            Self::Logs(args) => logs::run(*args, home).await,
            Self::Usage(args) => usage::run(*args, home).await,
            Self::Key(args) => key::run(*args, home).await,
            Self::Custody(command) => custody::run(command, home).await,
            Self::Repair(args) => repair::run(args, home).await,
            Self::Service(command) => service::run(command, home).await,
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
        }
    }
}
