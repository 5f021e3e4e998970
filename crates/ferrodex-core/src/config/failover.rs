//! The settings for retries, pacing and combos, with their defaults applied.

use std::num::NonZeroU32;
use std::time::Duration;

use super::file::{Combo, ComboStrategy, ConfigFile, PoolStrategy, ProviderFile, RequestPacing};

/// Starts the id of the combo that stands for a routing profile.
pub(crate) const PROFILE_PREFIX: &str = "policy.";

const LONGEST_PACING_INTERVAL: Duration = Duration::from_hours(24);

/// How to pick one of a combo's targets, or one of a pool's keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Strategy {
    /// The first in the config that is available.
    #[default]
    InOrder,
    RoundRobin,
    Random,
    /// The one that has been picked least often, for its weight.
    LeastUsed,
    /// The one whose rate limit resets first.
    SoonestReset,
    /// The one that has the most of its rate limit left.
    MostLeft,
    /// The one at which the request is expected to cost least.
    Cheapest,
    /// The one that has lately been quickest to begin its answers.
    Fastest,
}

/// How requests are spread over one provider's keys, paced and retried.
#[derive(Debug, Clone, Copy, Default)]
pub struct SendPolicy {
    /// From `apiKeyPoolStrategy`.
    pub key_strategy: Strategy,
    /// From `requestPacing`: the least time between the starts of two sends.
    pub pacing_interval: Option<Duration>,
    /// From `retryOn429`. With `None`, a key that meets a rate limit is not tried again.
    pub rate_limit_retry: Option<RateLimitRetryPolicy>,
    /// From `transientRetryOn5xx`: how often a key is tried again after a server error or a broken connection.
    pub transient_retries: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct RateLimitRetryPolicy {
    pub retries: u32,
    /// The wait before a retry, if the provider does not ask for one.
    pub default_delay: Duration,
    pub max_delay: Duration,
}

/// How a combo picks among its targets.
#[derive(Debug, Clone)]
pub struct ComboPolicy {
    pub id: String,
    pub strategy: Strategy,
    /// From `stickyLimit`: how many picks in a row round-robin gives to one target.
    pub sticky_limit: NonZeroU32,
    /// From `cooldownMs`: the length of a cooldown, if the provider does not ask for one.
    pub cooldown: Option<Duration>,
    /// From `waitForCooldownMs`: how long in all a request may wait for cooldowns to end.
    pub max_wait: Duration,
}

impl SendPolicy {
    pub(super) fn resolve(file: &ProviderFile) -> Self {
        let rate_limit_retry = file.retry_on_429.filter(|retry| retry.enabled != Some(false));
        let transient_retry = file.transient_retry_on_5xx.filter(|retry| retry.enabled != Some(false));
        Self {
            key_strategy: match file.api_key_pool_strategy {
                None | Some(PoolStrategy::FillFirst) => Strategy::InOrder,
                Some(PoolStrategy::RoundRobin) => Strategy::RoundRobin,
                Some(PoolStrategy::Quota) => Strategy::MostLeft,
            },
            pacing_interval: file.request_pacing.and_then(pacing_interval),
            rate_limit_retry: rate_limit_retry.map(|retry| RateLimitRetryPolicy {
                retries: retry.attempts.unwrap_or(3),
                default_delay: millis(retry.interval_ms.unwrap_or(5000)),
                max_delay: millis(retry.max_interval_ms.unwrap_or(60_000)),
            }),
            // Here `attempts` includes the first send.
            transient_retries: transient_retry.map_or(0, |retry| retry.attempts.map_or(3, NonZeroU32::get) - 1),
        }
    }
}

impl ComboPolicy {
    pub(crate) fn resolve(id: &str, combo: &Combo) -> Self {
        Self {
            id: id.to_owned(),
            strategy: match combo.strategy {
                ComboStrategy::Failover => Strategy::InOrder,
                ComboStrategy::RoundRobin => Strategy::RoundRobin,
                ComboStrategy::Random => Strategy::Random,
                ComboStrategy::LeastUsed => Strategy::LeastUsed,
                ComboStrategy::Cheapest => Strategy::Cheapest,
                ComboStrategy::Fastest => Strategy::Fastest,
                ComboStrategy::ResetWindow => Strategy::SoonestReset,
            },
            sticky_limit: combo.sticky_limit.unwrap_or(NonZeroU32::MIN),
            cooldown: combo.cooldown_ms.map(millis),
            max_wait: millis(combo.wait_for_cooldown_ms.unwrap_or(0)),
        }
    }
}

/// Adds a combo for each of OpenCodex's routing profiles.
pub(super) fn add_profiles_as_combos(file: &mut ConfigFile) {
    for (id, profile) in &file.routing_profiles {
        let (latency, cost) = (profile.optimize.latency.unwrap_or(0.55), profile.optimize.cost.unwrap_or(0.1));
        let strategy = if cost > latency {
            ComboStrategy::Cheapest
        } else if latency > 0.0 {
            ComboStrategy::Fastest
        } else {
            ComboStrategy::Failover
        };
        let alias = profile.alias.clone().or_else(|| Some(format!("policy/{id}")));
        let combo = Combo {
            targets: profile.candidates.clone(),
            strategy,
            alias,
            require: profile.require,
            ..Combo::default()
        };
        file.combos.entry(format!("{PROFILE_PREFIX}{id}")).or_insert(combo);
    }
}

/// Pacing can be given as a rate and as an interval. The stricter of the two applies.
fn pacing_interval(pacing: RequestPacing) -> Option<Duration> {
    if !pacing.enabled {
        return None;
    }
    let from_rate = pacing.requests_per_minute.and_then(|rate| Duration::try_from_secs_f64(60.0 / rate).ok());
    let interval = from_rate.max(pacing.min_interval_ms.map(millis))?;
    Some(interval.min(LONGEST_PACING_INTERVAL))
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
