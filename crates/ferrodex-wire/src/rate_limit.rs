//! Reads from the headers of a successful reply how close an upstream is to its rate limit.

use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::failure::parse_duration;

/// The state of the rate limit window that is closest to being used up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimitStatus {
    pub used_percent: f64,
    pub resets_at: Timestamp,
}

/// The headers that give a window's limit, what remains of it, and when it resets, for OpenAI, Anthropic and
/// OpenRouter.
const WINDOW_HEADERS: [[&str; 3]; 5] = [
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
    /// Returns the status of the most used window that `headers` reports.
    pub fn in_headers(headers: &HeaderMap, now: Timestamp) -> Option<Self> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let number = |name: &str| text(name)?.parse::<f64>().ok();
        Self::tightest(WINDOW_HEADERS.map(|[limit, remaining, reset]| {
            let used_percent = 100.0 - 100.0 * number(remaining)? / number(limit)?;
            Some(Self { used_percent, resets_at: reset_time(text(reset)?, now)? })
        }))
    }

    /// Returns the most used of `windows`.
    pub fn tightest(windows: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let known = windows.into_iter().flatten().filter(|window| window.used_percent.is_finite());
        known.max_by(|a, b| a.used_percent.total_cmp(&b.used_percent))
    }
}

/// Reads a reset time. It can be a date, a duration such as `6m0s`, or a number. By its size, a number is a Unix time
/// in milliseconds, a Unix time in seconds, or a number of seconds from `now`.
fn reset_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    match text.parse::<f64>() {
        Ok(number @ 1e12..) => Timestamp::from_millisecond(number as i64).ok(),
        Ok(number @ 1e9..) => Timestamp::from_second(number as i64).ok(),
        Ok(seconds) => now.checked_add(std::time::Duration::try_from_secs_f64(seconds).ok()?).ok(),
        Err(_) => text.parse().ok().or_else(|| now.checked_add(parse_duration(text)?).ok()),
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
            let status = RateLimitStatus::in_headers(&headers.collect(), now)?;
            Some((status.used_percent, status.resets_at.duration_since(now).as_secs()))
        };
        let resets = ["1m30s", "90.5", "2027-01-01T00:01:30Z", "1798761690", "1798761690000"];
        for ([limit, remaining, reset], reset_time) in WINDOW_HEADERS.into_iter().zip(resets) {
            assert_eq!(read(&[(limit, "200"), (remaining, "50"), (reset, reset_time)]), Some((75.0, 90)), "{reset}");
            assert_eq!(read(&[(limit, "0"), (remaining, "0"), (reset, reset_time)]), None);
        }
        let both = WINDOW_HEADERS[0]
            .into_iter()
            .zip(["10", "9", "1s"])
            .chain(WINDOW_HEADERS[1].into_iter().zip(["10", "1", "1m"]));
        assert_eq!(read(&both.collect::<Vec<_>>()), Some((90.0, 60)));
    }
}
