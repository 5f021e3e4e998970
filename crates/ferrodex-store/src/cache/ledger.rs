//! The part of the ledger that is in memory, with what is known to be absent.
//!
//! Each answer carries the epoch in which it was read. A new epoch makes them all stale but keeps them, since a stale
//! answer is the best there is while the database is away. Past the caps, the least used answers go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    Digest, Fact, LedgerEntry, LedgerQuery, LedgerView, LedgerWrite, StoredReasoning, with_fact,
};
use jiff::Timestamp;
use quick_cache::{Weighter, unsync};

use crate::db::before;
use crate::db::change_file::Sighting;

const MAX_KEYS: usize = 1 << 15;
const MAX_TRAIL_BYTES: u64 = 8 << 20;
const MAX_SHARED: usize = 16;

/// Entries are noted as used when they are read from the database, so those in use must be read now and then.
const MAX_EPOCH: Duration = Duration::from_hours(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

/// For an answer that may be only a part of what the database has.
const NEVER: Epoch = Epoch(0);

struct Answer<T> {
    value: Option<T>,
    epoch: Epoch,
}

struct TrailBytes;

impl Weighter<Digest, Answer<Arc<StoredReasoning>>> for TrailBytes {
    fn weight(&self, _: &Digest, answer: &Answer<Arc<StoredReasoning>>) -> u64 {
        (256 + answer.value.as_deref().map_or(0, trail_bytes)) as u64
    }
}

/// About how much memory a trail takes.
pub(crate) fn trail_bytes(trail: &StoredReasoning) -> usize {
    let seals = trail.blocks.iter().map(|thought| &thought.signature).chain(&trail.signature);
    size_of::<StoredReasoning>() + seals.map(|seal| 128 + seal.value.as_ref().map_or(0, String::len)).sum::<usize>()
}

pub(crate) struct Cache {
    facts: unsync::Cache<Digest, Answer<Arc<[Fact]>>>,
    trails: unsync::Cache<Digest, Answer<Arc<StoredReasoning>>, TrailBytes>,
    /// Nearly all values have the same facts as some other, so they share one list.
    shared: VecDeque<Arc<[Fact]>>,
    epoch: Epoch,
    epoch_began: Timestamp,
    /// `None` among replicas, which signal nothing. Then only a trail that was found stays true.
    beacon: Option<Sighting>,
}

impl Cache {
    pub(crate) fn new(beacon: Option<Sighting>, now: Timestamp) -> Self {
        Self {
            facts: unsync::Cache::new(MAX_KEYS),
            trails: unsync::Cache::with_weighter(MAX_TRAIL_BYTES, TrailBytes),
            shared: VecDeque::new(),
            epoch: Epoch(1),
            epoch_began: now,
            beacon,
        }
    }

    /// Begins a new epoch if another process has written, or the old one has had its time.
    pub(crate) fn observe(&mut self, beacon: Option<Sighting>, now: Timestamp) -> Epoch {
        if beacon != self.beacon || self.epoch_began.as_millisecond() < before(now, MAX_EPOCH) {
            (self.beacon, self.epoch_began) = (beacon, now);
            self.expire();
        }
        self.epoch
    }

    /// Takes note of this process's own signal, unless another's came with it.
    pub(crate) fn signalled(&mut self, beacon: Sighting) {
        if self.beacon.is_some_and(|earlier| beacon.follows(earlier)) {
            self.beacon = Some(beacon);
        }
    }

    pub(crate) fn expire(&mut self) {
        self.epoch.0 += 1;
    }

    /// What memory has for `query`, stale or not, and the keys for which the database may know better.
    pub(crate) fn answer(&self, query: &LedgerQuery) -> (LedgerView, LedgerQuery) {
        let (mut known, mut doubtful) = (LedgerView::default(), LedgerQuery::default());
        let is_told = self.beacon.is_some();
        known.facts.reserve(query.values.len());
        for key in query.values.iter().chain(&query.marks) {
            let answer = self.facts.get(key);
            known.facts.extend(answer.and_then(|answer| Some((*key, answer.value.clone()?))));
            let holds = is_told && answer.is_some_and(|answer| answer.epoch == self.epoch);
            doubtful.values.extend((!holds).then_some(key));
        }
        for key in &query.reasoning {
            let answer = self.trails.get(key);
            known.reasoning.extend(answer.and_then(|answer| Some((*key, answer.value.clone()?))));
            let holds = answer.is_some_and(|answer| answer.epoch == self.epoch && (is_told || answer.value.is_some()));
            doubtful.reasoning.extend((!holds).then_some(key));
        }
        (known, doubtful)
    }

    /// Keeps the whole answer to `asked`, from a read that began in `epoch`.
    pub(crate) fn fill(&mut self, asked: &LedgerQuery, found: &LedgerView, epoch: Epoch) {
        for key in &asked.values {
            let value = found.facts.get(key).map(|facts| self.share(Arc::clone(facts)));
            self.facts.insert(*key, Answer { value, epoch });
        }
        for key in &asked.reasoning {
            self.trails.insert(*key, Answer { value: found.reasoning.get(key).cloned(), epoch });
        }
    }

    pub(crate) fn learn(&mut self, entries: &LedgerWrite) {
        for LedgerEntry { key, fact, .. } in &entries.facts {
            let (older, epoch) = match self.facts.peek(key) {
                Some(answer) => (answer.value.as_deref(), answer.epoch),
                // A value that has only now been issued has no past, so the next turn need not ask for it.
                None if matches!(fact, Fact::Issued(_)) => (None, self.epoch),
                None => (None, NEVER),
            };
            let facts = with_fact(older.unwrap_or_default(), fact);
            let value = Some(self.share(facts));
            self.facts.insert(*key, Answer { value, epoch });
        }
        for (key, trail) in &entries.reasoning {
            self.trails.insert(*key, Answer { value: Some(Arc::clone(trail)), epoch: self.epoch });
        }
    }

    fn share(&mut self, facts: Arc<[Fact]>) -> Arc<[Fact]> {
        if let Some(same) = self.shared.iter().find(|shared| **shared == facts) {
            return Arc::clone(same);
        }
        self.shared.truncate(MAX_SHARED - 1);
        self.shared.push_front(Arc::clone(&facts));
        facts
    }
}
