//! Arguments that several commands share, and helpers that read flags and standard input.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};

use super::output::OutputFormat;

/// The arguments of a command that has subcommands, one of which is its default.
#[derive(clap::Args)]
pub(crate) struct SubcommandArgs<C: clap::Subcommand> {
    #[command(flatten)]
    pub(super) format: OutputFormat,

    #[command(subcommand)]
    pub(super) command: Option<C>,
}

/// The arguments of a command that acts on a running proxy.
#[derive(clap::Args)]
pub(crate) struct InstanceArgs {
    /// The port of the proxy to use, when several are running
    #[arg(long)]
    pub(super) port: Option<u16>,

    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl InstanceArgs {
    pub(super) fn not_running_message(&self) -> String {
        match self.port {
            Some(port) => format!("ferrodex is not running on port {port}."),
            None => "ferrodex is not running.".to_owned(),
        }
    }
}

/// Whether a person is there to answer a question.
pub(super) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Reads a key from standard input, which keeps it out of the shell's history and the list of processes.
pub(super) fn key_from_stdin() -> Result<String> {
    let key = if io::stdin().is_terminal() {
        dialoguer::Password::new().with_prompt("API key").interact()?
    } else {
        io::read_to_string(io::stdin()).context("cannot read the key from standard input")?
    };
    ensure!(!key.trim().is_empty(), "standard input held no key");
    Ok(key.trim().to_owned())
}

/// Returns the value of a key flag, where `-` means that the key is read from standard input.
pub(super) fn key_from_flag(flag: Option<String>) -> Result<Option<String>> {
    match flag.as_deref() {
        Some("-") => key_from_stdin().map(Some),
        _ => Ok(flag),
    }
}

/// Trims the items of a flag that takes `a,b`, and drops the empty ones. An empty value gives an empty list.
pub(super) fn list_items(flag: Option<Vec<String>>) -> Option<Vec<String>> {
    Some(flag?.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}
