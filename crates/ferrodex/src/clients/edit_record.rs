//! The record of an edit to a client's file, by which any later process can undo it.
//!
//! A journal is written before the file is touched, and removed after the file is put back.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::atomic::{self, Mode};

#[derive(Serialize, Deserialize)]
pub(crate) struct Journal {
    /// What the client is wired to: the id of an instance, or the URL of a gateway.
    pub(crate) owner: String,
    pub(crate) file: PathBuf,
    /// `None` if there was no file.
    pub(crate) original: Option<String>,
    pub(crate) wired: String,
    /// The settings that differ between the two.
    pub(crate) paths: Vec<Vec<String>>,
    /// The file's Unix mode, if the edit made it private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
}

impl Journal {
    /// Of an edit that changes nothing yet.
    pub(crate) fn begin(owner: &str, file: &Path) -> Result<Self> {
        let original = read(file)?;
        let wired = original.clone().unwrap_or_default();
        Ok(Self { owner: owner.to_owned(), file: file.to_owned(), original, wired, paths: Vec::new(), mode: None })
    }

    /// One that cannot be read counts as none.
    pub(crate) fn load(place: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(place).ok()?).ok()
    }

    pub(crate) fn original_text(&self) -> &str {
        self.original.as_deref().unwrap_or_default()
    }

    /// Saves the journal at `place`, and makes the edit.
    pub(crate) fn commit(mut self, place: &Path, mode: Mode) -> Result<()> {
        self.mode = unix_mode(&self.file).filter(|_| mode == Mode::Private);
        atomic::write(place, &serde_json::to_vec_pretty(&self)?, Mode::Private)?;
        Ok(atomic::write(&self.file, self.wired.as_bytes(), mode).inspect_err(|_| _ = fs::remove_file(place))?)
    }

    /// Gives the file the text that `undone` makes of its present one, or with `None` removes it. If that fails, the
    /// journal stays at `place` for another try.
    pub(crate) fn revert(&self, place: &Path, undone: impl FnOnce(&str) -> Result<Option<String>>) -> Result<()> {
        if let Some(current) = read(&self.file)? {
            let text = undone(&current)?;
            match &text {
                Some(text) if *text == current => {}
                Some(text) => atomic::write(&self.file, text.as_bytes(), Mode::Keep)?,
                None => remove(&atomic::follow_links(&self.file)?)?,
            }
            // An edited file stays private, as it may have gained secrets of its own.
            #[cfg(unix)]
            if let Some(mode) = self.mode.filter(|_| text == self.original) {
                fs::set_permissions(&self.file, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
            }
        }
        remove(place)
    }
}

/// The text of the file, or `None` if there is no file.
pub(crate) fn read(file: &Path) -> Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", file.display())),
    }
}

pub(crate) fn remove(file: &Path) -> Result<()> {
    fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))
}

/// Goes through a write of `file` up to its first byte, so that an edit of several files can fail before it begins.
pub(crate) fn ensure_writable(file: &Path) -> io::Result<()> {
    match atomic::write_with(file, Mode::Private, |_| Err::<(), Option<io::Error>>(None)) {
        Err(Some(error)) => Err(error),
        Ok(()) | Err(None) => Ok(()),
    }
}

/// Whether other users may read `file`.
pub(crate) fn is_shared(file: &Path) -> bool {
    unix_mode(file).is_some_and(|mode| mode & 0o044 != 0)
}

#[cfg(unix)]
fn unix_mode(file: &Path) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o777)
}

#[cfg(not(unix))]
fn unix_mode(_: &Path) -> Option<u32> {
    None
}
