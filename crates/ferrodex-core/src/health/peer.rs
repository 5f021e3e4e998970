//! How one key or login has fared in real traffic.

use ferrodex_wire::rate_limit::Allowance;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{News, Topic, What};
use crate::log::record::Fault;

/// Clients choose model ids, so there is no end to them. The oldest rest of a key makes room.
const MAX_RESTS: usize = 32;

/// One key or login of a provider. The serialised form is part of `ferrodex status --json`: add members, never rename.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub provider: String,
    /// The key's id in its pool, or its place there, as in `#2`. Never the key.
    pub key: Option<String>,
    pub state: State,
    /// Sends that were answered.
    pub successes: u64,
    /// Sends that failed through no fault of the request.
    pub failures: u64,
    pub last_success_at: Option<Timestamp>,
    pub last_failure_at: Option<Timestamp>,
    pub last_error: Option<Fault>,
    pub rests: Vec<Rest>,
    /// What the provider last said of its rate limit, until that resets.
    pub allowance: Option<Allowance>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Healthy,
    /// At least one of its models is being avoided.
    Resting,
    /// Its last send failed, and it will be tried again.
    Failing,
}

/// A time for which a key is avoided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rest {
    /// `None` if the key rests for every model.
    pub model: Option<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The provider or the config asked for it. Any other rest is a guess, and is cut short when nothing else is left.
    pub firm: bool,
    pub cause: Fault,
}

impl Rest {
    fn covers(&self, model: &str) -> bool {
        self.model.as_deref().is_none_or(|rested| rested == model)
    }
}

pub(crate) struct Standing {
    health: Health,
    rests_changed_at: Timestamp,
    /// That change was made here, and nobody has been told.
    is_news: bool,
}

impl Standing {
    pub(super) fn new(provider: &str, key: Option<String>) -> Self {
        let health = Health { provider: provider.to_owned(), key, ..Health::default() };
        Self { health, rests_changed_at: Timestamp::MIN, is_news: false }
    }

    pub(super) fn take_news(&mut self, topic: Topic) -> Option<News> {
        let Health { provider, key, rests, .. } = std::mem::take(&mut self.is_news).then(|| self.health.clone())?;
        Some(News { topic, changed_at: self.rests_changed_at, what: What::Rests { provider, key, rests } })
    }

    pub(super) fn adopt(&mut self, rests: Vec<Rest>, changed_at: Timestamp) {
        if changed_at > self.rests_changed_at {
            (self.rests_changed_at, self.health.rests, self.is_news) = (changed_at, rests, false);
        }
    }

    /// The rest that binds most.
    pub(crate) fn rest(&self, model: &str, now: Timestamp) -> Option<&Rest> {
        let rests = self.health.rests.iter().filter(|rest| rest.until > now && rest.covers(model));
        rests.max_by_key(|rest| (rest.firm, rest.until))
    }

    pub(crate) fn allowance(&self, now: Timestamp) -> Option<Allowance> {
        self.health.allowance.filter(|allowance| allowance.resets_at > now)
    }

    pub(crate) fn last_failure_at(&self) -> Option<Timestamp> {
        self.health.last_failure_at
    }

    pub(crate) fn allow(&mut self, allowance: Allowance) {
        self.health.allowance = Some(allowance);
    }

    /// An answer says nothing against a rest that began after its request was sent.
    pub(crate) fn succeed(&mut self, model: &str, sent_at: Timestamp, now: Timestamp) {
        let health = &mut self.health;
        if health.rests.extract_if(.., |rest| rest.covers(model) && rest.since <= sent_at).count() > 0 {
            (self.rests_changed_at, self.is_news) = (now, true);
        }
        (health.state, health.last_success_at) = (State::Healthy, Some(now));
        health.successes += 1;
    }

    pub(crate) fn fail(&mut self, cause: &Fault, now: Timestamp) {
        let health = &mut self.health;
        (health.state, health.last_failure_at, health.last_error) = (State::Failing, Some(now), Some(cause.clone()));
        health.failures += 1;
    }

    /// A firm rest stands beside a later guess, and gives way only to the provider's next word.
    pub(crate) fn begin_rest(&mut self, rest: Rest) {
        (self.rests_changed_at, self.is_news) = (rest.since, true);
        let rests = &mut self.health.rests;
        rests.retain(|older| older.until > rest.since && (older.model != rest.model || (older.firm && !rest.firm)));
        if rests.len() == MAX_RESTS {
            rests.remove(0);
        }
        rests.push(rest);
    }

    pub(super) fn health(&self, now: Timestamp) -> Health {
        let mut health = Health { allowance: self.allowance(now), ..self.health.clone() };
        health.rests.retain(|rest| rest.until > now);
        if !health.rests.is_empty() {
            health.state = State::Resting;
        }
        health
    }
}
