//! The `threads` table, which records each thread's parent and when it was active.
//!
//! A family is a thread that has no parent, together with all the sub-agent threads below it.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::batch::json_batch;
use crate::db::columns::{millis_before, read_time};
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

/// The most threads that one call returns. The least recently active are left out.
const MAX_THREADS: usize = 500;

/// One row of the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredThread {
    pub id: String,
    /// The id of the thread that spawned this one.
    pub parent: Option<String>,
    /// Codex's name for the agent, such as `/root/worker`.
    pub agent: Option<String>,
    /// When the thread's first request started.
    pub first_at: Timestamp,
    /// When the thread's last request started.
    pub last_at: Timestamp,
}

impl Database {
    /// Returns the families of the `limit` most recently active threads, the latest thread first.
    pub async fn recent_threads(&mut self, limit: u32) -> Result<Vec<StoredThread>, Error> {
        let sql = families_sql("SELECT id FROM threads ORDER BY last_at DESC LIMIT $1");
        let rows = sqlx::query(sql).bind(i64::from(limit)).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread))
    }

    /// Returns the family of the thread `id`, the latest thread first.
    pub async fn family(&mut self, id: &str) -> Result<Vec<StoredThread>, Error> {
        let rows = sqlx::query(families_sql("$1")).bind(id).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread))
    }

    /// Returns `suffix` if it is a thread's whole id, or else the id of the latest thread that ends with it.
    pub async fn complete_thread_id(&mut self, suffix: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT coalesce((SELECT id FROM threads WHERE id = $1),
            (SELECT id FROM threads WHERE substr(id, length(id) - length($1) + 1) = $1 ORDER BY last_at DESC LIMIT 1))";
        Ok(sqlx::query_scalar(sql).bind(suffix).fetch_one(&mut self.connection).await?)
    }

    /// Deletes a limited number of threads and per-thread totals that are older than `retention`, and returns how many.
    pub(crate) async fn prune_threads(&mut self, retention: Duration, now: Timestamp) -> Result<u64, Error> {
        let cutoff = millis_before(now, retention);
        let mut deleted = 0;
        for sql in [
            "DELETE FROM totals WHERE grain = 1 AND hour < $1
                AND hour = (SELECT min(hour) FROM totals WHERE grain = 1)",
            "DELETE FROM threads WHERE id IN (SELECT id FROM threads WHERE last_at < $1 LIMIT 500)",
        ] {
            deleted += sqlx::query(sql).bind(cutoff).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(deleted)
    }
}

/// Returns a query for the families of the threads that `start` selects.
///
/// The query finds their ancestors, and then all descendants of those. `UNION` drops repeated rows, so the recursion
/// ends even if a client has named a cycle of parents.
fn families_sql(start: &'static str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "WITH RECURSIVE
            up (id) AS (SELECT id FROM threads WHERE id IN ({start})
                UNION SELECT parent FROM up JOIN threads USING (id) WHERE parent IS NOT NULL),
            down (id) AS (SELECT id FROM up UNION SELECT threads.id FROM down JOIN threads ON parent = down.id)
        SELECT threads.* FROM down CROSS JOIN threads WHERE threads.id = down.id
        ORDER BY last_at DESC LIMIT {MAX_THREADS}"
    ))
}

/// What one batch of log records says about a thread.
struct ThreadUpdate<'a> {
    parent: Option<&'a str>,
    agent: Option<&'a str>,
    first_at: i64,
    last_at: i64,
}

/// Creates or updates the thread of each record. A record that names no parent or agent keeps the stored one.
pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut updates = BTreeMap::new();
    for record in records.iter().filter(|record| !record.thread.is_empty()) {
        let started_at = record.started_at.as_millisecond();
        let empty = ThreadUpdate { parent: None, agent: None, first_at: started_at, last_at: started_at };
        let update = updates.entry(&record.thread).or_insert(empty);
        update.parent = record.parent_thread.as_deref().or(update.parent);
        update.agent = record.agent.as_deref().or(update.agent);
        update.first_at = update.first_at.min(started_at);
        update.last_at = update.last_at.max(started_at);
    }
    let rows = json_batch(
        updates.iter().map(|(id, update)| (id, update.parent, update.agent, update.first_at, update.last_at)),
    )?;
    let sql = "INSERT INTO threads (id, parent, agent, first_at, last_at)
        SELECT value->>0, value->>1, value->>2, CAST(value->>3 AS BIGINT), CAST(value->>4 AS BIGINT)
        FROM json_each($1) WHERE true
        ON CONFLICT (id) DO UPDATE SET parent = coalesce(excluded.parent, threads.parent),
            agent = coalesce(excluded.agent, threads.agent),
            last_at = CASE WHEN excluded.last_at > threads.last_at THEN excluded.last_at ELSE threads.last_at END";
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

fn read_thread(row: &AnyRow) -> Result<StoredThread, Error> {
    Ok(StoredThread {
        id: row.try_get("id")?,
        parent: row.try_get("parent")?,
        agent: row.try_get("agent")?,
        first_at: read_time(row, "first_at")?,
        last_at: read_time(row, "last_at")?,
    })
}
