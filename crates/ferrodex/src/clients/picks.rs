//! Keeps the routed model that the user last picked in each client.
//!
//! A client saves a pick in its own settings, where it would break the plain client. So an undo moves it here, and the
//! next start, connection or launch brings it back.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};

use super::settings::{ClientName, EditKind, MODEL, SettingChange, Settings};
use crate::home::Home;

/// A model and its reasoning effort. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pick {
    pub(crate) model: String,
    effort: Option<String>,
}

/// An entry of `picks.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedPick {
    pub(super) routed: Pick,
    /// The model of the plain client at the time. If the user picks another there, that later choice wins.
    pub(super) plain_model: Option<String>,
}

impl Pick {
    pub(super) fn read<S: Settings>(settings: &S) -> Option<Self> {
        let model = settings.string_at(&[MODEL])?;
        Some(Self { effort: settings.string_at(&S::effort_path(&model)), model })
    }

    /// The changes that select it.
    pub(crate) fn changes<S: Settings>(&self) -> [SettingChange<S::Value>; 2] {
        let effort_path = S::effort_path(&self.model);
        let effort = match &self.effort {
            Some(effort) => SettingChange::set(&effort_path, effort.as_str()),
            None => SettingChange::remove(&effort_path),
        };
        [SettingChange::set(&[MODEL], self.model.as_str()), effort]
    }
}

pub(super) fn load(home: &Home, client: ClientName, kind: EditKind) -> Option<SavedPick> {
    load_all(home).remove(&entry_name(client, kind))
}

/// Replaces the saved pick, or with `None` forgets it.
pub(super) fn save(home: &Home, client: ClientName, kind: EditKind, pick: Option<SavedPick>) -> Result<()> {
    let mut picks = load_all(home);
    if let Some(pick) = pick {
        picks.insert(entry_name(client, kind), pick);
    } else if picks.remove(&entry_name(client, kind)).is_none() {
        return Ok(());
    }
    Ok(atomic::write(&file(home), &serde_json::to_vec_pretty(&picks)?, Mode::Private)?)
}

fn load_all(home: &Home) -> BTreeMap<String, SavedPick> {
    serde_json::from_slice(&fs::read(file(home)).unwrap_or_default()).unwrap_or_default()
}

/// A gateway has other models than this machine, so its picks are kept apart.
fn entry_name(client: ClientName, kind: EditKind) -> String {
    let place = if kind == EditKind::Gateway { "gateway" } else { "local" };
    format!("{}-{place}", client.id())
}

fn file(home: &Home) -> PathBuf {
    home.data_dir().join("picks.json")
}
