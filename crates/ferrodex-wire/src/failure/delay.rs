//! Reads how long an upstream asks us to wait before the next send.

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;

/// `retry-after-ms` wins over `Retry-After`, which is whole or fractional seconds, or a date.
pub(super) fn from_headers(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(delay) = header("retry-after-ms").and_then(|text| scaled(text, 0.001)) {
        return Some(delay);
    }
    let text = header("retry-after")?;
    if let Some(delay) = scaled(text, 1.0) {
        return Some(delay);
    }
    let date = jiff::fmt::rfc2822::parse(text).map(|date| date.timestamp()).or_else(|_| text.parse()).ok()?;
    // A date in the past asks for no delay.
    Some(date.duration_since(now).try_into().unwrap_or_default())
}

fn scaled(count: &str, unit_seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(count.parse::<f64>().ok()? * unit_seconds).ok()
}

/// Finds a delay in a lower-case message, such as "try again in 1.5s" or "retry after 20 seconds".
pub(super) fn from_message(message: &str) -> Option<Duration> {
    ["try again in ", "try again after ", "retry after ", "retry in "]
        .iter()
        .find_map(|prefix| parse_duration(message.split_once(prefix)?.1))
}

/// Parses the duration that `text` starts with, such as "37s", "6m0.5s", "20 seconds" or "120ms".
pub(crate) fn parse_duration(mut text: &str) -> Option<Duration> {
    let mut total = None;
    loop {
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let rest = rest.trim_start();
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let unit_seconds = match unit {
            "ms" | "milliseconds" => Some(0.001),
            "s" | "sec" | "second" | "seconds" => Some(1.0),
            "m" | "min" | "minute" | "minutes" => Some(60.0),
            "h" | "hour" | "hours" => Some(3600.0),
            _ => None,
        };
        let Some(unit_seconds) = unit_seconds else { break };
        let Ok(count) = digits.parse::<f64>() else { break };
        total = Some(total.unwrap_or(0.0) + count * unit_seconds);
        text = rest.trim_start();
    }
    Duration::try_from_secs_f64(total?).ok()
}
