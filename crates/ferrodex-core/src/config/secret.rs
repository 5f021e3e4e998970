//! A value in the file that must not be shown, and may stand for an environment variable.

use std::fmt;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::Env;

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
            None => Ok(self.0.trim().into()),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}
