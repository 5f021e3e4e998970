//! The issued client keys in memory, so that checking a key runs no SQL and works while the database is unavailable.

use std::collections::HashMap;
use std::sync::Arc;

use ferrodex_core::access::{KeyPolicy, KeyUsage};
use ferrodex_core::digest::Digest;
use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;

use crate::tables::keys::KeyRevision;

/// The policy and the usage of each client key. Each map has at most one entry for each key that an operator has made.
#[derive(Default)]
pub(crate) struct KeyCache {
    /// The policies by the hash of the key.
    policies: HashMap<Digest, Arc<KeyPolicy>>,
    /// The last revision that was read, or `None` before the first read.
    revision: Option<i64>,
    /// The revisions that were read are those of another database.
    is_stale: bool,
    /// The usage by the name of the key.
    usage: HashMap<String, TrackedUsage>,
}

/// The usage that was last read from the database, plus what this process has counted since.
#[derive(Default)]
struct TrackedUsage {
    usage: KeyUsage,
    updated_at: Timestamp,
}

/// What the database returned when a request was counted against a key.
pub(crate) enum UsageReading {
    Current(KeyUsage),
    /// The database can be read but not written, so the figures may lack what was spent through this process.
    PossiblyBehind(KeyUsage),
    Unavailable,
}

impl KeyCache {
    /// Whether any key was ever issued. Returns `None` until the keys have been read once.
    pub(crate) fn has_keys(&self) -> Option<bool> {
        // Revisions are numbered from 1. Unreadable keys count too, or a gateway could become open to everyone.
        self.revision.map(|revision| revision > 0)
    }

    pub(crate) fn policy(&self, hash: &Digest) -> Option<Arc<KeyPolicy>> {
        self.policies.get(hash).cloned()
    }

    /// Returns the last revision that was read, or 0 if all keys must be read.
    pub(crate) fn revision(&self) -> i64 {
        self.revision.filter(|_| !self.is_stale).unwrap_or(0)
    }

    /// Makes the next read replace all the policies.
    pub(crate) fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Applies `revisions`, which must be all that the database has from number `first` on. If `first` is 0, they
    /// replace all the cached policies.
    pub(crate) fn apply_revisions(&mut self, first: i64, revisions: Vec<KeyRevision>) {
        if first == 0 {
            self.policies.clear();
            self.is_stale = false;
        }
        self.revision = Some(revisions.last().map_or(first, |last| last.number));
        for revision in revisions {
            let Some(hash) = revision.hash else { continue };
            match revision.policy {
                Some(policy) => self.policies.insert(hash, Arc::new(policy)),
                None => self.policies.remove(&hash),
            };
        }
    }

    /// Counts one request of the key with this name, and returns the best known usage of the key.
    pub(crate) fn count_request(&mut self, name: &str, reading: UsageReading, now: Timestamp) -> KeyUsage {
        let tracked = self.usage.entry(name.to_owned()).or_default();
        tracked.usage.count_offline(tracked.updated_at, now);
        tracked.updated_at = now;
        match reading {
            UsageReading::Current(stored) => tracked.usage = stored,
            UsageReading::PossiblyBehind(mut stored) => {
                if tracked.usage.spent.spent_this_month > stored.spent.spent_this_month {
                    stored.spent = tracked.usage.spent;
                }
                tracked.usage = stored;
            }
            UsageReading::Unavailable => {}
        }
        tracked.usage
    }

    /// Adds the cost of a finished request to its key, so that a budget holds while the database is unavailable.
    pub(crate) fn add_cost(&mut self, record: &LogRecord) {
        if let Some(name) = &record.client_key
            && let Some(cost) = record.cost
            && let Some(tracked) = self.usage.get_mut(name)
        {
            tracked.usage.spent.spent_today += cost;
            tracked.usage.spent.spent_this_month += cost;
        }
    }
}
