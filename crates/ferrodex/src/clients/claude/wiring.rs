//! How the editor changes Claude Code's `settings.json`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::ClaudeSettings;
use super::plan::{BASE_URL, PICKER, is_routed};
use crate::clients::files;
use crate::clients::formats::{BOM, SettingsFile};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::gateway::{Gateway, KEY_HEADER};
use crate::clients::settings::{ClientName, EditKind, SettingChange, Settings};
use crate::home::Home;

pub(crate) type ClaudeChange = SettingChange<Value>;

const ENV: &str = "env";
/// The setting that holds the reasoning effort of each model.
const MODEL_SETTINGS: &str = "modelSettings";
/// The setting that holds extra request headers, one on each line.
const HEADERS: [&str; 2] = [ENV, HEADERS_VARIABLE];
pub(crate) const HEADERS_VARIABLE: &str = "ANTHROPIC_CUSTOM_HEADERS";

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

/// The changes that give Claude Code `variables`, and a picker if there is one.
pub(crate) fn changes(variables: &BTreeMap<String, String>, picker: Option<Value>) -> Vec<ClaudeChange> {
    let variables = variables.iter().map(|(name, value)| ClaudeChange::set(&[ENV, name], value.as_str()));
    variables.chain(picker.map(|picker| ClaudeChange::set(&[PICKER], picker))).collect()
}

/// The change that adds the client key to the headers in `file`, unless the key is to stay in a variable.
pub(crate) fn key_change(file: &Path, gateway: &Gateway) -> Result<Option<ClaudeChange>> {
    if gateway.key_variable.is_some() {
        return Ok(None);
    }
    let settings = ClaudeSettings::parse(&files::read_if_exists(file)?.unwrap_or_default())?;
    let users_headers = settings.text(&HEADERS).unwrap_or_default();
    let key_header = format!("{KEY_HEADER}: {}", gateway.key);
    let mut headers = headers_without_key(&users_headers);
    headers.push(&key_header);
    Ok(Some(ClaudeChange::set(&HEADERS, headers.join("\n"))))
}

impl Settings for ClaudeSettings {
    type Value = Value;

    const CLIENT: ClientName = ClientName::Claude;
    const URL_PATH: &[&str] = &[ENV, BASE_URL];

    fn effort_path(model: &str) -> Vec<&str> {
        vec![MODEL_SETTINGS, model, "effortLevel"]
    }

    fn is_routed(model: &str, _kind: EditKind, _home: &Home) -> bool {
        is_routed(model)
    }

    fn string_at(&self, path: &[&str]) -> Option<String> {
        self.text(path)
    }

    fn change(&mut self, SettingChange { path, value }: &ClaudeChange, _kind: EditKind) -> Result<bool> {
        let differs = self.get(path) != *value;
        self.set(path, value.as_ref());
        Ok(differs)
    }

    fn finish_undo(mut self, original: &Self, edited: &Self, _kind: EditKind) -> Result<String> {
        // The client key is always removed, even if the user has changed the other headers.
        if edited.get(&HEADERS) != original.get(&HEADERS)
            && self.get(&HEADERS) != original.get(&HEADERS)
            && let Some(headers) = self.text(&HEADERS)
        {
            match headers_without_key(&headers).join("\n") {
                kept if kept.is_empty() => self.restore(original, &HEADERS)?,
                kept => self.set(&HEADERS, Some(&kept.into())),
            }
        }
        // Each routed model that was picked on the way has left its effort.
        if let Some(Value::Object(efforts)) = self.get(&[MODEL_SETTINGS]) {
            for model in efforts.keys().filter(|model| is_routed(model)) {
                self.restore(original, &[MODEL_SETTINGS, model])?;
            }
        }
        Ok(self.to_string())
    }
}

fn is_key_header(line: &str) -> bool {
    line.split_once(':').is_some_and(|(name, _)| name.trim().eq_ignore_ascii_case(KEY_HEADER))
}

fn headers_without_key(headers: &str) -> Vec<&str> {
    headers.lines().filter(|line| !is_key_header(line) && !line.trim().is_empty()).collect()
}

#[cfg(test)]
mod tests;
