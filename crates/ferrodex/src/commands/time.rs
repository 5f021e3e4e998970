//! Times as people type them on the command line, and as they are shown.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// A point in time, or a whole local day.
#[derive(Clone, Debug)]
pub(crate) struct Moment {
    pub(crate) start: ZonedDateTime,
    /// For a day, the start of the next, so that `--until` takes that day in.
    pub(crate) end: ZonedDateTime,
}

impl Moment {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::read(&text.trim().to_lowercase(), &ZonedDateTime::now())
            .map_err(|_| "write today, yesterday, an age such as 90m or 7d, or a date such as 2026-03-31".to_owned())
    }

    /// A time to come: a span from now, a point, or the end of a day.
    pub(crate) fn deadline(text: &str) -> Result<Timestamp, String> {
        let (text, now) = (text.to_lowercase(), ZonedDateTime::now());
        let end = match text.parse::<Span>() {
            Ok(span) => now.checked_add(span),
            Err(_) => Self::read(&text, &now).map(|moment| moment.end),
        };
        let end = end.map_err(|_| "write a time such as 12h or 90d, a date such as 2027-03-31, or none")?;
        (end > now).then(|| end.timestamp()).ok_or_else(|| "that time has passed; write a later one".to_owned())
    }

    fn read(text: &str, now: &ZonedDateTime) -> Result<Self, jiff::Error> {
        let zone = || now.time_zone().clone();
        let day = |date: Date| {
            Ok(Self { start: date.to_zoned_datetime(zone())?, end: date.tomorrow()?.to_zoned_datetime(zone())? })
        };
        let point = match text {
            "today" => return day(now.date()),
            "yesterday" => return day(now.date().yesterday()?),
            _ if let Ok(age) = text.parse::<Span>() => now.checked_sub(age.abs())?,
            _ if let Ok(time) = text.parse::<Timestamp>() => time.to_zoned_datetime(zone()),
            _ if text.contains(':') => text.parse::<DateTime>()?.to_zoned_datetime(zone())?,
            _ => return day(text.parse()?),
        };
        Ok(Self { start: point.clone(), end: point })
    }
}

/// In the local time zone, to the second.
pub(crate) fn local(time: Timestamp) -> String {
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
            let moment = Moment::read(text, &now).unwrap();
            assert_eq!([moment.start, moment.end].map(|time| time.strftime("%m-%d %R").to_string()), [start, end]);
        }
        assert!(Moment::parse("soon").is_err());
    }
}
