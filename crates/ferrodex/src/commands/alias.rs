//! `ferrodex alias`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::commands::output;
use crate::home::Home;

pub(crate) type Args = output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the short names
    List,
    /// Give a provider or a model a short name
    Set {
        #[arg(value_name = "PROVIDER[/MODEL]")]
        target: String,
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
struct Row {
    alias: String,
    target: String,
}

pub(crate) fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    let (target, alias) = match verb.unwrap_or(Verb::List) {
        Verb::List => {
            let cells = |row: &Row| [row.alias.clone(), row.target.clone()];
            return format.list(&rows(home)?, ["ALIAS", "FOR"], cells, "There are no aliases.");
        }
        Verb::Set { target, alias } => (target, alias),
        Verb::Remove { name } => {
            let mut found = rows(home)?.into_iter().filter(|row| row.target == name || row.alias == name);
            match (found.next(), found.next()) {
                (Some(row), None) => (row.target, String::new()),
                (Some(one), Some(other)) => anyhow::bail!("name `{}` or `{}`, as both match", one.target, other.target),
                (None, _) => {
                    anyhow::bail!("there is no alias for or called `{name}`; `ferrodex alias list` shows them")
                }
            }
        }
    };
    let (provider, model) =
        target.split_once('/').map_or((&*target, None), |(provider, model)| (provider, Some(model)));
    let words = if alias.is_empty() {
        format!("`{target}` has no alias now.")
    } else {
        format!("`{alias}` stands for `{target}`.")
    };
    format.edit(home, |draft| draft.set_alias(provider, model, &alias).map(|()| words))
}

fn rows(home: &Home) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, provider) in &output::read(home)?.settings.providers {
        rows.extend(provider.alias.clone().map(|alias| Row { alias, target: name.clone() }));
        let models = provider.model_aliases.iter();
        rows.extend(models.map(|(model, alias)| Row { alias: alias.clone(), target: format!("{name}/{model}") }));
    }
    Ok(rows)
}
