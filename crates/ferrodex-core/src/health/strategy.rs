//! Picks one of a combo's targets, or one of a pool's keys, for a request that has no affinity.

use std::num::NonZeroU32;
use std::time::Duration;

use ferrodex_wire::rate_limit::RateLimitStatus;
use hashlink::LruCache;
use jiff::Timestamp;

use super::get_or_insert;
use crate::config::Strategy;

/// Past this many, the counters of the candidate that has been unused longest are forgotten.
const MAX_COUNTERS: usize = 8192;

/// The targets of one combo, or the keys of one pool.
pub(crate) struct CandidateGroup {
    pub(crate) id: u64,
    pub(crate) strategy: Strategy,
    /// How many picks in a row round-robin gives to one candidate.
    pub(crate) sticky_limit: NonZeroU32,
}

/// A target or key that is available now.
#[derive(Default)]
pub(crate) struct Candidate {
    pub(crate) id: u64,
    /// With 0 it is picked only if every other candidate has 0 too.
    pub(crate) weight: u32,
    /// A subscription pays for it.
    pub(crate) is_plan: bool,
    pub(crate) rate_limit: Option<RateLimitStatus>,
    /// What the request is expected to cost there, in dollars.
    pub(crate) cost: f64,
}

/// Applies the strategies, and keeps the counters that they need.
pub(super) struct Balancer {
    /// By the ids of the group and the candidate.
    counters: LruCache<(u64, u64), PickCounters>,
    random: fastrand::Rng,
    /// A moving average of each target's time to its first output, by its id as a candidate.
    latencies: LruCache<u64, Duration>,
}

#[derive(Default)]
struct PickCounters {
    picks: u64,
    /// For round-robin: how far the candidate is behind its share of the picks.
    credit: i64,
    /// For round-robin: how many more picks in a row it gets.
    sticky_picks_left: u32,
}

impl Balancer {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            counters: LruCache::new(MAX_COUNTERS),
            random: fastrand::Rng::with_seed(seed),
            latencies: LruCache::new(MAX_COUNTERS),
        }
    }

    pub(super) fn record_latency(&mut self, target: u64, latency: Duration) {
        let average = get_or_insert(&mut self.latencies, target, || latency);
        *average = (*average * 3 + latency) / 4;
    }

    /// Returns the index of the pick. Among equals, the first in the config wins.
    pub(super) fn pick(&mut self, group: &CandidateGroup, candidates: &[Candidate]) -> usize {
        let picked = match group.strategy {
            Strategy::InOrder => weighted(candidates).next().map(|(index, _)| index),
            Strategy::RoundRobin => self.pick_round_robin(group, candidates),
            Strategy::Random => self.pick_at_random(candidates),
            Strategy::LeastUsed => {
                lowest(candidates, |candidate| self.counters(group, candidate).picks / u64::from(candidate.weight))
            }
            Strategy::SoonestReset => {
                lowest(candidates, |candidate| candidate.rate_limit.map_or(Timestamp::MAX, |status| status.resets_at))
            }
            Strategy::Cheapest => lowest(candidates, |candidate| candidate.cost),
            // A target that has not been measured comes first, so that it is.
            Strategy::Fastest => lowest(candidates, |candidate| self.latencies.peek(&candidate.id).copied()),
            Strategy::MostLeft => {
                lowest(candidates, |candidate| candidate.rate_limit.map_or(0.0, |status| status.used_percent))
            }
        };
        picked.unwrap_or(0)
    }

    /// Counts a request that goes to `candidate`, whether a strategy or an affinity chose it.
    pub(super) fn count_pick(&mut self, group: &CandidateGroup, candidate: &Candidate) {
        self.counters(group, candidate).picks += 1;
    }

    fn pick_at_random(&mut self, candidates: &[Candidate]) -> Option<usize> {
        let total = total_weight(candidates);
        if total == 0 {
            return None;
        }
        let mut ticket = self.random.u64(..total);
        for (index, candidate) in candidates.iter().enumerate() {
            let weight = u64::from(candidate.weight);
            if ticket < weight {
                return Some(index);
            }
            ticket -= weight;
        }
        None
    }

    /// Smooth weighted round-robin: each round, every candidate gains its weight in credit, and the one with the most
    /// credit is picked and pays the total. This spreads a heavy candidate's picks evenly among the others'.
    fn pick_round_robin(&mut self, group: &CandidateGroup, candidates: &[Candidate]) -> Option<usize> {
        for (index, candidate) in weighted(candidates) {
            let counters = self.counters(group, candidate);
            if counters.sticky_picks_left > 0 {
                counters.sticky_picks_left -= 1;
                return Some(index);
            }
        }
        for (_, candidate) in weighted(candidates) {
            self.counters(group, candidate).credit += i64::from(candidate.weight);
        }
        let index = lowest(candidates, |candidate| -self.counters(group, candidate).credit)?;
        let counters = self.counters(group, &candidates[index]);
        counters.credit = counters.credit.saturating_sub_unsigned(total_weight(candidates));
        counters.sticky_picks_left = group.sticky_limit.get() - 1;
        Some(index)
    }

    fn counters(&mut self, group: &CandidateGroup, candidate: &Candidate) -> &mut PickCounters {
        get_or_insert(&mut self.counters, (group.id, candidate.id), PickCounters::default)
    }
}

/// The candidates whose weight is above 0, with their indexes.
fn weighted(candidates: &[Candidate]) -> impl Iterator<Item = (usize, &Candidate)> {
    candidates.iter().enumerate().filter(|(_, candidate)| candidate.weight > 0)
}

fn total_weight(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|candidate| u64::from(candidate.weight)).sum()
}

/// The index of the first weighted candidate with the lowest score.
fn lowest<T: PartialOrd>(candidates: &[Candidate], mut score_of: impl FnMut(&Candidate) -> T) -> Option<usize> {
    let mut best: Option<(usize, T)> = None;
    for (index, candidate) in weighted(candidates) {
        let score = score_of(candidate);
        if best.as_ref().is_none_or(|(_, best_score)| score < *best_score) {
            best = Some((index, score));
        }
    }
    best.map(|(index, _)| index)
}
