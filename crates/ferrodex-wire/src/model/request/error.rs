//! The error for a request that cannot be read, and the checks that every protocol's reader shares.

use crate::json::Json;

/// Why a request could not be read. The message names the field.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {problem}")]
pub struct RequestError {
    pub field: String,
    pub problem: &'static str,
}

impl RequestError {
    pub fn new(field: impl Into<String>, problem: &'static str) -> Self {
        Self { field: field.into(), problem }
    }

    /// Returns the field `name` of `body`, or an error if it is set to anything but a list.
    pub(crate) fn check_list<'a>(body: Json<'a>, name: &str) -> Result<Json<'a>, Self> {
        let list = body.get(name);
        if list.is_set() && !list.is_array() {
            return Err(Self::new(name, "must be a list"));
        }
        Ok(list)
    }

    /// Returns the `messages` of `body`, or an error if there are none.
    pub(crate) fn check_messages(body: Json<'_>) -> Result<Json<'_>, Self> {
        let messages = body.get("messages");
        if !messages.first().exists() {
            return Err(Self::new("messages", "must be a list of at least one message"));
        }
        Ok(messages)
    }
}
