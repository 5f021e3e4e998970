//! The table in which replicas leave the requests that have ended: `inbox`.
//!
//! A turn waits for its row, so that a replica's death loses no spend. One insert that shares no row with any other is
//! all that it waits for; the log and the sums, which replicas contend for, are brought up to date in batches.

use std::collections::HashSet;

use ferrodex_core::access::periods;
use ferrodex_core::log::record::LogRecord;
use sqlx::Row;
use tokio::time::timeout;

use crate::db::Database;
use crate::db::Error;
use crate::db::Location;
use crate::db::Lock;
use crate::db::batch;
use crate::state::PATIENCE;
use crate::tables::log;

const COLLECTED_AT_ONCE: usize = 1000;

impl Database {
    /// For a command: its answers count every request that has ended, even if no replica runs. It leaves the
    /// upgrade of a shared database to the replicas, since the old ones could no longer connect.
    pub async fn open_up_to_date(location: &Location) -> Result<Self, Error> {
        let opened = Self::open_with(location, !location.is_shared());
        let mut database = timeout(PATIENCE, opened).await.unwrap_or(Err(Error::Slow))?;
        if location.is_shared() {
            // The size of the log is the replicas' to keep, whose config this machine may not have.
            database.collect(u64::MAX).await?;
        }
        Ok(database)
    }

    /// Posting a record again does no harm, so a write whose answer was lost can be repeated.
    pub(crate) async fn post(&mut self, records: &[LogRecord]) -> Result<(), Error> {
        let row = |record: &'_ LogRecord| {
            let (client, (day, _)) = (record.client_key.clone().unwrap_or_default(), periods(record.started_at));
            Ok((client, day.as_millisecond(), record.cost.unwrap_or_default(), serde_json::to_string(record)?))
        };
        let rows: Vec<_> = records.iter().map(row).collect::<Result<_, Error>>()?;
        let sql = "INSERT INTO inbox (client, day, dollars, record)
            SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION), value->>3
            FROM json_each($1)";
        sqlx::query(sql).bind(batch(rows)?).execute(&mut self.connection).await?;
        Ok(())
    }

    /// Moves what any replica has posted until now into the log, which keeps about `max_rows`.
    pub(crate) async fn collect(&mut self, max_rows: u64) -> Result<(), Error> {
        let last: i64 =
            sqlx::query_scalar("SELECT coalesce(max(seq), 0) FROM inbox").fetch_one(&mut self.connection).await?;
        while last > 0 && self.collect_some(last, max_rows).await? == COLLECTED_AT_ONCE {}
        Ok(())
    }

    async fn collect_some(&mut self, last: i64, max_rows: u64) -> Result<usize, Error> {
        let mut transaction = self.begin(Lock::Log).await?;
        let sql = "DELETE FROM inbox WHERE seq IN (SELECT seq FROM inbox WHERE seq <= $1 ORDER BY seq LIMIT $2)
            RETURNING seq, record";
        let rows = sqlx::query(sql).bind(last).bind(COLLECTED_AT_ONCE as i64).fetch_all(&mut *transaction).await?;
        let posted = rows.iter().map(|row| Ok((row.try_get(0)?, serde_json::from_str(row.try_get(1)?)?)));
        let mut posted: Vec<(i64, LogRecord)> = posted.collect::<Result<_, Error>>()?;
        posted.sort_by_key(|(seq, _)| *seq);

        let sql = "SELECT id FROM requests WHERE started_at IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
        let times = batch(posted.iter().map(|(_, record)| (record.started_at.as_millisecond(),)))?;
        let logged: Vec<String> = sqlx::query_scalar(sql).bind(times).fetch_all(&mut *transaction).await?;
        let mut seen: HashSet<String> = logged.into_iter().collect();
        let records: Vec<LogRecord> =
            posted.into_iter().map(|(_, record)| record).filter(|record| seen.insert(record.id.clone())).collect();
        log::add(&mut transaction, &records, max_rows).await?;
        transaction.commit().await?;
        Ok(rows.len())
    }
}
