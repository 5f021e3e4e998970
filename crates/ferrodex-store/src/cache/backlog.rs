//! What waits to be written. It is nearly empty unless the database is away; past a cap, the oldest part is dropped.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use ferrodex_core::custody::ledger::{Digest, LedgerEntry, LedgerQuery, LedgerView, LedgerWrite, with_fact};
use ferrodex_core::health::{HealthKey, HealthUpdate};
use ferrodex_core::log::record::LogRecord;

use crate::cache::ledger::trail_bytes;

const MAX_LEDGER_BYTES: usize = 16 << 20;
const MAX_RECORDS: usize = 10_000;
const MAX_NEWS: usize = 1024;
/// A key that does not fit is noted again at a later read.
const MAX_USED_KEYS: usize = 1 << 16;

/// A place in a queue, counted from the start of the process.
pub(crate) type Ticket = u64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Tickets {
    pub(crate) entries: Ticket,
    pub(crate) records: Ticket,
}

#[derive(Default)]
pub(crate) struct Backlog {
    ledger: VecDeque<(Ticket, Arc<LedgerWrite>)>,
    ledger_bytes: usize,
    records: VecDeque<LogRecord>,
    /// The last of each queue.
    pub(crate) issued: Tickets,
    pub(crate) news: BTreeMap<HealthKey, HealthUpdate>,
    /// Keys that were read, and whose time of last use is out of date.
    pub(crate) used: HashSet<Digest>,
    pub(crate) dropped_entries: u64,
    pub(crate) dropped_records: u64,
}

impl Backlog {
    pub(crate) fn push_entries(&mut self, entries: LedgerWrite) -> Ticket {
        let bytes = bytes(&entries);
        while self.ledger_bytes + bytes > MAX_LEDGER_BYTES
            && let Some(oldest) = self.pop_entries()
        {
            self.dropped_entries += count(&oldest) as u64;
        }
        self.issued.entries += 1;
        self.ledger_bytes += bytes;
        self.ledger.push_back((self.issued.entries, Arc::new(entries)));
        self.issued.entries
    }

    /// All unsaved entries, oldest first, and the ticket of the last. They stay until [`Self::saved`].
    pub(crate) fn entries(&self) -> (Vec<Arc<LedgerWrite>>, Ticket) {
        (self.ledger.iter().map(|(_, entries)| Arc::clone(entries)).collect(), self.issued.entries)
    }

    pub(crate) fn saved(&mut self, through: Ticket) {
        while self.ledger.front().is_some_and(|(ticket, _)| *ticket <= through) {
            self.pop_entries();
        }
    }

    fn pop_entries(&mut self) -> Option<Arc<LedgerWrite>> {
        let (_, entries) = self.ledger.pop_front()?;
        self.ledger_bytes -= bytes(&entries);
        Some(entries)
    }

    /// Adds to `known` what is not saved yet of the keys that were `asked` for.
    pub(crate) fn overlay(&self, asked: &LedgerQuery, known: &mut LedgerView) {
        if self.ledger.is_empty() {
            return;
        }
        let asked: HashSet<&Digest> = asked.values.iter().chain(&asked.reasoning).collect();
        for (_, entries) in &self.ledger {
            for LedgerEntry { key, fact, .. } in entries.facts.iter().filter(|entry| asked.contains(&entry.key)) {
                known.facts.insert(*key, with_fact(known.facts(key), fact));
            }
            known.reasoning.extend(entries.reasoning.iter().filter(|(key, _)| asked.contains(key)).cloned());
        }
    }

    pub(crate) fn note_used(&mut self, keys: Vec<Digest>) {
        self.used.extend(keys.into_iter().take(MAX_USED_KEYS.saturating_sub(self.used.len())));
    }

    pub(crate) fn push_record(&mut self, record: LogRecord) {
        self.issued.records += 1;
        self.records.push_back(record);
        self.trim_records();
    }

    pub(crate) fn push_news(&mut self, news: Vec<HealthUpdate>) {
        let room = MAX_NEWS.saturating_sub(self.news.len());
        self.news.extend(news.into_iter().take(room).map(|news| (news.topic, news)));
    }

    /// The oldest records, and the ticket of the last of them.
    pub(crate) fn take_records(&mut self, most: usize) -> (Vec<LogRecord>, Ticket) {
        let records = self.records.drain(..most.min(self.records.len())).collect();
        (records, self.issued.records - self.records.len() as u64)
    }

    /// Puts back records that were taken and could not be written.
    pub(crate) fn return_records(&mut self, records: Vec<LogRecord>) {
        records.into_iter().rev().for_each(|record| self.records.push_front(record));
        self.trim_records();
    }

    fn trim_records(&mut self) {
        let excess = self.records.len().saturating_sub(MAX_RECORDS);
        self.records.drain(..excess);
        self.dropped_records += excess as u64;
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.ledger.iter().map(|(_, entries)| count(entries)).sum()
    }

    pub(crate) fn record_count(&self) -> usize {
        self.records.len()
    }
}

fn count(entries: &LedgerWrite) -> usize {
    entries.facts.len() + entries.reasoning.len()
}

fn bytes(entries: &LedgerWrite) -> usize {
    let trails: usize = entries.reasoning.iter().map(|(_, trail)| trail_bytes(trail)).sum();
    size_of::<LedgerWrite>() + entries.thread.len() + size_of_val(entries.facts.as_slice()) + trails
}
