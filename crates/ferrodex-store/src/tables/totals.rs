//! The table of usage by the hour: `totals`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::LazyLock;

use ferrodex_core::log::record::{LogRecord, Outcome};
use ferrodex_core::log::usage::Totals;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;
use crate::db::time;

type Counter = fn(&mut Totals) -> &mut u64;

/// The columns that hold a count, each with its member of [`Totals`].
const COUNTERS: [(&str, Counter); 14] = [
    ("requests", |totals| &mut totals.requests),
    ("failed", |totals| &mut totals.failed),
    ("sends", |totals| &mut totals.sends),
    ("failed_sends", |totals| &mut totals.failed_sends),
    ("input", |totals| &mut totals.input),
    ("cached", |totals| &mut totals.cached),
    ("cache_write", |totals| &mut totals.cache_write),
    ("output", |totals| &mut totals.output),
    ("reasoning", |totals| &mut totals.reasoning),
    ("priced", |totals| &mut totals.priced),
    ("unpriced", |totals| &mut totals.unpriced),
    ("on_plan", |totals| &mut totals.on_plan),
    ("answered", |totals| &mut totals.answered),
    ("first_output_ms", |totals| &mut totals.first_output_ms),
];

static ADD: LazyLock<String> = LazyLock::new(|| {
    let (mut names, mut values, mut sums) = (String::new(), String::new(), String::new());
    for (at, (name, _)) in COUNTERS.iter().enumerate() {
        let _ = write!(names, ", {name}");
        let _ = write!(values, ", CAST(value->3->>{at} AS BIGINT)");
        let _ = write!(sums, ", {name} = totals.{name} + excluded.{name}");
    }
    format!(
        "INSERT INTO totals (grain, hour, client, thread, provider, model, key_id, first_at, dollars{names})
        SELECT CAST(value->0->>0 AS BIGINT), CAST(value->0->>1 AS BIGINT), value->0->>2, value->0->>3, value->0->>4,
            value->0->>5, value->0->>6, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION){values}
        FROM json_each($1) WHERE true
        ON CONFLICT (grain, hour, client, thread, provider, model, key_id)
        DO UPDATE SET dollars = totals.dollars + excluded.dollars{sums}"
    )
});

/// Each request is summed three times, so that a question reads no more rows than its answer needs.
const BY_TARGET: u8 = 0;
const BY_THREAD: u8 = 1;
const BY_KEY: u8 = 2;

/// What usage can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dimension {
    /// Labelled `2026-03-31 14:00`, in local time.
    Hour,
    /// Labelled `2026-03-31`.
    Day,
    /// Labelled `2026-03`.
    Month,
    Provider,
    /// Labelled `provider/model`.
    Model,
    /// Labelled `provider/id` for a key of a pool, and else by the provider alone.
    ProviderKey,
    /// The name of the client key.
    Key,
    Thread,
}

impl Dimension {
    /// How a period is labelled, for `strftime`. `None` if this is not a period.
    pub fn time_format(self) -> Option<&'static str> {
        match self {
            Self::Hour => Some("%F %H:00"),
            Self::Day => Some("%F"),
            Self::Month => Some("%Y-%m"),
            Self::Provider | Self::Model | Self::ProviderKey | Self::Key | Self::Thread => None,
        }
    }

    fn column(self) -> &'static str {
        match self {
            Self::Hour | Self::Day | Self::Month => "hour",
            Self::Provider => "provider",
            Self::Model => "CASE WHEN provider = '' THEN '' ELSE provider || '/' || model END",
            Self::Key => "client",
            Self::ProviderKey => "CASE WHEN key_id = '' THEN provider ELSE provider || '/' || key_id END",
            Self::Thread => "thread",
        }
    }
}

/// Which usage is wanted. The default is all.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The hours that these two fall in count whole.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub threads: Option<Vec<String>>,
}

/// The usage of the requests that have the same labels.
#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    /// One for each dimension. A request that was never sent has an empty provider, model and provider key.
    pub labels: Vec<String>,
    pub first_at: Timestamp,
    pub totals: Totals,
}

impl Database {
    /// In the order of their labels.
    pub async fn usage(&mut self, selection: &Selection, by: &[Dimension]) -> Result<Vec<Group>, Error> {
        let zone = TimeZone::system();
        let grain = match (selection.threads.is_some() || by.contains(&Dimension::Thread), by.contains(&Dimension::Key))
        {
            (true, _) => BY_THREAD,
            (_, true) => BY_KEY,
            _ => BY_TARGET,
        };
        let columns: String = by.iter().map(|dimension| format!("{}, ", dimension.column())).collect();
        let sums: String =
            COUNTERS.iter().map(|(name, _)| format!(", CAST(sum({name}) AS BIGINT) AS {name}")).collect();
        let groups: String = (1..=by.len()).map(|position| format!(", {position}")).collect();
        // The join's order and the `+ 0` keep the planner on the index of threads, which is the narrower.
        let (source, hour) = match selection.threads {
            Some(_) => (
                "(SELECT DISTINCT value->>0 AS id FROM json_each($3)) AS wanted CROSS JOIN totals WHERE thread = id AND",
                "hour + 0",
            ),
            None => ("totals WHERE", "hour"),
        };
        let sql = format!(
            "SELECT {columns} min(first_at) AS first_at, sum(dollars) AS dollars{sums} FROM {source}
            grain = {grain} AND {hour} >= $1 AND {hour} < $2 GROUP BY grain{groups}"
        );
        let mut query = sqlx::query(AssertSqlSafe(sql))
            .bind(selection.since.map_or(i64::MIN, |since| hour_of(since, &zone)))
            .bind(selection.until.map_or(i64::MAX, Timestamp::as_millisecond));
        if let Some(threads) = &selection.threads {
            query = query.bind(batch(threads.iter().map(|thread| (thread,)))?);
        }
        let mut groups: BTreeMap<Vec<String>, (i64, Totals)> = BTreeMap::new();
        for row in query.fetch_all(&mut self.connection).await? {
            let labels = by.iter().enumerate().map(|(at, dimension)| match dimension.time_format() {
                Some(format) => Ok(zone.to_datetime(time(row.try_get(at)?)).strftime(format).to_string()),
                None => row.try_get(at),
            });
            let (first_at, sum) =
                groups.entry(labels.collect::<Result<_, _>>()?).or_insert((i64::MAX, Totals::default()));
            *first_at = row.try_get::<i64, _>("first_at")?.min(*first_at);
            *sum += &totals(&row)?;
        }
        Ok(groups
            .into_iter()
            .map(|(labels, (first, totals))| Group { labels, first_at: time(first), totals })
            .collect())
    }
}

pub(crate) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let (zone, mut sums) = (TimeZone::system(), BTreeMap::new());
    for record in records {
        let (hour, started) = (hour_of(record.started_at, &zone), record.started_at.as_millisecond());
        let client = record.client_key.as_deref().unwrap_or_default();
        let targets =
            record.sends.iter().map(|send| (&*send.provider, &*send.model, send.key.as_deref().unwrap_or("")));
        let sends = record.sends.iter().map(|send| {
            let failed_sends = (send.outcome == Outcome::Failed).into();
            Totals { sends: 1, failed_sends, ..Totals::default() }
        });
        let request = (targets.clone().next_back().unwrap_or_default(), Totals::of(record));
        for ((provider, model, key), totals) in targets.zip(sends).chain([request]) {
            for (grain, client, thread) in
                [(BY_TARGET, "", ""), (BY_THREAD, client, &record.thread), (BY_KEY, client, "")]
            {
                let row = sums.entry((grain, hour, client, thread, provider, model, key));
                row.or_insert((started, Totals::default())).1 += &totals;
            }
        }
    }
    let rows = sums.into_iter().map(|(labels, (first_at, mut totals))| {
        (labels, first_at, totals.dollars, COUNTERS.map(|(_, counter)| *counter(&mut totals)))
    });
    sqlx::query(ADD.as_str()).bind(batch(rows)?).execute(connection).await?;
    Ok(())
}

/// Local hours, since not every day begins on an hour of UTC.
fn hour_of(time: Timestamp, zone: &TimeZone) -> i64 {
    let offset = i64::from(zone.to_offset(time).seconds()) * 1000;
    time.as_millisecond() - (time.as_millisecond() + offset).rem_euclid(3_600_000)
}

fn totals(row: &AnyRow) -> Result<Totals, Error> {
    let mut totals = Totals { dollars: row.try_get("dollars")?, ..Totals::default() };
    for (name, counter) in COUNTERS {
        *counter(&mut totals) = row.try_get::<i64, _>(name)?.unsigned_abs();
    }
    Ok(totals)
}

#[cfg(test)]
mod tests;
