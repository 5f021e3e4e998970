//! Recognizes the settings that OpenCodex, another proxy for Codex, has written to Codex's config.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ferrodex_server::atomic::{self, Mode};
use serde::Deserialize;

use super::CodexInstall;
use super::config::{BASE_URL, CATALOG, CodexConfig, OPENCODEX, PROVIDER, REALTIME_URL};
use crate::clients::editor::Editor;

/// The start of the comment that OpenCodex puts above each setting that it writes.
pub(super) const MARKER: &str = "# Auto-injected by opencodex";

/// OpenCodex's own record of its edit, `opencodex-journal.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OpenCodexJournal {
    injected_openai_base_url: String,
}

/// Returns the config's base URL if OpenCodex wrote it.
///
/// The Codex app drops comments, so the marker may be gone. OpenCodex's journal and its other settings count too.
pub(super) fn base_url(codex: &CodexInstall, config: &CodexConfig) -> Option<String> {
    let url = config.text(&[BASE_URL])?;
    let text = config.to_string();
    let mut line_pairs = text.lines().zip(text.lines().skip(1));
    let has_marker = line_pairs.any(|(above, line)| above.contains(MARKER) && line.starts_with(BASE_URL));
    let is_in_journal = read_journal(codex).is_some_and(|journal| journal.injected_openai_base_url == url);
    let matches_other_settings = has_catalog(config) && config.text(&[REALTIME_URL]) == Some(url);
    (has_marker || is_in_journal || matches_other_settings).then(|| url.to_owned())
}

/// Lists the top-level keys that OpenCodex wrote, given the result of [`base_url`].
///
/// Its provider table is left out, because old threads need that table to resume.
pub(super) fn written_keys(config: &CodexConfig, opencodex_url: Option<&str>) -> Vec<&'static str> {
    let mut keys = Vec::new();
    for key in [BASE_URL, REALTIME_URL] {
        if opencodex_url.is_some() && config.text(&[key]) == opencodex_url {
            keys.push(key);
        }
    }
    if has_catalog(config) {
        keys.push(CATALOG);
    }
    if config.provider() == OPENCODEX {
        keys.push(PROVIDER);
    }
    keys
}

/// Permanently removes the settings that OpenCodex wrote, and returns their keys.
pub(crate) fn remove_settings(codex: &CodexInstall, _editor: &Editor) -> Result<Vec<&'static str>> {
    let file = codex.config_file();
    let mut config = CodexConfig::load(&file)?;
    let keys = written_keys(&config, base_url(codex, &config).as_deref());
    if keys.is_empty() {
        return Ok(keys);
    }
    for key in &keys {
        config.remove(&[key]);
    }
    let text = config.to_string();
    let kept: String = text.split_inclusive('\n').filter(|line| !line.starts_with(MARKER)).collect();
    atomic::write(&file, kept.as_bytes(), Mode::Keep)?;
    Ok(keys)
}

/// Whether the config names OpenCodex's model list.
pub(crate) fn has_catalog(config: &CodexConfig) -> bool {
    config.text(&[CATALOG]).is_some_and(|file| Path::new(file).ends_with("opencodex-catalog.json"))
}

fn read_journal(codex: &CodexInstall) -> Option<OpenCodexJournal> {
    serde_json::from_slice(&fs::read(codex.home.join("opencodex-journal.json")).ok()?).ok()
}
