//! The `threads` table, which records each thread's parent and when it was active.
//!
//! A client chooses its own thread ids, so a thread is identified by its id together with the name of its client key. A
//! thread's parent always belongs to the same key.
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
    /// The name of the client key. It is empty for a caller with no key.
    pub key: String,
    /// The id of the thread that spawned this one.
    pub parent: Option<String>,
    /// Codex's name for the agent, such as `/root/worker`.
    pub agent: Option<String>,
    /// The program that the thread runs in.
    pub client: Option<String>,
    /// The folder that it works in.
    pub project: Option<String>,
    /// When the thread's first request started.
    pub first_at: Timestamp,
    /// When the thread's last request started.
    pub last_at: Timestamp,
}

impl Database {
    /// Returns up to `limit` threads, the most recently active first, after skipping `skip` of them.
    ///
    /// Only those are counted that have `text` in their id, agent or project, in any case. Every thread has the empty
    /// text. With a key name, only that key's threads are searched.
    pub async fn search_threads(
        &mut self,
        text: &str,
        key: Option<&str>,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<StoredThread>, Error> {
        let names = "lower(id || ' ' || coalesce(agent, '') || ' ' || coalesce(project, ''))";
        let sql = format!(
            "SELECT * FROM threads WHERE ($1 = '' OR replace({names}, lower($1), '') <> {names})
                AND ($2 IS NULL OR client = $2)
            ORDER BY last_at DESC, id DESC, client DESC LIMIT {limit} OFFSET {skip}"
        );
        let rows = sqlx::query(AssertSqlSafe(sql)).bind(text).bind(key).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread))
    }

    /// Returns the families of `threads`, the latest thread first.
    pub async fn families(&mut self, threads: &[StoredThread]) -> Result<Vec<StoredThread>, Error> {
        let sql = families_sql("SELECT value->>0 AS id, value->>1 AS client FROM json_each($1)");
        let batch = json_batch(threads.iter().map(|thread| (&thread.id, &thread.key)))?;
        let rows = sqlx::query(sql).bind(batch).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread))
    }

    /// Returns the thread with this id and key name. Without a key name, it returns the thread that had the id first.
    pub async fn find_thread(&mut self, id: &str, key: Option<&str>) -> Result<Option<StoredThread>, Error> {
        let sql = "SELECT * FROM threads WHERE id = $1 AND ($2 IS NULL OR client = $2) ORDER BY first_at, client";
        let rows = sqlx::query(sql).bind(id).bind(key).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread).into_iter().next())
    }

    /// Returns the family of `thread`, the latest thread first.
    pub async fn family(&mut self, thread: &StoredThread) -> Result<Vec<StoredThread>, Error> {
        let sql = families_sql("SELECT id, client FROM threads WHERE id = $1 AND client = $2");
        let rows = sqlx::query(sql).bind(&thread.id).bind(&thread.key).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("threads", &rows, read_thread))
    }

    /// Returns `suffix` if it is a thread's whole id, or else the id of the latest thread that ends with it.
    ///
    /// With a key name, only that key's threads are searched.
    pub async fn complete_thread_id(&mut self, suffix: &str, key: Option<&str>) -> Result<Option<String>, Error> {
        let sql = "SELECT coalesce(
            (SELECT id FROM threads WHERE id = $1 AND ($2 IS NULL OR client = $2) LIMIT 1),
            (SELECT id FROM threads WHERE substr(id, length(id) - length($1) + 1) = $1 AND ($2 IS NULL OR client = $2)
                ORDER BY last_at DESC LIMIT 1))";
        Ok(sqlx::query_scalar(sql).bind(suffix).bind(key).fetch_one(&mut self.connection).await?)
    }

    /// Deletes a limited number of threads and per-thread totals that are older than `retention`, and returns how many.
    pub(crate) async fn prune_threads(&mut self, retention: Duration, now: Timestamp) -> Result<u64, Error> {
        let cutoff = millis_before(now, retention);
        let mut deleted = 0;
        for sql in [
            "DELETE FROM totals WHERE grain = 1 AND hour < $1
                AND hour = (SELECT min(hour) FROM totals WHERE grain = 1)",
            "DELETE FROM cache_misses WHERE hour < $1 AND hour = (SELECT min(hour) FROM cache_misses)",
            "DELETE FROM threads WHERE (id, client) IN (SELECT id, client FROM threads WHERE last_at < $1 LIMIT 500)",
        ] {
            deleted += sqlx::query(sql).bind(cutoff).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(deleted)
    }
}

/// Returns a query for the families of the threads whose `id` and `client` the query `start` selects.
///
/// The query finds their ancestors, and then all descendants of those. `UNION` drops repeated rows, so the recursion
/// ends even if a client has named a cycle of parents.
fn families_sql(start: &'static str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "WITH RECURSIVE
            up (id, client) AS (SELECT id, client FROM ({start}) AS first_threads
                UNION SELECT parent, client FROM up JOIN threads USING (id, client) WHERE parent IS NOT NULL),
            down (id, client) AS (SELECT id, client FROM up
                UNION SELECT threads.id, threads.client FROM down
                    JOIN threads ON parent = down.id AND threads.client = down.client)
        SELECT threads.* FROM down CROSS JOIN threads WHERE threads.id = down.id AND threads.client = down.client
        ORDER BY last_at DESC LIMIT {MAX_THREADS}"
    ))
}

/// What one batch of log records says about a thread.
#[derive(Default)]
struct ThreadUpdate<'a> {
    /// The parent, the agent, the program and the project.
    names: [Option<&'a str>; 4],
    first_at: i64,
    last_at: i64,
}

/// Creates or updates the thread of each record. Where a record lacks a name, the stored one stays.
pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut updates = BTreeMap::new();
    for record in records.iter().filter(|record| !record.reported_thread().is_empty()) {
        let started_at = record.started_at.as_millisecond();
        let client = record.client_key.as_deref().unwrap_or_default();
        let empty = ThreadUpdate { first_at: started_at, ..ThreadUpdate::default() };
        let update = updates.entry((&record.thread, client)).or_insert(empty);
        let names = [&record.parent_thread, &record.agent, &record.client, &record.project];
        for (known, name) in update.names.iter_mut().zip(names) {
            *known = name.as_deref().or(*known);
        }
        update.first_at = update.first_at.min(started_at);
        update.last_at = update.last_at.max(started_at);
    }
    let rows = json_batch(
        updates.iter().map(|((id, client), update)| (id, client, update.first_at, update.last_at, update.names)),
    )?;
    let sql = "INSERT INTO threads (id, client, first_at, last_at, parent, agent, program, project)
        SELECT value->>0, value->>1, CAST(value->>2 AS BIGINT), CAST(value->>3 AS BIGINT),
            value->4->>0, value->4->>1, value->4->>2, value->4->>3
        FROM json_each($1) WHERE true
        ON CONFLICT (id, client) DO UPDATE SET parent = coalesce(excluded.parent, threads.parent),
            agent = coalesce(excluded.agent, threads.agent),
            program = coalesce(excluded.program, threads.program),
            project = coalesce(excluded.project, threads.project),
            last_at = CASE WHEN excluded.last_at > threads.last_at THEN excluded.last_at ELSE threads.last_at END";
    sqlx::query(sql).bind(rows).execute(connection).await?;
    Ok(())
}

fn read_thread(row: &AnyRow) -> Result<StoredThread, Error> {
    Ok(StoredThread {
        id: row.try_get("id")?,
        key: row.try_get("client")?,
        parent: row.try_get("parent")?,
        agent: row.try_get("agent")?,
        client: row.try_get("program")?,
        project: row.try_get("project")?,
        first_at: read_time(row, "first_at")?,
        last_at: read_time(row, "last_at")?,
    })
}

#[cfg(test)]
mod tests;
