//! The syntaxes of clients' settings files. Each is parsed so that it prints with its comments and layout unchanged.

pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod toml;

use std::fmt::Display;

use anyhow::Result;
use serde_json::Value;

pub(super) const BOM: &str = "\u{feff}";

/// A parsed settings file. A setting is named by its path of keys.
pub(crate) trait SettingsFile: Display + Sized {
    /// The file's syntax, for messages.
    const FORMAT: &str;

    fn from_text(text: &str) -> Result<Self>;

    /// Whether both files give a setting the same value, whatever its layout.
    fn agrees_with(&self, other: &Self, path: &[String]) -> bool;

    /// Sets a value. It fails if that would replace something else of the user's.
    fn set_json(&mut self, path: &[String], value: &Value) -> Result<()>;

    /// Gives a setting the value that it has in `original`, or removes it if it has none there.
    fn restore(&mut self, original: &Self, path: &[impl AsRef<str>]) -> Result<()>;
}
