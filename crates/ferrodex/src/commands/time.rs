//! Parses times as users type them on the command line, and formats times for display.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// The value of a flag such as `--since`, which is either one instant or a whole local day.
#[derive(Clone, Debug)]
pub(super) struct TimeRange {
    pub(super) start: ZonedDateTime,
    /// For an instant, the same as `start`. For a day, the start of the next day, so that `--until` includes the day.
    pub(super) end: ZonedDateTime,
}

impl TimeRange {
    /// Parses a day, an instant, or an age that counts back from now.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(&text.trim().to_lowercase(), &ZonedDateTime::now())
            .map_err(|_| "write today, yesterday, an age such as 90m or 7d, or a date such as 2026-03-31".to_owned())
    }

    fn parse_at(text: &str, now: &ZonedDateTime) -> Result<Self, jiff::Error> {
        let zone = || now.time_zone().clone();
        let whole_day = |date: Date| {
            Ok(Self { start: date.to_zoned_datetime(zone())?, end: date.tomorrow()?.to_zoned_datetime(zone())? })
        };
        let instant = match text {
            "today" => return whole_day(now.date()),
            "yesterday" => return whole_day(now.date().yesterday()?),
            _ if let Ok(age) = text.parse::<Span>() => now.checked_sub(age.abs())?,
            _ if let Ok(time) = text.parse::<Timestamp>() => time.to_zoned_datetime(zone()),
            _ if text.contains(':') => text.parse::<DateTime>()?.to_zoned_datetime(zone())?,
            _ => return whole_day(text.parse()?),
        };
        Ok(Self { start: instant.clone(), end: instant })
    }
}

/// Parses a time in the future: a duration from now, an instant, or a day, which stands for the end of that day.
pub(super) fn parse_expiry(text: &str) -> Result<Timestamp, String> {
    let text = text.to_lowercase();
    let now = ZonedDateTime::now();
    let expiry = match text.parse::<Span>() {
        Ok(span) => now.checked_add(span),
        Err(_) => TimeRange::parse_at(&text, &now).map(|range| range.end),
    };
    let expiry = expiry.map_err(|_| "write a time such as 12h or 90d, a date such as 2027-03-31, or none")?;
    if expiry <= now {
        return Err("that time has passed; write a later one".to_owned());
    }
    Ok(expiry.timestamp())
}

/// Formats a time in the local time zone, to the second.
pub(super) fn format_local(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_days_and_times_are_read_in_the_local_zone() {
        let now: ZonedDateTime = "2026-03-31T12:00+05:30[+05:30]".parse().unwrap();
        for (text, start, end) in [
            ("90m", "03-31 10:30", "03-31 10:30"),
            ("7 days ago", "03-24 12:00", "03-24 12:00"),
            ("yesterday", "03-30 00:00", "03-31 00:00"),
            ("2026-03-01", "03-01 00:00", "03-02 00:00"),
            ("2026-03-01 08:15", "03-01 08:15", "03-01 08:15"),
            ("2026-03-01t00:00:00z", "03-01 05:30", "03-01 05:30"),
        ] {
            let range = TimeRange::parse_at(text, &now).unwrap();
            assert_eq!([range.start, range.end].map(|time| time.strftime("%m-%d %R").to_string()), [start, end]);
        }
        assert!(TimeRange::parse("soon").is_err());
    }
}
