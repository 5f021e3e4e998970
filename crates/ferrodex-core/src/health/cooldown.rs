//! A period after a failure during which a key or login is avoided.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::log::record::LoggedError;
use crate::time::MAX_CLOCK_SKEW;

/// The serialised form is stored, and is part of `ferrodex status --json`: add fields, never rename them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cooldown {
    /// The model for which the key is avoided, or `None` for every model.
    pub model: Option<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    /// True after a rate or plan limit, or after a transient failure whose length the provider or `cooldownMs` stated.
    /// The selector then skips the peer, unless it is the request's only one. Any other cooldown is only our estimate,
    /// and is cut short when no other peer is left.
    #[serde(rename = "firm")]
    pub must_wait_out: bool,
    /// The provider has said when it ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_end_known: bool,
    pub cause: LoggedError,
}

impl Cooldown {
    /// One that begins well in the future was set before the clock went back, and would last that much longer.
    pub fn is_running(&self, now: Timestamp) -> bool {
        self.until > now && self.since <= now + MAX_CLOCK_SKEW
    }

    pub(super) fn applies_to(&self, model: &str) -> bool {
        self.model.as_deref().is_none_or(|avoided| avoided == model)
    }

    /// Whether this new cooldown takes the place of `older`.
    ///
    /// It replaces one for the same model, except that an estimate never replaces a required cooldown. So a later 500
    /// cannot shorten a rate limit.
    pub(super) fn replaces(&self, older: &Self) -> bool {
        self.model == older.model && (self.must_wait_out || !older.must_wait_out)
    }
}
