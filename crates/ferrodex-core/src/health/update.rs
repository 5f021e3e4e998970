//! What replicas tell each other of their rosters.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cooldown;
use crate::custody::ledger::{Digest, Issuer};

/// No rest or tie lasts longer, so by then every replica's own copy of the one before has ended.
const KEPT: Duration = Duration::from_hours(24);

/// Stands for one entry of the roster, alike on every replica. It fits a signed column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HealthKey(pub(super) u64);

impl HealthKey {
    /// One key or login at one provider.
    pub(crate) fn seat(provider: &str, issuer: Issuer) -> Self {
        Self::of("seat", [provider.as_bytes(), &issuer.endpoint.to_le_bytes(), &issuer.account.to_le_bytes()])
    }

    /// One thread in one combo or pool.
    pub(crate) fn tie(group: u64, thread: &str) -> Self {
        Self::of("tie", [&group.to_le_bytes(), thread.as_bytes()])
    }

    fn of<const N: usize>(purpose: &str, fields: [&[u8]; N]) -> Self {
        Self(Digest::derive(purpose, fields).short().cast_unsigned() >> 1)
    }
}

/// The latest on one topic. The later of two wins whole. A stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthUpdate {
    pub topic: HealthKey,
    pub changed_at: Timestamp,
    pub(super) what: What,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum What {
    Rests { provider: String, key: Option<String>, rests: Vec<Cooldown> },
    Tie { to: u64, was_on_plan: bool },
}

impl HealthUpdate {
    pub fn is_cooldown(&self) -> bool {
        matches!(self.what, What::Rests { .. })
    }

    /// Until when it may tell a replica something.
    pub fn kept_until(&self) -> Timestamp {
        self.changed_at + KEPT
    }
}
