//! What a client key may do, and the words in which it is refused.

use std::num::NonZeroU32;

use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::display;
use crate::time::until;

/// How every key from `ferrodex key create` starts.
pub const KEY_PREFIX: &str = "fdx_";
/// A rate counts requests for this long from the first of them, and then starts again.
pub const RATE_WINDOW: SignedDuration = SignedDuration::from_mins(1);

/// The terms of one key. A stored format, and part of `ferrodex key list --json`: add members, never rename.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyPolicy {
    /// Threads and spend belong to the name, so a key that replaces another carries on where it stopped.
    /// It is empty for the operator's own token, whose traffic is that of a caller with no key.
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
    /// The requests since `window_began`, with the one that is being judged.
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

    /// `model` is the provider's own id, so that no alias or combo leads around a scope. An empty list allows nothing.
    pub fn allows(&self, provider: &str, model: &str) -> bool {
        let is_model =
            |id: &String| id == model || [model, "*"].iter().any(|it| id.split_once('/') == Some((provider, it)));
        self.allowed_providers.as_ref().is_none_or(|names| names.iter().any(|name| name == provider))
            && self.allowed_models.as_ref().is_none_or(|ids| ids.iter().any(is_model))
    }

    /// `active`, `expired` or `revoked`.
    pub fn state(&self, now: Timestamp) -> &'static str {
        self.end(now).map_or("active", |(state, _)| state)
    }

    /// Why the key admits nobody any more.
    pub fn lapse(&self, now: Timestamp) -> Option<String> {
        let (state, at) = self.end(now)?;
        Some(format!("the key `{}` is {state} since {}; ask the gateway's operator for a new one", self.name, utc(at)))
    }

    fn end(&self, now: Timestamp) -> Option<(&'static str, Timestamp)> {
        let expired = self.expires_at.filter(|at| *at <= now).map(|at| ("expired", at));
        self.revoked_at.map(|at| ("revoked", at)).or(expired)
    }

    /// What the key may use, for a person to read.
    pub fn scope_text(&self) -> String {
        let providers = self.allowed_providers.as_ref().map(|names| format!("providers {}", names.join(", ")));
        let parts: Vec<String> = self.allowed_models.iter().map(|ids| ids.join(", ")).chain(providers).collect();
        if parts.is_empty() { "any model".to_owned() } else { parts.join(" of the ") }
    }

    pub fn limit_words(&self) -> String {
        let rate = self.requests_per_minute.map(|rate| format!("{rate}/min"));
        let budgets = [(self.daily_budget, "day"), (self.monthly_budget, "month")]
            .map(|(budget, period)| budget.map(|budget| format!("{}/{period}", display::dollars(budget))));
        let limits: Vec<String> = budgets.into_iter().chain([rate]).flatten().collect();
        if limits.is_empty() { "none".to_owned() } else { limits.join(", ") }
    }

    pub fn reached(&self, meter: &KeyUsage, now: Timestamp) -> Option<LimitReached> {
        if let Some(rate) = self.requests_per_minute.filter(|rate| meter.requests > u64::from(rate.get())) {
            let reset = meter.window_began + RATE_WINDOW;
            let (name, limit) = (&self.name, display::counted(rate.get().into(), "request"));
            let seconds = until(reset, now).as_secs_f64().ceil();
            let words = format!(
                "the key `{name}` has reached its rate limit of {limit} a minute; it resets at {}, in {seconds} s",
                utc(reset)
            );
            let failure =
                Failure { retry_after: Some(until(reset, now)), ..Failure::new(FailureKind::RateLimited, words) };
            return Some(LimitReached::Rate(failure));
        }
        self.exhausted(&meter.spent, now).map(|words| LimitReached::Budget(Failure::new(FailureKind::Quota, words)))
    }

    /// The budget that is used up, and its reset. Of two, the one that resets later.
    pub fn exhausted(&self, spent: &Spending, now: Timestamp) -> Option<String> {
        let today = utc_date(now);
        let budgets = [
            ("monthly", self.monthly_budget, spent.spent_this_month, today.last_of_month()),
            ("daily", self.daily_budget, spent.spent_today, today),
        ];
        budgets.into_iter().find_map(|(period, budget, spent, last_day)| {
            let budget = display::dollars(budget.filter(|budget| spent >= *budget)?);
            let (spent, reset) = (display::dollars(spent), start_of(last_day.tomorrow().unwrap_or(last_day)));
            Some(format!(
                "the key `{}` has spent {spent} of its {period} budget of {budget}; it resets at {}, {}",
                self.name,
                utc(reset),
                display::relative(reset, now)
            ))
        })
    }
}

impl KeyUsage {
    /// Goes on counting with no database: starts afresh what has reset since `read_at`, and adds one request.
    pub fn tick(&mut self, read_at: Timestamp, now: Timestamp) {
        if now >= self.window_began + RATE_WINDOW {
            (self.requests, self.window_began) = (0, now);
        }
        self.requests += 1;
        let ((day, month), (today, this_month)) = (periods(read_at), periods(now));
        if month != this_month {
            self.spent = Spending::default();
        } else if day != today {
            (self.spent.spent_today, self.spent.unpriced_today) = (0.0, 0);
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
        let words = |spent_today, spent_this_month| {
            policy
                .exhausted(&Spending { spent_today, spent_this_month, ..Spending::default() }, at("2026-12-30T23:00Z"))
        };
        assert_eq!(words(0.99, 4.99), None);
        assert_eq!(
            words(1.0, 4.0).unwrap(),
            "the key `a` has spent $1.00 of its daily budget of $1.00; it resets at 2026-12-31 00:00:00 UTC, in 1 h 0 min"
        );
        assert!(words(1.5, 5.5).unwrap().contains("monthly budget of $5.00; it resets at 2027-01-01 00:00:00 UTC"));
    }

    #[test]
    fn a_meter_with_no_database_resets_by_the_clock() {
        let spent = Spending { spent_today: 1.0, spent_this_month: 2.0, ..Spending::default() };
        let read_at = at("2026-03-30T23:59:30Z");
        let after = |now| {
            let mut meter = KeyUsage { requests: 7, window_began: read_at, spent };
            meter.tick(read_at, at(now));
            (meter.requests, meter.spent.spent_today, meter.spent.spent_this_month)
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
