//! The tables of what each client key has used: `spending` and `rates`.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::access::{KeyPolicy, KeyUsage, RATE_WINDOW, Spending, periods};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;
use crate::db::before;
use crate::db::time;

/// A budget looks back one month at most; `totals` has the rest.
const SPENDING_KEPT: Duration = Duration::from_hours(62 * 24);

/// The columns that [`spent`] reads, over the rows of one month. `$1` is the day.
pub(crate) const SUMS: &str = "coalesce(sum(CASE WHEN day = $1 THEN dollars END), 0.0) AS today,
    coalesce(sum(dollars), 0.0) AS this_month, CAST(coalesce(sum(requests), 0) AS BIGINT) AS requests,
    CAST(coalesce(sum(unpriced), 0) AS BIGINT) AS unpriced,
    CAST(coalesce(sum(CASE WHEN day = $1 THEN unpriced END), 0) AS BIGINT) AS unpriced_today";

impl Database {
    /// Counts one request against the key's rate, and reads its budget. A limit that it lacks costs no statement.
    pub(crate) async fn meter(&mut self, grant: &KeyPolicy, now: Timestamp) -> Result<KeyUsage, Error> {
        let mut meter = KeyUsage::default();
        if grant.requests_per_minute.is_some() {
            let sql = "INSERT INTO rates (client, began_at, requests) VALUES ($1, $2, 1)
                ON CONFLICT (client) DO UPDATE SET
                    requests = CASE WHEN rates.began_at > $3 THEN rates.requests + 1 ELSE 1 END,
                    began_at = CASE WHEN rates.began_at > $3 THEN rates.began_at ELSE $2 END
                RETURNING began_at, requests";
            let query = sqlx::query(sql).bind(&*grant.name).bind(now.as_millisecond());
            for row in query.bind((now - RATE_WINDOW).as_millisecond()).fetch_all(&mut self.connection).await? {
                (meter.window_began, meter.requests) = (time(row.try_get(0)?), count(&row, "requests")?);
            }
        }
        if grant.has_budget() {
            meter.spent = self.spent(&grant.name, now).await?;
        }
        Ok(meter)
    }

    /// One statement sees a request in the inbox or in the sums, never in both or neither.
    pub async fn spent(&mut self, name: &str, now: Timestamp) -> Result<Spending, Error> {
        let sql = format!(
            "SELECT {SUMS} FROM (
                SELECT day, dollars, requests, unpriced FROM spending WHERE client = $3 AND day >= $2
                UNION ALL SELECT day, dollars, 1, 0 FROM inbox WHERE client = $3 AND client <> '' AND day >= $2
            ) AS used"
        );
        let (day, month) = periods(now);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(day.as_millisecond()).bind(month.as_millisecond());
        spent(&query.bind(name).fetch_one(&mut self.connection).await?)
    }

    /// Deletes the oldest day if no budget counts it any more, and counts the rows.
    pub(crate) async fn prune_spending(&mut self, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM spending WHERE day < $1 AND day = (SELECT min(day) FROM spending)";
        Ok(sqlx::query(sql).bind(before(now, SPENDING_KEPT)).execute(&mut self.connection).await?.rows_affected())
    }
}

pub(crate) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut sums: BTreeMap<(&str, i64), Totals> = BTreeMap::new();
    for (record, client) in records.iter().filter_map(|record| Some((record, record.client_key.as_deref()?))) {
        *sums.entry((client, periods(record.started_at).0.as_millisecond())).or_default() += &Totals::of(record);
    }
    if sums.is_empty() {
        return Ok(());
    }
    let rows = sums.iter().map(|((client, day), sum)| (client, day, sum.dollars, sum.requests, sum.unpriced));
    let sql = "INSERT INTO spending (client, day, dollars, requests, unpriced)
        SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION), CAST(value->>3 AS BIGINT),
            CAST(value->>4 AS BIGINT)
        FROM json_each($1) WHERE true
        ON CONFLICT (client, day) DO UPDATE SET dollars = spending.dollars + excluded.dollars,
            requests = spending.requests + excluded.requests, unpriced = spending.unpriced + excluded.unpriced";
    let rows = batch(rows)?;
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

pub(crate) fn spent(row: &AnyRow) -> Result<Spending, Error> {
    Ok(Spending {
        spent_today: row.try_get("today")?,
        spent_this_month: row.try_get("this_month")?,
        requests_this_month: count(row, "requests")?,
        unpriced_this_month: count(row, "unpriced")?,
        unpriced_today: count(row, "unpriced_today")?,
    })
}

fn count(row: &AnyRow, column: &str) -> Result<u64, Error> {
    Ok(row.try_get::<i64, _>(column)?.unsigned_abs())
}
