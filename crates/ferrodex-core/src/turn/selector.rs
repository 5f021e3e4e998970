//! Whom a request is sent to, and when: its way through its targets and their keys.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::rate_limit::RateLimitStatus;
use ferrodex_wire::reply::ClientError;
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::blame::{Blame, LONGEST_CLIENT_WAIT};
use super::{Client, Peer};
use crate::config::ResolvedConfig;
use crate::config::file::{Combo, RequestPacing};
use crate::custody::ledger::Issuer;
use crate::health::{Candidate, Cooldown, Group, HealthKey, HealthTable, PeerHealth, Strategy, Tables, id, until};
use crate::log::record::{LoggedError, SendReason};
use crate::routing::Route;
use crate::routing::target::{ApiKey, Auth, Target};

pub(super) struct PeerSelector {
    roster: Arc<HealthTable>,
    config: Arc<ResolvedConfig>,
    pub(super) route: Route,
    /// What is tied to a target and a key: the thread, under its client key. Empty if the client names no thread.
    thread: String,
    /// Each key of each target, in the order of the config.
    seats: Vec<PeerState>,
    /// The seat of the latest send.
    at: Option<usize>,
    /// The next send is for another seat.
    is_leaving: bool,
    /// The next send has its start under `requestPacing`.
    is_booked: bool,
    /// How long it has waited for rests to end.
    waited: Duration,
    /// How long the driver is to wait before the next send.
    pub(super) pause: Option<Duration>,
}

struct PeerState {
    to: Peer,
    /// Its place among the targets, and among its target's keys.
    target: usize,
    key: usize,
    has_failed: bool,
    /// Its target cannot serve this request, however long it rests.
    is_unfit: bool,
}

enum Availability {
    /// Never empty.
    Ready(Vec<usize>),
    After(Duration, usize),
    Closed,
}

/// Why no send can be made now.
pub(super) enum Unavailable {
    Paused,
    /// Every seat has failed, is unfit or rests.
    Closed,
    /// The provider's queue under `requestPacing` is this long.
    Queued(Duration),
}

impl PeerSelector {
    pub(super) fn new(route: Route, client: &Client, roster: Arc<HealthTable>, config: Arc<ResolvedConfig>) -> Self {
        let mut seats = Vec::with_capacity(route.targets.len());
        for (at, target) in route.targets.iter().enumerate() {
            let keys = if let Auth::Keys { keys, .. } = &target.auth { &keys[..] } else { &[] };
            seats.extend((0..keys.len().max(1)).map(|key| {
                let to = Peer::new(target, keys.get(key), client);
                PeerState { to, target: at, key, has_failed: false, is_unfit: false }
            }));
        }
        let (at, pause, waited) = (None, None, Duration::ZERO);
        let thread = match &client.key {
            Some(name) if !client.thread.is_empty() => format!("{name}\n{}", client.thread),
            _ => client.thread.clone(),
        };
        Self { roster, config, route, thread, seats, at, is_leaving: true, is_booked: false, waited, pause }
    }

    /// The first in the order of the config, whatever its health.
    pub(super) fn first(&self) -> Option<&Peer> {
        self.seats.first().map(|seat| &seat.to)
    }

    /// Leaves only the seats that cost a client key nothing, and says whether there is one.
    pub(super) fn keep_to_own_plan(&mut self) -> bool {
        self.seats.retain(|seat| seat.to.is_own_login() && seat.to.target.price.is_none());
        !self.seats.is_empty()
    }

    pub(super) fn topics(&self) -> Vec<HealthKey> {
        if self.seats.len() < 2 {
            return Vec::new();
        }
        let seats = self.seats.iter().map(|seat| HealthKey::seat(&seat.to.target.provider, seat.to.payer));
        let pools = self.route.targets.iter().filter_map(|target| self.pool(target));
        seats
            .chain(self.targets().into_iter().chain(pools).map(|group| HealthKey::tie(group.id, &self.thread)))
            .collect()
    }

    /// `None` unless there are several.
    fn targets(&self) -> Option<Group> {
        let [first, _, ..] = &self.route.targets[..] else { return None };
        Some(Group {
            id: self.route.combo.as_ref().map_or_else(|| name(first), id),
            strategy: self.combo().map_or(Strategy::InOrder, |combo| combo.strategy.into()),
            run: self.combo().and_then(|combo| combo.sticky_limit).unwrap_or(NonZeroU32::MIN),
        })
    }

    fn pool(&self, target: &Target) -> Option<Group> {
        let strategy = self.config.provider(&target.provider).and_then(|it| it.settings.api_key_pool_strategy);
        let strategy = strategy.map_or(Strategy::InOrder, Strategy::from);
        target.has_pool().then(|| Group { id: id(("keys", &target.provider)), strategy, run: NonZeroU32::MIN })
    }

    fn combo(&self) -> Option<&Combo> {
        self.config.settings.combos.get(self.route.combo.as_ref()?)
    }

    /// Whom the next send is for. If that is a new seat, `reason` comes to say what kind of move it was.
    pub(super) fn address(&mut self, reason: &mut SendReason, now: Timestamp) -> Result<Peer, Unavailable> {
        let at = match self.at {
            Some(at) if !self.is_leaving => at,
            // With nowhere else to go, a rest would only keep the client from finding out that the fault has passed.
            _ if matches!(&self.seats[..], [only] if !only.is_unfit) => 0,
            _ => self.choose(reason, now)?,
        };
        (self.at, self.is_leaving) = (Some(at), false);
        if self.pause.is_some() { Err(Unavailable::Paused) } else { Ok(self.seats[at].to.clone()) }
    }

    /// Called before each send to `to`, until it is let through.
    pub(super) fn pace(&mut self, to: &Peer, now: Timestamp) -> Result<(), Unavailable> {
        let provider = &to.target.provider;
        let interval = self.config.provider(provider).and_then(|it| interval(it.settings.request_pacing?));
        let Some(interval) = interval.filter(|_| !std::mem::take(&mut self.is_booked)) else { return Ok(()) };
        let wait =
            self.roster.lock().book_start(provider, interval, LONGEST_CLIENT_WAIT, now).map_err(Unavailable::Queued)?;
        if wait.is_zero() {
            return Ok(());
        }
        (self.pause, self.is_booked) = (Some(wait), true);
        Err(Unavailable::Paused)
    }

    fn choose(&mut self, reason: &mut SendReason, now: Timestamp) -> Result<usize, Unavailable> {
        let roster = Arc::clone(&self.roster);
        let mut tables = roster.lock();
        let ready = match self.prospect(&tables, now) {
            Availability::Ready(ready) => ready,
            Availability::After(wait, at) => {
                (self.pause, self.waited) = (Some(wait), self.waited + wait);
                vec![at]
            }
            Availability::Closed => return Err(Unavailable::Closed),
        };
        let mut by_target: Vec<&[usize]> =
            ready.chunk_by(|&a, &b| self.seats[a].target == self.seats[b].target).collect();
        let is_same_target =
            |seats: &&[usize]| self.at.is_some_and(|at| self.seats[at].target == self.seats[seats[0]].target);
        let same = by_target.iter().position(is_same_target);
        let target = same.unwrap_or_else(|| self.pick_target(&by_target, &mut tables, now));
        let keys = by_target.swap_remove(target);
        *reason = match *reason {
            SendReason::First => SendReason::First,
            _ if self.pause.is_some() => SendReason::CooldownOver,
            _ if same.is_some() => SendReason::NextKey,
            _ => SendReason::NextTarget,
        };
        Ok(keys[self.pick_key(keys, &mut tables, now)])
    }

    fn pick_target(&self, by_target: &[&[usize]], tables: &mut Tables, now: Timestamp) -> usize {
        let Some(group) = self.targets() else { return 0 };
        let candidate = |seats: &&[usize]| {
            let to = &self.seats[seats[0]].to;
            let allowances = seats.iter().filter_map(|&at| self.seats[at].standing(tables)?.allowance(now));
            let allowance = allowances.min_by_key(|allowance| allowance.resets_at);
            Candidate { id: name(&to.target), weight: to.target.weight, is_plan: to.is_own_login(), allowance }
        };
        let candidates: Vec<Candidate> = by_target.iter().map(candidate).collect();
        tables.picker.pick(&group, &candidates, &self.thread, now)
    }

    fn pick_key(&self, seats: &[usize], tables: &mut Tables, now: Timestamp) -> usize {
        let Some(group) = self.pool(&self.seats[seats[0]].to.target) else { return 0 };
        let candidate = |seat: &PeerState| {
            let allowance = seat.standing(tables).and_then(|standing| standing.allowance(now));
            Candidate { id: id(seat.to.issuer), weight: 1, is_plan: false, allowance }
        };
        let candidates: Vec<Candidate> = seats.iter().map(|&at| candidate(&self.seats[at])).collect();
        tables.picker.pick(&group, &candidates, &self.thread, now)
    }

    /// Seats that are awake come first, then one that is worth waiting for, then one whose rest is only a guess.
    fn prospect(&self, tables: &Tables, now: Timestamp) -> Availability {
        let is_ready = |seat: &PeerState| !seat.has_failed && !seat.is_unfit && seat.rest(tables, now).is_none();
        let ready: Vec<usize> = (0..self.seats.len()).filter(|&at| is_ready(&self.seats[at])).collect();
        if !ready.is_empty() {
            return Availability::Ready(ready);
        }
        let patience = Duration::from_millis(self.combo().and_then(|it| it.wait_for_cooldown_ms).unwrap_or(0).into());
        let soonest = self.rests(tables, now).map(|(at, rest)| (until(rest.until, now), at)).min();
        if let Some((wait, at)) = soonest.filter(|(wait, _)| self.waited + *wait <= patience) {
            return Availability::After(wait, at);
        }
        let guessed = self.rests(tables, now).filter(|(at, rest)| !rest.is_required && !self.seats[*at].has_failed);
        // A server error rests all of a target's keys at once, and they take turns in case only one is at fault.
        let failed_at = |at: usize| self.seats[at].standing(tables).and_then(PeerHealth::last_failure_at);
        guessed
            .min_by_key(|(at, rest)| (rest.since, failed_at(*at)))
            .map_or(Availability::Closed, |(at, _)| Availability::Ready(vec![at]))
    }

    fn rests<'a>(&'a self, tables: &'a Tables, now: Timestamp) -> impl Iterator<Item = (usize, &'a Cooldown)> {
        let fit = self.seats.iter().enumerate().filter(|(_, seat)| !seat.is_unfit);
        fit.filter_map(move |(at, seat)| Some((at, seat.rest(tables, now)?)))
    }

    pub(super) fn has_alternative(&self, now: Timestamp) -> bool {
        self.seats.len() > 1 && !matches!(self.prospect(&self.roster.lock(), now), Availability::Closed)
    }

    pub(super) fn leave(&mut self) {
        (self.is_leaving, self.is_booked) = (true, false);
    }

    /// The target of the latest send cannot serve this request.
    pub(super) fn rule_out(&mut self) {
        let target = self.at.map(|at| self.seats[at].target);
        self.seats.iter_mut().for_each(|seat| seat.is_unfit |= Some(seat.target) == target);
    }

    pub(super) fn on_failure(&mut self, blame: Blame, failure: &Failure, cause: &LoggedError, now: Timestamp) {
        let Some(at) = self.at else { return };
        let cooldown = self.combo().and_then(|combo| combo.cooldown_ms).map(|ms| Duration::from_millis(ms.into()));
        let (mut tables, target) = (self.roster.lock(), self.seats[at].target);
        let standing = self.seats[at].standing_mut(&mut tables);
        standing.fail(cause, now);
        let model = &self.route.targets[target].profile.model;
        let rest = blame.rest(failure, cause, model, cooldown, standing.allowance(now), now);
        for (place, seat) in self.seats.iter_mut().enumerate() {
            if place == at || (blame == Blame::Target && seat.target == target) {
                seat.has_failed = true;
                seat.standing_mut(&mut tables).begin_rest(rest.clone());
            }
        }
    }

    pub(super) fn on_success(&self, sent_at: Timestamp, now: Timestamp) {
        if let Some(seat) = self.at.map(|at| &self.seats[at]) {
            seat.standing_mut(&mut self.roster.lock()).succeed(&seat.to.target.profile.model, sent_at, now);
        }
    }

    pub(super) fn on_allowance(&self, allowance: Option<RateLimitStatus>) {
        if let Some((at, allowance)) = self.at.zip(allowance) {
            self.seats[at].standing_mut(&mut self.roster.lock()).allow(allowance);
        }
    }

    /// What a client is told when no send could be made because of rests.
    pub(super) fn resting(&self, now: Timestamp) -> Option<ClientError> {
        let tables = self.roster.lock();
        let (at, rest) = self.rests(&tables, now).min_by_key(|(_, rest)| rest.until)?;
        let words = format!("{}: {}", self.seats[at].to.target.provider, rest.cause.message);
        let failure =
            Failure { retry_after: Some(until(rest.until, now)), ..Failure::new(FailureKind::RateLimited, words) };
        Some(ClientError { failure, own_login: false, retry: false })
    }

    /// Makes the failure of one seat speak for all: whether another request could succeed, and when.
    pub(super) fn advise(&self, notice: &mut ClientError, now: Timestamp) {
        if self.seats.len() == 1 {
            return;
        }
        let tables = self.roster.lock();
        let is_awake = |seat: &PeerState| !seat.is_unfit && seat.rest(&tables, now).is_none();
        let wait = if self.seats.iter().any(is_awake) || matches!(self.prospect(&tables, now), Availability::Ready(_)) {
            Some(Duration::ZERO)
        } else {
            let rests = || self.rests(&tables, now).map(|(_, rest)| rest);
            if let Some(first) = rests().map(|rest| rest.until).min() {
                let what = if self.route.targets.len() > 1 { "target" } else { "key" };
                let seconds = until(first, now).as_secs_f64().ceil();
                notice.failure.message +=
                    &format!(" (Every {what} is resting, the first until {first:.0}, in {seconds} s.)");
            }
            let passing =
                rests().filter(|rest| rest.cause.kind.is_transient() || rest.cause.kind == FailureKind::PlanLimit);
            passing.map(|rest| if rest.is_required { until(rest.until, now) } else { Duration::ZERO }).min()
        };
        if let Some(wait) = wait.filter(|wait| *wait <= LONGEST_CLIENT_WAIT) {
            (notice.retry, notice.own_login) = (true, false);
            notice.failure.retry_after =
                Some(Duration::from_secs(wait.as_secs_f64().ceil() as u64)).filter(|_| !wait.is_zero());
            if !wait.is_zero() {
                // The one kind whose delay every client heeds.
                notice.failure.kind = FailureKind::RateLimited;
            }
        }
    }
}

fn name(target: &Target) -> u64 {
    id((&target.provider, &target.profile.model))
}

/// The least time between two starts, by the stricter of the two settings, and at most a day.
fn interval(pacing: RequestPacing) -> Option<Duration> {
    let by_rate = pacing.requests_per_minute.and_then(|rate| Duration::try_from_secs_f64(60.0 / rate).ok());
    let least = pacing.min_interval_ms.map(|ms| Duration::from_millis(ms.into()));
    by_rate.max(least).map(|it| it.min(Duration::from_hours(24))).filter(|_| pacing.enabled)
}

impl PeerState {
    fn standing<'a>(&self, tables: &'a Tables) -> Option<&'a PeerHealth> {
        tables.standing(&self.to.target.provider, self.to.payer)
    }

    fn standing_mut<'a>(&self, tables: &'a mut Tables) -> &'a mut PeerHealth {
        let Peer { target, key, payer, .. } = &self.to;
        let place = || target.has_pool().then(|| format!("#{}", self.key + 1));
        tables.standing_mut(&target.provider, *payer, || key.as_ref().and_then(|key| key.id.clone()).or_else(place))
    }

    fn rest<'a>(&self, tables: &'a Tables, now: Timestamp) -> Option<&'a Cooldown> {
        self.standing(tables)?.rest(&self.to.target.profile.model, now)
    }
}

impl Peer {
    fn new(target: &Arc<Target>, key: Option<&ApiKey>, client: &Client) -> Self {
        let login = || client.account.as_deref().or(client.credential.as_ref().map(ExposeSecret::expose_secret));
        let account = match key {
            Some(key) => Some(key.secret.expose_secret()),
            None => matches!(target.auth, Auth::Forward).then(login).flatten(),
        };
        let issuer = Issuer::new(&target.base_url, account.unwrap_or_default());
        let member = client.key.as_deref().filter(|_| matches!(target.auth, Auth::Forward));
        let payer = member.map_or(issuer, |name| issuer.of_member(name));
        Self { target: Arc::clone(target), key: key.cloned(), issuer, payer }
    }
}
