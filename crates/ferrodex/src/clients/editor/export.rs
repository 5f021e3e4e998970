//! Makes and undoes the edits of `ferrodex export`, which last until the user undoes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ferrodex_server::atomic::Mode;
use serde_json::Value;

use super::Editor;
use crate::clients::edit_record::EditRecord;
use crate::clients::files;
use crate::clients::formats::SettingsFile;
use crate::clients::formats::json::JsonFile;
use crate::clients::formats::lines::{EnvFile, YamlFile};
use crate::clients::formats::toml::TomlFile;

/// A setting under a key that starts with this is ferrodex's own, so an undo removes it even if it has been changed.
const OWN_KEY: &str = "ferrodex";

#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Json,
    /// JSON that the client refuses unless it has the fields of this text, from which a new file starts.
    JsonFrom(&'static str),
    Toml,
    Yaml,
    Env,
}

/// One of a client's files.
pub(crate) struct ExportFile {
    pub(crate) path: PathBuf,
    pub(crate) syntax: Syntax,
}

pub(crate) struct ExportedSetting {
    path: Vec<String>,
    value: Value,
    /// The value joins the list at `path`, and does not replace it.
    is_element: bool,
}

impl ExportedSetting {
    pub(crate) fn set(path: &[&str], value: impl Into<Value>) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), value: value.into(), is_element: false }
    }

    /// An element to add to a list in a JSON file.
    pub(crate) fn append(path: &[&str], element: Value) -> Self {
        Self { is_element: true, ..Self::set(path, element) }
    }
}

/// A file from which an export has been taken out.
pub(crate) struct UndoneExport {
    pub(crate) file: PathBuf,
    /// The settings that stay, because they have been changed since the export.
    pub(crate) kept: Vec<String>,
}

/// A file's text with some settings added or taken out.
struct EditedText {
    text: String,
    paths: Vec<Vec<String>>,
}

impl Syntax {
    /// Returns `text` with `settings` in it.
    pub(crate) fn merged(self, text: &str, settings: &[ExportedSetting]) -> Result<String> {
        Ok(self.merge(text, settings)?.text)
    }

    /// The paths are those that an undo restores.
    fn merge(self, text: &str, settings: &[ExportedSetting]) -> Result<EditedText> {
        let text = self.or_new_file(text);
        match self {
            Self::Json | Self::JsonFrom(_) => merge::<JsonFile>(text, settings),
            Self::Toml => merge::<TomlFile>(text, settings),
            Self::Yaml => merge::<YamlFile>(text, settings),
            Self::Env => merge::<EnvFile>(text, settings),
        }
    }

    /// The paths are those that stay as the user has changed them.
    fn unmerge(self, record: &EditRecord, current: &str) -> Result<EditedText> {
        let original = self.or_new_file(record.original_text());
        match self {
            Self::Json | Self::JsonFrom(_) => unmerge::<JsonFile>(record, original, current),
            Self::Toml => unmerge::<TomlFile>(record, original, current),
            Self::Yaml => unmerge::<YamlFile>(record, original, current),
            Self::Env => unmerge::<EnvFile>(record, original, current),
        }
    }

    fn or_new_file(self, text: &str) -> &str {
        match self {
            Self::JsonFrom(new_file) if text.trim().is_empty() => new_file,
            _ => text,
        }
    }

    /// Returns `current` without the edit, or `None` if the file should be removed.
    fn text_after_undo(self, record: &EditRecord, current: &str) -> Result<Option<String>> {
        let restored = self.unmerge(record, current)?.text;
        // If the user has changed nothing that survives the undo, the original is restored byte for byte.
        let is_unchanged = self.unmerge(record, &record.edited)?.text == restored;
        Ok(if is_unchanged { record.original.clone() } else { Some(restored) })
    }
}

fn parse<F: SettingsFile>(text: &str) -> Result<F> {
    F::from_text(text).with_context(|| format!("it cannot be read as {}", F::FORMAT))
}

fn merge<F: SettingsFile>(text: &str, settings: &[ExportedSetting]) -> Result<EditedText> {
    let (original, mut edited) = (parse::<F>(text)?, parse::<F>(text)?);
    let mut paths = Vec::new();
    for ExportedSetting { path, value, is_element } in settings {
        if *is_element {
            edited.set_json(path, &with_element(text, path, value)?)?;
        } else {
            edited.set_json(path, value)?;
        }
        if !edited.agrees_with(&original, path) {
            paths.push(path.clone());
        }
    }
    Ok(EditedText { text: edited.to_string(), paths })
}

/// The list at `path` in the JSON `text`, with `element` in it.
fn with_element(text: &str, path: &[String], element: &Value) -> Result<Value> {
    let mut list = match parse::<JsonFile>(text)?.get(path) {
        Some(Value::Array(list)) => list,
        Some(_) => bail!("`{}` must hold a list", path.join(".")),
        None => Vec::new(),
    };
    if !list.contains(element) {
        list.push(element.clone());
    }
    Ok(list.into())
}

fn unmerge<F: SettingsFile>(record: &EditRecord, original: &str, current: &str) -> Result<EditedText> {
    let (original, edited) = (parse::<F>(original)?, parse::<F>(&record.edited)?);
    let mut current = parse::<F>(current)?;
    record.restore_unchanged(&mut current, &original, &edited)?;
    let mut kept = Vec::new();
    for path in &record.changed_paths {
        if current.agrees_with(&original, path) {
            continue;
        }
        if path.iter().any(|key| key.starts_with(OWN_KEY)) {
            current.restore(&original, path)?;
        } else {
            kept.push(path.clone());
        }
    }
    Ok(EditedText { text: current.to_string(), paths: kept })
}

fn cannot_edit(file: &Path) -> String {
    format!("cannot edit {}; correct it and try again", file.display())
}

impl Editor {
    /// Merges each list of `settings` into the file of the same index, in place of an earlier export for `client`. If
    /// one file cannot be edited, none is. `is_secret` makes the files private.
    pub(crate) fn export(
        &self,
        client: &str,
        files: &[ExportFile],
        settings: &[Vec<ExportedSetting>],
        is_secret: bool,
    ) -> Result<()> {
        let mut edits = Vec::new();
        for (index, (ExportFile { path, syntax }, settings)) in files.iter().zip(settings).enumerate() {
            let record_file = self.export_record_file(client, index);
            let earlier = EditRecord::load(&record_file);
            let users_text = match (files::read_if_exists(path)?, &earlier) {
                (Some(current), Some(earlier)) if earlier.file == *path => {
                    syntax.text_after_undo(earlier, &current).with_context(|| cannot_edit(path))?
                }
                (_, Some(earlier)) if earlier.file != *path => bail!(
                    "the last export went to {}; take it out with `ferrodex export {client} --undo` first",
                    earlier.file.display()
                ),
                (current, _) => current,
            };
            let mut record = EditRecord::begin(client, path, users_text);
            let edited = syntax.merge(record.original_text(), settings).with_context(|| cannot_edit(path))?;
            (record.edited, record.changed_paths) = (edited.text, edited.paths);
            if is_secret && let Some(real_file) = files::in_git(path) {
                bail!(
                    "{} is in a Git repository, and would hold your key or token, so nothing was changed; leave out \
                     `--write`, and put the settings where Git does not see them",
                    real_file.display()
                );
            }
            edits.push((record, record_file));
        }
        for (record, _) in &edits {
            files::ensure_writable(&record.file)?;
        }
        let mode = if is_secret { Mode::Private } else { Mode::Keep };
        edits.into_iter().try_for_each(|(record, record_file)| record.commit(&record_file, mode))
    }

    /// Undoes the export for `client`, in the files that it went to. After a failure its record stays, for another try.
    pub(crate) fn undo_export(&self, client: &str, files: &[ExportFile]) -> Result<Vec<UndoneExport>> {
        let mut undone = Vec::new();
        for (index, ExportFile { syntax, .. }) in files.iter().enumerate() {
            let record_file = self.export_record_file(client, index);
            let Some(record) = EditRecord::load(&record_file) else { continue };
            let mut kept = Vec::new();
            let restore_text = |current: &str| {
                kept = syntax.unmerge(&record, current)?.paths.iter().map(|path| path.join(".")).collect();
                syntax.text_after_undo(&record, current)
            };
            record.revert(&record_file, restore_text).with_context(|| cannot_edit(&record.file))?;
            undone.push(UndoneExport { file: record.file, kept });
        }
        Ok(undone)
    }

    fn export_record_file(&self, client: &str, index: usize) -> PathBuf {
        self.home.data_dir().join(format!("{client}-export-{index}.json"))
    }
}
