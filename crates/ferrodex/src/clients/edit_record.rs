//! Records an edit to a client's file, so that any later process can undo it.
//!
//! The record is written before the file is edited, and removed only after the file is restored. A crash at any point
//! therefore leaves no edit without its record.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};

use super::files;
use super::formats::SettingsFile;

/// A client's file before and after an edit. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct EditRecord {
    /// What the edit points the client at: the id of an instance, or the URL of a gateway.
    pub(crate) owner: String,
    pub(crate) file: PathBuf,
    /// The text before the edit, or `None` if there was no file.
    pub(super) original: Option<String>,
    /// The text after the edit.
    #[serde(rename = "wired")]
    pub(super) edited: String,
    /// The settings that the edit changed, each as a path of keys from the root.
    #[serde(rename = "paths")]
    pub(super) changed_paths: Vec<Vec<String>>,
    /// The file's earlier Unix permissions, if the edit made it private.
    #[serde(rename = "mode", default, skip_serializing_if = "Option::is_none")]
    original_permissions: Option<u32>,
}

impl EditRecord {
    /// Starts a record with no changes. The caller fills in `edited` and `changed_paths`, then calls [`Self::commit`].
    pub(super) fn begin(owner: &str, file: &Path, original: Option<String>) -> Self {
        Self {
            owner: owner.to_owned(),
            file: file.to_owned(),
            edited: original.clone().unwrap_or_default(),
            original,
            changed_paths: Vec::new(),
            original_permissions: None,
        }
    }

    /// Returns `None` if there is no record, or if it cannot be read.
    pub(super) fn load(record_file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(record_file).ok()?).ok()
    }

    pub(super) fn original_text(&self) -> &str {
        self.original.as_deref().unwrap_or_default()
    }

    /// Gives each changed setting in `current` its original value, unless the user has changed it since.
    pub(super) fn restore_unchanged<F: SettingsFile>(&self, current: &mut F, original: &F, edited: &F) -> Result<()> {
        for path in &self.changed_paths {
            if current.agrees_with(edited, path) {
                current.restore(original, path)?;
            }
        }
        Ok(())
    }

    /// Saves the record, and then writes the edit to the client's file.
    pub(super) fn commit(mut self, record_file: &Path, mode: Mode) -> Result<()> {
        let replaced = Self::load(record_file);
        if mode == Mode::Private {
            let earlier_permissions = replaced.as_ref().and_then(|replaced| replaced.original_permissions);
            self.original_permissions = earlier_permissions.or(files::unix_mode(&self.file));
        }
        self.save(record_file)?;
        if let Err(error) = atomic::write(&self.file, self.edited.as_bytes(), mode) {
            let _ = match replaced {
                Some(replaced) => replaced.save(record_file),
                None => files::remove(record_file),
            };
            return Err(error.into());
        }
        Ok(())
    }

    pub(super) fn save(&self, record_file: &Path) -> Result<()> {
        Ok(atomic::write(record_file, &serde_json::to_vec_pretty(self)?, Mode::Private)?)
    }

    /// Restores the client's file, and then removes the record. After a failure the record stays, for another try.
    ///
    /// Returns whether the file changed.
    ///
    /// `restore_text` takes the file's current text. It returns the text to write, or `None` to remove the file.
    pub(super) fn revert(
        &self,
        record_file: &Path,
        restore_text: impl FnOnce(&str) -> Result<Option<String>>,
    ) -> Result<bool> {
        let mut is_changed = false;
        if let Some(current) = files::read_if_exists(&self.file)? {
            let restored = restore_text(&current)?;
            is_changed = restored.as_ref() != Some(&current);
            match &restored {
                Some(text) if *text == current => {}
                Some(text) => atomic::write_using_spare(&self.file, text.as_bytes())?,
                None => files::remove(&atomic::follow_links(&self.file)?)?,
            }
            // If the user has changed the file in the meantime, it stays private, since they may have added secrets.
            #[cfg(unix)]
            if restored == self.original
                && restored.is_some()
                && let Some(permissions) = self.original_permissions
            {
                fs::set_permissions(&self.file, std::os::unix::fs::PermissionsExt::from_mode(permissions))?;
            }
        }
        files::remove(record_file)?;
        Ok(is_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_keeps_its_stored_format() {
        let stored = r#"{"owner":"1-2","file":"a.toml","original":"","wired":"a = 1","paths":[["a"]],"mode":420}"#;
        let record: EditRecord = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
