//! Writes a proxy's or a gateway's settings to Codex's `config.toml`, and undoes them.
//!
//! Each edit leaves an [`EditRecord`], and ends each line that it writes with a marker comment. An undo normally
//! compares keys and values with the record, because Codex may drop comments. The markers are the fallback when the
//! record is missing or the file does not parse.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ferrodex_core::model_id::is_native_id;
use ferrodex_server::atomic::{self, Mode, create_private_dir};
use ferrodex_server::{Wiring, WiringProbe};
use toml_edit::Item;

use super::config::{BASE_URL, CodexConfig, HEADERS, MANAGED_PROVIDERS, MODEL, PROVIDERS, same_value};
use super::plan::SettingChange;
use super::{CodexInstall, opencodex};
use crate::clients::edit_record::EditRecord;
use crate::clients::files;
use crate::clients::gateway::KEY_HEADER;
use crate::daemon::instance::Instance;
use crate::home::Home;

/// The two kinds of edit. Each has its own record and marker, so that undoing one never touches the other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EditKind {
    /// Made by `ferrodex start`, for as long as that proxy runs.
    LocalProxy,
    /// Made by `ferrodex connect`, until `ferrodex disconnect`.
    Gateway,
}

/// Tells whether a model id works only through the proxy.
pub(crate) type IsRouted<'a> = &'a dyn Fn(&str) -> bool;

/// Edits Codex's config, while holding a lock that keeps out every other process that uses this home.
pub(crate) struct ConfigEditor {
    home: Home,
    kind: EditKind,
    /// The edit writes a secret, so only its owner may read the file.
    writes_secret: bool,
    _lock: File,
}

/// The state of Codex's wiring, and the config file that it describes.
pub(crate) struct WiringStatus {
    pub(crate) state: Wiring,
    pub(crate) file: PathBuf,
}

/// Whether `ferrodex connect` has edited Codex's config, from this home or another.
pub(crate) fn is_connected(home: &Home, codex: &CodexInstall) -> bool {
    let file = codex.config_file();
    if gateway_record(home).is_some_and(|record| record.file == file) {
        return true;
    }
    matches!(files::read_if_exists(&file), Ok(Some(text)) if text.contains(EditKind::Gateway.marker()))
}

/// The record of the edit that `ferrodex connect` made from this home.
pub(crate) fn gateway_record(home: &Home) -> Option<EditRecord> {
    EditRecord::load(&EditKind::Gateway.record_file(home))
}

/// Reports on the config that this home has wired, or if there is none, on the config of `codex`.
pub(crate) fn status(home: &Home, codex: &CodexInstall) -> Result<WiringStatus> {
    if let Some(record) = EditRecord::load(&EditKind::LocalProxy.record_file(home)) {
        let state = if Instance::is_alive(home, &record.owner) { Wiring::Wired } else { Wiring::Stale };
        return Ok(WiringStatus { state, file: record.file });
    }
    let file = codex.config_file();
    let state = if marked_url(&file)?.is_some() {
        Wiring::Stale
    } else if is_connected(home, codex) {
        Wiring::Connected
    } else {
        Wiring::Unwired
    };
    Ok(WiringStatus { state, file })
}

/// Returns the callback through which the dashboard finds out the state of the wiring.
pub(crate) fn probe(home: &Home) -> WiringProbe {
    let home = home.clone();
    WiringProbe(Arc::new(move || {
        let codex = CodexInstall::locate().ok()?;
        Some(status(&home, &codex).ok()?.state)
    }))
}

/// The base URL in `file`, if its marker shows that a `ferrodex start` from any home wrote it.
pub(crate) fn marked_url(file: &Path) -> Result<Option<String>> {
    let text = files::read_if_exists(file)?.unwrap_or_default();
    let marker = EditKind::LocalProxy.marker();
    let Some(line) = text.lines().find(|line| line.contains(marker) && line.contains(BASE_URL)) else {
        return Ok(None);
    };
    let Ok(setting) = CodexConfig::parse(line) else { return Ok(None) };
    Ok(setting.text(&[BASE_URL]).map(str::to_owned))
}

impl ConfigEditor {
    /// Waits for the lock, which other processes hold only for one edit. The editor acts on a local proxy's wiring.
    pub(crate) fn lock(home: &Home) -> Result<Self> {
        let lock = take_lock(home).with_context(|| format!("cannot write to {}", home.data_dir().display()))?;
        Ok(Self { home: home.clone(), kind: EditKind::LocalProxy, writes_secret: false, _lock: lock })
    }

    /// Keeps the lock, and acts on the connection to a gateway instead.
    pub(crate) fn for_gateway(self) -> Self {
        Self { kind: EditKind::Gateway, writes_secret: true, ..self }
    }

    pub(crate) fn writing_secret(self, writes_secret: bool) -> Self {
        Self { writes_secret, ..self }
    }

    /// Points the wiring that `owner` made at `new_url` in place of `old_url`.
    pub(crate) fn change_url(&self, owner: &str, old_url: &str, new_url: &str) -> Result<()> {
        let Some(record) = self.record().filter(|record| record.owner == owner) else { return Ok(()) };
        record.amend(&self.kind.record_file(&self.home), &format!("\"{old_url}/v1"), &format!("\"{new_url}/v1"))
    }

    /// The record of the current edit. If it cannot be read, [`Self::remove_marked_lines`] can still undo the edit.
    pub(crate) fn record(&self) -> Option<EditRecord> {
        EditRecord::load(&self.kind.record_file(&self.home))
    }

    /// Makes `changes` in `file` on behalf of `owner`. The caller must have undone any earlier edit.
    pub(crate) fn apply(&self, owner: &str, file: &Path, changes: &[SettingChange]) -> Result<()> {
        let mut record = EditRecord::begin(owner, file)?;
        let mut config = CodexConfig::parse(record.original_text())?;
        for SettingChange { path, value } in changes {
            let wanted = value.clone().map(Item::Value);
            if same_value(config.get(path), wanted.as_ref()) {
                continue;
            }
            match value {
                Some(value) => config.set(path, value.clone().decorated(" ", format!(" {}", self.kind.marker())))?,
                None => config.remove(path),
            }
            record.changed_paths.push(path.iter().map(|key| (*key).to_owned()).collect());
        }
        record.edited = config.to_string();
        record.commit(&self.kind.record_file(&self.home), if self.writes_secret { Mode::Private } else { Mode::Keep })
    }

    /// Undoes the edit in `record`. If the file cannot be written, the record stays for another try.
    pub(crate) fn undo(&self, record: &EditRecord, is_routed: IsRouted) -> Result<()> {
        record.revert(&self.kind.record_file(&self.home), |current| self.kind.restored_text(record, current, is_routed))
    }

    /// Undoes a connection to a gateway, with or without a record, and returns the files that changed.
    pub(crate) fn disconnect(&self, codex: &CodexInstall) -> Result<Vec<PathBuf>> {
        let mut changed_files = Vec::new();
        if let Some(record) = self.record() {
            // The gateway's aliases are not known here, so any id that does not look native may be one of them.
            self.undo(&record, &|model| !is_native_id(model))?;
            changed_files.push(record.file);
        }
        if self.remove_marked_lines(&codex.config_file())? {
            changed_files.push(codex.config_file());
        }
        Ok(changed_files)
    }

    /// Removes marked lines that have no record, as in a config that was copied from another machine. Returns whether
    /// there were any.
    pub(crate) fn remove_marked_lines(&self, file: &Path) -> Result<bool> {
        let text = files::read_if_exists(file)?.unwrap_or_default();
        if !text.contains(self.kind.marker()) {
            return Ok(false);
        }
        atomic::write(file, self.kind.undo_by_line(&text, "").as_bytes(), Mode::Keep)?;
        Ok(true)
    }

    /// Permanently removes the settings that OpenCodex wrote, and returns their keys.
    pub(crate) fn remove_opencodex(&self, codex: &CodexInstall) -> Result<Vec<&'static str>> {
        let file = codex.config_file();
        let mut config = CodexConfig::load(&file)?;
        let keys = opencodex::written_keys(&config, opencodex::base_url(codex, &config).as_deref());
        if keys.is_empty() {
            return Ok(keys);
        }
        for key in &keys {
            config.remove(&[key]);
        }
        let text = config.to_string();
        let kept: String = text.split_inclusive('\n').filter(|line| !line.starts_with(opencodex::MARKER)).collect();
        atomic::write(&file, kept.as_bytes(), Mode::Keep)?;
        Ok(keys)
    }
}

impl EditKind {
    fn record_file(self, home: &Home) -> PathBuf {
        home.data_dir().join(match self {
            Self::LocalProxy => "codex-wiring.json",
            Self::Gateway => "codex-connection.json",
        })
    }

    /// The comment at the end of each line that ferrodex writes. Later versions must recognize it, so it cannot change.
    fn marker(self) -> &'static str {
        match self {
            Self::LocalProxy => "# Set by ferrodex while it runs. To undo: ferrodex restore",
            Self::Gateway => "# Set by ferrodex connect. To undo: ferrodex disconnect",
        }
    }

    /// Returns `current` with the edit undone, or `None` if the file should be removed.
    fn restored_text(self, record: &EditRecord, current: &str, is_routed: IsRouted) -> Result<Option<String>> {
        let restored = match self.undo_by_key(record, current, is_routed) {
            Ok(restored) => restored,
            // Undoing by line could leave the client key behind. The user ran this command, and can fix the file.
            Err(error) if self == Self::Gateway => {
                return Err(error.context(format!("{} is not valid TOML", record.file.display())));
            }
            // The user is probably halfway through an edit. The marked lines can still be found.
            Err(_) => return Ok(Some(self.undo_by_line(current, record.original_text()))),
        };
        // If the user has changed nothing that survives the undo, the original is restored byte for byte.
        let is_unchanged = self.undo_by_key(record, &record.edited, is_routed).is_ok_and(|text| text == restored);
        Ok(if is_unchanged { record.original.clone() } else { Some(restored) })
    }

    /// Gives each changed setting its original value, and keeps the changes that the user has made since.
    fn undo_by_key(self, record: &EditRecord, current: &str, is_routed: IsRouted) -> Result<String> {
        let original = CodexConfig::parse(record.original_text())?;
        let edited = CodexConfig::parse(&record.edited)?;
        let mut current = CodexConfig::parse(current)?;
        for path in &record.changed_paths {
            if same_value(current.get(path), edited.get(path)) {
                restore_setting(&mut current, &original, path)?;
            }
        }
        // The client key is always removed, even from a table that the user has changed.
        for path in MANAGED_PROVIDERS.map(|id| [PROVIDERS, id, HEADERS, KEY_HEADER]) {
            let edit_added_key = !same_value(original.get(&path), edited.get(&path));
            if edit_added_key && current.get(&path).is_some() {
                restore_setting(&mut current, &original, &path)?;
            }
        }
        let has_key_in_url = |config: &CodexConfig| config.text(&[BASE_URL]).is_some_and(|url| url.contains("/k/"));
        if has_key_in_url(&edited) && has_key_in_url(&current) {
            restore_setting(&mut current, &original, &[BASE_URL])?;
        }
        // Codex saves the model that the user picks, and a routed one would fail without the proxy.
        if current.text(&[MODEL]).is_some_and(is_routed) {
            restore_setting(&mut current, &original, &[MODEL])?;
        }
        let had_header = original.get(&[PROVIDERS]).and_then(Item::as_table).is_some_and(|table| !table.is_implicit());
        if !had_header {
            current.remove_empty_header(PROVIDERS);
        }
        Ok(current.to_string().replace(&format!(" {}", self.marker()), ""))
    }

    /// Replaces each marked line with the line of `original` that set the same key in the same table. If there is no
    /// such line, the marked one is removed.
    fn undo_by_line(self, current: &str, original: &str) -> String {
        let original_lines = config_lines(original);
        let mut restored = String::new();
        for line in config_lines(current) {
            if !line.text.contains(self.marker()) {
                restored.push_str(line.text);
            } else if let Some(earlier) = original_lines.iter().find(|other| other.sets_same_key_as(&line)) {
                restored.push_str(earlier.text);
            }
        }
        restored
    }
}

/// Both kinds of edit share this one lock.
fn take_lock(home: &Home) -> io::Result<File> {
    create_private_dir(home.data_dir())?;
    let file = File::create(home.data_dir().join("codex-wiring.lock"))?;
    file.lock()?;
    Ok(file)
}

fn restore_setting(current: &mut CodexConfig, original: &CodexConfig, path: &[impl AsRef<str>]) -> Result<()> {
    match original.get(path).and_then(Item::as_value) {
        Some(value) => current.set(path, value.clone())?,
        None => current.remove(path),
    }
    Ok(())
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
