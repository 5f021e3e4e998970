//! The command tree. Each command is a module with its `Args` and a `run` function that returns the exit code.
//!
//! The doc comments on arguments and subcommands are the text of `--help`. These modules serve several commands:
//!
//! - [`input`] reads flags and standard input, and [`time`] parses and formats times.
//! - [`output`] prints results as text or JSON.
//! - [`findings`] reports the results of checks, and [`provider_check`] tests one provider.
//! - [`config_edit`] saves a change to the config, and [`examples`] adds an example to each `--help`.
//! - [`codex_refresh`] has Codex take up a change of its config.

mod account;
mod agent;
mod alias;
mod capture;
mod claude;
mod clouds;
mod codex;
mod codex_refresh;
mod combo;
mod completions;
mod config;
mod config_edit;
mod connect;
mod cooldown;
mod custody;
mod dashboard;
mod disconnect;
mod doctor;
mod examples;
mod export;
mod findings;
mod health;
mod import;
mod init;
mod input;
mod key;
mod logs;
mod man;
mod models;
mod output;
mod provider;
mod provider_check;
mod quirks;
mod repair;
mod restart;
mod restore;
mod route;
mod serve;
mod service;
mod start;
mod status;
mod stop;
mod thread;
mod time;
mod usage;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::home::Home;

/// Run any model in Codex and Claude Code, beside your own ChatGPT login.
#[derive(Parser)]
#[command(name = "ferrodex", version)]
pub(crate) struct Cli {
    /// How much to log on stderr: off, error, warn, info, debug or trace
    #[arg(long, env = "FERRODEX_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,

    /// The format of the log. With json, the default level is info
    #[arg(long, env = "FERRODEX_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(crate) log_format: LogFormat,

    #[command(subcommand)]
    pub(crate) command: CliCommand,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Cli {
    pub(crate) fn log_level(&self) -> LevelFilter {
        let default = match self.log_format {
            LogFormat::Text => LevelFilter::WARN,
            LogFormat::Json => LevelFilter::INFO,
        };
        self.log.unwrap_or(default)
    }
}

/// The command tree, with its examples.
fn definition() -> clap::Command {
    examples::add(Cli::command(), "")
}

/// Parses the arguments of this process. If a shell is asking for completions, it answers and exits instead.
pub(crate) fn parse() -> Result<Cli, clap::Error> {
    completions::answer_shell();
    Cli::from_arg_matches(&definition().try_get_matches()?)
}

/// The exit code when clap does not return a command to run.
///
/// It is 0 for `--help` and `--version`, and 2 for a usage error. A usage error in `ready` gives 64, as in OpenCodex.
pub(crate) fn parse_error_exit_code(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    let is_ready = matches.is_ok_and(|matches| matches.subcommand_name() == Some("ready"));
    ExitCode::from(if is_ready { 64 } else { 2 })
}

/// Whether the arguments have `--json`, even if they are otherwise invalid. A launcher's arguments are its client's.
pub(crate) fn asks_for_json() -> bool {
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    let is_launcher = matches.is_ok_and(|matches| {
        matches!(matches.subcommand_name(), Some("codex" | "claude" | "opencode" | "gemini" | "pi" | "aider"))
    });
    !is_launcher && std::env::args_os().any(|argument| argument == "--json")
}

#[derive(Subcommand)]
pub(crate) enum CliCommand {
    /// Run the proxy, and point Codex and Claude Code at it for as long as it runs
    Start(start::Args),
    /// Run the proxy without changing any client's settings
    Serve(serve::Args),
    /// Run Codex through the proxy, for this one run
    Codex(codex::Args),
    /// Run Claude Code through the proxy, for this one run
    Claude(claude::Args),
    /// Run OpenCode through the proxy, for this one run
    Opencode(agent::Args),
    /// Run Gemini CLI through the proxy, for this one run
    Gemini(agent::Args),
    /// Run Pi through the proxy, for this one run
    Pi(agent::Args),
    /// Run Aider through the proxy, for this one run
    Aider(agent::Args),
    /// Print or write the settings that point another coding agent at the proxy
    Export(export::Args),
    /// Point Codex and Claude Code at your team's gateway, until you disconnect
    Connect(connect::Args),
    /// Restore the settings that Codex and Claude Code had before `connect`
    Disconnect,
    /// Set up your providers, interactively or with flags
    #[command(alias = "setup")]
    Init(init::Args),
    /// Import the config of OpenCodex or claude-code-router
    Import(import::Args),
    /// Add, change, test and remove providers
    Provider(provider::Args),
    /// Add and choose named ChatGPT logins, such as work and home
    Account(account::Args),
    /// Say where a request would go and why, without sending it
    Route(route::Args),
    /// List the routed models, and choose those that the picker shows
    Models(models::Args),
    /// Give providers and models short names
    Alias(alias::Args),
    /// Put several models behind one name
    Combo(combo::Args),
    /// Show, change and check the config file
    Config(config::Args),
    /// Check the whole setup, and say how to fix each problem. Exits with 1 on a failure
    Doctor(doctor::Args),
    /// Stop the proxy, once its running turns have finished
    Stop(stop::Args),
    /// Stop the proxy if it runs, and start it in the background
    Restart(stop::Args),
    /// Restore the settings of Codex and Claude Code, for example after a power cut
    #[command(alias = "eject")]
    Restore(restore::Args),
    /// Show what is running, and whether the clients are wired to it
    Status(input::InstanceArgs),
    /// Exit with 0 if the proxy answers
    Health(input::InstanceArgs),
    /// Exit with 0 if the proxy is ready for requests
    Ready(health::ReadyArgs),
    /// Open the dashboard in a browser
    Dashboard(dashboard::Args),
    /// Explain the last turn, or another: where it went, why it failed or was slow, and what it cost
    Why(why::Args),
    /// Record what is sent and received for some requests, and show or replay that
    Capture(capture::Args),
    /// List the latest requests, or show one in full
    Logs(Box<logs::Args>),
    /// Show token usage and cost
    Usage(Box<usage::Args>),
    /// End cooldowns early
    #[command(subcommand)]
    Cooldown(cooldown::CooldownCommand),
    /// Move a thread back to a combo's first target
    #[command(subcommand)]
    Thread(thread::ThreadCommand),
    /// Issue, list and revoke the client keys that other people use to call this proxy
    Key(Box<key::Args>),
    /// Show where encrypted values came from, or lift the marks on refused ones
    #[command(subcommand)]
    Custody(custody::CustodyCommand),
    /// Show or forget the fields and schemas that models have been seen to refuse
    #[command(subcommand)]
    Quirks(quirks::QuirksCommand),
    /// Repair Codex's threads on disk, so that they resume without a proxy
    Repair(repair::Args),
    /// Run ferrodex at every login
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Print a completion script for your shell
    Completions(completions::Args),
    /// Print the manual page
    Man(man::Args),
}

impl CliCommand {
    pub(crate) async fn run(self, home: &Home) -> Result<ExitCode> {
        match self {
            Self::Start(args) => start::run(args, home).await,
            Self::Serve(args) => serve::run(args, home).await,
            Self::Codex(args) => codex::run(args, home).await,
            Self::Claude(args) => claude::run(args, home).await,
            Self::Opencode(args) => agent::run("opencode", args, home).await,
            Self::Gemini(args) => agent::run("gemini", args, home).await,
            Self::Pi(args) => agent::run("pi", args, home).await,
            Self::Aider(args) => agent::run("aider", args, home).await,
            Self::Export(args) => export::run(args, home).await,
            Self::Connect(args) => connect::run(args, home).await,
            Self::Disconnect => disconnect::run(home).await,
            Self::Init(args) => init::run(args, home).await,
            Self::Import(args) => import::run(args, home),
            Self::Provider(args) => provider::run(args, home).await,
            Self::Account(args) => account::run(args, home).await,
            Self::Route(args) => route::run(args, home).await,
            Self::Models(args) => models::run(args, home).await,
            Self::Alias(args) => alias::run(args, home).await,
            Self::Combo(args) => combo::run(args, home).await,
            Self::Config(args) => config::run(args, home).await,
            Self::Doctor(args) => doctor::run(args, home).await,
            Self::Stop(args) => stop::run(args, home).await,
            Self::Restart(args) => restart::run(args, home).await,
            Self::Restore(args) => restore::run(&args, home).await,
            Self::Status(args) => status::run(args, home).await,
            Self::Health(args) => health::run_health(args, home).await,
            Self::Ready(args) => health::run_ready(args, home).await,
            Self::Dashboard(args) => dashboard::run(&args, home).await,
            Self::Why(args) => why::run(args, home).await,
            Self::Capture(args) => capture::run(args, home).await,
            Self::Logs(args) => logs::run(*args, home).await,
            Self::Usage(args) => usage::run(*args, home).await,
            Self::Cooldown(command) => cooldown::run(command, home).await,
            Self::Thread(command) => thread::run(command, home).await,
            Self::Key(args) => key::run(*args, home).await,
            Self::Custody(command) => custody::run(command, home).await,
            Self::Quirks(command) => quirks::run(command, home).await,
            Self::Repair(args) => repair::run(args, home).await,
            Self::Service(command) => service::run(command, home).await,
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
        }
    }
}
