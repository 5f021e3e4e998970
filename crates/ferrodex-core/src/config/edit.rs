//! Changes to the file, for the command line and the dashboard alike.
//!
//! A [`Draft`] is changed as plain JSON, and nothing comes of it unless the result is a valid config. The text of
//! what did not change stays as it was, with its comments, its order and the keys that ferrodex does not know.

mod claude_code_router;
mod entries;
mod opencodex;
#[cfg(test)]
mod tests;
mod text;

use serde_json::{Map, Value};

use super::{ConfigError, Env, ResolvedConfig, Source};
pub use entries::{ComboChange, ModelChange, ProviderChange};
pub use opencodex::{Omission, POOLS};

const NEW_FILE: &[u8] = b"{\n}\n";

pub struct Draft {
    source: Source,
    value: Value,
}

impl Draft {
    /// The file need only be JSON, so that an edit can fix a bad value. Where there is none, pass no bytes.
    pub fn open(file: &[u8]) -> Result<Self, ConfigError> {
        let source = Source::read(if file.trim_ascii().is_empty() { NEW_FILE } else { file })?;
        Ok(Self { value: source.value.clone(), source })
    }

    /// Every key as written, secrets too.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The same with every secret hidden, for showing.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        super::redact(&mut self.value);
        self
    }

    pub fn get(&self, path: &[&str]) -> Option<&Value> {
        self.value.pointer(&pointer(path))
    }

    /// Creates the objects on the way. In a list, the position after the last adds an item.
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) -> Result<(), ConfigError> {
        let mut slot = &mut self.value;
        for (depth, key) in path.iter().enumerate() {
            if slot.is_null() {
                *slot = Map::new().into();
            }
            slot = match (slot, key.parse::<usize>()) {
                (Value::Object(fields), _) => fields.entry(*key).or_insert(Value::Null),
                (Value::Array(items), Ok(index)) if index <= items.len() => {
                    items.resize(items.len().max(index + 1), Value::Null);
                    &mut items[index]
                }
                _ => return Err(ConfigError::at(&path[..depth], format!("this has no `{key}`; set it as a whole"))),
            };
        }
        *slot = value.into();
        Ok(())
    }

    /// Returns what was there.
    pub fn unset(&mut self, path: &[&str]) -> Option<Value> {
        let (key, parent) = path.split_last()?;
        match self.value.pointer_mut(&pointer(parent))? {
            Value::Object(fields) => fields.shift_remove(*key),
            Value::Array(items) => {
                key.parse().ok().filter(|index| *index < items.len()).map(|index| items.remove(index))
            }
            _ => None,
        }
    }

    /// The text to save, and the config that it holds.
    pub fn finish(self, env: Env<'_>) -> Result<(String, ResolvedConfig), ConfigError> {
        let text = text::rewrite(&self.source.text, &self.value)?;
        // The text is not saved if it is invalid, so a line number in it would mean nothing to the user.
        let config =
            ResolvedConfig::parse(text.as_bytes(), env).map_err(|error| ConfigError { line: None, ..error })?;
        Ok((text, config))
    }

    /// Keeps the items of a list for which `keep` is true. If that removes the last one, the list is removed too.
    fn retain(&mut self, path: &[&str], keep: impl Fn(&Value) -> bool) {
        let Some(Value::Array(items)) = self.value.pointer_mut(&pointer(path)) else { return };
        let had_items = !items.is_empty();
        items.retain(keep);
        if had_items && items.is_empty() {
            self.unset(path);
        }
    }

    /// Adds an item to a list that lacks it.
    fn include(&mut self, path: &[&str], item: Value) -> Result<(), ConfigError> {
        let mut items = self.list(path).to_vec();
        if !items.contains(&item) {
            items.push(item);
        }
        self.set(path, items)
    }

    fn list(&self, path: &[&str]) -> &[Value] {
        self.get(path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

fn pointer(path: &[&str]) -> String {
    path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

/// The keys of a dotted path. A dot between digits belongs to a model's name, as does anything in double quotes.
pub fn keys_of(dotted: &str) -> Vec<String> {
    let mut keys = Vec::new();
    let mut key = String::new();
    let mut is_quoted = false;
    let mut rest = dotted.chars().peekable();
    while let Some(c) = rest.next() {
        let is_version = key.ends_with(|c: char| c.is_ascii_digit()) && rest.peek().is_some_and(char::is_ascii_digit);
        match c {
            '"' => is_quoted = !is_quoted,
            '.' if !is_quoted && !is_version => keys.push(std::mem::take(&mut key)),
            c => key.push(c),
        }
    }
    keys.push(key);
    keys
}
