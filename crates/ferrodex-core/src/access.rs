//! What a client key may do: its scope, its rate limit and its budgets.

use std::num::NonZeroU32;

use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::display;
use crate::time::MAX_CLOCK_SKEW;
use crate::time::until;

/// How every key from `ferrodex key create` starts.
pub const KEY_PREFIX: &str = "fdx_";
/// A rate counts requests for this long from the first of them, and then starts again.
pub const RATE_WINDOW: SignedDuration = SignedDuration::from_mins(1);

/// The rules for one key. This is stored, and is part of `ferrodex key list --json`, so no field may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyPolicy {
    /// Threads and spend belong to the name, so a key that replaces another keeps them.
    /// It is empty for the operator's own token, whose requests are logged like those that have no key.
    pub name: String,
    pub allowed_providers: Option<Vec<String>>,
    pub allowed_models: Option<Vec<String>>,
    pub requests_per_minute: Option<NonZeroU32>,
    /// In US dollars, for each day and each month of UTC.
    pub daily_budget: Option<f64>,
    pub monthly_budget: Option<f64>,
    pub created_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

/// What a key has used of its limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct KeyUsage {
    /// The requests since `window_began`, including the one that is being checked.
    pub requests: u64,
    pub window_began: Timestamp,
    pub spent: Spending,
}

/// A key's use in one day and in its month. Part of `ferrodex key list --json`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub spent_today: f64,
    pub spent_this_month: f64,
    pub requests_this_month: u64,
    /// Those whose cost is not known, and so is in no sum.
    pub unpriced_this_month: u64,
    pub unpriced_today: u64,
}

/// A limit that a key has reached.
#[derive(Debug)]
pub enum LimitReached {
    /// Nothing may be sent.
    Rate(Failure),
    /// Only what the caller's own plan pays for may be sent.
    Budget(Failure),
}

impl KeyPolicy {
    pub fn is_unscoped(&self) -> bool {
        self.allowed_providers.is_none() && self.allowed_models.is_none()
    }

    pub fn has_budget(&self) -> bool {
        self.daily_budget.is_some() || self.monthly_budget.is_some()
    }

    /// `model` must be the provider's own id, so that an alias or a combo cannot get around the scope. An empty list
    /// allows nothing.
    pub fn allows(&self, provider: &str, model: &str) -> bool {
        let matches_model = |allowed: &String| {
            let with_provider = allowed.split_once('/');
            allowed == model || with_provider == Some((provider, model)) || with_provider == Some((provider, "*"))
        };
        self.allowed_providers.as_ref().is_none_or(|names| names.iter().any(|name| name == provider))
            && self.allowed_models.as_ref().is_none_or(|ids| ids.iter().any(matches_model))
    }

    /// `active`, `expired` or `revoked`.
    pub fn state(&self, now: Timestamp) -> &'static str {
        self.inactive_since(now).map_or("active", |(state, _)| state)
    }

    /// The error for a key that has expired or been revoked.
    pub fn why_inactive(&self, now: Timestamp) -> Option<String> {
        let (state, since) = self.inactive_since(now)?;
        let since = utc(since);
        Some(format!("the key `{}` is {state} since {since}; ask the gateway's operator for a new one", self.name))
    }

    fn inactive_since(&self, now: Timestamp) -> Option<(&'static str, Timestamp)> {
        match (self.revoked_at, self.expires_at) {
            (Some(revoked_at), _) => Some(("revoked", revoked_at)),
            (None, Some(expires_at)) if expires_at <= now => Some(("expired", expires_at)),
            _ => None,
        }
    }

    /// What the key may use, for a person to read.
    pub fn scope_text(&self) -> String {
        match (&self.allowed_models, &self.allowed_providers) {
            (None, None) => "any model".to_owned(),
            (Some(models), None) => models.join(", "),
            (None, Some(providers)) => format!("providers {}", providers.join(", ")),
            (Some(models), Some(providers)) => {
                format!("{} of the providers {}", models.join(", "), providers.join(", "))
            }
        }
    }

    /// The key's budgets and rate limit, for a person to read.
    pub fn limits_text(&self) -> String {
        let mut limits = Vec::new();
        limits.extend(self.daily_budget.map(|budget| format!("{}/day", display::dollars(budget))));
        limits.extend(self.monthly_budget.map(|budget| format!("{}/month", display::dollars(budget))));
        limits.extend(self.requests_per_minute.map(|rate| format!("{rate}/min")));
        if limits.is_empty() { "none".to_owned() } else { limits.join(", ") }
    }

    pub fn limit_reached(&self, usage: &KeyUsage, now: Timestamp) -> Option<LimitReached> {
        if let Some(rate) = self.requests_per_minute
            && usage.requests > u64::from(rate.get())
        {
            return Some(LimitReached::Rate(self.rate_failure(rate, usage.window_began + RATE_WINDOW, now)));
        }
        let message = self.spent_budget(&usage.spent, now)?;
        Some(LimitReached::Budget(Failure::new(FailureKind::Quota, message)))
    }

    fn rate_failure(&self, rate: NonZeroU32, resets_at: Timestamp, now: Timestamp) -> Failure {
        let wait = until(resets_at, now);
        let message = format!(
            "the key `{}` has reached its rate limit of {} a minute; it resets at {}, in {} s",
            self.name,
            display::counted(rate.get().into(), "request"),
            utc(resets_at),
            wait.as_secs_f64().ceil()
        );
        Failure { retry_after: Some(wait), ..Failure::new(FailureKind::RateLimited, message) }
    }

    /// The error for a budget that is used up. If both are, it names the monthly one, which resets later.
    pub fn spent_budget(&self, spending: &Spending, now: Timestamp) -> Option<String> {
        let today = utc_date(now);
        let budgets = [
            ("monthly", self.monthly_budget, spending.spent_this_month, today.last_of_month()),
            ("daily", self.daily_budget, spending.spent_today, today),
        ];
        for (period, budget, spent, last_day) in budgets {
            let Some(budget) = budget.filter(|budget| spent >= *budget) else { continue };
            let resets_at = start_of(last_day.tomorrow().unwrap_or(last_day));
            return Some(format!(
                "the key `{}` has spent {} of its {period} budget of {}; it resets at {}, {}",
                self.name,
                display::dollars(spent),
                display::dollars(budget),
                utc(resets_at),
                display::relative(resets_at, now)
            ));
        }
        None
    }
}

impl KeyUsage {
    /// Counts one request while the database is unavailable. Whatever has reset since `read_at` starts from zero.
    pub fn count_offline(&mut self, read_at: Timestamp, now: Timestamp) {
        if now >= self.window_began + RATE_WINDOW || self.window_began > now + MAX_CLOCK_SKEW {
            self.requests = 0;
            self.window_began = now;
        }
        self.requests += 1;

        let (day_read, month_read) = periods(read_at);
        let (today, this_month) = periods(now);
        if month_read != this_month {
            self.spent = Spending::default();
        } else if day_read != today {
            self.spent.spent_today = 0.0;
            self.spent.unpriced_today = 0;
        }
    }
}

/// The starts of the day and of the month that a budget counts `time` in.
pub fn periods(time: Timestamp) -> (Timestamp, Timestamp) {
    let day = utc_date(time);
    (start_of(day), start_of(day.first_of_month()))
}

fn utc_date(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

fn start_of(day: Date) -> Timestamp {
    TimeZone::UTC.to_timestamp(day.into()).unwrap_or(Timestamp::MAX)
}

fn utc(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        time.parse().unwrap()
    }

    #[test]
    fn of_two_spent_budgets_the_later_reset_is_named() {
        let policy =
            KeyPolicy { name: "a".into(), daily_budget: Some(1.0), monthly_budget: Some(5.0), ..KeyPolicy::default() };
        let message = |spent_today, spent_this_month| {
            policy.spent_budget(
                &Spending { spent_today, spent_this_month, ..Spending::default() },
                at("2026-12-30T23:00Z"),
            )
        };
        assert_eq!(message(0.99, 4.99), None);
        assert_eq!(
            message(1.0, 4.0).unwrap(),
            "the key `a` has spent $1.00 of its daily budget of $1.00; it resets at 2026-12-31 00:00:00 UTC, in 1 h 0 min"
        );
        assert!(message(1.5, 5.5).unwrap().contains("monthly budget of $5.00; it resets at 2027-01-01 00:00:00 UTC"));
    }

    #[test]
    fn usage_with_no_database_resets_by_the_clock() {
        let spent = Spending { spent_today: 1.0, spent_this_month: 2.0, ..Spending::default() };
        let read_at = at("2026-03-30T23:59:30Z");
        let after = |now| {
            let mut usage = KeyUsage { requests: 7, window_began: read_at, spent };
            usage.count_offline(read_at, at(now));
            (usage.requests, usage.spent.spent_today, usage.spent.spent_this_month)
        };
        assert_eq!(after("2026-03-30T23:59:59Z"), (8, 1.0, 2.0));
        assert_eq!(after("2026-03-31T00:00:30Z"), (1, 0.0, 2.0));
        assert_eq!(after("2026-04-01T00:00:00Z"), (1, 0.0, 0.0));
    }

    #[test]
    fn a_scope_names_models_with_or_without_their_provider() {
        let policy =
            KeyPolicy { allowed_models: Some(["m", "a/n", "b/*"].map(String::from).into()), ..KeyPolicy::default() };
        let allowed =
            [("x", "m"), ("a", "n"), ("b", "any"), ("x", "n"), ("a", "any")].map(|(p, m)| policy.allows(p, m));
        assert_eq!(allowed, [true, true, true, false, false]);
    }
}
