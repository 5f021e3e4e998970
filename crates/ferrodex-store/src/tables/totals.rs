//! The `totals` table, which sums usage by the hour.
//!
//! The sums are updated as requests are logged. They outlive the log, and a report costs the same however many
//! requests it covers.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ferrodex_core::log::record::{LogRecord, Outcome, SendRecord};
use ferrodex_core::log::usage::Totals;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::batch::json_batch;
use crate::db::columns::{read_count, read_time, timestamp};
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

const MILLIS_PER_HOUR: i64 = 3_600_000;

/// Selects one counter of [`Totals`].
type CounterField = fn(&mut Totals) -> &mut u64;

/// The columns that hold a count, each with its field of [`Totals`].
const COUNTERS: [(&str, CounterField); 14] = [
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

/// The statement that adds a batch to the table. Each row of the batch is `(primary key, first_at, dollars, counters)`.
static ADD_SQL: LazyLock<String> = LazyLock::new(|| {
    let mut names = String::new();
    let mut values = String::new();
    let mut sums = String::new();
    for (index, (name, _)) in COUNTERS.iter().enumerate() {
        names += &format!(", {name}");
        values += &format!(", CAST(value->3->>{index} AS BIGINT)");
        sums += &format!(", {name} = totals.{name} + excluded.{name}");
    }
    format!(
        "INSERT INTO totals (grain, hour, client, thread, provider, model, key_id, program, project,
            first_at, dollars{names})
        SELECT CAST(value->0->>0 AS BIGINT), CAST(value->0->>1 AS BIGINT), value->0->>2, value->0->>3, value->0->>4,
            value->0->>5, value->0->>6, value->0->>7, value->0->>8,
            CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION){values}
        FROM json_each($1) WHERE true
        ON CONFLICT (grain, hour, client, thread, provider, model, key_id, program, project)
        DO UPDATE SET dollars = totals.dollars + excluded.dollars{sums}"
    )
});

// The values of the `grain` column. Each request is summed at three levels of detail, so that a report reads no more
// rows than it needs. All three keep the hour, the provider, the model and the provider key. `BY_KEY` adds the client
// key, the program and the project, and `BY_THREAD` adds the thread to those.
const BY_TARGET: u8 = 0;
const BY_THREAD: u8 = 1;
const BY_KEY: u8 = 2;

/// What usage can be grouped by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UsageDimension {
    /// Labelled `2026-03-31 14:00`, in local time.
    Hour,
    /// Labelled `2026-03-31`.
    Day,
    /// Labelled `2026-03`.
    Month,
    Provider,
    /// Labelled `provider/model`.
    Model,
    /// Labelled `provider/id` for a key in a pool, and otherwise with the provider alone.
    ProviderKey,
    /// The name of the client key.
    Key,
    Thread,
    /// The program that sent the request.
    Client,
    Project,
}

impl UsageDimension {
    /// Returns the `strftime` format of the labels, or `None` if this dimension is not a period of time.
    pub fn time_format(self) -> Option<&'static str> {
        match self {
            Self::Hour => Some("%F %H:00"),
            Self::Day => Some("%F"),
            Self::Month => Some("%Y-%m"),
            Self::Provider
            | Self::Model
            | Self::ProviderKey
            | Self::Key
            | Self::Thread
            | Self::Client
            | Self::Project => None,
        }
    }

    /// Returns the SQL expression to group by. Days and months are grouped by hour in SQL, and merged afterwards.
    fn column(self) -> &'static str {
        match self {
            Self::Hour | Self::Day | Self::Month => "hour",
            Self::Provider => "provider",
            Self::Model => "CASE WHEN provider = '' THEN '' ELSE provider || '/' || model END",
            Self::Key => "client",
            Self::ProviderKey => "CASE WHEN key_id = '' THEN provider ELSE provider || '/' || key_id END",
            Self::Thread => "thread",
            Self::Client => "program",
            Self::Project => "project",
        }
    }
}

/// Selects the usage to report. The default selects all.
#[derive(Debug, Clone, Default)]
pub struct UsageFilter {
    /// Usage is summed by the hour, so the hours that `since` and `until` fall in are included completely.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub threads: Option<Vec<String>>,
    pub provider: Option<String>,
    /// As `model` or `provider/model`.
    pub model: Option<String>,
}

/// The usage of the requests that have the same labels.
#[derive(Debug, Clone, PartialEq)]
pub struct UsageGroup {
    /// One label for each dimension. A request that was never sent has an empty provider, model and provider key.
    pub labels: Vec<String>,
    /// When the first of the requests started.
    pub first_at: Timestamp,
    pub totals: Totals,
}

impl Database {
    /// Returns the selected usage, grouped by `dimensions` and sorted by label.
    pub async fn usage(
        &mut self,
        selection: &UsageFilter,
        dimensions: &[UsageDimension],
    ) -> Result<Vec<UsageGroup>, Error> {
        let zone = TimeZone::system();
        let mut query = sqlx::query(AssertSqlSafe(usage_sql(selection, dimensions)))
            .bind(selection.since.map_or(i64::MIN, |since| start_of_hour(since, &zone)))
            .bind(selection.until.map_or(i64::MAX, Timestamp::as_millisecond))
            .bind(selection.provider.as_deref().unwrap_or_default())
            .bind(selection.model.as_deref().unwrap_or_default());
        if let Some(threads) = &selection.threads {
            query = query.bind(json_batch(threads.iter().map(|thread| (thread,)))?);
        }
        let rows = query.fetch_all(&mut self.connection).await?;
        let parts = read_readable_rows("totals", &rows, |row| read_group(row, dimensions, &zone));
        Ok(merge_by_labels(parts))
    }
}

/// Builds the query of [`Database::usage`]. `$1` and `$2` bound the hours. `$3` and `$4` are the provider and the
/// model, or empty for all. `$5` is a batch of thread ids if the selection has any.
fn usage_sql(selection: &UsageFilter, dimensions: &[UsageDimension]) -> String {
    let grain = if selection.threads.is_some() || dimensions.contains(&UsageDimension::Thread) {
        BY_THREAD
    } else if [UsageDimension::Key, UsageDimension::Client, UsageDimension::Project]
        .iter()
        .any(|detail| dimensions.contains(detail))
    {
        BY_KEY
    } else {
        BY_TARGET
    };
    let labels: String = dimensions.iter().map(|dimension| format!("{}, ", dimension.column())).collect();
    let sums: String = COUNTERS.iter().map(|(name, _)| format!(", CAST(sum({name}) AS BIGINT) AS {name}")).collect();
    let label_positions: String = (1..=dimensions.len()).map(|position| format!(", {position}")).collect();
    let source = if selection.threads.is_some() {
        // The order of the join and the `+ 0` make the planner use the index on threads, which is more selective than
        // the one on hours.
        "(SELECT DISTINCT value->>0 AS id FROM json_each($5)) AS wanted CROSS JOIN totals
        WHERE thread = id AND hour + 0 >= $1 AND hour + 0 < $2"
    } else {
        "totals WHERE hour >= $1 AND hour < $2"
    };
    format!(
        "SELECT {labels} min(first_at) AS first_at, sum(dollars) AS dollars{sums} FROM {source} AND grain = {grain}
            AND $3 IN ('', provider) AND $4 IN ('', model, provider || '/' || model)
        GROUP BY grain{label_positions}"
    )
}

fn read_group(row: &AnyRow, dimensions: &[UsageDimension], zone: &TimeZone) -> Result<UsageGroup, Error> {
    let mut labels = Vec::with_capacity(dimensions.len());
    for (index, dimension) in dimensions.iter().enumerate() {
        labels.push(match dimension.time_format() {
            Some(format) => zone.to_datetime(timestamp(row.try_get(index)?)).strftime(format).to_string(),
            None => row.try_get(index)?,
        });
    }
    let mut totals = Totals { dollars: row.try_get("dollars")?, ..Totals::default() };
    for (name, field) in COUNTERS {
        *field(&mut totals) = read_count(row, name)?;
    }
    Ok(UsageGroup { labels, first_at: read_time(row, "first_at")?, totals })
}

/// Sorts groups by label, and adds up those that have the same labels, such as the hours of one day.
fn merge_by_labels(mut parts: Vec<UsageGroup>) -> Vec<UsageGroup> {
    parts.sort_by(|left, right| left.labels.cmp(&right.labels));
    let mut groups: Vec<UsageGroup> = Vec::new();
    for part in parts {
        match groups.last_mut() {
            Some(group) if group.labels == part.labels => {
                group.first_at = group.first_at.min(part.first_at);
                group.totals += &part.totals;
            }
            _ => groups.push(part),
        }
    }
    groups
}

/// The values of the grain, the hour, and the text columns in the table's order.
type PrimaryKey<'a> = (u8, i64, &'a str, &'a str, &'a str, &'a str, &'a str, &'a str, &'a str);

/// The row of each grain that counts `send`, which is one of the sends of `record`, or `None` if it had none.
fn primary_keys<'a>(record: &'a LogRecord, send: Option<&'a SendRecord>, zone: &TimeZone) -> [PrimaryKey<'a>; 3] {
    let hour = start_of_hour(record.started_at, zone);
    let [client, program, project] =
        [&record.client_key, &record.client, &record.project].map(|name| name.as_deref().unwrap_or_default());
    let (provider, model, key_id) = match send {
        Some(send) => (&*send.provider, &*send.model, send.key.as_deref().unwrap_or_default()),
        None => ("", "", ""),
    };
    [
        (BY_TARGET, hour, "", "", provider, model, key_id, "", ""),
        (BY_THREAD, hour, client, record.reported_thread(), provider, model, key_id, program, project),
        (BY_KEY, hour, client, "", provider, model, key_id, program, project),
    ]
}

/// Adds `records` to the sums. Each send counts for its own peer, and the request counts for the peer of its last send.
pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let zone = TimeZone::system();
    let mut sums = BTreeMap::new();
    for record in records {
        let mut add_to_each_grain = |send, totals: Totals| {
            for primary_key in primary_keys(record, send, &zone) {
                let (_first_at, sum) = sums.entry(primary_key).or_insert((record.started_at, Totals::default()));
                *sum += &totals;
            }
        };
        for send in &record.sends {
            let failed_sends = u64::from(send.outcome == Outcome::Failed);
            add_to_each_grain(Some(send), Totals { sends: 1, failed_sends, ..Totals::default() });
        }
        add_to_each_grain(record.sends.last(), Totals::of(record));
    }
    let rows = json_batch(sums.into_iter().map(|(primary_key, (first_at, mut totals))| {
        let counters = COUNTERS.map(|(_, field)| *field(&mut totals));
        (primary_key, first_at.as_millisecond(), totals.dollars, counters)
    }))?;
    sqlx::query(ADD_SQL.as_str()).bind(rows).execute(connection).await?;
    Ok(())
}

/// Adds the cost of `records`, which were counted as unpriced when they were logged.
pub(super) async fn add_late_costs(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let zone = TimeZone::system();
    let mut sums: BTreeMap<PrimaryKey<'_>, Totals> = BTreeMap::new();
    for record in records {
        for primary_key in primary_keys(record, record.sends.last(), &zone) {
            *sums.entry(primary_key).or_default() += &Totals::of(record);
        }
    }
    let rows = json_batch(sums.iter().map(|(primary_key, sum)| (primary_key, sum.dollars, sum.priced)))?;
    let sql = "UPDATE totals SET dollars = dollars + CAST(value->>1 AS DOUBLE PRECISION),
            priced = priced + CAST(value->>2 AS BIGINT), unpriced = unpriced - CAST(value->>2 AS BIGINT)
        FROM json_each($1)
        WHERE grain = CAST(value->0->>0 AS BIGINT) AND hour = CAST(value->0->>1 AS BIGINT) AND client = value->0->>2
            AND thread = value->0->>3 AND provider = value->0->>4 AND model = value->0->>5 AND key_id = value->0->>6
            AND program = value->0->>7 AND project = value->0->>8";
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

/// Returns the start of the local hour that contains `time`, in milliseconds.
///
/// Hours are local so that they add up to local days. In some time zones, a day does not begin on an hour of UTC.
pub(super) fn start_of_hour(time: Timestamp, zone: &TimeZone) -> i64 {
    let offset = i64::from(zone.to_offset(time).seconds()) * 1000;
    time.as_millisecond() - (time.as_millisecond() + offset).rem_euclid(MILLIS_PER_HOUR)
}

#[cfg(test)]
mod tests;
