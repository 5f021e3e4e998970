//! Lists, replaces and removes the keys of a provider.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ferrodex_core::config::edit::ProviderChange;
use ferrodex_core::config::{Secret, suggestion};
use ferrodex_server::config::file;
use serde::Serialize;

use super::{find, variable_reference};
use crate::commands::input;
use crate::commands::output::{OutputFormat, or_dash};
use crate::home::Home;

/// The id of a key that is in `apiKey` and not in the pool.
const MAIN_KEY_ID: &str = "main";
/// The end of a shorter key would give too much of it away.
const MIN_CHARS_TO_SHOW_END: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeyRow {
    id: String,
    label: Option<String>,
    /// Its variable, or its last characters.
    source: String,
    /// Requests try it first.
    is_first: bool,
    #[serde(skip)]
    pool_index: Option<usize>,
}

pub(super) fn list(format: OutputFormat, home: &Home, provider: &str) -> Result<ExitCode> {
    let cells = |row: &KeyRow| {
        [
            row.id.clone(),
            or_dash(row.label.as_ref()),
            row.source.clone(),
            if row.is_first { "first" } else { "" }.to_owned(),
        ]
    };
    let (provider, rows) = rows(home, provider)?;
    format.print_list(
        &rows,
        ["ID", "LABEL", "KEY", "TRIED"],
        cells,
        &format!("The config has no key for `{provider}`."),
    )
}

pub(super) async fn replace(format: OutputFormat, home: &Home, provider: &str, key: &str) -> Result<ExitCode> {
    let (provider, row) = find_key(home, provider, key)?;
    let new_key = input::key_from_stdin()?;
    let edit = format.edit_config(home, |draft| {
        match row.pool_index {
            Some(index) => draft.replace_pool_key(&provider, index, &new_key)?,
            None => draft
                .edit_provider(&provider, &ProviderChange { api_key: Some(new_key), ..ProviderChange::default() })?,
        }
        Ok(format!("Replaced the key {} of `{provider}`.", row.id))
    });
    edit.await
}

pub(super) async fn remove(format: OutputFormat, home: &Home, provider: &str, key: &str) -> Result<ExitCode> {
    let (provider, row) = find_key(home, provider, key)?;
    let edit = format.edit_config(home, |draft| {
        match row.pool_index {
            Some(index) => draft.remove_pool_key(&provider, index)?,
            None => _ = draft.unset(&["providers", &provider, "apiKey"]),
        }
        Ok(format!("Removed the key {} from `{provider}`.", row.id))
    });
    edit.await
}

fn find_key(home: &Home, provider: &str, key: &str) -> Result<(String, KeyRow)> {
    let (provider, mut rows) = rows(home, provider)?;
    // What was typed is not repeated, since it may be the key itself.
    let hint = suggestion(key, rows.iter().flat_map(|row| [Some(row.id.as_str()), row.label.as_deref()]).flatten());
    rows.retain(|row| row.id == key || row.label.as_deref() == Some(key));
    if rows.len() > 1 {
        bail!("several keys of `{provider}` have that label; name one by its id");
    }
    let missing =
        format!("`{provider}` has no key with that id or label{hint}; `ferrodex provider keys {provider}` lists them");
    Ok((provider, rows.pop().context(missing)?))
}

/// The provider's real name, and its keys as the file has them.
fn rows(home: &Home, provider: &str) -> Result<(String, Vec<KeyRow>)> {
    let config = home.read_config()?;
    let name = if config.disabled.contains_key(provider) { provider } else { &find(&config, provider)?.name };
    let draft = file::draft(&home.config_file())?;
    let main_key = draft.get(&["providers", name, "apiKey"]).and_then(|key| key.as_str()).filter(|key| !key.is_empty());
    let pool = draft.get(&["providers", name, "apiKeyPool"]).and_then(|pool| pool.as_array());
    let mut rows = Vec::new();
    for (index, entry) in pool.into_iter().flatten().enumerate() {
        let key = entry["key"].as_str().unwrap_or_default();
        rows.push(KeyRow {
            id: entry["id"].as_str().map_or_else(|| format!("#{}", index + 1), str::to_owned),
            label: entry["label"].as_str().map(str::to_owned),
            source: describe(key),
            is_first: main_key.map_or(index == 0, |main_key| main_key == key),
            pool_index: Some(index),
        });
    }
    if let Some(key) = main_key.filter(|_| !rows.iter().any(|row| row.is_first)) {
        rows.insert(
            0,
            KeyRow { id: MAIN_KEY_ID.to_owned(), label: None, source: describe(key), is_first: true, pool_index: None },
        );
    }
    Ok((name.to_owned(), rows))
}

fn describe(key: &str) -> String {
    match (Secret::new(key).variable(), key.char_indices().nth_back(3)) {
        (Some(variable), _) => variable_reference(variable),
        (None, Some((start, _))) if key.len() >= MIN_CHARS_TO_SHOW_END => format!("…{}", &key[start..]),
        (None, _) => "saved key".to_owned(),
    }
}
