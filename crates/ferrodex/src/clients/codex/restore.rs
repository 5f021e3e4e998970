//! Undoes the wiring of a local proxy, so that Codex works without it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrodex_core::catalog::KnownModels;
use ferrodex_core::model_id::NATIVE;
use ferrodex_core::routing::{self, Caller};
use ferrodex_server::config::file;

use super::CodexInstall;
use super::wiring::ConfigEditor;
use crate::clients::edit_record::EditRecord;
use crate::home::Home;

/// Undoes the wiring that the instance `owner` made, if it is still in place, and returns the file that changed.
pub(crate) fn undo_for_owner(home: &Home, owner: &str) -> Result<Option<PathBuf>> {
    let editor = ConfigEditor::lock(home)?;
    match editor.record() {
        Some(record) if record.owner == owner => undo(home, &editor, record).map(Some),
        _ => Ok(None),
    }
}

/// Undoes the wiring of any local proxy, with or without a record, and returns the files that changed.
pub(crate) fn undo_all(home: &Home, codex: &CodexInstall, editor: &ConfigEditor) -> Result<Vec<PathBuf>> {
    let mut changed_files = Vec::new();
    if let Some(record) = editor.record() {
        changed_files.push(undo(home, editor, record)?);
    }
    if editor.remove_marked_lines(&codex.config_file())? {
        changed_files.push(codex.config_file());
    }
    Ok(changed_files)
}

/// The line that tells the user that Codex's config has been restored.
pub(crate) fn restored_message(file: &Path) -> String {
    format!("Restored {}. Restart Codex if it is open.", file.display())
}

fn undo(home: &Home, editor: &ConfigEditor, record: EditRecord) -> Result<PathBuf> {
    editor
        .undo(&record, &|model| is_routed(home, model))
        .context("Codex is still wired to ferrodex; correct the cause and run `ferrodex restore`")?;
    Ok(record.file)
}

/// Whether Codex would fail on `model` without the proxy.
fn is_routed(home: &Home, model: &str) -> bool {
    if model.contains('/') {
        return true;
    }
    if ferrodex_core::model_id::is_native_id(model) {
        return false;
    }
    // An alias has no slash either, so only the config can tell it from an unfamiliar native id.
    let config = file::read(&home.config_file()).unwrap_or_default();
    let Ok(route) = routing::route(&config, &KnownModels::default(), model, &Caller::default()) else { return true };
    route.targets().iter().any(|target| target.provider != NATIVE || target.profile.model != model)
}
