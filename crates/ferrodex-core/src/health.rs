//! What all turns share about peers: how each is doing, which are on cooldown, and where each thread was last sent.
//!
//! A *peer* is a target together with one credential. The [`HealthTable`] lives in memory, and each of its parts has a
//! fixed size. Replicas that share a database exchange [`HealthUpdate`]s through it. The caller supplies the time and
//! the random seed, so tests are deterministic.
//!
//! - `peer` holds one credential's counters and rate limit status, and `cooldown` says when it is avoided.
//! - `strategy` picks among the available targets or keys, and `affinity` keeps a thread where its prompt is cached.
//! - `pacing` spaces out the sends to a provider.

mod affinity;
mod cooldown;
mod display;
mod pacing;
mod peer;
mod strategy;
mod update;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hashlink::LruCache;
use jiff::Timestamp;

use crate::issuer::Issuer;
use crate::thread::ThreadId;
use affinity::AffinityTable;
pub use cooldown::Cooldown;
pub(crate) use pacing::{Pacer, QueueFull};
pub(crate) use peer::CredentialHealth;
pub use peer::{HealthReport, HealthState};
use strategy::Balancer;
pub(crate) use strategy::{Candidate, CandidateGroup};
use update::HealthChange;
pub use update::{HealthKey, HealthUpdate};

/// How many keys and logins are tracked. Past this, the one that has been idle longest is forgotten.
const MAX_CREDENTIALS: usize = 2048;

/// The health of every peer, shared by all turns.
pub struct HealthTable(Mutex<HealthData>);

/// The contents of the [`HealthTable`], while it is locked.
pub(crate) struct HealthData {
    peers: LruCache<HealthKey, CredentialHealth>,
    /// The peers that may have changed since updates were last taken.
    touched: BTreeSet<HealthKey>,
    affinities: AffinityTable,
    balancer: Balancer,
    pub(crate) pacer: Pacer,
}

impl HealthTable {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(HealthData::new(seed)))
    }

    /// One report for each key or login that has had traffic, sorted by provider and key.
    pub fn health(&self, now: Timestamp) -> Vec<HealthReport> {
        let mut reports: Vec<HealthReport> = self.lock().peers.iter().map(|(_, peer)| peer.report(now)).collect();
        reports.sort_by(|a, b| (&a.provider, &a.key).cmp(&(&b.provider, &b.key)));
        reports
    }

    /// Ends the cooldowns of one provider, or of all, and returns how many there were.
    pub fn end_cooldowns(&self, provider: Option<&str>, now: Timestamp) -> usize {
        let HealthData { peers, touched, .. } = &mut *self.lock();
        let mut count = 0;
        for (key, peer) in peers.iter_mut().filter(|(_, peer)| provider.is_none_or(|name| name == peer.provider())) {
            count += peer.end_cooldowns(now);
            touched.insert(*key);
        }
        count
    }

    /// Ends the cooldowns of these peers, such as those of a key that the config no longer has.
    pub fn end_cooldowns_of(&self, keys: impl IntoIterator<Item = HealthKey>, now: Timestamp) {
        let HealthData { peers, touched, .. } = &mut *self.lock();
        for key in keys {
            if peers.peek_mut(&key).is_some_and(|peer| peer.end_cooldowns(now) > 0) {
                touched.insert(key);
            }
        }
    }

    /// Notes how long a model took to begin an answer, for the strategy `fastest`.
    pub fn record_latency(&self, provider: &str, model: &str, latency: Duration) {
        self.lock().balancer.record_latency(hash_id((provider, model)), latency);
    }

    /// Lets the strategy of `combo` pick the target of the thread's next turn.
    pub fn end_affinity(&self, combo: &str, thread: &ThreadId, now: Timestamp) {
        self.lock().affinities.end(HealthKey::of_affinity(hash_id(combo), thread), now);
    }

    /// The cooldowns and affinities that this process has changed since the last call, for other replicas.
    pub fn take_updates(&self) -> Vec<HealthUpdate> {
        let mut data = self.lock();
        let mut updates = data.affinities.take_updates();
        for key in std::mem::take(&mut data.touched) {
            if let Some(peer) = data.peers.peek_mut(&key) {
                updates.extend(peer.take_update(key));
            }
        }
        updates
    }

    /// Applies updates from other replicas. One that is older than what this process knows is ignored.
    pub fn adopt(&self, updates: Vec<HealthUpdate>) {
        let mut data = self.lock();
        for HealthUpdate { topic, changed_at, change } in updates {
            match change {
                HealthChange::Cooldowns { provider, key, cooldowns } => {
                    let peer = get_or_insert(&mut data.peers, topic, || CredentialHealth::new(&provider, key));
                    peer.apply_update(cooldowns, changed_at);
                }
                HealthChange::Affinity { candidate, was_on_plan } => {
                    data.affinities.apply_update(topic, candidate, was_on_plan, changed_at);
                }
            }
        }
    }

    /// No change leaves the data unusable halfway, so a lock that was poisoned by a panic in one turn is still used.
    pub(crate) fn lock(&self) -> MutexGuard<'_, HealthData> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HealthData {
    fn new(seed: u64) -> Self {
        Self {
            peers: LruCache::new(MAX_CREDENTIALS),
            touched: BTreeSet::new(),
            affinities: AffinityTable::new(),
            balancer: Balancer::new(seed),
            pacer: Pacer::new(),
        }
    }

    /// Returns `None` if this account has had no traffic at this provider.
    pub(crate) fn credential(&self, provider: &str, account: Issuer) -> Option<&CredentialHealth> {
        self.peers.peek(&HealthKey::of_peer(provider, account))
    }

    /// `key_label` gives the name to show for the key, and is called only if the peer is new.
    pub(crate) fn credential_mut(
        &mut self,
        provider: &str,
        account: Issuer,
        key_label: impl FnOnce() -> Option<String>,
    ) -> &mut CredentialHealth {
        let key = HealthKey::of_peer(provider, account);
        if self.touched.len() < MAX_CREDENTIALS {
            self.touched.insert(key);
        }
        get_or_insert(&mut self.peers, key, || CredentialHealth::new(provider, key_label()))
    }

    /// Picks one of `candidates`, which must not be empty, and returns its index.
    ///
    /// A thread goes where its affinity points, if that candidate is available. Otherwise the group's strategy picks.
    pub(crate) fn pick(
        &mut self,
        group: &CandidateGroup,
        candidates: &[Candidate],
        thread: Option<&ThreadId>,
        now: Timestamp,
    ) -> usize {
        let key = thread.map(|thread| HealthKey::of_affinity(group.id, thread));
        let preferred = key.and_then(|key| self.affinities.preferred(key, group, candidates, now));
        let index = preferred.unwrap_or_else(|| self.balancer.pick(group, candidates));
        self.balancer.count_pick(group, &candidates[index]);
        if let Some(key) = key {
            self.affinities.record(key, &candidates[index], now);
        }
        index
    }
}

/// Returns the entry for `key`, which becomes the most recently used.
fn get_or_insert<K: Hash + Eq + Copy, V>(cache: &mut LruCache<K, V>, key: K, create: impl FnOnce() -> V) -> &mut V {
    if !cache.contains_key(&key) {
        cache.insert(key, create());
    }
    cache.get_mut(&key).expect("the entry was just inserted")
}

/// A fixed-size id for a name of any length. Two builds may hash differently, which costs a thread only its affinity.
pub(crate) fn hash_id(name: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests;
