//! The cache of ledger entries. It also remembers which keys have no entry.
//!
//! Each cached answer carries the epoch in which it was read, and only answers of the current epoch are trusted. Older
//! answers are kept anyway, because they are the best that we have while the database is unavailable. When the cache is
//! full, it evicts the least used answers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    Fact, LedgerEntry, LedgerQuery, LedgerView, LedgerWrite, StoredReasoning, with_fact,
};
use ferrodex_core::digest::Digest;
use jiff::Timestamp;
use quick_cache::{Weighter, unsync};

use crate::db::change_file::ChangeStamp;
use crate::db::columns::millis_before;
use crate::revision::Revision;

/// What one cached key takes, apart from any document under it.
const FACT_KEY_BYTES: usize = 256;
const MAX_FACT_BYTES: u64 = 16 << 20;
const MAX_REASONING_BYTES: u64 = 8 << 20;
const MAX_INTERNED_LISTS: usize = 16;

/// An entry's time of last use advances only when it is read from the database. Epochs therefore end after this long,
/// or an entry that was always served from the cache would be pruned as unused.
const MAX_EPOCH_AGE: Duration = Duration::from_hours(1);

/// A period in which no other process is known to have changed the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// An epoch that is never current, for an answer that may be only a part of what the database has.
const ALWAYS_STALE: Epoch = Epoch(0);

struct CachedAnswer<T> {
    /// `None` means that the database has nothing under the key.
    value: Option<T>,
    epoch: Epoch,
    /// With PostgreSQL, the revision at which the answer was read, if that covers it.
    revision: Option<Revision>,
}

/// Weighs cached facts by their size in memory.
struct FactsWeighter;

impl Weighter<Digest, CachedAnswer<Arc<[Fact]>>> for FactsWeighter {
    fn weight(&self, _: &Digest, answer: &CachedAnswer<Arc<[Fact]>>) -> u64 {
        let facts = answer.value.as_deref().unwrap_or_default();
        (FACT_KEY_BYTES + facts.iter().map(document_bytes).sum::<usize>()) as u64
    }
}

pub(super) fn document_bytes(fact: &Fact) -> usize {
    if let Fact::Document(_, body) = fact { body.len() } else { 0 }
}

/// Weighs cached reasoning by its size in memory.
struct ReasoningWeighter;

impl Weighter<Digest, CachedAnswer<Arc<StoredReasoning>>> for ReasoningWeighter {
    fn weight(&self, _: &Digest, answer: &CachedAnswer<Arc<StoredReasoning>>) -> u64 {
        const ENTRY_OVERHEAD: usize = 256;
        (ENTRY_OVERHEAD + answer.value.as_deref().map_or(0, reasoning_bytes)) as u64
    }
}

/// Estimates how much memory `reasoning` takes.
pub(super) fn reasoning_bytes(reasoning: &StoredReasoning) -> usize {
    const SIGNATURE_OVERHEAD: usize = 128;
    let blocks = reasoning.blocks.iter().chain(&reasoning.message_blocks);
    let text_bytes: usize = blocks.clone().filter_map(|block| block.sealed_text.as_ref()).map(String::len).sum();
    let signatures = blocks.map(|block| &block.signature).chain(&reasoning.signature);
    let sizes = signatures.map(|signature| SIGNATURE_OVERHEAD + signature.value.as_ref().map_or(0, String::len));
    size_of::<StoredReasoning>() + text_bytes + sizes.sum::<usize>()
}

/// What the cache knows about a query.
pub(crate) struct CacheLookup {
    /// Every cached entry that the query asks for, stale or not.
    pub(crate) view: LedgerView,
    /// The keys that must be read from the database, because their answers are missing or stale.
    pub(crate) misses: LedgerQuery,
}

/// The ledger entries that this process has read or written recently.
pub(crate) struct LedgerCache {
    facts: unsync::Cache<Digest, CachedAnswer<Arc<[Fact]>>, FactsWeighter>,
    reasoning: unsync::Cache<Digest, CachedAnswer<Arc<StoredReasoning>>, ReasoningWeighter>,
    /// Recent lists of facts. Most keys have the same facts as some other key, so they share one allocation.
    interned_lists: VecDeque<Arc<[Fact]>>,
    epoch: Epoch,
    epoch_began: Timestamp,
    /// The stamp of the change file that the current epoch is valid for.
    ///
    /// It is `None` with PostgreSQL, where replicas do not announce changes. The answers that can be trusted then
    /// are facts that a [`Revision`] covers, and reasoning that was found, because stored reasoning never changes.
    stamp: Option<ChangeStamp>,
}

impl LedgerCache {
    pub(crate) fn new(stamp: Option<ChangeStamp>, now: Timestamp) -> Self {
        Self {
            facts: unsync::Cache::with_weighter(MAX_FACT_BYTES, FactsWeighter),
            reasoning: unsync::Cache::with_weighter(MAX_REASONING_BYTES, ReasoningWeighter),
            interned_lists: VecDeque::new(),
            epoch: Epoch(1),
            epoch_began: now,
            stamp,
        }
    }

    /// Returns the current epoch. A new one begins first if another process has written, or if the epoch is too old.
    pub(crate) fn refresh_epoch(&mut self, stamp: Option<ChangeStamp>, now: Timestamp) -> Epoch {
        if stamp != self.stamp || self.epoch_began.as_millisecond() < millis_before(now, MAX_EPOCH_AGE) {
            self.stamp = stamp;
            self.epoch_began = now;
            self.mark_all_stale();
        }
        self.epoch
    }

    /// Accepts the stamp that this process's own write produced, so that the write does not end the epoch. The stamp
    /// is ignored if another process has also written.
    pub(crate) fn note_own_change(&mut self, stamp: ChangeStamp) {
        if self.stamp.is_some_and(|earlier| stamp.directly_follows(earlier)) {
            self.stamp = Some(stamp);
        }
    }

    pub(crate) fn mark_all_stale(&mut self) {
        self.epoch.0 += 1;
    }

    /// The revision that was last seen under `key`.
    pub(crate) fn revision(&self, key: &Digest) -> Option<Revision> {
        Some(Revision::of(self.facts.get(key)?.value.as_deref().unwrap_or_default()))
    }

    /// With a `revision`, the answer holds only if the database turns out to have that revision too.
    pub(crate) fn lookup(&self, query: &LedgerQuery, revision: Option<Revision>) -> CacheLookup {
        let changes_are_announced = self.stamp.is_some();
        let mut view = LedgerView::default();
        let mut misses = LedgerQuery::default();
        view.facts.reserve(query.values.len());
        for key in query.values.iter().chain(&query.marks) {
            let Some(answer) = self.facts.get(key) else {
                misses.values.push(*key);
                continue;
            };
            if let Some(facts) = &answer.value {
                view.facts.insert(*key, Arc::clone(facts));
            }
            let is_covered = revision.is_some() && answer.revision == revision;
            if answer.epoch != self.epoch || !(changes_are_announced || is_covered) {
                misses.values.push(*key);
            }
        }
        for key in &query.reasoning {
            let Some(answer) = self.reasoning.get(key) else {
                misses.reasoning.push(*key);
                continue;
            };
            if let Some(reasoning) = &answer.value {
                view.reasoning.insert(*key, Arc::clone(reasoning));
            }
            let may_have_been_added = answer.value.is_none() && !changes_are_announced;
            if answer.epoch != self.epoch || may_have_been_added {
                misses.reasoning.push(*key);
            }
        }
        CacheLookup { view, misses }
    }

    /// Caches the complete answer to `query`, from a database read that began in `epoch` and saw `revision`.
    pub(crate) fn fill(&mut self, query: &LedgerQuery, found: &LedgerView, epoch: Epoch, revision: Option<Revision>) {
        for key in &query.values {
            let value = found.facts.get(key).map(|facts| self.intern(Arc::clone(facts)));
            let revision = revision.filter(|_| value.as_deref().is_some_and(Revision::covers));
            self.facts.insert(*key, CachedAnswer { value, epoch, revision });
        }
        for key in &query.reasoning {
            self.reasoning
                .insert(*key, CachedAnswer { value: found.reasoning.get(key).cloned(), epoch, revision: None });
        }
    }

    /// Adds entries that this process is about to write.
    pub(crate) fn apply(&mut self, write: &LedgerWrite) {
        for LedgerEntry { key, fact, .. } in &write.facts {
            let (older_facts, epoch) = match self.facts.peek(key) {
                Some(answer) => (answer.value.as_deref(), answer.epoch),
                // A value that was just issued can have no older facts, so the next turn need not read it.
                None if matches!(fact, Fact::Issued(_)) => (None, self.epoch),
                None => (None, ALWAYS_STALE),
            };
            let facts = with_fact(older_facts.unwrap_or_default(), fact);
            let value = Some(self.intern(facts));
            self.facts.insert(*key, CachedAnswer { value, epoch, revision: None });
        }
        for (key, reasoning) in &write.reasoning {
            self.reasoning
                .insert(*key, CachedAnswer { value: Some(Arc::clone(reasoning)), epoch: self.epoch, revision: None });
        }
    }

    /// Returns a recent list that equals `facts`, or else `facts` itself.
    fn intern(&mut self, facts: Arc<[Fact]>) -> Arc<[Fact]> {
        if facts.iter().any(|fact| matches!(fact, Fact::Document(..))) {
            return facts;
        }
        if let Some(equal) = self.interned_lists.iter().find(|list| **list == facts) {
            return Arc::clone(equal);
        }
        self.interned_lists.truncate(MAX_INTERNED_LISTS - 1);
        self.interned_lists.push_front(Arc::clone(&facts));
        facts
    }
}
