//! The writes that are waiting for the writer task.
//!
//! The backlog is nearly empty unless the database is unavailable. Each of its queues has a cap.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{LedgerEntry, LedgerQuery, LedgerView, LedgerWrite, with_fact};
use ferrodex_core::digest::Digest;
use ferrodex_core::health::{HealthKey, HealthUpdate};
use ferrodex_core::log::record::LogRecord;
use tokio::time::Instant;

use super::ledger::{document_bytes, reasoning_bytes};
use crate::tables::ledger::KeyedLedgerWrite;

/// Beyond this, the oldest ledger writes are dropped and counted.
const MAX_LEDGER_BYTES: usize = 16 << 20;
/// Beyond this, a deferred write for another key is dropped.
const MAX_DEFERRED_WRITES: usize = 512;
/// Beyond this, the oldest log records are dropped and counted.
const MAX_RECORDS: usize = 10_000;
/// Beyond this, new health updates are dropped.
const MAX_HEALTH_UPDATES: usize = 1024;
/// Beyond this, a used key is not noted. It is noted when it is next read from the database.
const MAX_USED_KEYS: usize = 1 << 16;

/// How long a record stays in the journal, so that others can share its transaction.
const JOURNAL_DELAY: Duration = Duration::from_millis(250);
/// This many records in the journal are collected at once.
const JOURNAL_BATCH_SIZE: usize = 128;

/// The number of an item in a queue. The first item since the process started has number 1.
pub(crate) type QueuePosition = u64;

/// A position in each of the two queues that a caller can wait for.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueuePositions {
    pub(crate) ledger: QueuePosition,
    pub(crate) log: QueuePosition,
}

/// Everything that has been accepted for writing and is not yet in the database.
#[derive(Default)]
pub(crate) struct Backlog {
    ledger_writes: VecDeque<(QueuePosition, Arc<KeyedLedgerWrite>)>,
    ledger_bytes: usize,
    /// The writes that are saved with the next log records, from here or from the journal, by their first key. A later one replaces an earlier one.
    deferred_writes: BTreeMap<Digest, Arc<KeyedLedgerWrite>>,
    /// The keys of the deferred writes that are not in the journal.
    unjournaled_keys: BTreeSet<Digest>,
    records: VecDeque<LogRecord>,
    /// How many records this store has put in the journal, and has not collected.
    pub(crate) journal_count: usize,
    /// When they are to be collected.
    pub(crate) journal_due: Option<Instant>,
    /// The position of the newest item that was pushed to each queue.
    pub(crate) last_queued: QueuePositions,
    pub(crate) health_updates: BTreeMap<HealthKey, HealthUpdate>,
    /// Ledger keys that a turn has read, and whose stored time of last use is out of date.
    pub(crate) used_keys: HashSet<Digest>,
    pub(crate) dropped_entries: u64,
    pub(crate) dropped_records: u64,
}

impl Backlog {
    pub(crate) fn push_ledger_write(&mut self, write: KeyedLedgerWrite) -> QueuePosition {
        let bytes = bytes_in(&write.entries);
        while self.ledger_bytes + bytes > MAX_LEDGER_BYTES {
            let Some(oldest) = self.pop_ledger_write() else { break };
            self.count_dropped(&oldest.entries);
        }
        self.last_queued.ledger += 1;
        self.ledger_bytes += bytes;
        self.ledger_writes.push_back((self.last_queued.ledger, Arc::new(write)));
        self.last_queued.ledger
    }

    /// Returns all unsaved ledger writes, oldest first, and the position of the last one.
    ///
    /// They stay in the backlog until [`Self::remove_ledger_writes`], so that lookups still find them.
    pub(crate) fn ledger_writes(&self) -> (Vec<Arc<KeyedLedgerWrite>>, QueuePosition) {
        let writes = self.ledger_writes.iter().map(|(_, write)| Arc::clone(write)).collect();
        (writes, self.last_queued.ledger)
    }

    /// Removes the ledger writes up to and including `last_saved`.
    pub(crate) fn remove_ledger_writes(&mut self, last_saved: QueuePosition) {
        while self.ledger_writes.front().is_some_and(|(position, _)| *position <= last_saved) {
            self.pop_ledger_write();
        }
    }

    fn pop_ledger_write(&mut self) -> Option<Arc<KeyedLedgerWrite>> {
        let (_, write) = self.ledger_writes.pop_front()?;
        self.ledger_bytes -= bytes_in(&write.entries);
        Some(write)
    }

    pub(crate) fn push_deferred_write(&mut self, write: KeyedLedgerWrite) {
        let Some(key) = write.entries.facts.first().map(|entry| entry.key) else { return };
        if self.deferred_writes.len() < MAX_DEFERRED_WRITES || self.deferred_writes.contains_key(&key) {
            self.deferred_writes.insert(key, Arc::new(write));
            self.unjournaled_keys.insert(key);
        }
    }

    /// Returns the deferred writes to put in the journal with the next record, or `None` if the journal is full.
    pub(crate) fn writes_for_journal(&self) -> Option<Vec<Arc<KeyedLedgerWrite>>> {
        let writes = self.unjournaled_keys.iter().filter_map(|key| self.deferred_writes.get(key)).cloned();
        (self.journal_count < MAX_RECORDS).then(|| writes.collect())
    }

    /// The deferred writes that collecting the journal saves.
    pub(crate) fn journaled_writes(&self) -> Vec<Arc<KeyedLedgerWrite>> {
        let journaled = self.deferred_writes.iter().filter(|(key, _)| !self.unjournaled_keys.contains(key));
        journaled.map(|(_, write)| Arc::clone(write)).collect()
    }

    /// Counts a record that has been put in the journal with `writes`. Returns whether that has changed when the journal is due.
    pub(crate) fn note_journal_record(&mut self, writes: &[Arc<KeyedLedgerWrite>]) -> bool {
        let is_journaled = |key: &Digest| {
            self.deferred_writes.get(key).is_some_and(|latest| writes.iter().any(|write| Arc::ptr_eq(write, latest)))
        };
        self.unjournaled_keys.retain(|key| !is_journaled(key));
        self.journal_count += 1;
        let delay = match self.journal_due {
            None => JOURNAL_DELAY,
            Some(_) if self.journal_count == JOURNAL_BATCH_SIZE => Duration::ZERO,
            Some(_) => return false,
        };
        self.journal_due = Some(Instant::now() + delay);
        true
    }

    /// Notes that the oldest `count` records of the journal have been collected.
    pub(crate) fn note_journal_collected(&mut self, count: usize) {
        self.journal_count -= count;
        let delay = if self.journal_count < JOURNAL_BATCH_SIZE { JOURNAL_DELAY } else { Duration::ZERO };
        self.journal_due = (self.journal_count > 0).then(|| Instant::now() + delay);
    }

    /// They stay in the backlog until [`Self::remove_deferred_writes`], so that lookups still find them.
    pub(crate) fn deferred_writes(&self) -> Vec<Arc<KeyedLedgerWrite>> {
        self.deferred_writes.values().cloned().collect()
    }

    /// Removes those of the `saved` writes that have not been replaced since.
    pub(crate) fn remove_deferred_writes(&mut self, saved: &[Arc<KeyedLedgerWrite>]) {
        let saved: HashSet<*const KeyedLedgerWrite> = saved.iter().map(Arc::as_ptr).collect();
        self.deferred_writes.retain(|_, write| !saved.contains(&Arc::as_ptr(write)));
        self.unjournaled_keys.retain(|key| self.deferred_writes.contains_key(key));
    }

    /// Adds the unsaved entries that `query` asks for to `view`.
    pub(crate) fn add_unsaved_entries(&self, query: &LedgerQuery, view: &mut LedgerView) {
        if self.ledger_writes.is_empty() && self.deferred_writes.is_empty() {
            return;
        }
        let wanted: HashSet<&Digest> = query.values.iter().chain(&query.reasoning).collect();
        for write in self.ledger_writes.iter().map(|(_, write)| write).chain(self.deferred_writes.values()) {
            for LedgerEntry { key, fact, .. } in write.entries.facts.iter().filter(|entry| wanted.contains(&entry.key))
            {
                view.facts.insert(*key, with_fact(view.facts(key), fact));
            }
            view.reasoning.extend(write.entries.reasoning.iter().filter(|(key, _)| wanted.contains(key)).cloned());
        }
    }

    pub(crate) fn note_used_keys(&mut self, keys: impl IntoIterator<Item = Digest>) {
        let room = MAX_USED_KEYS.saturating_sub(self.used_keys.len());
        self.used_keys.extend(keys.into_iter().take(room));
    }

    pub(crate) fn push_health_updates(&mut self, updates: Vec<HealthUpdate>) {
        let room = MAX_HEALTH_UPDATES.saturating_sub(self.health_updates.len());
        for update in updates.into_iter().take(room) {
            // Two workers may publish their updates in another order than they made them.
            if self.health_updates.get(&update.topic).is_none_or(|queued| queued.changed_at <= update.changed_at) {
                self.health_updates.insert(update.topic, update);
            }
        }
    }

    pub(crate) fn push_record(&mut self, record: LogRecord) {
        self.last_queued.log += 1;
        self.records.push_back(record);
        self.drop_excess_records();
    }

    /// Removes up to `limit` of the oldest records. Returns them with the position of the last one.
    pub(crate) fn take_records(&mut self, limit: usize) -> (Vec<LogRecord>, QueuePosition) {
        let records = self.records.drain(..limit.min(self.records.len())).collect();
        (records, self.last_queued.log - self.records.len() as u64)
    }

    /// Puts records that could not be written back at the front of the queue.
    pub(crate) fn return_records(&mut self, records: Vec<LogRecord>) {
        for record in records.into_iter().rev() {
            self.records.push_front(record);
        }
        self.drop_excess_records();
    }

    /// Counts the entries of a write that will never be saved.
    pub(crate) fn count_dropped(&mut self, write: &LedgerWrite) {
        self.dropped_entries += entries_in(write) as u64;
    }

    fn drop_excess_records(&mut self) {
        let excess = self.records.len().saturating_sub(MAX_RECORDS);
        self.records.drain(..excess);
        self.dropped_records += excess as u64;
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.ledger_writes.iter().map(|(_, write)| entries_in(&write.entries)).sum()
    }

    pub(crate) fn record_count(&self) -> usize {
        self.records.len()
    }
}

fn entries_in(write: &LedgerWrite) -> usize {
    write.facts.len() + write.reasoning.len()
}

/// Estimates how much memory `write` takes.
fn bytes_in(write: &LedgerWrite) -> usize {
    let reasoning: usize = write.reasoning.iter().map(|(_, reasoning)| reasoning_bytes(reasoning)).sum();
    let documents: usize = write.facts.iter().map(|entry| document_bytes(&entry.fact)).sum();
    size_of::<LedgerWrite>() + documents + write.thread.len() + size_of_val(write.facts.as_slice()) + reasoning
}
