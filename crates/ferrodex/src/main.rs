//! Run any model in Codex and Claude Code, beside your own ChatGPT login.
//!
//! This crate is the command line, and owns what touches the user's files and terminal.
//!
//! - [`commands`] is the command tree, with one module for each command.
//! - [`home`] says where ferrodex keeps its own files.
//! - [`codex`] points Codex at the proxy and back, and [`launch`] runs a client.
//! - [`claude`] does so for Claude Code, and a [`journal`] lets either edit be undone.
//! - [`gateway`] is a team's proxy, as one of its members sees it.
//! - [`proxy`] runs the proxy in this process.
//! - [`instance`] finds and stops running proxies; [`background`] and [`service`] keep one running.
//! - [`repair`] heals Codex's threads on disk.
//! - [`manage`] is shared by the commands that change the config, and [`checkup`] by those that test it.
//! - [`terminal`] is the one way to print.
//!
//! The proxy itself is `ferrodex-server`.

mod clients;
mod commands;
mod daemon;
mod home;
mod process;
mod repair;
mod terminal;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ferrodex_server::atomic;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands::{Cli, LogFormat};
use crate::home::Home;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Exits with the command's own code, or with 1 for an error.
fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(refusal) => {
            let _ = refusal.print();
            return commands::refusal_code(&refusal);
        }
    };
    let log_format = cli.log_format;
    match run(cli) {
        Ok(code) => code,
        Err(error) if error.is::<terminal::Closed>() => ExitCode::SUCCESS,
        Err(error) if log_format == LogFormat::Json => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            terminal::note(format_args!("error: {error}"));
            for cause in error.chain().skip(1) {
                terminal::note(format_args!("  cause: {cause}"));
            }
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<ExitCode> {
    log_to_stderr(cli.log_level(), cli.log_format);
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let home = Home::locate()?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(cli.command.run(&home));
    // A name lookup that hangs on a blocking thread must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Only our own crates log: at their finer levels, HTTP and SQL libraries print headers and values.
fn log_to_stderr(level: LevelFilter, format: LogFormat) {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(terminal::log).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("ferrodex", level)).init();
}
