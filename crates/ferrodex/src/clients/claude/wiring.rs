//! Writes a gateway to Claude Code's `settings.json`, and takes it out again. The rest of the file keeps its layout.
//!
//! The caller holds the lock of [`Wiring`](crate::clients::codex::wiring::Wiring).

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;

use super::plan::{BASE_URL, PICKER, is_routed};
use crate::atomic::Mode;
use crate::clients::edit_record;
use crate::clients::edit_record::Journal;
use crate::clients::gateway::{Gateway, KEY_HEADER};
use crate::home::Home;

const BOM: &str = "\u{feff}";
const ENV: &str = "env";
const MODEL: [&str; 1] = ["model"];
/// One header to a line.
const HEADERS: [&str; 2] = [ENV, "ANTHROPIC_CUSTOM_HEADERS"];

pub(crate) fn journal(home: &Home) -> Option<Journal> {
    Journal::load(&journal_file(home))
}

/// The gateway that `file` sends a key to.
pub(crate) fn gateway(file: &Path) -> Option<String> {
    let settings = Settings::parse(&edit_record::read(file).ok()??).ok()?;
    settings.text(&HEADERS)?.lines().any(is_key_header).then(|| settings.text(&[ENV, BASE_URL]))?
}

/// Fails on a file that Claude Code would pass over, as it does one with a comment or a trailing comma.
pub(crate) fn ensure_valid(file: &Path) -> Result<()> {
    let text = edit_record::read(file)?.unwrap_or_default();
    let (text, file) = (text.trim_start_matches(BOM), file.display());
    if text.trim().is_empty() {
        return Ok(());
    }
    let settings: Value = serde_json::from_str(text).with_context(|| {
        format!("{file} is not plain JSON, so Claude Code ignores it; correct it, and take out any comments")
    })?;
    let is_object = |value: &Value| value.is_object() || value.is_null();
    ensure!(settings.is_object() && is_object(&settings[ENV]), "{file} and its `{ENV}` must be objects; correct it");
    Ok(())
}

/// Replaces any earlier connection. A routed model that was chosen under that one stays chosen.
pub(crate) fn connect(
    home: &Home,
    file: &Path,
    gateway: &Gateway,
    variables: BTreeMap<String, String>,
    picker: Option<Value>,
) -> Result<()> {
    let model = Settings::parse(&edit_record::read(file)?.unwrap_or_default())?.get(&MODEL);
    disconnect(home)?;

    let mut journal = Journal::begin(&gateway.url, file)?;
    let settings = Settings::parse(journal.original_text())?;
    let key_header = format!("{KEY_HEADER}: {}", gateway.key);
    let own_headers = settings.text(&HEADERS).unwrap_or_default();
    let headers = other_headers(&own_headers).chain([&*key_header]).collect::<Vec<_>>().join("\n");
    let variables = variables.iter().map(|(name, value)| (vec![ENV, name.as_str()], value.as_str().into()));
    let changes = variables
        .chain([(HEADERS.to_vec(), headers.into())])
        .chain(picker.filter(|_| settings.get(&[PICKER]).is_none()).map(|picker| (vec![PICKER], picker)))
        .chain(model.map(|model| (MODEL.to_vec(), model)));
    for (path, value) in changes {
        if settings.get(&path).as_ref() != Some(&value) {
            settings.set(&path, Some(&value));
            journal.paths.push(path.into_iter().map(str::to_owned).collect());
        }
    }
    journal.wired = settings.to_text();
    journal.commit(&journal_file(home), Mode::Private)
}

/// Returns the file, if there was a connection to undo.
pub(crate) fn disconnect(home: &Home) -> Result<Option<PathBuf>> {
    let Some(journal) = journal(home) else { return Ok(None) };
    journal.revert(&journal_file(home), |current| {
        let text =
            undo_by_key(&journal, current).with_context(|| format!("{} is not valid JSON", journal.file.display()))?;
        Ok(if text == undo_by_key(&journal, &journal.wired)? { journal.original.clone() } else { Some(text) })
    })?;
    Ok(Some(journal.file))
}

fn undo_by_key(journal: &Journal, current: &str) -> Result<String> {
    let (original, wired) = (Settings::parse(journal.original_text())?, Settings::parse(&journal.wired)?);
    let current = Settings::parse(current)?;
    // A value that the user has changed since is theirs, but for the key.
    for path in journal.paths.iter().filter(|path| current.get(path) == wired.get(path)) {
        current.set(path, original.get(path).as_ref());
    }
    if current.get(&HEADERS) != original.get(&HEADERS)
        && let Some(headers) = current.text(&HEADERS).filter(|headers| headers.lines().any(is_key_header))
    {
        let kept = other_headers(&headers).collect::<Vec<_>>().join("\n");
        current.set(&HEADERS, (!kept.is_empty()).then(|| kept.into()).as_ref());
    }
    if current.text(&MODEL).is_some_and(|model| is_routed(&model)) {
        current.set(&MODEL, original.get(&MODEL).as_ref());
    }
    if original.get(&[ENV]).is_none() && current.get(&[ENV]).is_some_and(|env| env == serde_json::json!({})) {
        current.set(&[ENV], None);
    }
    Ok(current.to_text())
}

fn is_key_header(line: &str) -> bool {
    line.split_once(':').is_some_and(|(name, _)| name.trim().eq_ignore_ascii_case(KEY_HEADER))
}

fn other_headers(headers: &str) -> impl Iterator<Item = &str> {
    headers.lines().filter(|line| !is_key_header(line) && !line.trim().is_empty())
}

fn journal_file(home: &Home) -> PathBuf {
    home.data_dir().join("claude-connection.json")
}

/// Keys are given as paths from the root, such as `["env", "ANTHROPIC_BASE_URL"]`.
struct Settings {
    root: CstRootNode,
    bom: bool,
}

impl Settings {
    fn parse(text: &str) -> Result<Self> {
        let root = CstRootNode::parse(text.trim_start_matches(BOM), &ParseOptions::default())
            .map_err(|error| anyhow!("line {}: {}", error.line_display(), error.kind()))?;
        Ok(Self { root, bom: text.starts_with(BOM) })
    }

    fn get(&self, path: &[impl AsRef<str>]) -> Option<Value> {
        path.iter()
            .try_fold(self.root.value()?, |node, key| node.as_object()?.get(key.as_ref())?.value())?
            .to_serde_value()
    }

    fn text(&self, path: &[&str]) -> Option<String> {
        Some(self.get(path)?.as_str()?.to_owned())
    }

    /// With no value, removes the key.
    fn set(&self, path: &[impl AsRef<str>], value: Option<&Value>) {
        let Some((key, parents)) = path.split_last().filter(|_| self.get(path).as_ref() != value) else { return };
        let root = self.root.object_value_or_set();
        let object = parents.iter().fold(root, |object, key| object.object_value_or_set(key.as_ref()));
        match (object.get(key.as_ref()), value) {
            (Some(member), Some(value)) => member.set_value(input(value)),
            (None, Some(value)) => _ = object.append(key.as_ref(), input(value)),
            (Some(member), None) => member.remove(),
            (None, None) => {}
        }
    }

    fn to_text(&self) -> String {
        format!("{}{}", if self.bom { BOM } else { "" }, self.root)
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(members.iter().map(|(k, v)| (k.clone(), input(v))).collect()),
        // A number's text goes in as it is, and so does that of `true`, `false` and `null`.
        literal => CstInputValue::Number(literal.to_string()),
    }
}

#[cfg(test)]
mod tests;
