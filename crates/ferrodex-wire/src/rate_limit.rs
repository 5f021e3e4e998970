//! What an upstream says of its rate limit while it still answers.

use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::span;

/// Of the windows that an upstream reports, the one that is nearest to being used up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimitStatus {
    pub used_percent: f64,
    pub resets_at: Timestamp,
}

/// The headers with a window's size, what is left of it, and its reset: OpenAI's, Anthropic's and OpenRouter's.
const COUNTED: [[&str; 3]; 5] = [
    ["x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"],
    ["x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"],
    [
        "anthropic-ratelimit-requests-limit",
        "anthropic-ratelimit-requests-remaining",
        "anthropic-ratelimit-requests-reset",
    ],
    ["anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"],
    ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"],
];

impl RateLimitStatus {
    pub fn in_headers(headers: &HeaderMap, now: Timestamp) -> Option<Self> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let number = |name: &str| text(name)?.parse::<f64>().ok();
        Self::tightest(COUNTED.map(|[size, left, reset]| {
            let used_percent = 100.0 - 100.0 * number(left)? / number(size)?;
            Some(Self { used_percent, resets_at: moment(text(reset)?, now)? })
        }))
    }

    pub fn tightest(windows: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let known = windows.into_iter().flatten().filter(|window| window.used_percent.is_finite());
        known.max_by(|a, b| a.used_percent.total_cmp(&b.used_percent))
    }
}

/// A date, a span such as `6m0s`, or a number: Unix time in seconds or milliseconds, or else seconds from `now`.
fn moment(text: &str, now: Timestamp) -> Option<Timestamp> {
    match text.parse::<f64>() {
        Ok(number @ 1e12..) => Timestamp::from_millisecond(number as i64).ok(),
        Ok(number @ 1e9..) => Timestamp::from_second(number as i64).ok(),
        Ok(seconds) => now.checked_add(std::time::Duration::try_from_secs_f64(seconds).ok()?).ok(),
        Err(_) => text.parse().ok().or_else(|| now.checked_add(span(text)?).ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_vendors_headers_give_the_tightest_window() {
        let now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let read = |headers: &[(&'static str, &str)]| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let allowance = RateLimitStatus::in_headers(&headers.collect(), now)?;
            Some((allowance.used_percent, allowance.resets_at.duration_since(now).as_secs()))
        };
        let resets = ["1m30s", "90.5", "2027-01-01T00:01:30Z", "1798761690", "1798761690000"];
        for ([size, left, reset], moment) in COUNTED.into_iter().zip(resets) {
            assert_eq!(read(&[(size, "200"), (left, "50"), (reset, moment)]), Some((75.0, 90)), "{reset}");
            assert_eq!(read(&[(size, "0"), (left, "0"), (reset, moment)]), None);
        }
        let both = COUNTED[0].into_iter().zip(["10", "9", "1s"]).chain(COUNTED[1].into_iter().zip(["10", "1", "1m"]));
        assert_eq!(read(&both.collect::<Vec<_>>()), Some((90.0, 60)));
    }
}
