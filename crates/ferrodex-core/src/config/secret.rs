//! A value in the file that must not be shown, and may stand for an environment variable.

use std::cell::RefCell;
use std::fmt;

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::Value;

use super::Env;
use crate::credential::SecretSource;

/// What is shown in place of a secret.
pub const HIDDEN: &str = "[redacted]";

/// Marks a value that is meant as it is written, although it looks like a reference to a variable.
const LITERAL_PREFIX: &str = "literal:";

/// Starts the name of an item in the OS keychain.
pub const KEYCHAIN_PREFIX: &str = "keychain:";

/// The value itself. Each `${NAME}` in it is read from the environment.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Secret(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error(
        "the environment variable {0} is not set where ferrodex was started; export it, then run `ferrodex restart` in that shell"
    )]
    Unset(String),
    #[error(
        "only a provider's or a search API's key can be in the OS keychain; write the value, or `${{NAME}}` for an environment variable"
    )]
    Keychain,
}

impl Secret {
    pub fn new(written: impl Into<String>) -> Self {
        Self(written.into())
    }

    /// How to write a key that somebody has typed into a form. `$NAME` is a reference only if that variable is set,
    /// because a key can start with `$` too.
    pub fn as_typed(typed: &str, env: Env<'_>) -> String {
        let is_literal = !typed.contains('{') && Self::new(typed).variable().is_some_and(|name| env(name).is_none());
        if is_literal { format!("{LITERAL_PREFIX}{}", typed.trim()) } else { typed.to_owned() }
    }

    pub fn is_blank(&self) -> bool {
        self.0.trim().is_empty()
    }

    /// The variable that it stands for, if the whole of it is `${NAME}` or `$NAME`.
    pub fn variable(&self) -> Option<&str> {
        let name = self.0.trim().strip_prefix('$')?;
        let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
        is_variable_name(name).then_some(name)
    }

    /// The names of all the variables that it reads.
    pub fn variables(&self) -> Vec<String> {
        let names = RefCell::new(Vec::new());
        let _ = self.resolve(&|name| {
            names.borrow_mut().push(name.to_owned());
            Some(name.to_owned())
        });
        names.into_inner()
    }

    /// Whether it is a value such as `GROQ_API_KEY`, for which `${GROQ_API_KEY}` was probably meant.
    pub(super) fn looks_like_variable_name(&self) -> bool {
        let written = self.0.trim();
        let is_upper_case = written.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        is_upper_case && ["_KEY", "_TOKEN", "_SECRET"].iter().any(|word| written.contains(word))
    }

    /// The source that it names, if it is a reference to the keychain.
    pub(super) fn in_keychain(&self) -> Option<SecretSource> {
        Some(SecretSource::Keychain(self.0.trim().strip_prefix(KEYCHAIN_PREFIX)?.trim().to_owned()))
    }

    pub fn resolve(&self, env: Env<'_>) -> Result<SecretString, Unresolved> {
        let written = self.0.trim();
        match (self.variable(), written.strip_prefix(LITERAL_PREFIX)) {
            (Some(name), _) => Ok(read_variable(name, env)?.into()),
            (None, Some(literal)) => Ok(literal.into()),
            (None, None) if written.starts_with(KEYCHAIN_PREFIX) => Err(Unresolved::Keychain),
            (None, None) => Ok(expand_variables(written, env)?.into()),
        }
    }
}

/// Replaces each `${NAME}` in `text` with that variable's value.
pub(super) fn expand_variables(text: &str, env: Env<'_>) -> Result<String, Unresolved> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').filter(|(name, _)| is_variable_name(name)) {
            Some((name, rest)) => expanded.extend([&read_variable(name, env)?, rest]),
            None => expanded.extend(["${", piece]),
        }
    }
    Ok(expanded)
}

fn read_variable(name: &str, env: Env<'_>) -> Result<String, Unresolved> {
    match env(name).as_deref().map(str::trim) {
        None | Some("") => Err(Unresolved::Unset(name.to_owned())),
        Some(value) => Ok(value.to_owned()),
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Hides whatever may be a credential in a config, known key or not. A reference to a variable stays.
pub fn redact(config: &mut Value) {
    redact_field("", config);
}

pub(super) fn redact_field(key: &str, value: &mut Value) {
    let key = key.to_lowercase();
    let is_secret = ["key", "token", "secret", "password", "authorization"].iter().any(|end| key.ends_with(end));
    match value {
        Value::String(text) if Secret::new(&*text).variable().is_some() || text.starts_with(KEYCHAIN_PREFIX) => {}
        Value::String(text) if is_secret || key == "apikeys" || key == "apikeypool" => *text = HIDDEN.to_owned(),
        Value::String(text) if key == "proxy" || key.ends_with("url") => *text = redacted_url(text),
        Value::Number(_) if is_secret => *value = HIDDEN.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_field(&key, item)),
        Value::Object(fields) => {
            for (name, field) in fields {
                redact_field(if key == "headers" { "secret" } else { name }, field);
            }
        }
        _ => {}
    }
}

/// The URL without its user and its query.
fn redacted_url(url: &str) -> String {
    let (url, query) = url.split_once('?').map_or((url, String::new()), |(url, _)| (url, format!("?{HIDDEN}")));
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{HIDDEN}@{host}{query}"),
        (None, Some((_, host))) => format!("{HIDDEN}@{host}{query}"),
        (_, None) => format!("{url}{query}"),
    }
}
