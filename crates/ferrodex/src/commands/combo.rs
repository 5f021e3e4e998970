//! `ferrodex combo` lists, shows, sets and removes combos.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::config::edit::ComboChange;
use ferrodex_core::config::file::{Combo, ComboStrategy, ComboTarget};
use ferrodex_core::config::suggestion;
use serde_json::{Value, json};

use super::input;
use super::output::{OutputFormat, or_dash};
use crate::home::Home;
use crate::terminal;

const HEADER: [&str; 5] = ["ID", "ALIAS", "STRATEGY", "EFFORT", "TARGETS"];

pub(crate) type Args = super::input::SubcommandArgs<ComboCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum ComboCommand {
    /// List the combos
    List,
    /// Show one combo
    Show {
        /// Its name, with or without combo/
        id: String,
    },
    /// Create a combo, or change one. An empty value removes a setting
    Set {
        /// Its name, with or without combo/
        id: String,
        /// Its models, in order. A whole number after the last colon is a weight
        #[arg(long, value_name = "PROVIDER/MODEL[:WEIGHT],...", value_delimiter = ',')]
        targets: Option<Vec<String>>,
        /// failover (the default), round-robin, random, least-used or reset-window
        #[arg(long, value_parser = |name: &str| serde_json::from_value::<ComboStrategy>(name.into()))]
        strategy: Option<ComboStrategy>,
        /// How many times in a row the strategy picks the same target
        #[arg(long, value_name = "COUNT")]
        sticky: Option<u32>,
        /// The reasoning effort when the client asks for none
        #[arg(long)]
        effort: Option<String>,
        /// The id to list instead of combo/ID
        #[arg(long)]
        alias: Option<String>,
        /// Let the alias take the id of a native model
        #[arg(long)]
        native_alias: bool,
        /// Its name in the picker
        #[arg(long, value_name = "NAME")]
        display_name: Option<String>,
    },
    /// Remove a combo
    Remove {
        /// Its name, with or without combo/
        id: String,
        /// Accepted for compatibility with OpenCodex. ferrodex never asks for confirmation
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or(ComboCommand::List) {
        ComboCommand::List => list(format, home),
        ComboCommand::Show { id } => show(format, home, without_prefix(&id)),
        ComboCommand::Set { id, targets, strategy, sticky, effort, alias, native_alias, display_name } => {
            let change = ComboChange {
                targets: input::list_items(targets),
                sticky_limit: sticky,
                default_effort: effort,
                native_alias: native_alias.then_some(true),
                strategy,
                alias,
                display_name,
            };
            let id = without_prefix(&id);
            format
                .edit_config(home, |draft| {
                    draft.set_combo(id, &change)?;
                    Ok(format!("Saved `combo/{id}`."))
                })
                .await
        }
        ComboCommand::Remove { id, .. } => {
            let id = without_prefix(&id);
            format
                .edit_config(home, |draft| {
                    draft.remove_combo(id)?;
                    Ok(format!("Removed `combo/{id}`."))
                })
                .await
        }
    }
}

/// Users may write an id with or without `combo/`, while the config holds it without.
fn without_prefix(id: &str) -> &str {
    id.strip_prefix("combo/").unwrap_or(id)
}

fn list(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let config = home.read_config()?;
    let combos = &config.settings.combos;
    if format.json {
        terminal::print_json(&combos.iter().map(|(id, combo)| to_json(id, combo)).collect::<Vec<_>>())?;
    } else if combos.is_empty() {
        terminal::print("There are no combos. `ferrodex combo set` makes one.")?;
    } else {
        terminal::print_table(&HEADER, combos.iter().map(|(id, combo)| cells(id, combo)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show(format: OutputFormat, home: &Home, id: &str) -> Result<ExitCode> {
    let config = home.read_config()?;
    let combos = &config.settings.combos;
    let combo = combos.get(id).with_context(|| {
        let hint = suggestion(id, combos.keys().map(String::as_str));
        format!("there is no combo `{id}`{hint}; `ferrodex combo list` shows them")
    })?;
    if format.json {
        terminal::print_json(&to_json(id, combo))?;
    } else {
        terminal::print_table(&HEADER, [cells(id, combo)])?;
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(id: &str, combo: &Combo) -> Value {
    let target_json = |target: &ComboTarget| json!({"provider": target.provider, "model": target.model, "weight": target.weight.map_or(1, u32::from)});
    json!({
        "id": id,
        "alias": combo.alias,
        "displayName": combo.display_name,
        "strategy": combo.strategy,
        "stickyLimit": combo.sticky_limit.map_or(1, u32::from),
        "defaultEffort": combo.default_effort,
        "targets": combo.targets.iter().map(target_json).collect::<Vec<_>>(),
    })
}

fn cells(id: &str, combo: &Combo) -> [String; HEADER.len()] {
    // The targets are shown as `combo set --targets` takes them, so that the user can paste them back.
    let targets: Vec<String> = combo.targets.iter().map(ComboTarget::written).collect();
    [
        format!("combo/{id}"),
        or_dash(combo.alias.as_ref()),
        // The strategy is shown under the name that it has in the config.
        or_dash(json!(combo.strategy).as_str()),
        or_dash(combo.default_effort.as_ref()),
        targets.join(", "),
    ]
}
