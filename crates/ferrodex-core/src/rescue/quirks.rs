//! The changes that one endpoint and model need in every thread. The types are a stored format.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::memory::{Cause, Evidence, Refusal, ThreadMemory};
use crate::custody::ledger::expiry;

/// Beyond this many, the oldest are forgotten.
const MAX_QUIRKS: usize = 64;
/// An expired quirk is forgotten if no request has been able to test it for this long.
const LONGEST_UNTESTED: SignedDuration = SignedDuration::from_hours(24 * 30);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointQuirks {
    pub model: String,
    pub quirks: Vec<Quirk>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quirk {
    pub change: Change,
    pub(super) cause: Cause,
    pub refusal: Refusal,
    /// The first request after this time that has the field goes with it, as a test.
    pub expires_at: Timestamp,
    renewals: u32,
}

impl EndpointQuirks {
    pub(super) fn expired(&self, now: Timestamp) -> impl Iterator<Item = &Change> {
        self.quirks.iter().filter(move |quirk| quirk.expires_at <= now).map(|quirk| &quirk.change)
    }

    /// Records that the `changes` are needed still.
    pub(super) fn renew(&mut self, changes: &[Change], now: Timestamp) {
        for quirk in self.quirks.iter_mut().filter(|quirk| changes.contains(&quirk.change)) {
            quirk.renewals += 1;
            quirk.expires_at = expiry(quirk.renewals, now).unwrap_or(Timestamp::MAX);
        }
    }

    /// Lets those quirks expire that rest on a guess and have been renewed.
    pub(super) fn test_renewed_again(&mut self, now: Timestamp) {
        for quirk in self.quirks.iter_mut().filter(|quirk| quirk.cause != Cause::KnownWording && quirk.renewals > 0) {
            quirk.expires_at = quirk.expires_at.min(now);
        }
    }

    /// Takes over the changes to fields and schemas that a thread has seen to be needed. If size may explain that,
    /// it takes only those that an error in a known wording called for.
    pub(super) fn take_from(&mut self, memory: &mut ThreadMemory, may_be_size: bool, model: &str, now: Timestamp) {
        let needed = memory.changes.extract_if(.., |entry| {
            let is_certain = entry.evidence == Evidence::Needed && (entry.cause == Cause::KnownWording || !may_be_size);
            is_certain && entry.change.holds_for_endpoint()
        });
        for entry in needed {
            model.clone_into(&mut self.model);
            self.quirks.retain(|quirk| {
                quirk.change != entry.change && now.duration_since(quirk.expires_at) < LONGEST_UNTESTED
            });
            self.quirks.push(Quirk {
                change: entry.change,
                cause: entry.cause,
                refusal: memory.refusal.clone().unwrap_or_default(),
                expires_at: entry.expires_at.unwrap_or(Timestamp::MAX),
                renewals: entry.renewals,
            });
        }
        self.quirks.drain(..self.quirks.len().saturating_sub(MAX_QUIRKS));
    }
}
