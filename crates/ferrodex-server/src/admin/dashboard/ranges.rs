//! The spans of time that the overview can show. Each is what `ferrodex usage` takes the same words to mean.

use ferrodex_store::totals::{UsageDimension, UsageFilter, UsageGroup};
use jiff::{Span, ZonedDateTime};

use super::chart::ChartPeriod;

pub(super) struct TimeRange {
    /// The value of `range` in the query string, and of `--since`.
    pub(super) id: &'static str,
    pub(super) name: &'static str,
    extent: Extent,
}

enum Extent {
    /// The whole local day that is this many days back.
    Day(i64),
    LastHours(i64),
    LastDays(i64),
}

pub(super) const RANGES: [TimeRange; 5] = [
    TimeRange { id: "today", name: "Today", extent: Extent::Day(0) },
    TimeRange { id: "yesterday", name: "Yesterday", extent: Extent::Day(1) },
    TimeRange { id: "24h", name: "24 hours", extent: Extent::LastHours(24) },
    TimeRange { id: "7d", name: "7 days", extent: Extent::LastDays(7) },
    TimeRange { id: "30d", name: "30 days", extent: Extent::LastDays(30) },
];

impl TimeRange {
    /// Any other id gives the last 24 hours.
    pub(super) fn named(id: &str) -> &'static Self {
        RANGES.iter().find(|range| range.id == id).unwrap_or(&RANGES[2])
    }

    /// The command that prints the same figures.
    pub(super) fn command(&self) -> String {
        let until =
            if matches!(self.extent, Extent::Day(1..)) { format!(" --until {}", self.id) } else { String::new() };
        format!("ferrodex usage --since {}{until}", self.id)
    }

    /// What one bar covers.
    pub(super) fn period(&self) -> UsageDimension {
        if matches!(self.extent, Extent::LastDays(_)) { UsageDimension::Day } else { UsageDimension::Hour }
    }

    pub(super) fn selection(&self, now: &ZonedDateTime) -> UsageFilter {
        let Ok((start, end)) = self.bounds(now) else { return UsageFilter::default() };
        UsageFilter { since: Some(start.timestamp()), until: end.map(|end| end.timestamp()), ..UsageFilter::default() }
    }

    /// The start, and the end unless the range runs up to now.
    fn bounds(&self, now: &ZonedDateTime) -> Result<(ZonedDateTime, Option<ZonedDateTime>), jiff::Error> {
        Ok(match self.extent {
            Extent::Day(back) => {
                let start = now.checked_sub(Span::new().days(back))?.start_of_day()?;
                let end = start.tomorrow()?.start_of_day()?;
                (start, Some(end))
            }
            Extent::LastHours(hours) => (now.checked_sub(Span::new().hours(hours))?, None),
            Extent::LastDays(days) => (now.checked_sub(Span::new().days(days))?, None),
        })
    }

    /// Returns each period of the range with its usage, which is zero if `groups` has none for it.
    pub(super) fn periods(&self, now: &ZonedDateTime, groups: &[UsageGroup]) -> Vec<ChartPeriod> {
        let Ok((start, end)) = self.bounds(now) else { return Vec::new() };
        let (step, label_format) = match self.period() {
            UsageDimension::Hour => (Span::new().hours(1), "%a %H:00"),
            _ => (Span::new().days(1), "%b %-d"),
        };
        let group_label =
            |time: &ZonedDateTime| time.strftime(self.period().time_format().unwrap_or_default()).to_string();
        let is_in_range = |time: &ZonedDateTime| match &end {
            Some(end) => time < end,
            None => group_label(time) <= group_label(now),
        };
        let period = |time: ZonedDateTime| {
            let totals =
                groups.iter().find(|group| group.labels.contains(&group_label(&time))).map(|group| group.totals);
            ChartPeriod { label: time.strftime(label_format).to_string(), totals: totals.unwrap_or_default() }
        };
        let times = std::iter::successors(Some(start), |time| time.checked_add(step).ok());
        let mut periods: Vec<ChartPeriod> = times.take_while(is_in_range).map(period).collect();
        // When the clocks go back, two hours have the same label and share one sum.
        periods.dedup_by(|later, earlier| later.label == earlier.label);
        periods
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_day_on_which_the_clocks_change_is_whole_and_has_each_hour_once() {
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        for (noon, hours, bars) in [("2026-03-08T16:00Z", 23, 23), ("2026-11-01T17:00Z", 25, 24)] {
            let now = noon.parse::<Timestamp>().unwrap().to_zoned_datetime(zone.clone());
            let today = TimeRange::named("today");
            let UsageFilter { since, until, .. } = today.selection(&now);
            assert_eq!(until.unwrap().duration_since(since.unwrap()).as_hours(), hours);
            assert_eq!(today.periods(&now, &[]).len(), bars);
            assert_eq!(TimeRange::named("7d").periods(&now, &[]).len(), 8);
        }
    }
}
