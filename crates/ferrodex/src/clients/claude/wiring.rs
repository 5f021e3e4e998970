//! Writes a gateway's settings to Claude Code's `settings.json`, and undoes them.
//!
//! To edit, the caller must hold a [`ConfigEditor`](crate::clients::codex::wiring::ConfigEditor), whose lock covers
//! both clients.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferrodex_server::atomic::Mode;
use serde_json::{Value, json};

use super::plan::{BASE_URL, PICKER, is_routed};
use super::settings::{BOM, ClaudeSettings};
use crate::clients::edit_record::EditRecord;
use crate::clients::files;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::gateway::{Gateway, KEY_HEADER};
use crate::home::Home;

const ENV: &str = "env";
const MODEL: [&str; 1] = ["model"];
/// The setting that holds extra request headers, one on each line.
const HEADERS: [&str; 2] = [ENV, HEADERS_VARIABLE];
pub(crate) const HEADERS_VARIABLE: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// The record of the edit that `ferrodex connect` made from this home.
pub(crate) fn gateway_record(home: &Home) -> Option<EditRecord> {
    EditRecord::load(&record_file(home))
}

/// The URL of the gateway that the settings in `file` send a client key to, if they send one.
pub(crate) fn gateway_url(file: &Path) -> Option<String> {
    let settings = ClaudeSettings::parse(&files::read_if_exists(file).ok()??).ok()?;
    let sends_key = settings.text(&HEADERS)?.lines().any(is_key_header);
    if sends_key { settings.text(&[ENV, BASE_URL]) } else { None }
}

/// The same as [`gateway_url`], but it also finds a `connection` whose key is in a variable and not in the file.
pub(crate) fn connected_url(file: &Path, connection: Option<&GatewayConnection>) -> Option<String> {
    if connection.is_none_or(|connection| connection.gateway.key_variable.is_none()) {
        return gateway_url(file);
    }
    ClaudeSettings::parse(&files::read_if_exists(file).ok()??).ok()?.text(&[ENV, BASE_URL])
}

/// The variable that gives Claude Code the key, if the key is not in its settings.
pub(crate) fn key_as_variable(gateway: &Gateway) -> Option<(String, String)> {
    gateway.key_variable.as_ref()?;
    Some((HEADERS_VARIABLE.to_owned(), format!("{KEY_HEADER}: {}", gateway.key)))
}

/// Fails if Claude Code would ignore the file, as it does when the file has a comment or a trailing comma.
pub(crate) fn ensure_valid(file: &Path) -> Result<()> {
    let text = files::read_if_exists(file)?.unwrap_or_default();
    let text = text.trim_start_matches(BOM);
    if text.trim().is_empty() {
        return Ok(());
    }
    let file = file.display();
    let settings: Value = serde_json::from_str(text).with_context(|| {
        format!("{file} is not plain JSON, so Claude Code ignores it; correct it, and take out any comments")
    })?;
    let is_env_valid = settings[ENV].is_object() || settings[ENV].is_null();
    ensure!(settings.is_object() && is_env_valid, "{file} and its `{ENV}` must be objects; correct it");
    Ok(())
}

/// Connects Claude Code to `gateway`, replacing any earlier connection.
pub(crate) fn connect(
    home: &Home,
    file: &Path,
    gateway: &Gateway,
    variables: BTreeMap<String, String>,
    picker: Option<Value>,
) -> Result<()> {
    // Undoing the earlier connection deselects a routed model, so it is read first and selected again below.
    let selected_model = ClaudeSettings::parse(&files::read_if_exists(file)?.unwrap_or_default())?.get(&MODEL);
    disconnect(home)?;

    let mut record = EditRecord::begin(&gateway.url, file)?;
    let mut settings = ClaudeSettings::parse(record.original_text())?;
    let key_header = format!("{KEY_HEADER}: {}", gateway.key);
    let users_headers = settings.text(&HEADERS).unwrap_or_default();
    let mut headers = headers_without_key(&users_headers);
    headers.push(&key_header);
    let has_users_picker = settings.get(&[PICKER]).is_some();

    let mut set = |path: &[&str], value: Value| {
        if settings.get(path).as_ref() != Some(&value) {
            settings.set(path, Some(&value));
            record.changed_paths.push(path.iter().map(|key| (*key).to_owned()).collect());
        }
    };
    for (name, value) in variables {
        set(&[ENV, &name], value.into());
    }
    if gateway.key_variable.is_none() {
        set(&HEADERS, headers.join("\n").into());
    }
    if !has_users_picker && let Some(picker) = picker {
        set(&[PICKER], picker);
    }
    if let Some(model) = selected_model {
        set(&MODEL, model);
    }
    record.edited = settings.to_text();
    record.commit(&record_file(home), Mode::Private)
}

/// Undoes the connection, if there is one, and returns the file that it had edited.
pub(crate) fn disconnect(home: &Home) -> Result<Option<PathBuf>> {
    let Some(record) = gateway_record(home) else { return Ok(None) };
    record.revert(&record_file(home), |current| {
        let restored =
            undo_by_key(&record, current).with_context(|| format!("{} is not valid JSON", record.file.display()))?;
        // If the user has changed nothing that survives the undo, the original is restored byte for byte.
        let is_unchanged = restored == undo_by_key(&record, &record.edited)?;
        Ok(if is_unchanged { record.original.clone() } else { Some(restored) })
    })?;
    Ok(Some(record.file))
}

/// Gives each changed setting its original value, and keeps the changes that the user has made since.
fn undo_by_key(record: &EditRecord, current: &str) -> Result<String> {
    let original = ClaudeSettings::parse(record.original_text())?;
    let edited = ClaudeSettings::parse(&record.edited)?;
    let mut current = ClaudeSettings::parse(current)?;
    for path in &record.changed_paths {
        if current.get(path) == edited.get(path) {
            current.set(path, original.get(path).as_ref());
        }
    }
    // The client key is always removed, even if the user has changed the other headers.
    if current.get(&HEADERS) != original.get(&HEADERS)
        && let Some(headers) = current.text(&HEADERS)
        && headers.lines().any(is_key_header)
    {
        let kept = headers_without_key(&headers).join("\n");
        let value = if kept.is_empty() { None } else { Some(Value::String(kept)) };
        current.set(&HEADERS, value.as_ref());
    }
    // Claude Code saves the model that the user picks, and a routed one would fail without the gateway.
    if current.text(&MODEL).is_some_and(|model| is_routed(&model)) {
        current.set(&MODEL, original.get(&MODEL).as_ref());
    }
    if original.get(&[ENV]).is_none() && current.get(&[ENV]) == Some(json!({})) {
        current.set(&[ENV], None);
    }
    Ok(current.to_text())
}

fn is_key_header(line: &str) -> bool {
    line.split_once(':').is_some_and(|(name, _)| name.trim().eq_ignore_ascii_case(KEY_HEADER))
}

fn headers_without_key(headers: &str) -> Vec<&str> {
    headers.lines().filter(|line| !is_key_header(line) && !line.trim().is_empty()).collect()
}

fn record_file(home: &Home) -> PathBuf {
    home.data_dir().join("claude-connection.json")
}

#[cfg(test)]
mod tests;
