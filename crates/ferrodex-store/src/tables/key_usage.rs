//! The `spending` and `rates` tables, which count what each client key has used of its budget and its rate limit.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use ferrodex_core::access::{RATE_WINDOW, Spending, periods};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::time::MAX_CLOCK_SKEW;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::batch::json_batch;
use crate::db::columns::{invalid_column, millis_before, read_count, read_time};
use crate::db::{Database, Error};

/// A budget looks back one month at most. Reports of older spending read the `totals` table.
pub(super) const SPENDING_RETENTION: Duration = Duration::from_hours(62 * 24);

/// The result columns that [`read_spending`] reads. They sum the rows of one month, and `$1` must be the start of
/// today.
pub(super) const SPENDING_COLUMNS: &str = "coalesce(sum(CASE WHEN day = $1 THEN dollars END), 0.0) AS today,
    coalesce(sum(dollars), 0.0) AS this_month, CAST(coalesce(sum(requests), 0) AS BIGINT) AS requests,
    CAST(coalesce(sum(unpriced), 0) AS BIGINT) AS unpriced,
    CAST(coalesce(sum(CASE WHEN day = $1 THEN unpriced END), 0) AS BIGINT) AS unpriced_today";

/// Counts requests at the time `$4`. Each row of `$3` has the name of a key and a number of requests. A window that began
/// at or before `$5` has ended, so they start a new one. So they do if the window begins after `$6`, which shows that
/// the clock has gone back.
const COUNT_REQUESTS: &str = "INSERT INTO rates (client, began_at, requests)
    SELECT value->>0, $4, CAST(value->>1 AS BIGINT) FROM json_each($3) WHERE true
    ON CONFLICT (client) DO UPDATE SET
        requests = excluded.requests
            + CASE WHEN rates.began_at > $5 AND rates.began_at <= $6 THEN rates.requests ELSE 0 END,
        began_at = CASE WHEN rates.began_at > $5 AND rates.began_at <= $6 THEN rates.began_at ELSE $4 END
    RETURNING client, began_at, requests AS in_window";

/// On PostgreSQL the count does not wait for the disk, since a crash of the server that lost it would only allow a few
/// more requests. That database can also read the spending in the same statement.
static COUNT_AND_READ_SPENDING: LazyLock<String> = LazyLock::new(|| {
    format!(
        "WITH rate AS ({COUNT_REQUESTS})
        SELECT *, set_config('synchronous_commit', 'off', true) FROM rate, LATERAL ({}) AS spent",
        spending_sql("rate.client")
    )
});

/// Reads what a key has spent since `$2`. `name` is the SQL for its name. One statement reads both tables, so a request
/// that is being collected is counted exactly once. The `+ 0` keeps the plan off the index of days, which has every key's rows.
fn spending_sql(name: &str) -> String {
    format!(
        "SELECT {SPENDING_COLUMNS} FROM (
            SELECT day, dollars, requests, unpriced FROM spending WHERE client = {name} AND day + 0 >= $2
            UNION ALL SELECT day, dollars, 1, 0 FROM inbox WHERE client = {name} AND client <> '' AND day >= $2
        ) AS used"
    )
}

/// Where a request stands in its key's rate limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct CountedRequest {
    pub(crate) window_began: Timestamp,
    /// The first request of a window has number 1.
    pub(crate) number: u64,
    /// What the key has spent, if the same statement could read that.
    pub(crate) spent: Option<Spending>,
}

impl Database {
    /// Counts one request for each of `names`, in their order, against the rate limit of the key with that name.
    pub(crate) async fn count_requests(
        &mut self,
        names: &[String],
        now: Timestamp,
    ) -> Result<Vec<CountedRequest>, Error> {
        // Every replica locks the rows in the order of their names, so that two cannot deadlock.
        let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
        for name in names {
            *counts.entry(name).or_default() += 1;
        }
        let reads_spending = self.location.is_shared();
        let sql: &'static str = if reads_spending { &COUNT_AND_READ_SPENDING } else { COUNT_REQUESTS };
        let (day, month) = periods(now);
        let mut query =
            sqlx::query(sql).bind(day.as_millisecond()).bind(month.as_millisecond()).bind(json_batch(&counts)?);
        for time in [now, now - RATE_WINDOW, now + MAX_CLOCK_SKEW] {
            query = query.bind(time.as_millisecond());
        }
        // SQLite commits only once the result has been read to its end, which `fetch_all` does.
        let rows = query.fetch_all(&mut self.connection).await?;

        let mut last_requests: BTreeMap<&str, CountedRequest> = BTreeMap::new();
        for row in &rows {
            let last_request = CountedRequest {
                window_began: read_time(row, "began_at")?,
                number: read_count(row, "in_window")?,
                spent: reads_spending.then(|| read_spending(row)).transpose()?,
            };
            last_requests.insert(row.try_get("client")?, last_request);
        }
        let mut counted = Vec::with_capacity(names.len());
        for name in names.iter().rev() {
            let request = last_requests.get_mut(name.as_str()).ok_or_else(|| invalid_column("client"))?;
            counted.push(*request);
            request.number = request.number.saturating_sub(1);
        }
        counted.reverse();
        Ok(counted)
    }

    /// Returns what was spent today and this month under a key's name, including the requests that are in the inbox.
    pub async fn spending(&mut self, name: &str, now: Timestamp) -> Result<Spending, Error> {
        let sql = spending_sql("$3");
        let (day, month) = periods(now);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(day.as_millisecond()).bind(month.as_millisecond());
        read_spending(&query.bind(name).fetch_one(&mut self.connection).await?)
    }

    /// Deletes the rows of the oldest day if it is too old to count towards a budget, and returns how many.
    pub(crate) async fn prune_spending(&mut self, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM spending WHERE day < $1 AND day = (SELECT min(day) FROM spending)";
        let cutoff = millis_before(now, SPENDING_RETENTION);
        Ok(sqlx::query(sql).bind(cutoff).execute(&mut self.connection).await?.rows_affected())
    }
}

/// Sums the records of each client key by the day on which they started.
fn by_key_and_day(records: &[LogRecord]) -> BTreeMap<(&str, i64), Totals> {
    let mut sums: BTreeMap<(&str, i64), Totals> = BTreeMap::new();
    for record in records {
        if let Some(client) = &record.client_key {
            let (day, _) = periods(record.started_at);
            *sums.entry((client, day.as_millisecond())).or_default() += &Totals::of(record);
        }
    }
    sums
}

/// Adds the cost of `records`, which were counted as unpriced when they were logged.
pub(super) async fn add_late_costs(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let sums = by_key_and_day(records);
    let rows = json_batch(sums.iter().map(|((client, day), sum)| (client, day, sum.dollars, sum.priced)))?;
    let sql = "UPDATE spending SET dollars = dollars + CAST(value->>2 AS DOUBLE PRECISION),
            unpriced = unpriced - CAST(value->>3 AS BIGINT)
        FROM json_each($1) WHERE client = value->>0 AND day = CAST(value->>1 AS BIGINT)";
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

/// Adds each record to its client key's spending.
pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let sums = by_key_and_day(records);
    if sums.is_empty() {
        return Ok(());
    }
    let rows =
        json_batch(sums.iter().map(|((client, day), sum)| (client, day, sum.dollars, sum.requests, sum.unpriced)))?;
    let sql = "INSERT INTO spending (client, day, dollars, requests, unpriced)
        SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION), CAST(value->>3 AS BIGINT),
            CAST(value->>4 AS BIGINT)
        FROM json_each($1) WHERE true
        ON CONFLICT (client, day) DO UPDATE SET dollars = spending.dollars + excluded.dollars,
            requests = spending.requests + excluded.requests, unpriced = spending.unpriced + excluded.unpriced";
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

pub(super) fn read_spending(row: &AnyRow) -> Result<Spending, Error> {
    Ok(Spending {
        spent_today: row.try_get("today")?,
        spent_this_month: row.try_get("this_month")?,
        requests_this_month: read_count(row, "requests")?,
        unpriced_this_month: read_count(row, "unpriced")?,
        unpriced_today: read_count(row, "unpriced_today")?,
    })
}
