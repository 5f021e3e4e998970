//! The text of the file, and errors that point into it.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use serde_json::value::RawValue;

use super::file::{BOOKKEEPING, ConfigFile};

/// Why a config cannot be used. It never quotes a value that could be a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub line: Option<usize>,
    /// The way to the key, from the top.
    pub path: Vec<String>,
    /// The cause and the fix.
    pub message: String,
}

impl ConfigError {
    pub(crate) fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self { line: None, path: path.iter().map(|&key| key.to_owned()).collect(), message: message.into() }
    }

    fn from_json(error: &serde_json::Error, path: Vec<String>) -> Self {
        let words = error.to_string();
        let words = words.rsplit_once(" at line ").map_or(&*words, |(words, _)| words);
        let message = match words.rsplit_once(", expected ") {
            _ if !error.is_data() => format!("{words} at column {}; correct the JSON there", error.column()),
            Some((_, expected)) => format!("write {}", in_plain_words(expected)),
            None => words.to_owned(),
        };
        Self { line: Some(error.line()), path, message }
    }
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "an object",
        _ if expected.starts_with("a nonzero") => "a whole number above 0",
        _ => expected,
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.path.is_empty() {
            write!(f, "`{}`: ", self.path.join("."))?;
        }
        f.write_str(&self.message)
    }
}

/// Plain JSON, with every token on the line where the user wrote it.
pub struct Source(String);

impl Source {
    pub fn read(file: &[u8]) -> Result<Self, ConfigError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
        if is_malformed {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).map(|at| at + 1);
            return Err(ConfigError { line, ..ConfigError::at(&[], "this is not UTF-8; save the file as UTF-8") });
        }
        let mut text = text.into_owned();
        json_strip_comments::strip(&mut text)
            .map_err(|_| ConfigError::at(&[], "a comment or a string is malformed; correct the JSON"))?;
        Ok(Self(if text.trim().is_empty() { "{}".to_owned() } else { text }))
    }

    /// Every key, known or not.
    pub fn value(&self) -> Result<Value, ConfigError> {
        match serde_json::from_str(&self.0).map_err(|error| ConfigError::from_json(&error, Vec::new()))? {
            object @ Value::Object(_) => Ok(object),
            _ => Err(self.locate(ConfigError::at(&[], "write one JSON object, such as {\"providers\": {}}"))),
        }
    }

    /// The known keys, and the paths of the others.
    pub(super) fn typed(&self) -> Result<(ConfigFile, Vec<String>), ConfigError> {
        self.value()?;
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path<'_>| {
            if !matches!(&path, serde_ignored::Path::Map { key, .. } if BOOKKEEPING.contains(&key.as_str())) {
                unknown.push(path.to_string().replace(".?", ""));
            }
        };
        let mut json = serde_json::Deserializer::from_str(&self.0);
        let file = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut json, &mut note)).map_err(
            |error| {
                let keys = error.path().iter().map(|key| key.to_string().trim_matches(['[', ']']).to_owned());
                ConfigError::from_json(error.inner(), keys.collect())
            },
        )?;
        Ok((file, unknown))
    }

    /// Adds the line of the error's key, or of the nearest parent that the file has.
    pub(super) fn locate(&self, error: ConfigError) -> ConfigError {
        let mut value = self.0.trim_start();
        for key in &error.path {
            let Some(inner) = child(value, key) else { break };
            value = inner;
        }
        let offset = value.as_ptr().addr() - self.0.as_ptr().addr();
        ConfigError { line: Some(1 + self.0.bytes().take(offset).filter(|&byte| byte == b'\n').count()), ..error }
    }
}

fn child<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    let child = match serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        Ok(members) => *members.get(key)?,
        Err(_) => *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(key.parse::<usize>().ok()?)?,
    };
    Some(child.get())
}
