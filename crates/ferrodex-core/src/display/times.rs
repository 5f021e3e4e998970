//! Formats durations and points in time.

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Formats a duration in milliseconds: `840 ms`, `12.3 s`, `4 min 5 s`.
pub fn millis(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..60_000 => format!("{:.1} s", millis as f64 / 1e3),
        _ => format!("{} min {} s", millis / 60_000, millis / 1000 % 60),
    }
}

/// Formats `time` by its distance from `now`: `5 min ago`, `in 2 h 10 min`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let minutes = time.duration_since(now).as_mins().unsigned_abs();
    let span = match minutes {
        0 if time <= now => return "just now".to_owned(),
        0 => "under a minute".to_owned(),
        1..60 => format!("{minutes} min"),
        60..1440 => format!("{} h {} min", minutes / 60, minutes % 60),
        _ => format!("{} d {} h", minutes / 1440, minutes / 60 % 24),
    };
    if time <= now { format!("{span} ago") } else { format!("in {span}") }
}

/// Formats a time in this machine's time zone, with the zone's name. The date is left out if it is that of `now`.
pub fn local_time(time: Timestamp, now: Timestamp) -> String {
    let zone = TimeZone::system();
    let is_today = zone.to_datetime(time).date() == zone.to_datetime(now).date();
    time.to_zoned_datetime(zone).strftime(if is_today { "%T %Z" } else { "%b %-d, %T %Z" }).to_string()
}
