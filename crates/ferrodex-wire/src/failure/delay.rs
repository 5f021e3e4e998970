//! How long an upstream asks to be left alone.

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;

/// `retry-after-ms` wins over `Retry-After`, which is whole or fractional seconds, or a date.
pub(super) fn from_headers(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    header("retry-after-ms").and_then(|text| seconds(text, 0.001)).or_else(|| {
        let text = header("retry-after")?;
        seconds(text, 1.0).or_else(|| {
            let date = jiff::fmt::rfc2822::parse(text).map(|date| date.timestamp()).or_else(|_| text.parse()).ok()?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        })
    })
}

/// A delay in a lower-case message: "try again in 1.5s", "retry after 20 seconds".
pub(super) fn in_words(words: &str) -> Option<Duration> {
    ["try again in ", "try again after ", "retry after ", "retry in "]
        .iter()
        .find_map(|lead| span(words.split_once(lead)?.1))
}

/// The length of time that `text` starts with: "37s", "6m0.5s", "20 seconds", "120ms".
pub(crate) fn span(mut text: &str) -> Option<Duration> {
    let mut total = None;
    loop {
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let rest = rest.trim_start();
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let unit = match unit {
            "ms" | "milliseconds" => Some(0.001),
            "s" | "sec" | "second" | "seconds" => Some(1.0),
            "m" | "min" | "minute" | "minutes" => Some(60.0),
            "h" | "hour" | "hours" => Some(3600.0),
            _ => None,
        };
        let (Ok(count), Some(unit)) = (digits.parse::<f64>(), unit) else { break };
        total = Some(total.unwrap_or(0.0) + count * unit);
        text = rest.trim_start();
    }
    Duration::try_from_secs_f64(total?).ok()
}
