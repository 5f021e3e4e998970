//! Picks one of a combo's targets, or one of a pool's keys.

use std::num::NonZeroU32;
use std::time::Duration;

use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;

use super::{HealthKey, HealthUpdate, Recent, What, id, until};
use crate::config::file::{ComboStrategy, PoolStrategy};

/// How many threads have their target or key kept, at least.
const TIES: usize = 16_384;
const MEMBERS: usize = 4096;
/// After this long no provider's prompt cache is still warm, so a thread has no reason to stay.
const TIE_LASTS: Duration = Duration::from_hours(1);
/// Other replicas hear this often of a thread that stays where it is.
const TIE_RETOLD: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    InOrder,
    RoundRobin,
    Random,
    LeastUsed,
    SoonestReset,
    MostLeft,
}

impl From<ComboStrategy> for Strategy {
    fn from(strategy: ComboStrategy) -> Self {
        match strategy {
            ComboStrategy::Failover => Self::InOrder,
            ComboStrategy::RoundRobin => Self::RoundRobin,
            ComboStrategy::Random => Self::Random,
            ComboStrategy::LeastUsed => Self::LeastUsed,
            ComboStrategy::ResetWindow => Self::SoonestReset,
        }
    }
}

impl From<PoolStrategy> for Strategy {
    fn from(strategy: PoolStrategy) -> Self {
        match strategy {
            PoolStrategy::FillFirst => Self::InOrder,
            PoolStrategy::RoundRobin => Self::RoundRobin,
            PoolStrategy::Quota => Self::MostLeft,
        }
    }
}

/// A combo or a pool.
pub(crate) struct Group {
    pub(crate) id: u64,
    pub(crate) strategy: Strategy,
    /// How many picks in a row round-robin gives to one member.
    pub(crate) run: NonZeroU32,
}

/// A member that can be sent to now.
pub(crate) struct Candidate {
    pub(crate) id: u64,
    /// With 0 it is picked only if no other has a weight.
    pub(crate) weight: u32,
    /// It is the user's own plan, which is paid for already.
    pub(crate) is_plan: bool,
    pub(crate) allowance: Option<RateLimitStatus>,
}

pub(crate) struct Picker {
    ties: Recent<Affinity>,
    shares: Recent<Share>,
    random: fastrand::Rng,
    /// The ties that other replicas have yet to hear of.
    pub(super) news: Vec<HealthUpdate>,
}

/// Where a thread was last sent within a group.
#[derive(Clone, Copy)]
struct Affinity {
    to: u64,
    at: Timestamp,
    was_on_plan: bool,
    /// When it was last news, here or elsewhere.
    told_at: Timestamp,
}

/// What a member has had of its group's traffic.
#[derive(Default)]
struct Share {
    picks: u64,
    /// Round-robin picks the member that is owed most, which spreads a heavy one's picks evenly.
    owed: i64,
    /// The picks that are left of its run.
    run: u32,
}

impl Picker {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            ties: Recent::new(TIES),
            shares: Recent::new(MEMBERS),
            random: fastrand::Rng::with_seed(seed),
            news: Vec::new(),
        }
    }

    pub(super) fn adopt(&mut self, topic: HealthKey, to: u64, was_on_plan: bool, told_at: Timestamp) {
        let told = Affinity { to, at: told_at, was_on_plan, told_at };
        let tie = self.ties.entry(topic.0, || told);
        if told_at > tie.told_at {
            *tie = Affinity { at: tie.at.max(told_at), ..told };
        }
    }

    /// The place of the pick among `candidates`, of which there must be one. A request with no `thread` has no tie.
    pub(crate) fn pick(&mut self, group: &Group, candidates: &[Candidate], thread: &str, now: Timestamp) -> usize {
        let topic = HealthKey::tie(group.id, thread);
        let tie = self.ties.get(topic.0).copied().filter(|tie| until(now, tie.at) < TIE_LASTS);
        let kept = tie.and_then(|tie| tie.kept(group, candidates));
        let at = kept.unwrap_or_else(|| self.by_strategy(group, candidates));
        let picked = &candidates[at];
        self.share(group, picked).picks += 1;
        if !thread.is_empty() {
            let was_on_plan = picked.is_plan || tie.is_some_and(|tie| tie.was_on_plan);
            let is_same = |tie: &Affinity| (tie.to, tie.was_on_plan) == (picked.id, was_on_plan);
            let told_at =
                tie.filter(is_same).map(|tie| tie.told_at).filter(|told_at| until(now, *told_at) < TIE_RETOLD);
            if told_at.is_none() && self.news.len() < MEMBERS {
                self.news.push(HealthUpdate { topic, changed_at: now, what: What::Tie { to: picked.id, was_on_plan } });
            }
            let tie = Affinity { to: picked.id, at: now, was_on_plan, told_at: told_at.unwrap_or(now) };
            *self.ties.entry(topic.0, || tie) = tie;
        }
        at
    }

    fn share(&mut self, group: &Group, member: &Candidate) -> &mut Share {
        self.shares.entry(id((group.id, member.id)), Share::default)
    }

    /// Of equals, the first in the config wins.
    fn by_strategy(&mut self, group: &Group, candidates: &[Candidate]) -> usize {
        let weighted = || candidates.iter().enumerate().filter(|(_, it)| it.weight > 0);
        let total: u64 = weighted().map(|(_, it)| u64::from(it.weight)).sum();
        let picked = match group.strategy {
            _ if total == 0 => None,
            Strategy::InOrder => weighted().next(),
            Strategy::Random => {
                let mut left = self.random.u64(..total);
                weighted().find(|(_, it)| left.checked_sub(it.weight.into()).map(|rest| left = rest).is_none())
            }
            Strategy::LeastUsed => weighted().min_by_key(|(_, it)| self.share(group, it).picks / u64::from(it.weight)),
            Strategy::SoonestReset => {
                weighted().min_by_key(|(_, it)| it.allowance.map_or(Timestamp::MAX, |known| known.resets_at))
            }
            Strategy::MostLeft => {
                let used = |it: &Candidate| it.allowance.map_or(0.0, |known| known.used_percent);
                weighted().min_by(|(_, a), (_, b)| used(a).total_cmp(&used(b)))
            }
            Strategy::RoundRobin => {
                let picked = weighted().find(|(_, it)| self.share(group, it).run > 0).or_else(|| {
                    weighted().for_each(|(_, it)| self.share(group, it).owed += i64::from(it.weight));
                    weighted().min_by_key(|(_, it)| -self.share(group, it).owed).inspect(|(_, it)| {
                        let share = self.share(group, it);
                        (share.owed, share.run) = (share.owed.saturating_sub_unsigned(total), group.run.get());
                    })
                });
                picked.inspect(|(_, it)| self.share(group, it).run -= 1)
            }
        };
        picked.map_or(0, |(at, _)| at)
    }
}

impl Affinity {
    /// A thread stays where its cache is warm, except that it goes back to the plan that it left or passed over.
    fn kept(self, group: &Group, candidates: &[Candidate]) -> Option<usize> {
        let same = candidates.iter().position(|it| it.id == self.to);
        let is_passed_over = |plan: usize| group.strategy == Strategy::InOrder && Some(plan) < same;
        let plan = candidates.iter().position(|it| it.is_plan && it.weight > 0);
        let is_on_plan = same.is_some_and(|same| candidates[same].is_plan && group.strategy != Strategy::InOrder);
        plan.filter(|plan| !is_on_plan && (self.was_on_plan || is_passed_over(*plan))).or(same)
    }
}

#[cfg(test)]
mod tests;
