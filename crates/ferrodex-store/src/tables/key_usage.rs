//! The `spending` and `rates` tables, which count what each client key has used of its budget and its rate limit.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::access::{KeyPolicy, KeyUsage, RATE_WINDOW, Spending, periods};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::time::MAX_CLOCK_SKEW;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::batch::json_batch;
use crate::db::columns::{millis_before, read_count, read_time};
use crate::db::{Database, Error};

/// A budget looks back one month at most. Reports of older spending read the `totals` table.
pub(super) const SPENDING_RETENTION: Duration = Duration::from_hours(62 * 24);

/// The result columns that [`read_spending`] reads. They sum the rows of one month, and `$1` must be the start of
/// today.
pub(super) const SPENDING_COLUMNS: &str = "coalesce(sum(CASE WHEN day = $1 THEN dollars END), 0.0) AS today,
    coalesce(sum(dollars), 0.0) AS this_month, CAST(coalesce(sum(requests), 0) AS BIGINT) AS requests,
    CAST(coalesce(sum(unpriced), 0) AS BIGINT) AS unpriced,
    CAST(coalesce(sum(CASE WHEN day = $1 THEN unpriced END), 0) AS BIGINT) AS unpriced_today";

/// Counts one request of the key `$3` at the time `$4`. A window that began at or before `$5` has ended, so the request
/// starts a new one. So it does if the window begins after `$6`, which shows that the clock has gone back.
const COUNT_REQUEST: &str = "INSERT INTO rates (client, began_at, requests) VALUES ($3, $4, 1)
    ON CONFLICT (client) DO UPDATE SET
        requests = CASE WHEN rates.began_at > $5 AND rates.began_at <= $6 THEN rates.requests + 1 ELSE 1 END,
        began_at = CASE WHEN rates.began_at > $5 AND rates.began_at <= $6 THEN rates.began_at ELSE $4 END
    RETURNING began_at, requests AS in_window";

/// What the key `$3` has spent since `$2`. One statement reads both tables, so a request that is being collected is
/// counted exactly once.
const SPENDING_ROWS: &str = "(
    SELECT day, dollars, requests, unpriced FROM spending WHERE client = $3 AND day >= $2
    UNION ALL SELECT day, dollars, 1, 0 FROM inbox WHERE client = $3 AND client <> '' AND day >= $2
) AS used";

impl Database {
    /// Counts one request against the key's rate limit if it has one, and reads what it has spent if it has a budget.
    pub(crate) async fn count_request(&mut self, policy: &KeyPolicy, now: Timestamp) -> Result<KeyUsage, Error> {
        let mut usage = KeyUsage::default();
        let mut spent = None;
        if policy.requests_per_minute.is_some() {
            let reads_spending = self.location.is_shared() && policy.has_budget();
            let (day, month) = periods(now);
            let query = sqlx::query(AssertSqlSafe(self.rate_statement(reads_spending)));
            let query = query.bind(day.as_millisecond()).bind(month.as_millisecond()).bind(&*policy.name);
            let times = [now, now - RATE_WINDOW, now + MAX_CLOCK_SKEW];
            let query = times.into_iter().fold(query, |query, time| query.bind(time.as_millisecond()));
            // There is one row. SQLite commits only once the result is read to its end, which `fetch_all` does.
            for row in query.fetch_all(&mut self.connection).await? {
                usage.window_began = read_time(&row, "began_at")?;
                usage.requests = read_count(&row, "in_window")?;
                spent = reads_spending.then(|| read_spending(&row)).transpose()?;
            }
        }
        match spent {
            Some(spent) => usage.spent = spent,
            None if policy.has_budget() => usage.spent = self.spending(&policy.name, now).await?,
            None => {}
        }
        Ok(usage)
    }

    /// On PostgreSQL the count does not wait for the disk, since a crash of the server that lost it would only allow a
    /// few more requests. That database can also read the spending in the same statement.
    fn rate_statement(&self, reads_spending: bool) -> String {
        if !self.location.is_shared() {
            return COUNT_REQUEST.to_owned();
        }
        let mut sql =
            format!("WITH rate AS ({COUNT_REQUEST}) SELECT *, set_config('synchronous_commit', 'off', true) FROM rate");
        if reads_spending {
            sql += &format!(", (SELECT {SPENDING_COLUMNS} FROM {SPENDING_ROWS}) AS spent");
        }
        sql
    }

    /// Returns what was spent today and this month under a key's name, including the requests that are in the inbox.
    pub async fn spending(&mut self, name: &str, now: Timestamp) -> Result<Spending, Error> {
        let sql = format!("SELECT {SPENDING_COLUMNS} FROM {SPENDING_ROWS}");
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
