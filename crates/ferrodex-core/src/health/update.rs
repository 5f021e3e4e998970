//! The changes to cooldowns and affinities that replicas exchange through their database.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cooldown;
use crate::digest::Digest;
use crate::issuer::Issuer;
use crate::thread::ThreadId;

/// How long the database keeps an update. No cooldown or affinity lasts longer, so an older update can change nothing.
const RETENTION: Duration = Duration::from_hours(24);

/// Identifies one entry of the health table, in the same way on every replica. It fits a signed database column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HealthKey(u64);

// The names that are hashed here are part of the stored format.
impl HealthKey {
    /// The entry for one key or login at one provider.
    pub(crate) fn of_peer(provider: &str, account: Issuer) -> Self {
        Self::hash("seat", [provider.as_bytes(), &account.endpoint.to_le_bytes(), &account.account.to_le_bytes()])
    }

    /// The entry for one thread in one combo or key pool.
    pub(crate) fn of_affinity(group: u64, thread: &ThreadId) -> Self {
        Self::hash("tie", [&group.to_le_bytes(), thread.qualified().as_bytes()])
    }

    fn hash<const N: usize>(purpose: &str, fields: [&[u8]; N]) -> Self {
        Self(Digest::derive(purpose, fields).short().cast_unsigned() >> 1)
    }
}

/// The latest state of one entry. Of two updates to an entry, the later replaces the earlier. This is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthUpdate {
    pub topic: HealthKey,
    pub changed_at: Timestamp,
    #[serde(rename = "what")]
    pub(super) change: HealthChange,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub(super) enum HealthChange {
    /// All the cooldowns of one key or login.
    #[serde(rename = "rests")]
    Cooldowns {
        provider: String,
        key: Option<String>,
        #[serde(rename = "rests")]
        cooldowns: Vec<Cooldown>,
    },
    /// Where one thread was last sent.
    #[serde(rename = "tie")]
    Affinity {
        #[serde(rename = "to")]
        candidate: u64,
        was_on_plan: bool,
    },
}

impl HealthUpdate {
    pub fn is_cooldown(&self) -> bool {
        matches!(self.change, HealthChange::Cooldowns { .. })
    }

    /// When the database may delete it.
    pub fn kept_until(&self) -> Timestamp {
        self.changed_at + RETENTION
    }
}
