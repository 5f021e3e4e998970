//! The text of the file, and errors that point into it.

use std::collections::BTreeSet;
use std::fmt;

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::Value;

use super::file::{BOOKKEEPING, ConfigFile};

pub(super) const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

/// Why a config cannot be used. It never quotes a value that could be a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub line: Option<usize>,
    /// The keys that lead to the invalid value, from the top of the file.
    pub path: Vec<String>,
    /// The cause and the fix.
    pub message: String,
}

impl ConfigError {
    pub(crate) fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self { line: None, path: path.iter().map(|&key| key.to_owned()).collect(), message: message.into() }
    }

    pub(super) fn from_syntax(error: &ParseError, text: &str) -> Self {
        let (cause, column) = (error.kind().to_string().to_lowercase(), error.column_display());
        let line = text.lines().nth(error.line_display() - 1).unwrap_or_default();
        let message = if text.get(error.range().start..).is_some_and(|rest| rest.starts_with('#')) {
            format!("`#` at column {column} does not start a comment in JSON; write `//`")
        } else if line.contains(CURLY_QUOTES) {
            "this line has a curly quote; write a straight one, \"".to_owned()
        } else {
            format!("{cause} at column {column}; correct the JSON there")
        };
        Self { line: Some(error.line_display()), path: Vec::new(), message }
    }

    /// Serde's own message quotes the value, so only what it expected is kept.
    fn from_type(error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let serde_message = error.inner().to_string();
        let message = match (serde_message.rsplit_once(", expected "), serde_message.strip_prefix("missing field ")) {
            (Some((_, expected)), _) => format!("write {}", describe_expected(expected)),
            (None, Some(key)) => format!("add {key}"),
            (None, None) => serde_message,
        };
        let path = error.path().iter().map(|step| match step {
            serde_path_to_error::Segment::Seq { index } => index.to_string(),
            key => key.to_string(),
        });
        Self { line: None, path: path.collect(), message }
    }
}

fn describe_expected(expected: &str) -> &str {
    match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "an object",
        "a string" => "text in double quotes",
        "string or map" => "one of the words that docs/configuration.md lists, in double quotes",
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

/// JSON as people write it: with comments, trailing commas, and a byte-order mark.
pub(super) struct Source {
    pub(super) text: String,
    /// Every key, known or not. Always an object.
    pub(super) value: Value,
}

/// Commas are required. If they were not, a list with a stray quote in it would still parse, as something else.
pub(super) fn syntax() -> ParseOptions {
    ParseOptions { allow_missing_commas: false, allow_non_finite_numbers: false, ..ParseOptions::default() }
}

fn tree(text: &str) -> Result<Option<ast::Value<'_>>, ConfigError> {
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &syntax());
    Ok(parsed.map_err(|error| ConfigError::from_syntax(&error, text))?.value)
}

impl Source {
    pub(super) fn read(file: &[u8]) -> Result<Self, ConfigError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
        if is_malformed {
            let line = text.find(char::REPLACEMENT_CHARACTER).map(|offset| line_at(&text, offset));
            return Err(ConfigError { line, ..ConfigError::at(&[], "this is not UTF-8; save the file as UTF-8") });
        }
        let error_at =
            |offset, path, fix| ConfigError { line: Some(line_at(&text, offset)), ..ConfigError::at(path, fix) };
        let value = match tree(&text)? {
            None => Value::Object(serde_json::Map::new()),
            Some(object @ ast::Value::Object(_)) => match repeated_key(&object) {
                Some((offset, key)) => {
                    return Err(error_at(offset, &[key], "this key is written twice; keep one of them"));
                }
                None => object.into(),
            },
            Some(other) => {
                return Err(error_at(other.start(), &[], "write one JSON object, such as {\"providers\": {}}"));
            }
        };
        Ok(Self { text: text.into_owned(), value })
    }

    /// The known keys, and the paths of the others.
    pub(super) fn typed(&self) -> Result<(ConfigFile, Vec<String>), ConfigError> {
        let mut unknown = Vec::new();
        let mut record_unknown = |path: serde_ignored::Path<'_>| {
            if !matches!(&path, serde_ignored::Path::Map { key, .. } if BOOKKEEPING.contains(&key.as_str())) {
                unknown.push(path.to_string().replace(".?", ""));
            }
        };
        let file = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&self.value, &mut record_unknown));
        Ok((file.map_err(|error| self.locate(ConfigError::from_type(&error)))?, unknown))
    }

    /// Adds the line of the error's key, or of the nearest parent that the file has.
    pub(super) fn locate(&self, error: ConfigError) -> ConfigError {
        let Ok(Some(root)) = tree(&self.text) else { return error };
        // The error may be about an environment variable or a default, which has no line.
        if error.path.first().is_some_and(|key| child(&root, key).is_none()) {
            return error;
        }
        let mut value = &root;
        for key in &error.path {
            let Some(inner) = child(value, key) else { break };
            value = inner;
        }
        ConfigError { line: Some(line_at(&self.text, value.start())), ..error }
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn child<'a, 't>(value: &'a ast::Value<'t>, key: &str) -> Option<&'a ast::Value<'t>> {
    match value {
        ast::Value::Array(list) => list.elements.get(key.parse::<usize>().ok()?),
        other => Some(&other.as_object()?.get(key)?.value),
    }
}

/// The place and name of a key that an object has twice. Taking either one would silently lose the other.
fn repeated_key<'a>(value: &'a ast::Value<'a>) -> Option<(usize, &'a str)> {
    if let ast::Value::Array(list) = value {
        return list.elements.iter().find_map(repeated_key);
    }
    let mut seen = BTreeSet::new();
    value.as_object()?.properties.iter().find_map(|field| {
        let key = field.name.as_str();
        // Some people write remarks as fields named `//`.
        if seen.insert(key) || key == "//" { repeated_key(&field.value) } else { Some((field.start(), key)) }
    })
}
