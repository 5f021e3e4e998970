//! How the editor changes Codex's `config.toml`.
//!
//! Each line that an edit writes ends with a marker comment. Codex may drop comments, so the markers are only the
//! fallback for when the edit's record is missing or the file does not parse.

use std::path::Path;

use anyhow::Result;
use ferrodex_core::catalog::KnownModels;
use ferrodex_core::model_id::{NATIVE, is_native_id};
use ferrodex_core::routing::{self, Caller};
use ferrodex_server::config::file;
use toml_edit::{Item, Value};

use super::config::{BASE_URL, CodexConfig, EFFORT, HEADERS, MANAGED_PROVIDERS, PROVIDERS};
use crate::clients::files;
use crate::clients::formats::SettingsFile;
use crate::clients::formats::toml::same_value;
use crate::clients::gateway::KEY_HEADER;
use crate::clients::settings::{ClientName, EditKind, SettingChange, Settings};
use crate::home::Home;

impl Settings for CodexConfig {
    type Value = Value;

    const CLIENT: ClientName = ClientName::Codex;
    const URL_PATH: &[&str] = &[BASE_URL];

    fn effort_path(_model: &str) -> Vec<&str> {
        vec![EFFORT]
    }

    fn is_routed(model: &str, kind: EditKind, home: &Home) -> bool {
        if is_native_id(model) {
            return false;
        }
        // A gateway's aliases are not known here, so any other id may be one of them.
        if kind == EditKind::Gateway || model.contains('/') {
            return true;
        }
        // An alias has no slash either, so only the config can tell it from an unfamiliar native id.
        let config = file::read(&home.config_file()).unwrap_or_default();
        let Ok(route) = routing::route(&config, &KnownModels::default(), model, &Caller::default()) else {
            return true;
        };
        route.targets().iter().any(|target| target.provider != NATIVE || target.profile.model != model)
    }

    fn string_at(&self, path: &[&str]) -> Option<String> {
        self.text(path).map(str::to_owned)
    }

    fn change(&mut self, SettingChange { path, value }: &SettingChange<Value>, kind: EditKind) -> Result<bool> {
        if same_value(self.get(path), value.clone().map(Item::Value).as_ref()) {
            return Ok(false);
        }
        match value {
            Some(value) => self.set(path, value.clone().decorated(" ", format!(" {}", marker(kind))))?,
            None => self.remove(path),
        }
        Ok(true)
    }

    fn finish_undo(mut self, original: &Self, edited: &Self, kind: EditKind) -> Result<String> {
        if kind == EditKind::Launch {
            return Ok(self.to_string());
        }
        // The client key is always removed, even from a table that the user has changed.
        for path in MANAGED_PROVIDERS.map(|id| [PROVIDERS, id, HEADERS, KEY_HEADER]) {
            let edit_added_key = !same_value(original.get(&path), edited.get(&path));
            if edit_added_key && self.get(&path).is_some() {
                self.restore(original, &path)?;
            }
        }
        let has_key_in_url = |config: &Self| config.text(&[BASE_URL]).is_some_and(|url| url.contains("/k/"));
        if has_key_in_url(edited) && has_key_in_url(&self) {
            self.restore(original, &[BASE_URL])?;
        }
        let had_header = original.get(&[PROVIDERS]).and_then(Item::as_table).is_some_and(|table| !table.is_implicit());
        if !had_header {
            self.remove_empty_header(PROVIDERS);
        }
        Ok(self.to_string().replace(&format!(" {}", marker(kind)), ""))
    }

    /// Replaces each marked line with the line of `original` that set the same key in the same table. If there is no
    /// such line, the marked one is removed.
    fn undo_by_marks(current: &str, original: &str, kind: EditKind) -> Option<String> {
        if !current.contains(marker(kind)) {
            return None;
        }
        let original_lines = config_lines(original);
        let mut restored = String::new();
        for line in config_lines(current) {
            if !line.text.contains(marker(kind)) {
                restored.push_str(line.text);
            } else if let Some(earlier) = original_lines.iter().find(|other| other.sets_same_key_as(&line)) {
                restored.push_str(earlier.text);
            }
        }
        Some(restored)
    }
}

/// The comment at the end of each line that ferrodex writes. Later versions must recognize it, so it cannot change.
fn marker(kind: EditKind) -> &'static str {
    match kind {
        EditKind::LocalProxy | EditKind::Launch => "# Set by ferrodex while it runs. To undo: ferrodex restore",
        EditKind::Gateway => "# Set by ferrodex connect. To undo: ferrodex disconnect",
    }
}

/// The base URL in `file`, if its marker shows that a `ferrodex start` from any home wrote it.
pub(crate) fn marked_url(file: &Path) -> Result<Option<String>> {
    let text = files::read_if_exists(file)?.unwrap_or_default();
    let marker = marker(EditKind::LocalProxy);
    let Some(line) = text.lines().find(|line| line.contains(marker) && line.contains(BASE_URL)) else {
        return Ok(None);
    };
    let Ok(setting) = CodexConfig::parse(line) else { return Ok(None) };
    Ok(setting.text(&[BASE_URL]).map(str::to_owned))
}

/// One line of a config that may not be valid TOML.
struct ConfigLine<'a> {
    /// The nearest `[header]` at or above the line. It is empty at the top level.
    header: &'a str,
    /// What stands before the first `=`.
    key: &'a str,
    /// The whole line, with its line ending.
    text: &'a str,
}

impl ConfigLine<'_> {
    fn sets_same_key_as(&self, other: &Self) -> bool {
        self.header == other.header && self.key == other.key
    }
}

fn config_lines(config: &str) -> Vec<ConfigLine<'_>> {
    let mut lines = Vec::new();
    let mut header = "";
    for text in config.split_inclusive('\n') {
        if text.trim_start().starts_with('[') {
            header = text.trim();
        }
        let key = text.split('=').next().unwrap_or_default().trim();
        lines.push(ConfigLine { header, key, text });
    }
    lines
}

#[cfg(test)]
mod tests;
