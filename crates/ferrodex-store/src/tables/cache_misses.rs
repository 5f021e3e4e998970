//! The `cache_misses` table, which sums by cause what misses of the prompt cache have cost.

use ferrodex_core::log::cache_miss::CacheMissTotals;
use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::totals::{UsageFilter, start_of_hour};
use crate::db::batch::json_batch;
use crate::db::columns::read_count;
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

impl Database {
    /// One for each cause that has occurred, the costliest first.
    pub async fn cache_misses(&mut self, selection: &UsageFilter) -> Result<Vec<CacheMissTotals>, Error> {
        let sql = "SELECT cause, CAST(sum(requests) AS BIGINT) AS requests, CAST(sum(unpriced) AS BIGINT) AS unpriced,
                CAST(sum(tokens) AS BIGINT) AS tokens, sum(dollars) AS dollars
            FROM cache_misses
            WHERE hour >= $1 AND hour < $2 AND $3 IN ('', provider) AND $4 IN ('', model, provider || '/' || model)
                AND ($5 = 0 OR thread IN (SELECT value->>0 FROM json_each($6)))
            GROUP BY cause ORDER BY 5 DESC, 4 DESC";
        let query = sqlx::query(sql)
            .bind(selection.since.map_or(i64::MIN, |since| start_of_hour(since, &TimeZone::system())))
            .bind(selection.until.map_or(i64::MAX, Timestamp::as_millisecond))
            .bind(selection.provider.as_deref().unwrap_or_default())
            .bind(selection.model.as_deref().unwrap_or_default())
            .bind(i64::from(selection.threads.is_some()))
            .bind(json_batch(selection.threads.iter().flatten().map(|thread| (thread,)))?);
        let rows = query.fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("cache_misses", &rows, read_totals))
    }
}

fn read_totals(row: &AnyRow) -> Result<CacheMissTotals, Error> {
    let (requests, unpriced_requests) = (read_count(row, "requests")?, read_count(row, "unpriced")?);
    Ok(CacheMissTotals {
        cause: serde_json::from_value(row.try_get::<String, _>("cause")?.into())?,
        tokens: read_count(row, "tokens")?,
        cost: (requests > unpriced_requests).then_some(row.try_get("dollars")?),
        requests,
        unpriced_requests,
    })
}

pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut rows = Vec::new();
    for record in records {
        let (Some(miss), Some(send)) = (&record.cache_miss, record.sends.last()) else { continue };
        let hour = start_of_hour(record.started_at, &TimeZone::system());
        let figures = (u8::from(miss.cost.is_none()), miss.tokens, miss.cost.unwrap_or_default());
        rows.push((hour, record.reported_thread(), &send.provider, &send.model, miss.cause.name(), figures));
    }
    if rows.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO cache_misses (hour, thread, provider, model, cause, requests, unpriced, tokens, dollars)
        SELECT CAST(value->>0 AS BIGINT), value->>1, value->>2, value->>3, value->>4, count(*),
            sum(CAST(value->5->>0 AS BIGINT)), sum(CAST(value->5->>1 AS BIGINT)),
            sum(CAST(value->5->>2 AS DOUBLE PRECISION))
        FROM json_each($1) WHERE true GROUP BY 1, 2, 3, 4, 5
        ON CONFLICT (hour, thread, provider, model, cause) DO UPDATE SET
            requests = cache_misses.requests + excluded.requests, unpriced = cache_misses.unpriced + excluded.unpriced,
            tokens = cache_misses.tokens + excluded.tokens, dollars = cache_misses.dollars + excluded.dollars";
    sqlx::query(sql).bind(json_batch(rows)?).execute(connection).await?;
    Ok(())
}
