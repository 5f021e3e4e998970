//! The issued client keys in memory, so that admitting a request runs no SQL and goes on while the database is away.

use std::collections::HashMap;
use std::sync::Arc;

use ferrodex_core::access::{KeyPolicy, KeyUsage};
use ferrodex_core::custody::ledger::Digest;
use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;

use crate::tables::keys::Revision;

/// Each table has at most one entry for each key that an operator has issued.
#[derive(Default)]
pub(crate) struct Keyring {
    grants: HashMap<Digest, Arc<KeyPolicy>>,
    /// The last revision that was read, or `None` before the first read.
    revision: Option<i64>,
    /// By name: the last reading and its time, with what was used here since.
    meters: HashMap<String, (Timestamp, KeyUsage)>,
}

impl Keyring {
    /// Whether any key was ever issued. `None` if the database has not said yet.
    pub(crate) fn has_keys(&self) -> Option<bool> {
        self.revision.map(|_| !self.grants.is_empty())
    }

    pub(crate) fn grant(&self, hash: &Digest) -> Option<Arc<KeyPolicy>> {
        self.grants.get(hash).cloned()
    }

    pub(crate) fn revision(&self) -> i64 {
        self.revision.unwrap_or(0)
    }

    /// `revisions` are all that there are from `first` on. From 0, they replace what was known.
    pub(crate) fn learn(&mut self, first: i64, revisions: Vec<Revision>) {
        if first == 0 {
            self.grants.clear();
        }
        self.revision = Some(revisions.last().map_or(first, |last| last.number));
        self.grants.extend(revisions.into_iter().map(|it| (it.hash, Arc::new(it.grant))));
    }

    /// Keeps a reading, or with none counts the request here. One that `is_behind` may lack what was spent here.
    pub(crate) fn meter(&mut self, name: &str, reading: Option<KeyUsage>, is_behind: bool, now: Timestamp) -> KeyUsage {
        let (read_at, meter) = self.meters.entry(name.to_owned()).or_default();
        meter.tick(*read_at, now);
        if let Some(reading) = reading {
            let knows_more = is_behind && meter.spent.spent_this_month > reading.spent.spent_this_month;
            *meter = KeyUsage { spent: if knows_more { meter.spent } else { reading.spent }, ..reading };
        }
        *read_at = now;
        *meter
    }

    pub(crate) fn charge(&mut self, record: &LogRecord) {
        let meter = record.client_key.as_ref().and_then(|name| self.meters.get_mut(name));
        if let Some(((_, KeyUsage { spent, .. }), cost)) = meter.zip(record.cost) {
            spent.spent_today += cost;
            spent.spent_this_month += cost;
        }
    }
}
