//! The table of threads and their parents: `threads`.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;
use crate::db::before;
use crate::db::time;

/// The most threads that one call returns. The least recent are left out.
const MAX_THREADS: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Thread {
    pub id: String,
    pub parent: Option<String>,
    pub agent: Option<String>,
    pub first_at: Timestamp,
    /// When its last request began.
    pub last_at: Timestamp,
}

impl Database {
    /// The `limit` threads that were active last, and all their relatives, the latest first.
    pub async fn recent_threads(&mut self, limit: u32) -> Result<Vec<Thread>, Error> {
        let sql = families("SELECT id FROM threads ORDER BY last_at DESC LIMIT $1");
        sqlx::query(sql).bind(i64::from(limit)).fetch_all(&mut self.connection).await?.iter().map(thread).collect()
    }

    /// The thread `id` and all its relatives, the latest first.
    pub async fn family(&mut self, id: &str) -> Result<Vec<Thread>, Error> {
        sqlx::query(families("$1")).bind(id).fetch_all(&mut self.connection).await?.iter().map(thread).collect()
    }

    /// The thread with this id, or else the latest one whose id ends so.
    pub async fn thread_ending(&mut self, end: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT coalesce((SELECT id FROM threads WHERE id = $1),
            (SELECT id FROM threads WHERE substr(id, length(id) - length($1) + 1) = $1 ORDER BY last_at DESC LIMIT 1))";
        Ok(sqlx::query_scalar(sql).bind(end).fetch_one(&mut self.connection).await?)
    }

    /// Deletes some of the threads, and of their totals, that are older than `retention`, and counts the rows.
    pub(crate) async fn prune_threads(&mut self, retention: Duration, now: Timestamp) -> Result<u64, Error> {
        let mut pruned = 0;
        for sql in [
            "DELETE FROM totals WHERE grain = 1 AND hour < $1
                AND hour = (SELECT min(hour) FROM totals WHERE grain = 1)",
            "DELETE FROM threads WHERE id IN (SELECT id FROM threads WHERE last_at < $1 LIMIT 500)",
        ] {
            pruned +=
                sqlx::query(sql).bind(before(now, retention)).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(pruned)
    }
}

/// Climbs from the threads that `ids` selects, then descends. `UNION` ends even if a client named a circle of parents.
fn families(ids: &'static str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "WITH RECURSIVE
            up (id) AS (SELECT id FROM threads WHERE id IN ({ids})
                UNION SELECT parent FROM up JOIN threads USING (id) WHERE parent IS NOT NULL),
            down (id) AS (SELECT id FROM up UNION SELECT threads.id FROM down JOIN threads ON parent = down.id)
        SELECT threads.* FROM down CROSS JOIN threads WHERE threads.id = down.id
        ORDER BY last_at DESC LIMIT {MAX_THREADS}"
    ))
}

pub(crate) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut threads = BTreeMap::new();
    for record in records.iter().filter(|record| !record.thread.is_empty()) {
        let at = record.started_at.as_millisecond();
        let (parent, agent, first_at, last_at) = threads.entry(&record.thread).or_insert((None, None, at, at));
        (*parent, *agent) = (record.parent_thread.as_ref().or(*parent), record.agent.as_ref().or(*agent));
        (*first_at, *last_at) = (at.min(*first_at), at.max(*last_at));
    }
    let sql = "INSERT INTO threads (id, parent, agent, first_at, last_at)
        SELECT value->>0, value->1->>0, value->1->>1, CAST(value->1->>2 AS BIGINT), CAST(value->1->>3 AS BIGINT)
        FROM json_each($1) WHERE true
        ON CONFLICT (id) DO UPDATE SET parent = coalesce(excluded.parent, threads.parent),
            agent = coalesce(excluded.agent, threads.agent),
            last_at = CASE WHEN excluded.last_at > threads.last_at THEN excluded.last_at ELSE threads.last_at END";
    sqlx::query(sql).bind(batch(threads)?).execute(connection).await?;
    Ok(())
}

fn thread(row: &AnyRow) -> Result<Thread, Error> {
    Ok(Thread {
        id: row.try_get("id")?,
        parent: row.try_get("parent")?,
        agent: row.try_get("agent")?,
        first_at: time(row.try_get("first_at")?),
        last_at: time(row.try_get("last_at")?),
    })
}
