//! Reports where each client points, by reading its settings as they are now.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use ferrodex_server::{Wiring, WiringProbe};
use ferrodex_wire::ClientKind;

use super::claude::ClaudeSettings;
use super::claude::{ClaudeInstall, plan};
use super::codex::config::CodexConfig;
use super::edit_record::EditRecord;
use super::settings::{ClientName, EditKind, MODEL, Settings};
use super::{editor, files};
use crate::daemon::instance::Instance;
use crate::home::Home;

/// The state of a client's wiring, and the settings file that it describes.
pub(crate) struct WiringStatus {
    pub(crate) client: ClientName,
    pub(crate) state: Wiring,
    pub(crate) file: PathBuf,
}

/// Reports on the file that this home has wired, or if there is none, on the client's usual file.
pub(crate) fn status(home: &Home, client: ClientName) -> Result<WiringStatus> {
    match client {
        ClientName::Codex => status_of::<CodexConfig>(home, client.settings_file()?),
        ClientName::Claude => status_of::<ClaudeSettings>(home, client.settings_file()?),
    }
}

/// Returns the callback through which the dashboard finds out the state of a client's wiring.
pub(crate) fn probe(home: &Home) -> WiringProbe {
    let home = home.clone();
    WiringProbe(Arc::new(move |kind| {
        let client = if kind == ClientKind::ClaudeCode { ClientName::Claude } else { ClientName::Codex };
        Some(status(&home, client).ok()?.state)
    }))
}

/// Whether `ferrodex connect` has edited the client's settings, from this home or another.
pub(crate) fn is_connected(home: &Home, client: ClientName) -> bool {
    status(home, client).is_ok_and(|status| status.state == Wiring::Connected)
}

/// The routed model that a client is set to although it points at its own vendor, which would refuse that model.
pub(crate) fn stray_model(home: &Home, client: ClientName) -> Option<String> {
    match client {
        ClientName::Codex => {
            let config = CodexConfig::load(&client.settings_file().ok()?).ok()?;
            let model = config.string_at(&[MODEL]).filter(|_| config.points_at_openai())?;
            model.contains('/').then_some(model)
        }
        ClientName::Claude => {
            let claude = ClaudeInstall::locate().ok()?;
            let model = claude.saved_model().filter(|_| plan::points_at_anthropic(&claude, home))?;
            (model.contains('/') || model.starts_with("claude-ocx")).then(|| model.to_owned())
        }
    }
}

pub(super) fn status_of<S: Settings>(home: &Home, file: PathBuf) -> Result<WiringStatus> {
    let client = S::CLIENT;
    if let Some(record) = editor::record(home, client, EditKind::LocalProxy) {
        let state = match (Instance::is_alive(home, &record.owner), has_edited_url::<S>(&record)?) {
            (true, true) => Wiring::Wired,
            (true, false) => Wiring::Lost,
            (false, true) => Wiring::Stale,
            (false, false) => Wiring::Unwired,
        };
        return Ok(WiringStatus { client, state, file: record.file });
    }
    let text = files::read_if_exists(&file)?.unwrap_or_default();
    let is_marked = |kind| S::undo_by_marks(&text, "", kind).is_some();
    let has_connection = editor::record(home, client, EditKind::Gateway).is_some_and(|record| record.file == file);
    let state = if is_marked(EditKind::LocalProxy) {
        Wiring::Stale
    } else if has_connection || is_marked(EditKind::Gateway) {
        Wiring::Connected
    } else {
        Wiring::Unwired
    };
    Ok(WiringStatus { client, state, file })
}

/// Whether the file still has the base URL that the edit gave it.
fn has_edited_url<S: Settings>(record: &EditRecord) -> Result<bool> {
    let Some(url) = S::from_text(&record.edited)?.string_at(S::URL_PATH) else { return Ok(false) };
    let current = files::read_if_exists(&record.file)?.unwrap_or_default();
    Ok(match S::from_text(&current) {
        Ok(settings) => settings.string_at(S::URL_PATH) == Some(url),
        Err(_) => current.contains(&url),
    })
}
