//! `ferrodex combo`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::config::edit::ComboChange;
use ferrodex_core::config::file::{Combo, ComboStrategy};
use ferrodex_core::config::suggestion;
use serde_json::{Value, json};

use crate::commands::output;
use crate::commands::output::{items, or_dash};
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the combos
    List,
    /// Show one combo
    Show { id: String },
    /// Make a combo, or change one. An empty value removes a setting
    Set {
        id: String,
        /// Its models, in order. A whole number after the last colon is a weight
        #[arg(long, value_name = "PROVIDER/MODEL[:WEIGHT],...", value_delimiter = ',')]
        targets: Option<Vec<String>>,
        /// failover (the default), round-robin, random, least-used or reset-window
        #[arg(long, value_parser = |name: &str| serde_json::from_value::<ComboStrategy>(name.into()))]
        strategy: Option<ComboStrategy>,
        /// How many picks in a row go to one target
        #[arg(long, value_name = "COUNT")]
        sticky: Option<u32>,
        /// The reasoning effort when the client asks for none
        #[arg(long)]
        effort: Option<String>,
        /// The id to list in place of combo/ID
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
        id: String,
        /// OpenCodex's flag; nothing is asked anyway
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
}

pub(crate) fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    let bare = |id: &str| id.strip_prefix("combo/").unwrap_or(id).to_owned();
    match verb.unwrap_or(Verb::List) {
        Verb::List => {
            let rows: Vec<_> = output::read(home)?.settings.combos.iter().map(|(id, combo)| row(id, combo)).collect();
            format.list(&rows, HEADER, cells, "There are no combos. `ferrodex combo set` makes one.")
        }
        Verb::Show { id } => {
            let (config, id) = (output::read(home)?, bare(&id));
            let combos = &config.settings.combos;
            let combo = combos.get(&id).with_context(|| {
                let hint = suggestion(&id, combos.keys().map(String::as_str));
                format!("there is no combo `{id}`{hint}; `ferrodex combo list` shows them")
            })?;
            match format.json {
                true => terminal::json(&row(&id, combo)).map(|()| ExitCode::SUCCESS),
                false => format.list(&[row(&id, combo)], HEADER, cells, ""),
            }
        }
        Verb::Set { id, targets, strategy, sticky, effort, alias, native_alias, display_name } => {
            let change = ComboChange {
                targets: items(targets),
                sticky_limit: sticky,
                default_effort: effort,
                native_alias: native_alias.then_some(true),
                strategy,
                alias,
                display_name,
            };
            let id = bare(&id);
            format.edit(home, |draft| draft.set_combo(&id, &change).map(|()| format!("Saved `combo/{id}`.")))
        }
        Verb::Remove { id, .. } => {
            let id = bare(&id);
            format.edit(home, |draft| draft.remove_combo(&id).map(|()| format!("Removed `combo/{id}`.")))
        }
    }
}

const HEADER: [&str; 5] = ["ID", "ALIAS", "STRATEGY", "EFFORT", "TARGETS"];

fn row(id: &str, combo: &Combo) -> Value {
    let targets = combo.targets.iter();
    let targets =
        targets.map(|it| json!({"provider": it.provider, "model": it.model, "weight": it.weight.map_or(1, u32::from)}));
    json!({"id": id, "alias": combo.alias, "displayName": combo.display_name, "strategy": combo.strategy,
        "stickyLimit": combo.sticky_limit.map_or(1, u32::from), "defaultEffort": combo.default_effort,
        "targets": targets.collect::<Vec<_>>()})
}

fn cells(row: &Value) -> [String; 5] {
    let text = |value: &Value| or_dash(value.as_str());
    let targets = row["targets"].as_array().into_iter().flatten().map(|target| {
        let weight = if target["weight"] == 1 { String::new() } else { format!(":{}", target["weight"]) };
        format!("{}/{}{weight}", text(&target["provider"]), text(&target["model"]))
    });
    let targets = targets.collect::<Vec<_>>().join(", ");
    [
        format!("combo/{}", text(&row["id"])),
        text(&row["alias"]),
        text(&row["strategy"]),
        text(&row["defaultEffort"]),
        targets,
    ]
}
