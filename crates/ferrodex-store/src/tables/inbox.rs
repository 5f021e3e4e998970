//! The `inbox` table, where replicas put finished requests until they are moved to the log.
//!
//! A turn waits until its request is stored, so that no spending is lost if the replica crashes. Replicas would contend
//! for the rows of the log's totals, so the turn waits only for one insert into the inbox. Any replica then collects
//! the inbox in batches, and updates the log and the totals.
//!
//! A row that this version cannot read stays in the inbox, where a newer replica can collect it. Its cost counts
//! towards its key's budget meanwhile, because the cost has a column of its own. A row that the log's tables refuse is
//! set aside in the same way, by making it unreadable.

use std::collections::{HashSet, VecDeque};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::access::periods;
use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use tokio::time::timeout;

use super::key_usage::SPENDING_RETENTION;
use super::ledger::{KeyedLedgerWrite, fact_batch, insert_facts};
use super::log;
use crate::db::batch::json_batch;
use crate::db::columns::millis_before;
use crate::db::unreadable::SkippedRows;
use crate::db::{DATABASE_TIMEOUT, Database, DatabaseLocation, DatabaseLock, Error, OlderSchema};

/// How many rows one transaction collects.
const BATCH_SIZE: usize = 1000;
/// Every collection reads the unreadable rows again, so beyond this many the oldest are deleted.
const MAX_UNREADABLE_ROWS: usize = 10_000;

/// The statement that adds the batch of requests in this parameter to the inbox.
macro_rules! insert_requests {
    ($parameter:literal) => {
        concat!(
            "INSERT INTO inbox (client, day, dollars, record)
            SELECT value->>0, CAST(value->>1 AS BIGINT), CAST(value->>2 AS DOUBLE PRECISION), value->>3 FROM json_each(",
            $parameter,
            ")"
        )
    };
}

/// A readable row of the inbox.
struct InboxRow {
    seq: i64,
    record: LogRecord,
    /// The record as it was stored, with any fields that this version does not know.
    document: String,
}

impl Database {
    /// Opens the database for a command.
    ///
    /// It refuses to migrate a shared database, because the running replicas could not connect to it afterwards.
    pub async fn open_for_command(location: &DatabaseLocation) -> Result<Self, Error> {
        let older_schema = if location.is_shared() { OlderSchema::Refuse } else { OlderSchema::Migrate };
        timeout(DATABASE_TIMEOUT, Self::open_with(location, older_schema)).await.unwrap_or(Err(Error::Timeout))
    }

    /// Collects the inbox or the journal, so that a report counts every finished request even if no proxy is running.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        // The proxies limit the size of the log. This machine may not have their config, so it prunes nothing.
        if self.location.is_shared() {
            self.collect_inbox(u64::MAX).await
        } else {
            self.collect_journal(u64::MAX).await.map(drop)
        }
    }

    /// Adds finished requests to the inbox. A record that is added twice is logged once, so a write whose reply was
    /// lost can be repeated. The facts of `deferred` are stored by the same statement.
    pub(crate) async fn add_to_inbox(
        &mut self,
        records: &[LogRecord],
        deferred: &[Arc<KeyedLedgerWrite>],
    ) -> Result<(), Error> {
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
        let query = if deferred.is_empty() {
            sqlx::query(insert_requests!("$1"))
        } else {
            // Only PostgreSQL has an inbox in use, and it allows an insert in a `WITH`.
            let sql = concat!("WITH deferred AS (", insert_facts!(), ") ", insert_requests!("$3"));
            sqlx::query(sql).bind(fact_batch(deferred)?).bind(Timestamp::now().as_millisecond())
        };
        query.bind(json_batch(rows)?).execute(&mut self.connection).await?;
        Ok(())
    }

    /// Moves the requests that are in the inbox at this moment to the log, which keeps about `max_rows`.
    pub(crate) async fn collect_inbox(&mut self, max_rows: u64) -> Result<(), Error> {
        // Each batch starts after the last row of the one before, so unreadable rows cannot hold up later ones.
        let sql = "SELECT seq, day, record, (SELECT max(seq) FROM inbox) AS newest_seq FROM inbox
            WHERE seq > $1 ORDER BY seq LIMIT $2";
        let mut skipped = SkippedRows::in_table("inbox");
        let mut kept_unreadable = VecDeque::new();
        let mut last_seq_read: i64 = 0;
        // The newest row at the start. Stopping there makes the call end even if replicas keep adding rows.
        let mut final_seq: Option<i64> = None;
        while final_seq.is_none_or(|final_seq| last_seq_read < final_seq) {
            let query = sqlx::query(sql).bind(last_seq_read).bind(BATCH_SIZE as i64);
            let rows = query.fetch_all(&mut self.connection).await?;
            let Some(first_row) = rows.first() else { break };
            final_seq = final_seq.or(Some(first_row.try_get("newest_seq")?));

            let mut readable = Vec::new();
            let mut unreadable = Vec::new();
            for row in &rows {
                last_seq_read = row.try_get("seq")?;
                match skipped.keep_readable(read_inbox_row(row)) {
                    Some(inbox_row) => readable.push(inbox_row),
                    None => unreadable.push((last_seq_read, row.try_get::<i64, _>("day")?)),
                }
            }
            let mut given_up = Vec::new();
            if !unreadable.is_empty() {
                let now = self.trusted_time(Timestamp::now(), Duration::ZERO).await?;
                for (seq, day) in unreadable {
                    if day < millis_before(now, SPENDING_RETENTION) {
                        given_up.push(seq);
                    } else {
                        kept_unreadable.push_back(seq);
                    }
                }
            }
            let excess = kept_unreadable.len().saturating_sub(MAX_UNREADABLE_ROWS);
            given_up.extend(kept_unreadable.drain(..excess));
            match self.move_to_log(&readable, max_rows).await {
                Err(error) if error.is_refused_data() => self.move_singly(&readable, max_rows).await?,
                moved => moved?,
            }
            self.delete_unreadable(given_up).await?;
        }
        skipped.warn();
        Ok(())
    }

    /// Sets aside the rows that the database refuses, so that they do not hold up the others for good.
    async fn move_singly(&mut self, rows: &[InboxRow], max_rows: u64) -> Result<(), Error> {
        for row in rows {
            match self.move_to_log(slice::from_ref(row), max_rows).await {
                Err(error) if error.is_refused_data() => {
                    tracing::warn!(
                        "the log refuses request {}, which stays in the table `inbox`: {error}",
                        row.record.id
                    );
                    let sql = "UPDATE inbox SET record = 'refused: ' || record WHERE seq = $1 AND record LIKE '{%'";
                    sqlx::query(sql).bind(row.seq).execute(&mut self.connection).await?;
                }
                moved => moved?,
            }
        }
        Ok(())
    }

    /// Deletes `rows` from the inbox and logs them, in one transaction.
    async fn move_to_log(&mut self, rows: &[InboxRow], max_rows: u64) -> Result<(), Error> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut transaction = self.begin(DatabaseLock::Log).await?;
        // Another replica may have collected some of the rows since they were read.
        let deleted = delete_rows(&mut transaction, rows.iter().map(|row| row.seq)).await?;
        if !deleted.is_empty() {
            let taken = rows.iter().filter(|row| deleted.contains(&row.seq));
            let (records, documents): (Vec<_>, Vec<_>) =
                taken.map(|row| (row.record.clone(), row.document.clone())).unzip();
            log::add_new(&mut transaction, &records, &documents, max_rows).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn delete_unreadable(&mut self, seqs: Vec<i64>) -> Result<(), Error> {
        if seqs.is_empty() {
            return Ok(());
        }
        // Without the lock, this could deadlock with a newer replica that is collecting the same rows.
        let mut transaction = self.begin(DatabaseLock::Log).await?;
        let count = delete_rows(&mut transaction, seqs.into_iter()).await?.len();
        transaction.commit().await?;
        if count > 0 {
            tracing::warn!(
                "deleted {count} of the unreadable rows in the table `inbox`, because they were too old or too many; \
                 usage reports will lack those requests"
            );
        }
        Ok(())
    }
}

fn read_inbox_row(row: &AnyRow) -> Result<InboxRow, Error> {
    let document: String = row.try_get("record")?;
    Ok(InboxRow { seq: row.try_get("seq")?, record: serde_json::from_str(&document)?, document })
}

/// Deletes the rows with these numbers from the inbox, and returns the numbers of those that were still there.
async fn delete_rows(connection: &mut AnyConnection, seqs: impl Iterator<Item = i64>) -> Result<HashSet<i64>, Error> {
    let sql = "DELETE FROM inbox WHERE seq IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1)) RETURNING seq";
    let seqs = json_batch(seqs.map(|seq| (seq,)))?;
    let deleted: Vec<i64> = sqlx::query_scalar(sql).bind(seqs).fetch_all(connection).await?;
    Ok(deleted.into_iter().collect())
}
