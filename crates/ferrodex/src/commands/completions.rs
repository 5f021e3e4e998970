//! `ferrodex completions` prints a script with which a shell asks ferrodex to complete a word, names included.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Arg, Command};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};
use ferrodex_core::config::{Preset, ResolvedConfig};
use ferrodex_core::model_list;
use ferrodex_server::Discovery;

use crate::home::Home;
use crate::terminal;

/// The script sets this variable when it asks.
const VARIABLE: &str = "FERRODEX_COMPLETE";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let shells = Shells::builtins();
    let shell = shells.completer(&args.shell.to_string()).context("ferrodex has no completion for that shell")?;
    let mut script = Vec::new();
    shell.write_registration(VARIABLE, "ferrodex", "ferrodex", "ferrodex", &mut script)?;
    terminal::print_raw(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// If a shell's script has started this process, prints the completions and exits.
pub(crate) fn answer_shell() {
    CompleteEnv::with_factory(|| with_names(super::definition(), "")).var(VARIABLE).complete();
}

/// Gives each argument of `command` and its subcommands the names that it takes. `group` is the top-level command.
fn with_names(command: Command, group: &str) -> Command {
    let name = command.get_name().to_owned();
    let command = command.mut_args(|argument| match names_for(group, &name, &argument) {
        Some(names) => argument.add(ArgValueCandidates::new(move || candidates(names))),
        None => argument,
    });
    command.mut_subcommands(|subcommand| {
        let group = if group.is_empty() { subcommand.get_name().to_owned() } else { group.to_owned() };
        with_names(subcommand, &group)
    })
}

type Names = fn(&Home, &ResolvedConfig) -> Vec<String>;

fn names_for(group: &str, command: &str, argument: &Arg) -> Option<Names> {
    Some(match (group, command, argument.get_id().as_str()) {
        ("provider", "add", "name") | ("init", _, "providers") => presets,
        ("provider", _, "name") | (_, _, "provider") => providers,
        ("combo", _, "id") => combos,
        ("models", "add", "model") => return None,
        ("models", _, "id") | ("codex" | "claude", _, "args") | (_, _, "model" | "target" | "targets") => models,
        _ => return None,
    })
}

/// A name comes from a provider, so one that a shell could misread is left out.
fn candidates(names: Names) -> Vec<CompletionCandidate> {
    let Ok(home) = Home::locate() else { return Vec::new() };
    let is_plain = |name: &String| name.chars().all(|c| c.is_alphanumeric() || "/.:_-@+".contains(c));
    names(&home, &home.read_config().unwrap_or_default())
        .into_iter()
        .filter(is_plain)
        .map(CompletionCandidate::new)
        .collect()
}

fn presets(_: &Home, _: &ResolvedConfig) -> Vec<String> {
    Preset::all().iter().map(|preset| preset.name.to_owned()).collect()
}

fn providers(_: &Home, config: &ResolvedConfig) -> Vec<String> {
    config.providers.keys().chain(config.disabled.keys()).cloned().collect()
}

fn combos(_: &Home, config: &ResolvedConfig) -> Vec<String> {
    config.settings.combos.keys().cloned().collect()
}

/// No provider is asked, since a key press must not wait for one.
fn models(home: &Home, config: &ResolvedConfig) -> Vec<String> {
    let known = Discovery::cached(config, home.data_dir());
    model_list::entries(config, &known).into_iter().map(|entry| entry.id).collect()
}
