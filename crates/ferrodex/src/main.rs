//! Run any model in Codex and Claude Code, beside your own ChatGPT login.
//!
//! This crate is the command line. It owns everything that touches the user's files and terminal, while the proxy
//! itself is in `ferrodex-server`. Each module imports only those that are listed after it.
//!
//! - [`commands`] defines the command tree, with one module for each command.
//! - [`repair`] fixes Codex's threads on disk, so that they resume without a proxy.
//! - [`clients`] points Codex and Claude Code at a proxy or a team's gateway, and undoes that.
//! - [`daemon`] runs, finds and stops proxies on this machine.
//! - [`home`] locates ferrodex's own config and data.
//! - [`process`] runs other programs.
//! - [`terminal`] does all printing.

mod clients;
mod commands;
mod daemon;
mod home;
mod process;
mod repair;
mod terminal;

use std::process::ExitCode;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands::{Cli, LogFormat};
use crate::home::Home;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Exits with the command's own code, or with 1 for an error.
fn main() -> ExitCode {
    let _flush = terminal::log::FlushOnDrop;
    let cli = match commands::parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() {
                let text = error.to_string();
                print_json_error(text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "));
            }
            return commands::parse_error_exit_code(&error);
        }
    };
    let log_format = cli.log_format;
    let outcome = run(cli);
    if let Err(error) = &outcome {
        print_json_error(&format!("{error:#}"));
    }
    match outcome {
        Ok(code) => code,
        Err(error) if error.is::<terminal::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) if log_format == LogFormat::Json => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(_) if !terminal::log::flush() => ExitCode::FAILURE,
        Err(error) => {
            terminal::eprint(format_args!("error: {error}"));
            for cause in error.chain().skip(1) {
                terminal::eprint(format_args!("  cause: {cause}"));
            }
            ExitCode::FAILURE
        }
    }
}

/// A script that passed `--json` reads JSON on stdout, even after a failure.
fn print_json_error(message: &str) {
    if commands::asks_for_json() {
        let _ = terminal::print_json_line(&serde_json::json!({"ok": false, "error": message}));
    }
}

fn run(cli: Cli) -> Result<ExitCode> {
    init_logging(cli.log_level(), cli.log_format);
    if cli.log_format == LogFormat::Json {
        terminal::log::report_as_json();
    }
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let home = Home::locate()?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(cli.command.run(&home));
    // A DNS lookup that hangs on a blocking thread must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Sets up logging for our own crates only, because the HTTP and SQL libraries log headers and values, which may be
/// secrets.
fn init_logging(level: LevelFilter, format: LogFormat) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| terminal::log::LogWriter)
        .with_target(false)
        .log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("ferrodex", level)).init();
}
