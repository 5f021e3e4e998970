//! How one key or login has fared in real traffic.

use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HealthKey, HealthUpdate, What};
use crate::log::record::LoggedError;

/// Clients choose model ids, so there is no end to them. The oldest rest of a key makes room.
const MAX_RESTS: usize = 32;

/// One key or login of a provider. The serialised form is part of `ferrodex status --json`: add members, never rename.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthReport {
    pub provider: String,
    /// The key's id in its pool, or its place there, as in `#2`. Never the key.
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
    /// What the provider last said of its rate limit, until that resets.
    #[serde(rename = "allowance")]
    pub rate_limit: Option<RateLimitStatus>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealthState {
    #[default]
    Healthy,
    /// At least one of its models is being avoided.
    #[serde(rename = "resting")]
    OnCooldown,
    /// Its last send failed, and it will be tried again.
    Failing,
}

/// A time for which a key is avoided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cooldown {
    /// `None` if the key rests for every model.
    pub model: Option<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The provider or the config asked for it. Any other rest is a guess, and is cut short when nothing else is left.
    #[serde(rename = "firm")]
    pub is_required: bool,
    pub cause: LoggedError,
}

impl Cooldown {
    fn covers(&self, model: &str) -> bool {
        self.model.as_deref().is_none_or(|rested| rested == model)
    }
}

pub(crate) struct PeerHealth {
    health: HealthReport,
    rests_changed_at: Timestamp,
    /// That change was made here, and nobody has been told.
    is_news: bool,
}

impl PeerHealth {
    pub(super) fn new(provider: &str, key: Option<String>) -> Self {
        let health = HealthReport { provider: provider.to_owned(), key, ..HealthReport::default() };
        Self { health, rests_changed_at: Timestamp::MIN, is_news: false }
    }

    pub(super) fn take_news(&mut self, topic: HealthKey) -> Option<HealthUpdate> {
        let HealthReport { provider, key, cooldowns: rests, .. } =
            std::mem::take(&mut self.is_news).then(|| self.health.clone())?;
        Some(HealthUpdate { topic, changed_at: self.rests_changed_at, what: What::Rests { provider, key, rests } })
    }

    pub(super) fn adopt(&mut self, rests: Vec<Cooldown>, changed_at: Timestamp) {
        if changed_at > self.rests_changed_at {
            (self.rests_changed_at, self.health.cooldowns, self.is_news) = (changed_at, rests, false);
        }
    }

    /// The rest that binds most.
    pub(crate) fn rest(&self, model: &str, now: Timestamp) -> Option<&Cooldown> {
        let rests = self.health.cooldowns.iter().filter(|rest| rest.until > now && rest.covers(model));
        rests.max_by_key(|rest| (rest.is_required, rest.until))
    }

    pub(crate) fn allowance(&self, now: Timestamp) -> Option<RateLimitStatus> {
        self.health.rate_limit.filter(|allowance| allowance.resets_at > now)
    }

    pub(crate) fn last_failure_at(&self) -> Option<Timestamp> {
        self.health.last_failure_at
    }

    pub(crate) fn allow(&mut self, allowance: RateLimitStatus) {
        self.health.rate_limit = Some(allowance);
    }

    /// An answer says nothing against a rest that began after its request was sent.
    pub(crate) fn succeed(&mut self, model: &str, sent_at: Timestamp, now: Timestamp) {
        let health = &mut self.health;
        if health.cooldowns.extract_if(.., |rest| rest.covers(model) && rest.since <= sent_at).count() > 0 {
            (self.rests_changed_at, self.is_news) = (now, true);
        }
        (health.state, health.last_success_at) = (HealthState::Healthy, Some(now));
        health.successes += 1;
    }

    pub(crate) fn fail(&mut self, cause: &LoggedError, now: Timestamp) {
        let health = &mut self.health;
        (health.state, health.last_failure_at, health.last_error) =
            (HealthState::Failing, Some(now), Some(cause.clone()));
        health.failures += 1;
    }

    /// A firm rest stands beside a later guess, and gives way only to the provider's next word.
    pub(crate) fn begin_rest(&mut self, rest: Cooldown) {
        (self.rests_changed_at, self.is_news) = (rest.since, true);
        let rests = &mut self.health.cooldowns;
        rests.retain(|older| {
            older.until > rest.since && (older.model != rest.model || (older.is_required && !rest.is_required))
        });
        if rests.len() == MAX_RESTS {
            rests.remove(0);
        }
        rests.push(rest);
    }

    pub(super) fn health(&self, now: Timestamp) -> HealthReport {
        let mut health = HealthReport { rate_limit: self.allowance(now), ..self.health.clone() };
        health.cooldowns.retain(|rest| rest.until > now);
        if !health.cooldowns.is_empty() {
            health.state = HealthState::OnCooldown;
        }
        health
    }
}
