//! Chooses the peer for each send of a request: first one of its targets, then one of that target's keys.
//!
//! Peers that are available come first. If there are none, the request waits for a cooldown to end, as far as
//! `waitForCooldownMs` allows. Failing that, it tries a peer whose cooldown is only our estimate.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::request::Request;
use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;

use super::Client;
use super::blame::{Blame, Penalty};
use super::error::{self, LONGEST_CLIENT_WAIT, TurnError};
use super::peer::Peer;
use super::retry::Alternatives;
use super::target_state::{PeerState, TargetState};
use crate::config::{ComboPolicy, Strategy};
use crate::credential::Billing;
use crate::display;
use crate::health::{
    Candidate, CandidateGroup, Cooldown, CredentialHealth, HealthData, HealthKey, HealthTable, hash_id,
};
use crate::log::record::LoggedError;
use crate::routing::target::Target;
use crate::routing::{ContentSummary, Route};
use crate::spend::{SpendCaps, Spent};
use crate::thread::ThreadId;
use crate::time::until;

pub(super) struct PeerSelector {
    health: Arc<HealthTable>,
    thread: Option<ThreadId>,
    pub(super) combo: Option<ComboPolicy>,
    /// In the order of the config.
    targets: Vec<TargetState>,
    /// How long the request has waited for cooldowns to end.
    waited: Duration,
}

/// The position of a peer among a request's targets, and among that target's credentials.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PeerId {
    pub(super) target: usize,
    credential: usize,
}

/// The peer for the next send.
pub(super) struct Selection {
    pub(super) peer: PeerId,
    /// Set if the peer's cooldown has to end first.
    pub(super) wait: Option<Duration>,
}

enum Availability {
    /// These peers can be used now. There is at least one.
    Now(Vec<PeerId>),
    /// This peer can be used after a wait that the combo allows.
    After(Duration, PeerId),
    Unavailable,
}

impl PeerSelector {
    /// `route` is `None` if routing failed. The turn then ends without selecting anything.
    pub(super) fn new(route: Option<Route>, client: &Client, health: Arc<HealthTable>) -> Self {
        let targets = route.iter().flat_map(Route::targets);
        let targets = targets.map(|target| TargetState::new(Arc::clone(target), client)).collect();
        let combo = route.and_then(|route| route.combo);
        Self { health, thread: client.thread.clone(), combo, targets, waited: Duration::ZERO }
    }

    pub(super) fn peer_count(&self) -> usize {
        self.targets.iter().map(|target| target.peers.len()).sum()
    }

    pub(super) fn target_count(&self) -> usize {
        self.targets.len()
    }

    /// Why this peer's target is being avoided: how it failed during this request, or else the cause of a cooldown.
    pub(super) fn trouble(&self, id: PeerId, now: Timestamp) -> Option<LoggedError> {
        let cooldown_cause = || Some(self.cooldown(id, &self.health.lock(), now)?.cause.clone());
        self.target_state(id).last_error.clone().or_else(cooldown_cause)
    }

    pub(super) fn first_peer_of_each_target(&self) -> Vec<PeerId> {
        (0..self.targets.len()).map(|target| PeerId { target, credential: 0 }).collect()
    }

    pub(super) fn peer(&self, id: PeerId) -> &Peer {
        &self.peer_state(id).peer
    }

    pub(super) fn target_state(&self, id: PeerId) -> &TargetState {
        &self.targets[id.target]
    }

    pub(super) fn target_state_mut(&mut self, id: PeerId) -> &mut TargetState {
        &mut self.targets[id.target]
    }

    /// Has every target load its rescue again, for a history that has grown.
    pub(super) fn reset_rescues(&mut self) {
        for target in &mut self.targets {
            target.rescue = None;
            target.first_refusal = None;
        }
    }

    /// Keeps only the targets that the caller pays for with a credential of its own. Call it before the first send.
    pub(super) fn keep_only_callers_own(&mut self) {
        self.targets.retain(|state| state.target.uses_callers_credential() && state.target.price.is_none());
    }

    /// Rules out the peers that have reached a cap, and fails if none is left. Call it before the first send.
    pub(super) fn apply_spend_caps(&mut self, caps: &SpendCaps<'_>, spent: &Spent) -> Result<(), Failure> {
        let mut first_refusal = None;
        for target in &mut self.targets {
            for state in &mut target.peers {
                let Some(refusal) = caps.refusal(spent, &target.target, state.peer.credential().id.as_deref()) else {
                    continue;
                };
                state.is_capped = true;
                target.last_error = Some(error::logged_error(&refusal, &refusal.message));
                first_refusal.get_or_insert(refusal);
            }
        }
        first_refusal.filter(|_| self.usable_peers().next().is_none()).map_or(Ok(()), Err)
    }

    /// Notes which targets can take `request` whole, and what each would cost.
    pub(super) fn weigh_targets(&mut self, request: &Request) {
        if self.targets.len() < 2 {
            return;
        }
        let content = ContentSummary::of(request, &[]);
        for state in &mut self.targets {
            // A compaction that does not fit is made in pieces.
            state.is_unfit = !request.asks_for_compaction() && !state.target.can_take(&content);
            state.expected_cost = state.target.expected_cost(content.input_tokens);
        }
    }

    /// The peer whose limit ends first, of those whose provider has said when.
    pub(super) fn first_end_of_limit(&self, now: Timestamp) -> Option<(PeerId, Timestamp)> {
        let health = self.health.lock();
        let known = self.cooldowns(&health, now).filter(|(_, cooldown)| cooldown.is_end_known);
        known.map(|(id, cooldown)| (id, cooldown.until)).min_by_key(|(_, until)| *until)
    }

    /// Lets every peer be tried again, after a long wait.
    pub(super) fn forget_failures(&mut self) {
        for state in self.targets.iter_mut().flat_map(|target| &mut target.peers) {
            state.has_failed = false;
        }
    }

    /// The entries of the health table that [`Self::select`] reads. There are none if there is no choice to make.
    pub(super) fn health_keys(&self) -> Vec<HealthKey> {
        if self.peer_count() < 2 {
            return Vec::new();
        }
        let peers = self.usable_peers().map(|id| self.peer(id));
        let mut keys: Vec<HealthKey> = peers.map(|peer| HealthKey::of_peer(peer.provider(), peer.payer)).collect();
        if let Some(thread) = &self.thread {
            let key_groups = self.targets.iter().filter_map(|state| key_group(&state.target));
            let groups = self.target_group().into_iter().chain(key_groups);
            keys.extend(groups.map(|group| HealthKey::of_affinity(group.id, thread)));
        }
        keys
    }

    /// Chooses the peer for the first send, or the one to fail over to from `previous`. Returns `None` if there is none.
    pub(super) fn select(&mut self, previous: Option<PeerId>, now: Timestamp) -> Option<Selection> {
        if self.peer_count() == 1 {
            // With nowhere else to go, a cooldown would only keep the client from finding out that the fault is over.
            return self.usable_peers().next().map(|peer| Selection { peer, wait: None });
        }
        let mut health = self.health.lock();
        let (available, wait) = match self.availability(&health, now) {
            Availability::Now(available) => (available, None),
            Availability::After(wait, peer) => (vec![peer], Some(wait)),
            Availability::Unavailable => return None,
        };
        self.waited += wait.unwrap_or_default();

        // The other keys of the same target are tried before another target.
        let by_target: Vec<&[PeerId]> = available.chunk_by(|a, b| a.target == b.target).collect();
        let same_target = previous.and_then(|previous| by_target.iter().find(|ids| ids[0].target == previous.target));
        let peers = match same_target {
            Some(peers) => peers,
            None => by_target[self.pick_target(&by_target, &mut health, now)],
        };
        Some(Selection { peer: peers[self.pick_key(peers, &mut health, now)], wait })
    }

    fn availability(&self, health: &HealthData, now: Timestamp) -> Availability {
        let is_available = |id: &PeerId| !self.peer_state(*id).has_failed && self.cooldown(*id, health, now).is_none();
        let mut available: Vec<PeerId> = self.usable_peers().filter(is_available).collect();
        let drawbacks = |id: &PeerId| (self.target_state(*id).is_unfit, self.target_state(*id).lacks_history);
        let fewest = available.iter().map(drawbacks).min();
        available.retain(|id| Some(drawbacks(id)) == fewest);
        if !available.is_empty() {
            return Availability::Now(available);
        }

        let max_wait = self.combo.as_ref().map_or(Duration::ZERO, |combo| combo.max_wait);
        let soonest = self.cooldowns(health, now).map(|(id, cooldown)| (until(cooldown.until, now), id)).min();
        if let Some((wait, id)) = soonest
            && self.waited + wait <= max_wait
        {
            return Availability::After(wait, id);
        }

        // Take the estimated cooldown that began first. A server error puts all of a target's keys on cooldown at the
        // same moment, and those take turns, in case only one of them is at fault.
        let is_estimate =
            |(id, cooldown): &(PeerId, &Cooldown)| !cooldown.must_wait_out && !self.peer_state(*id).has_failed;
        let last_failure_at = |id: PeerId| self.peer_health(id, health).and_then(CredentialHealth::last_failure_at);
        let estimates = self.cooldowns(health, now).filter(is_estimate);
        match estimates.min_by_key(|(id, cooldown)| (cooldown.since, last_failure_at(*id))) {
            Some((id, _)) => Availability::Now(vec![id]),
            None => Availability::Unavailable,
        }
    }

    /// `by_target` has the available peers of each available target. Returns an index into it.
    fn pick_target(&self, by_target: &[&[PeerId]], health: &mut HealthData, now: Timestamp) -> usize {
        let Some(group) = self.target_group() else { return 0 };
        let mut candidates = Vec::with_capacity(by_target.len());
        for peers in by_target {
            let first = self.peer(peers[0]);
            let rate_limits = peers.iter().filter_map(|id| self.peer_health(*id, health)?.rate_limit(now));
            candidates.push(Candidate {
                id: target_id(&first.target),
                weight: first.target.weight,
                is_plan: first.credential().billing == Billing::Plan,
                rate_limit: rate_limits.min_by_key(|status| status.resets_at),
                cost: self.target_state(peers[0]).expected_cost,
            });
        }
        health.pick(&group, &candidates, self.thread.as_ref(), now)
    }

    /// `peers` has the available peers of one target. Returns an index into it.
    fn pick_key(&self, peers: &[PeerId], health: &mut HealthData, now: Timestamp) -> usize {
        let Some(group) = key_group(&self.peer(peers[0]).target) else { return 0 };
        let candidate = |id: &PeerId| Candidate {
            id: hash_id(self.peer(*id).issuer),
            weight: 1,
            rate_limit: self.peer_health(*id, health).and_then(|peer| peer.rate_limit(now)),
            ..Candidate::default()
        };
        let candidates: Vec<Candidate> = peers.iter().map(candidate).collect();
        health.pick(&group, &candidates, self.thread.as_ref(), now)
    }

    /// Returns `None` if there is only one target.
    fn target_group(&self) -> Option<CandidateGroup> {
        let [first, _, ..] = &self.targets[..] else { return None };
        Some(match &self.combo {
            Some(combo) => {
                CandidateGroup { id: hash_id(&combo.id), strategy: combo.strategy, sticky_limit: combo.sticky_limit }
            }
            // A model with fallbacks.
            None => CandidateGroup {
                id: target_id(&first.target),
                strategy: Strategy::InOrder,
                sticky_limit: NonZeroU32::MIN,
            },
        })
    }

    /// Where else the request could go after `failed` has failed.
    pub(super) fn alternatives(&self, failed: PeerId) -> Alternatives {
        let untried = || self.usable_peers().filter(|id| *id != failed && !self.peer_state(*id).has_failed);
        Alternatives {
            target_count: self.targets.len(),
            peer_count: self.peer_count(),
            has_untried_peer: untried().next().is_some(),
            has_untried_target: untried().any(|id| id.target != failed.target),
        }
    }

    /// What the provider last reported of this peer's rate limit.
    pub(super) fn rate_limit(&self, id: PeerId, now: Timestamp) -> Option<RateLimitStatus> {
        self.peer_health(id, &self.health.lock())?.rate_limit(now)
    }

    pub(super) fn record_rate_limit(&self, id: PeerId, status: RateLimitStatus) {
        peer_health_mut(self.peer(id), &mut self.health.lock()).set_rate_limit(status);
    }

    pub(super) fn record_success(
        &self,
        id: PeerId,
        sent_at: Timestamp,
        first_output_at: Option<Timestamp>,
        now: Timestamp,
    ) {
        let peer = self.peer(id);
        peer_health_mut(peer, &mut self.health.lock()).record_success(peer.model(), sent_at, now);
        if let Some(first_output_at) = first_output_at {
            self.health.record_latency(peer.provider(), peer.model(), until(first_output_at, sent_at));
        }
    }

    /// Puts the peer on cooldown, and with it every other key of its target if the target is to blame.
    pub(super) fn record_failure(&mut self, id: PeerId, penalty: &Penalty, now: Timestamp) {
        let mut health = self.health.lock();
        for (credential, state) in self.targets[id.target].peers.iter_mut().enumerate() {
            let was_sent_to = credential == id.credential;
            if !was_sent_to && penalty.blame != Blame::Target {
                continue;
            }
            state.has_failed = true;
            let peer_health = peer_health_mut(&state.peer, &mut health);
            if was_sent_to {
                peer_health.record_failure(&penalty.cooldown.cause, now);
            }
            peer_health.start_cooldown(penalty.cooldown.clone());
        }
    }

    /// The error for a request that made no send because its peers were on cooldown. It repeats the cause of the
    /// cooldown that ends first. [`Self::add_retry_advice`] then decides whether the client is to retry.
    pub(super) fn cooldown_error(&self, now: Timestamp) -> Option<(PeerId, TurnError)> {
        let health = self.health.lock();
        let (id, cooldown) = self.cooldowns(&health, now).min_by_key(|(_, cooldown)| cooldown.until)?;
        let message = format!("{}: {}", self.peer(id).provider(), cooldown.cause.message);
        let mut failure = Failure::new(FailureKind::RateLimited, message);
        failure.retry_after = Some(until(cooldown.until, now));
        Some((id, TurnError::permanent(failure)))
    }

    /// One peer's error says nothing about the others. This tells the client whether any peer could take the request
    /// if it were sent again, and when.
    pub(super) fn add_retry_advice(&self, error: &mut TurnError, now: Timestamp) {
        if self.peer_count() == 1 {
            return;
        }
        let health = self.health.lock();
        let has_peer_off_cooldown = self.usable_peers().any(|id| self.cooldown(id, &health, now).is_none());
        if has_peer_off_cooldown || matches!(self.availability(&health, now), Availability::Now(_)) {
            error.advise_retry_in(Duration::ZERO);
            return;
        }

        let cooldowns = self.cooldowns(&health, now).map(|(_, cooldown)| cooldown);
        let passing: Vec<&Cooldown> = cooldowns.filter(|cooldown| clears_with_time(cooldown)).collect();
        if let Some(first_end) = passing.iter().map(|cooldown| cooldown.until).min() {
            let noun = if self.targets.len() > 1 { "target" } else { "key" };
            let seconds = until(first_end, now).as_secs_f64().ceil();
            let time = display::local_time(first_end, now);
            error.append(&format!("(Every {noun} is on cooldown, the first until {time}, in {seconds} s.)"));
        }
        let wait_for =
            |cooldown: &Cooldown| if cooldown.must_wait_out { until(cooldown.until, now) } else { Duration::ZERO };
        match passing.into_iter().map(wait_for).min() {
            Some(wait) if wait <= LONGEST_CLIENT_WAIT => error.advise_retry_in(wait),
            Some(wait) => error.advise_stop_for(wait),
            None => {}
        }
    }

    /// The peers of every target that has not been ruled out, in the order of the config.
    fn usable_peers(&self) -> impl Iterator<Item = PeerId> {
        let usable = self.targets.iter().enumerate().filter(|(_, state)| !state.is_ruled_out);
        let peers = usable
            .flat_map(|(target, state)| (0..state.peers.len()).map(move |credential| PeerId { target, credential }));
        peers.filter(|id| !self.peer_state(*id).is_capped)
    }

    /// The usable peers that are on cooldown.
    fn cooldowns<'a>(&'a self, health: &'a HealthData, now: Timestamp) -> impl Iterator<Item = (PeerId, &'a Cooldown)> {
        self.usable_peers().filter_map(move |id| Some((id, self.cooldown(id, health, now)?)))
    }

    fn cooldown<'a>(&self, id: PeerId, health: &'a HealthData, now: Timestamp) -> Option<&'a Cooldown> {
        self.peer_health(id, health)?.cooldown(self.peer(id).model(), now)
    }

    fn peer_health<'a>(&self, id: PeerId, health: &'a HealthData) -> Option<&'a CredentialHealth> {
        let peer = self.peer(id);
        health.credential(peer.provider(), peer.payer)
    }

    fn peer_state(&self, id: PeerId) -> &PeerState {
        &self.targets[id.target].peers[id.credential]
    }
}

/// A wrong key or an empty balance does not clear with time, so its cooldown is no reason for a client to retry.
fn clears_with_time(cooldown: &Cooldown) -> bool {
    cooldown.cause.kind.is_transient() || cooldown.cause.kind == FailureKind::PlanLimit
}

fn peer_health_mut<'a>(peer: &Peer, health: &'a mut HealthData) -> &'a mut CredentialHealth {
    health.credential_mut(peer.provider(), peer.payer, || peer.key_label())
}

/// Returns `None` if the target has only one credential.
fn key_group(target: &Target) -> Option<CandidateGroup> {
    (target.credentials.len() > 1).then(|| CandidateGroup {
        id: hash_id(("keys", &target.provider)),
        strategy: target.send_policy.key_strategy,
        sticky_limit: NonZeroU32::MIN,
    })
}

fn target_id(target: &Target) -> u64 {
    hash_id((target.provider.as_str(), target.profile.model.as_str()))
}
