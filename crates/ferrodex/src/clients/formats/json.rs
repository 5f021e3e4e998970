//! Reads and edits a JSON file that may have comments, keeping the layout of the rest of it.

use std::fmt::{self, Display};

use anyhow::{Result, anyhow, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};

use super::{BOM, SettingsFile};

/// A parsed JSON file. A setting is named by its path of keys, such as `["env", "ANTHROPIC_BASE_URL"]`.
pub(crate) struct JsonFile {
    root: CstRootNode,
    has_bom: bool,
}

impl JsonFile {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let root = CstRootNode::parse(text.trim_start_matches(BOM), &ParseOptions::default())
            .map_err(|error| anyhow!("line {}: {}", error.line_display(), error.kind()))?;
        Ok(Self { root, has_bom: text.starts_with(BOM) })
    }

    pub(crate) fn get(&self, path: &[impl AsRef<str>]) -> Option<Value> {
        let mut node = self.root.value()?;
        for key in path {
            node = node.as_object()?.get(key.as_ref())?.value()?;
        }
        node.to_serde_value()
    }

    pub(crate) fn text(&self, path: &[&str]) -> Option<String> {
        Some(self.get(path)?.as_str()?.to_owned())
    }

    /// Sets a value, or removes the key if `value` is `None`. A setting that already has this value keeps its layout.
    pub(crate) fn set(&mut self, path: &[impl AsRef<str>], value: Option<&Value>) {
        let Some((key, parents)) = path.split_last() else { return };
        if self.get(path).as_ref() == value {
            return;
        }
        let mut object = self.root.object_value_or_set();
        for parent in parents {
            object = object.object_value_or_set(parent.as_ref());
        }
        match (object.get(key.as_ref()), value) {
            (Some(field), Some(value)) => field.set_value(to_cst(value)),
            (None, Some(value)) => {
                object.append(key.as_ref(), to_cst(value));
            }
            (Some(field), None) => field.remove(),
            (None, None) => {}
        }
    }
}

impl SettingsFile for JsonFile {
    const FORMAT: &str = "JSON";

    fn from_text(text: &str) -> Result<Self> {
        Self::parse(text)
    }

    fn agrees_with(&self, other: &Self, path: &[String]) -> bool {
        self.get(path) == other.get(path)
    }

    fn set_json(&mut self, path: &[String], value: &Value) -> Result<()> {
        for parent in (0..path.len()).map(|length| &path[..length]) {
            let name = if parent.is_empty() { "the file".to_owned() } else { format!("`{}`", parent.join(".")) };
            ensure!(self.get(parent).is_none_or(|value| value.is_object()), "{name} must hold an object");
        }
        self.set(path, Some(value));
        Ok(())
    }

    /// Also removes each object around the setting that is now empty, unless `original` has it.
    fn restore(&mut self, original: &Self, path: &[impl AsRef<str>]) -> Result<()> {
        self.set(path, original.get(path).as_ref());
        for parent in (1..path.len()).rev().map(|length| &path[..length]) {
            if original.get(parent).is_none() && self.get(parent) == Some(json!({})) {
                self.set(parent, None);
            }
        }
        Ok(())
    }
}

impl Display for JsonFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.has_bom { BOM } else { "" }, self.root)
    }
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), to_cst(value))).collect())
        }
        // `Number` inserts its text unchanged, which also works for `true`, `false` and `null`.
        literal => CstInputValue::Number(literal.to_string()),
    }
}
