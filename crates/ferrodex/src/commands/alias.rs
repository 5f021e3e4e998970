//! `ferrodex alias` lists, sets and removes the short names of providers and models.

use std::process::ExitCode;

use anyhow::{Result, bail};
use ferrodex_core::config::suggestion;
use serde::Serialize;

use super::output::OutputFormat;
use crate::home::Home;

pub(crate) type Args = super::input::SubcommandArgs<AliasCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum AliasCommand {
    /// List the short names
    List,
    /// Give a provider or a model a short name
    Set {
        /// The provider, or one of its models
        #[arg(value_name = "PROVIDER[/MODEL]")]
        target: String,
        /// The short name
        alias: String,
    },
    /// Remove a short name
    #[command(alias = "rm")]
    Remove {
        /// The short name, or what it stands for
        name: String,
    },
}

#[derive(Serialize)]
struct AliasRow {
    alias: String,
    target: String,
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or(AliasCommand::List) {
        AliasCommand::List => {
            let cells = |row: &AliasRow| [row.alias.clone(), row.target.clone()];
            format.print_list(&rows(home)?, ["ALIAS", "FOR"], cells, "There are no aliases.")
        }
        AliasCommand::Set { target, alias } => set(format, home, &target, &alias).await,
        AliasCommand::Remove { name } => set(format, home, &find_target(home, &name)?, "").await,
    }
}

/// Gives `target`, which is `PROVIDER` or `PROVIDER/MODEL`, an alias. An empty alias removes the current one.
async fn set(format: OutputFormat, home: &Home, target: &str, alias: &str) -> Result<ExitCode> {
    let (provider, model) = match target.split_once('/') {
        Some((provider, model)) => (provider, Some(model)),
        None => (target, None),
    };
    format
        .edit_config(home, |draft| {
            draft.set_alias(provider, model, alias)?;
            Ok(if alias.is_empty() {
                format!("`{target}` has no alias now.")
            } else {
                format!("`{alias}` stands for `{target}`.")
            })
        })
        .await
}

/// Finds the one aliased provider or model that has `name` as its alias or as its own name.
fn find_target(home: &Home, name: &str) -> Result<String> {
    let mut matches = rows(home)?;
    let hint = suggestion(name, matches.iter().flat_map(|row| [row.alias.as_str(), row.target.as_str()]));
    matches.retain(|row| row.target == name || row.alias == name);
    match &matches[..] {
        [row] => Ok(row.target.clone()),
        [] => bail!("there is no alias for or called `{name}`{hint}; `ferrodex alias list` shows them"),
        [first, second, ..] => bail!("both `{}` and `{}` match; name one of them", first.target, second.target),
    }
}

fn rows(home: &Home) -> Result<Vec<AliasRow>> {
    let mut rows = Vec::new();
    for (name, provider) in &home.read_config()?.settings.providers {
        if let Some(alias) = &provider.alias {
            rows.push(AliasRow { alias: alias.clone(), target: name.clone() });
        }
        for (model, alias) in &provider.model_aliases {
            rows.push(AliasRow { alias: alias.clone(), target: format!("{name}/{model}") });
        }
    }
    Ok(rows)
}
