//! The `inbox` table, where replicas put finished requests until they are moved to the log.
//!
//! A turn waits until its request is stored, so that no spending is lost if the replica crashes. Replicas would contend
//! for the rows of the log's totals, so the turn waits only for one insert into the inbox. Any replica then collects the
//! inbox in batches, and updates the log and the totals.

use std::collections::HashSet;

use ferrodex_core::access::periods;
use ferrodex_core::log::record::LogRecord;
use sqlx::{AnyConnection, Row};
use tokio::time::timeout;

use super::log;
use crate::db::batch::json_batch;
use crate::db::columns::read_json;
use crate::db::{DATABASE_TIMEOUT, Database, DatabaseLock, Error, Location, OlderSchema};

/// How many rows one transaction collects.
const BATCH_SIZE: usize = 1000;

impl Database {
    /// Opens the database for a command, and collects the inbox so that reports count every finished request even if no
    /// replica is running.
    ///
    /// It refuses to migrate a shared database, because the running replicas could not connect to it afterwards.
    pub async fn open_up_to_date(location: &Location) -> Result<Self, Error> {
        let older_schema = if location.is_shared() { OlderSchema::Refuse } else { OlderSchema::Migrate };
        let open = Self::open_with(location, older_schema);
        let mut database = timeout(DATABASE_TIMEOUT, open).await.unwrap_or(Err(Error::Timeout))?;
        if location.is_shared() {
            // The replicas limit the size of the log. This machine may not have their config, so it prunes nothing.
            database.collect_inbox(u64::MAX).await?;
        }
        Ok(database)
    }

    /// Adds finished requests to the inbox. A record that is added twice is logged once, so a write whose reply was
    /// lost can be repeated.
    pub(crate) async fn add_to_inbox(&mut self, records: &[LogRecord]) -> Result<(), Error> {
        let mut rows = Vec::with_capacity(records.len());
        for record in records {
            let (day, _) = periods(record.started_at);
            rows.push((
                record.client_key.as_deref().unwrap_or_default(),
                day.as_millisecond(),
                record.cost.unwrap_or_default(),
                serde_json::to_string(record)?,
            ));
        }
        let sql = "INSERT INTO inbox (client, day, dollars, record)
            SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION), value->>3
            FROM json_each($1)";
        sqlx::query(sql).bind(json_batch(rows)?).execute(&mut self.connection).await?;
        Ok(())
    }

    /// Moves the requests that are in the inbox at this moment to the log, which keeps about `max_rows`.
    pub(crate) async fn collect_inbox(&mut self, max_rows: u64) -> Result<(), Error> {
        let last_seq: i64 =
            sqlx::query_scalar("SELECT coalesce(max(seq), 0) FROM inbox").fetch_one(&mut self.connection).await?;
        while last_seq > 0 && self.collect_batch(last_seq, max_rows).await? == BATCH_SIZE {}
        Ok(())
    }

    async fn collect_batch(&mut self, last_seq: i64, max_rows: u64) -> Result<usize, Error> {
        let mut transaction = self.begin(DatabaseLock::Log).await?;
        let sql = "DELETE FROM inbox WHERE seq IN (SELECT seq FROM inbox WHERE seq <= $1 ORDER BY seq LIMIT $2)
            RETURNING seq, record";
        let rows = sqlx::query(sql).bind(last_seq).bind(BATCH_SIZE as i64).fetch_all(&mut *transaction).await?;
        let mut collected: Vec<(i64, LogRecord)> = Vec::new();
        for row in &rows {
            collected.push((row.try_get("seq")?, read_json(row, "record")?));
        }
        collected.sort_by_key(|(seq, _)| *seq);

        let mut logged_ids = logged_ids(&mut transaction, collected.iter().map(|(_, record)| record)).await?;
        let mut records = Vec::new();
        for (_, record) in collected {
            let is_new = logged_ids.insert(record.id.clone());
            if is_new {
                records.push(record);
            }
        }
        log::add(&mut transaction, &records, max_rows).await?;
        transaction.commit().await?;
        Ok(rows.len())
    }
}

/// Returns a set of request ids that includes each of `records` that is already in the log.
///
/// The log has no index on ids, so the rows are found by their start times.
async fn logged_ids(
    connection: &mut AnyConnection,
    records: impl Iterator<Item = &LogRecord>,
) -> Result<HashSet<String>, Error> {
    let sql = "SELECT id FROM requests WHERE started_at IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
    let start_times = json_batch(records.map(|record| (record.started_at.as_millisecond(),)))?;
    let ids: Vec<String> = sqlx::query_scalar(sql).bind(start_times).fetch_all(connection).await?;
    Ok(ids.into_iter().collect())
}
