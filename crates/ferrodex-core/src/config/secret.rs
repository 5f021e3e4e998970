//! A value in the file that must not be shown, and may stand for an environment variable.

use std::fmt;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::Value;

use super::Env;

/// What is shown in place of a secret.
pub const HIDDEN: &str = "[redacted]";

/// Marks a value that is meant as it is written, although it looks like a reference to a variable.
const LITERAL_PREFIX: &str = "literal:";

/// The value itself, or `${NAME}` to read it from the environment.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Secret(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("the environment variable {0} is not set; export it, then start ferrodex again")]
    Unset(String),
    #[error("ferrodex does not read the OS keychain; write the value, or `${{NAME}}` for an environment variable")]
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
        (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).then_some(name)
    }

    pub fn resolve(&self, env: Env<'_>) -> Result<SecretString, Unresolved> {
        match self.variable() {
            Some(name) => match env(name).as_deref().map(str::trim) {
                None | Some("") => Err(Unresolved::Unset(name.to_owned())),
                Some(value) => Ok(value.into()),
            },
            None if self.0.starts_with("keychain:") => Err(Unresolved::Keychain),
            None => Ok(self.0.trim().strip_prefix(LITERAL_PREFIX).unwrap_or(self.0.trim()).into()),
        }
    }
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

fn redact_field(key: &str, value: &mut Value) {
    let key = key.to_lowercase();
    let is_secret = ["key", "token", "secret", "password", "authorization"].iter().any(|end| key.ends_with(end));
    match value {
        Value::String(text) if Secret::new(&*text).variable().is_some() => {}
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
