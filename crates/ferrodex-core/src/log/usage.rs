//! What requests used and cost, one by one and in sum, and how much of a ChatGPT plan is left.

use std::ops::AddAssign;

use ferrodex_wire::model::event::{RelayedEvent, Usage};
use ferrodex_wire::rate_limit::RateLimitStatus;
use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::file::Price;
use crate::custody::ledger::Issuer;
use crate::log::record::{LogRecord, Outcome};

/// In US dollars: the provider's own figure, else the tokens at `price`. Cached tokens with no price of their own cost
/// as much as any input.
pub fn cost(usage: &Usage, price: Option<Price>) -> Option<f64> {
    let at_price = |price: Price| {
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
        let parts = [
            (fresh, price.input),
            (usage.cached, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write, price.cache_write.unwrap_or(price.input)),
            (usage.output, price.output),
        ];
        parts.into_iter().map(|(tokens, dollars)| tokens as f64 * dollars).sum::<f64>() / 1e6
    };
    let is_real = |dollars: &f64| (0.0..1e9).contains(dollars);
    usage.cost.filter(is_real).or_else(|| price.map(at_price).filter(is_real))
}

/// Two replies to one request.
pub(crate) fn together(a: Usage, b: Usage) -> Usage {
    Usage {
        input: a.input.saturating_add(b.input),
        cached: a.cached.saturating_add(b.cached),
        cache_write: a.cache_write.saturating_add(b.cache_write),
        output: a.output.saturating_add(b.output),
        reasoning: a.reasoning.saturating_add(b.reasoning),
        cost: a.cost.zip(b.cost).map(|(a, b)| a + b),
    }
}

/// The sum of some requests.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub requests: u64,
    pub failed: u64,
    /// Sends belong to the target that got them, and the rest to the target of the last send.
    pub sends: u64,
    pub failed_sends: u64,
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    /// The cost of the `priced` requests, in US dollars.
    pub dollars: f64,
    pub priced: u64,
    /// Requests that a model worked on, at a cost that is not known.
    pub unpriced: u64,
    /// Requests with no price that a ChatGPT plan paid for.
    pub on_plan: u64,
    /// How many requests had output, and the sum of their waits for it.
    pub answered: u64,
    pub first_output_ms: u64,
}

impl Totals {
    /// One request, less its sends.
    pub fn of(record: &LogRecord) -> Self {
        let Usage { input, cached, cache_write, output, reasoning, .. } = record.usage.unwrap_or_default();
        let worked = record.usage.is_some() || record.first_output_ms.is_some() || record.outcome == Outcome::Completed;
        let has_no_price = worked && record.cost.is_none();
        // No upstream's figure can overflow a sum.
        let sane = |tokens: u64| tokens.min(u32::MAX.into());
        Self {
            requests: 1,
            failed: (record.outcome == Outcome::Failed).into(),
            input: sane(input),
            cached: sane(cached.min(input)),
            cache_write: sane(cache_write),
            output: sane(output),
            reasoning: sane(reasoning),
            dollars: record.cost.unwrap_or_default(),
            priced: record.cost.is_some().into(),
            unpriced: (has_no_price && record.plan.is_none()).into(),
            on_plan: (has_no_price && record.plan.is_some()).into(),
            answered: record.first_output_ms.is_some().into(),
            first_output_ms: record.first_output_ms.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// `None` if there was work and none of it has a price. It leaves out the `unpriced` requests.
    pub fn cost(&self) -> Option<f64> {
        (self.priced > 0 || self.unpriced + self.on_plan == 0).then_some(self.dollars)
    }

    /// The share of input tokens that came from the provider's cache, from 0 to 1.
    pub fn cache_hit_rate(&self) -> Option<f64> {
        (self.input > 0).then(|| self.cached as f64 / self.input as f64)
    }

    pub fn mean_first_output_ms(&self) -> Option<u64> {
        self.first_output_ms.checked_div(self.answered)
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        self.failed += other.failed;
        self.sends += other.sends;
        self.failed_sends += other.failed_sends;
        self.input += other.input;
        self.cached += other.cached;
        self.cache_write += other.cache_write;
        self.output += other.output;
        self.reasoning += other.reasoning;
        self.dollars += other.dollars;
        self.priced += other.priced;
        self.unpriced += other.unpriced;
        self.on_plan += other.on_plan;
        self.answered += other.answered;
        self.first_output_ms += other.first_output_ms;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Totals {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// The ChatGPT plan that served a request. A stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The start of the account's fingerprint, which tells accounts apart and nothing more.
    pub account: String,
    /// Empty if the reply did not say.
    pub windows: Vec<Window>,
}

/// The two places in which the backend reports a window. Which is the shorter varies.
const WINDOWS: [&str; 2] = ["primary", "secondary"];

impl Plan {
    pub(crate) fn of(issuer: Issuer) -> Self {
        Self { account: format!("{:06x}", issuer.account & 0xff_ffff), windows: Vec::new() }
    }

    pub(crate) fn allowance(&self) -> Option<RateLimitStatus> {
        let allowance = |it: &Window| Some(RateLimitStatus { used_percent: it.used_percent, resets_at: it.resets_at? });
        RateLimitStatus::tightest(self.windows.iter().map(allowance))
    }

    pub(crate) fn read_headers(&mut self, headers: &HeaderMap) {
        self.read(|window, field| {
            let name = format!("x-codex-{window}-{}", field.replace('_', "-"));
            headers.get(name)?.to_str().ok()?.parse().ok()
        });
    }

    /// Any event but the report of the plan's main limits is passed over.
    pub(crate) fn read_event(&mut self, event: &RelayedEvent) {
        if event.name.escaped() == "codex.rate_limits"
            && let Ok(report) = serde_json::from_slice::<serde_json::Value>(&event.data)
            && report["metered_limit_name"].as_str().is_none_or(|name| name == "codex")
        {
            self.read(|window, field| report["rate_limits"][window][field].as_f64());
        }
    }

    fn read(&mut self, figure: impl Fn(&str, &str) -> Option<f64>) {
        let window = |window| {
            Some(Window {
                minutes: figure(window, "window_minutes").filter(|minutes| *minutes >= 1.0)? as u32,
                used_percent: figure(window, "used_percent").filter(|used| used.is_finite())?.clamp(0.0, 100.0),
                resets_at: figure(window, "reset_at")
                    .filter(|at| *at > 0.0)
                    .and_then(|at| Timestamp::from_second(at as i64).ok()),
            })
        };
        let mut windows: Vec<Window> = WINDOWS.into_iter().filter_map(window).collect();
        windows.sort_by_key(|window| window.minutes);
        if !windows.is_empty() {
            self.windows = windows;
        }
    }
}

/// One of a plan's allowances.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub minutes: u32,
    pub used_percent: f64,
    pub resets_at: Option<Timestamp>,
}

impl Window {
    /// Whether it has begun again since it was seen, so that its figure no longer holds.
    pub fn has_reset(&self, now: Timestamp) -> bool {
        self.resets_at.is_some_and(|reset| reset <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage = Usage { input: 1000, cached: 600, cache_write: 100, output: 50, reasoning: 20, cost: None };
    const PRICE: Price = Price { input: 10.0, output: 100.0, cache_read: Some(1.0), cache_write: Some(20.0) };

    #[test]
    fn each_token_is_priced_once() {
        assert_eq!(cost(&USAGE, Some(PRICE)), Some(0.0106));
        assert_eq!(cost(&USAGE, Some(Price { cache_read: None, cache_write: None, ..PRICE })), Some(0.015));
    }

    #[test]
    fn the_providers_figure_comes_first_unless_it_is_nonsense() {
        assert_eq!(cost(&Usage { cost: Some(0.0), ..USAGE }, Some(PRICE)), Some(0.0));
        assert_eq!(cost(&Usage { cost: Some(-1.0), ..USAGE }, Some(PRICE)), Some(0.0106));
        assert_eq!(cost(&USAGE, None), None);
    }
}
