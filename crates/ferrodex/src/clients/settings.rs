//! What the editor must know of a client and its settings file.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::claude::ClaudeInstall;
use super::codex::CodexInstall;
use super::formats::SettingsFile;
use crate::home::Home;

/// The key under which both clients save the model that the user picks.
pub(crate) const MODEL: &str = "model";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClientName {
    Codex,
    Claude,
}

impl ClientName {
    pub(crate) const ALL: [Self; 2] = [Self::Codex, Self::Claude];

    /// Its name in commands, flags and file names.
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Claude => "claude",
        }
    }

    /// The user's settings file, which may not exist.
    pub(crate) fn settings_file(self) -> Result<PathBuf> {
        Ok(match self {
            Self::Codex => CodexInstall::locate()?.config_file(),
            Self::Claude => ClaudeInstall::locate()?.settings_file(),
        })
    }
}

impl Display for ClientName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
        })
    }
}

/// Each kind of edit has its own record, so that undoing one never touches another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EditKind {
    /// Made by `ferrodex start`, for as long as that proxy runs.
    LocalProxy,
    /// Made by `ferrodex connect`, until `ferrodex disconnect`.
    Gateway,
    /// A launcher changes nothing, but the client may save a routed model during the run, which must then be undone.
    Launch,
}

/// One setting to write or to remove.
pub(crate) struct SettingChange<V> {
    pub(crate) path: Vec<String>,
    /// `None` removes the setting.
    pub(crate) value: Option<V>,
}

impl<V> SettingChange<V> {
    pub(super) fn set(path: &[&str], value: impl Into<V>) -> Self {
        Self { value: Some(value.into()), ..Self::remove(path) }
    }

    pub(super) fn remove(path: &[&str]) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), value: None }
    }

    pub(crate) fn dotted_key(&self) -> String {
        self.path.join(".")
    }
}

/// The settings file of Codex or Claude Code.
pub(crate) trait Settings: SettingsFile {
    type Value: Clone + for<'a> From<&'a str>;

    const CLIENT: ClientName;
    /// The setting that holds the base URL.
    const URL_PATH: &[&str];

    /// The setting that holds the reasoning effort of `model`.
    fn effort_path(model: &str) -> Vec<&str>;

    /// Whether the client would fail on `model` once an edit of this kind is undone.
    fn is_routed(model: &str, kind: EditKind, home: &Home) -> bool;

    fn string_at(&self, path: &[&str]) -> Option<String>;

    /// Returns whether the change made a difference.
    fn change(&mut self, change: &SettingChange<Self::Value>, kind: EditKind) -> Result<bool>;

    /// Removes what an edit must not leave behind even where the user has changed it, and returns the file's text.
    fn finish_undo(self, original: &Self, edited: &Self, kind: EditKind) -> Result<String>;

    /// Undoes an edit by the marks on its lines, for a file that does not parse or an edit whose record is lost.
    /// Returns `None` if the format has no such marks, or the file has none.
    fn undo_by_marks(_current: &str, _original: &str, _kind: EditKind) -> Option<String> {
        None
    }
}
