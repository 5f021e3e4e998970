//! How one key or login has done in real traffic.

use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cooldown, HealthChange, HealthKey, HealthUpdate};
use crate::log::record::LoggedError;

/// Cooldowns are per model, and clients can name any model. Past this many for one key, the oldest is dropped.
const MAX_COOLDOWNS: usize = 32;

/// The health of one key or login, as people see it.
///
/// The serialised form is part of `ferrodex status --json`: add fields, never rename them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthReport {
    pub provider: String,
    /// The key's id in its pool, or its position there, as in `#2`. Never the key itself.
    pub key: Option<String>,
    pub state: HealthState,
    /// Sends that were answered.
    pub successes: u64,
    /// Sends that failed through no fault of the request.
    pub failures: u64,
    pub last_success_at: Option<Timestamp>,
    pub last_failure_at: Option<Timestamp>,
    pub last_error: Option<LoggedError>,
    #[serde(rename = "rests")]
    pub cooldowns: Vec<Cooldown>,
    /// What the provider last reported of its rate limit, until that limit resets.
    #[serde(rename = "allowance")]
    pub rate_limit: Option<RateLimitStatus>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealthState {
    #[default]
    Healthy,
    /// It is being avoided for at least one model.
    #[serde(rename = "resting")]
    OnCooldown,
    /// Its last send failed, but it is not being avoided.
    Failing,
}

/// The health table's entry for one key or login.
pub(crate) struct CredentialHealth {
    /// It may hold cooldowns and a rate limit status that have expired.
    report: HealthReport,
    cooldowns_changed_at: Timestamp,
    /// This process changed the cooldowns, and has not yet published that to other replicas.
    is_unpublished: bool,
}

impl CredentialHealth {
    pub(super) fn new(provider: &str, key: Option<String>) -> Self {
        let report = HealthReport { provider: provider.to_owned(), key, ..HealthReport::default() };
        Self { report, cooldowns_changed_at: Timestamp::MIN, is_unpublished: false }
    }

    /// The cooldown that applies to `model` now. Of several, a required one wins, and then the one that ends last.
    pub(crate) fn cooldown(&self, model: &str, now: Timestamp) -> Option<&Cooldown> {
        let active =
            self.report.cooldowns.iter().filter(|cooldown| cooldown.is_running(now) && cooldown.applies_to(model));
        active.max_by_key(|cooldown| (cooldown.must_wait_out, cooldown.until))
    }

    pub(crate) fn rate_limit(&self, now: Timestamp) -> Option<RateLimitStatus> {
        self.report.rate_limit.filter(|status| status.resets_at > now)
    }

    pub(crate) fn last_failure_at(&self) -> Option<Timestamp> {
        self.report.last_failure_at
    }

    pub(crate) fn set_rate_limit(&mut self, status: RateLimitStatus) {
        self.report.rate_limit = Some(status);
    }

    /// Counts an answer, and ends the cooldowns that it disproves. A cooldown that began after the request was sent
    /// stays, since the answer says nothing about that later failure.
    pub(crate) fn record_success(&mut self, model: &str, sent_at: Timestamp, now: Timestamp) {
        let count_before = self.report.cooldowns.len();
        self.report.cooldowns.retain(|cooldown| !cooldown.applies_to(model) || cooldown.since > sent_at);
        if self.report.cooldowns.len() < count_before {
            self.mark_changed(now);
        }
        self.report.state = HealthState::Healthy;
        self.report.last_success_at = Some(now);
        self.report.successes += 1;
    }

    pub(crate) fn record_failure(&mut self, error: &LoggedError, now: Timestamp) {
        self.report.state = HealthState::Failing;
        self.report.last_failure_at = Some(now);
        self.report.last_error = Some(error.clone());
        self.report.failures += 1;
    }

    /// Adds a cooldown, and drops those that it [replaces](Cooldown::replaces) or that have ended.
    pub(crate) fn start_cooldown(&mut self, cooldown: Cooldown) {
        self.mark_changed(cooldown.since);
        let cooldowns = &mut self.report.cooldowns;
        cooldowns.retain(|older| older.is_running(cooldown.since) && !cooldown.replaces(older));
        if cooldowns.len() == MAX_COOLDOWNS {
            cooldowns.remove(0);
        }
        cooldowns.push(cooldown);
    }

    /// Returns how many cooldowns were still running.
    pub(super) fn end_cooldowns(&mut self, now: Timestamp) -> usize {
        let count = self.report.cooldowns.drain(..).filter(|cooldown| cooldown.is_running(now)).count();
        if count > 0 {
            self.mark_changed(now);
        }
        count
    }

    pub(super) fn provider(&self) -> &str {
        &self.report.provider
    }

    pub(super) fn report(&self, now: Timestamp) -> HealthReport {
        let mut report = HealthReport { rate_limit: self.rate_limit(now), ..self.report.clone() };
        report.cooldowns.retain(|cooldown| cooldown.is_running(now));
        if !report.cooldowns.is_empty() {
            report.state = HealthState::OnCooldown;
        }
        report
    }

    /// The update for other replicas, if the cooldowns have changed here since the last one.
    pub(super) fn take_update(&mut self, topic: HealthKey) -> Option<HealthUpdate> {
        if !self.is_unpublished {
            return None;
        }
        self.is_unpublished = false;
        let HealthReport { provider, key, cooldowns, .. } = self.report.clone();
        let change = HealthChange::Cooldowns { provider, key, cooldowns };
        Some(HealthUpdate { topic, changed_at: self.cooldowns_changed_at, change })
    }

    /// Takes another replica's cooldowns in place of ours, if they are newer.
    pub(super) fn apply_update(&mut self, cooldowns: Vec<Cooldown>, changed_at: Timestamp) {
        if changed_at > self.cooldowns_changed_at {
            self.report.cooldowns = cooldowns;
            self.cooldowns_changed_at = changed_at;
            self.is_unpublished = false;
        }
    }

    fn mark_changed(&mut self, now: Timestamp) {
        self.cooldowns_changed_at = now;
        self.is_unpublished = true;
    }
}
