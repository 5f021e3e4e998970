//! Keeps a thread on the target and key that it last used, because its prompt is cached there.

use std::time::Duration;

use hashlink::LruCache;
use jiff::Timestamp;

use super::{Candidate, CandidateGroup, HealthChange, HealthKey, HealthUpdate};
use crate::config::Strategy;
use crate::time::until;

/// Past this many, the affinity that has been unused longest is forgotten.
const MAX_AFFINITIES: usize = 32_768;
/// Past this many waiting updates, further ones are dropped, and another replica may move those threads.
const MAX_UNPUBLISHED: usize = 4096;
/// After this long without a turn, no provider still has the prompt cached, so the thread has no reason to stay.
pub(super) const LIFETIME: Duration = Duration::from_hours(1);
/// An affinity that has not changed is published again this often, so that it does not expire on other replicas.
const REPUBLISH_INTERVAL: Duration = Duration::from_mins(10);

pub(super) struct AffinityTable {
    affinities: LruCache<HealthKey, Affinity>,
    unpublished: Vec<HealthUpdate>,
}

/// Where one thread was last sent, within one combo or key pool.
#[derive(Clone, Copy)]
struct Affinity {
    /// The [`Candidate::id`] of the target or key.
    candidate: u64,
    used_at: Timestamp,
    /// The thread has used a subscription plan in this group, now or earlier.
    was_on_plan: bool,
    /// When this replica or another last published it.
    published_at: Timestamp,
}

impl AffinityTable {
    pub(super) fn new() -> Self {
        Self { affinities: LruCache::new(MAX_AFFINITIES), unpublished: Vec::new() }
    }

    /// The index of the candidate that the thread should use, or `None` if the strategy is free to pick.
    ///
    /// A thread stays where it is, with one exception: it goes to a subscription plan when that is available again,
    /// because the plan is already paid for.
    pub(super) fn preferred(
        &self,
        key: HealthKey,
        group: &CandidateGroup,
        candidates: &[Candidate],
        now: Timestamp,
    ) -> Option<usize> {
        let affinity = self.active(key, now)?;
        let current = candidates.iter().position(|candidate| candidate.id == affinity.candidate);
        let Some(plan) = candidates.iter().position(|candidate| candidate.is_plan && candidate.weight > 0) else {
            return current;
        };
        let moves_to_plan = if group.strategy == Strategy::InOrder {
            // A thread that began while the plan was on cooldown would have used it, if it comes first in the config.
            affinity.was_on_plan || current.is_some_and(|current| plan < current)
        } else {
            affinity.was_on_plan && !current.is_some_and(|current| candidates[current].is_plan)
        };
        if moves_to_plan { Some(plan) } else { current }
    }

    /// Notes that the thread is being sent to `picked`.
    pub(super) fn record(&mut self, key: HealthKey, picked: &Candidate, now: Timestamp) {
        let previous = self.active(key, now);
        let was_on_plan = picked.is_plan || previous.is_some_and(|previous| previous.was_on_plan);
        let mut affinity = Affinity { candidate: picked.id, used_at: now, was_on_plan, published_at: now };

        if let Some(previous) = previous
            && previous.candidate == picked.id
            && previous.was_on_plan == was_on_plan
            && until(now, previous.published_at) < REPUBLISH_INTERVAL
        {
            affinity.published_at = previous.published_at;
        } else if self.unpublished.len() < MAX_UNPUBLISHED {
            let change = HealthChange::Affinity { candidate: picked.id, was_on_plan };
            self.unpublished.push(HealthUpdate { topic: key, changed_at: now, change });
        }
        self.affinities.insert(key, affinity);
    }

    /// Points the affinity at no candidate. A mere removal would not reach the other replicas.
    pub(super) fn end(&mut self, key: HealthKey, now: Timestamp) {
        self.affinities.remove(&key);
        self.record(key, &Candidate::default(), now);
    }

    pub(super) fn take_updates(&mut self) -> Vec<HealthUpdate> {
        std::mem::take(&mut self.unpublished)
    }

    /// Takes another replica's affinity in place of ours, if it was published later.
    pub(super) fn apply_update(&mut self, key: HealthKey, candidate: u64, was_on_plan: bool, published_at: Timestamp) {
        let used_at = match self.affinities.peek(&key) {
            Some(known) if known.published_at >= published_at => return,
            Some(known) => known.used_at.max(published_at),
            None => published_at,
        };
        self.affinities.insert(key, Affinity { candidate, used_at, was_on_plan, published_at });
    }

    fn active(&self, key: HealthKey, now: Timestamp) -> Option<Affinity> {
        self.affinities.peek(&key).copied().filter(|affinity| until(now, affinity.used_at) < LIFETIME)
    }
}
