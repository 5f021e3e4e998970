//! The last step of migration 5. For each thread id that several client keys used, it reads the log to find each key's
//! own parent, agent and time of last use.
//!
//! This step is not SQL, because parsing the log's JSON in SQL would fail the whole migration at one unreadable record.

use std::collections::BTreeMap;

use serde::Deserialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::db::batch::json_batch;
use crate::db::columns::read_json;
use crate::db::error::Error;
use crate::db::unreadable::{SkippedRows, read_readable_rows};

/// The schema version that this step completes.
pub(super) const VERSION: usize = 5;
const BATCH_SIZE: usize = 1000;

/// The fields of a log record that place its thread in a family.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ThreadLineage {
    parent_thread: Option<String>,
    agent: Option<String>,
}

/// What the log says about one key's thread.
#[derive(Default)]
struct LoggedThread {
    lineage: ThreadLineage,
    last_at: i64,
}

pub(super) async fn restore_from_log(connection: &mut AnyConnection) -> Result<(), Error> {
    let sql = "SELECT id FROM threads GROUP BY id HAVING count(*) > 1";
    let rows = sqlx::query(sql).fetch_all(&mut *connection).await?;
    let shared_ids: Vec<String> = read_readable_rows("threads", &rows, |row| Ok(row.try_get("id")?));
    for id in shared_ids {
        let by_client = read_log(connection, &id).await?;
        let rows =
            json_batch(by_client.iter().map(|(client, thread)| {
                (client, &thread.lineage.parent_thread, &thread.lineage.agent, thread.last_at)
            }))?;
        let sql = "UPDATE threads SET parent = value->>1, agent = value->>2, last_at = CAST(value->>3 AS BIGINT)
            FROM json_each($1) WHERE threads.id = $2 AND client = value->>0";
        sqlx::query(sql).bind(rows).bind(&id).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Reads all the log's requests with this thread id, and returns what they say by the name of the client key.
async fn read_log(connection: &mut AnyConnection, id: &str) -> Result<BTreeMap<String, LoggedThread>, Error> {
    let sql =
        "SELECT seq, client, started_at, record FROM requests WHERE thread = $1 AND seq > $2 ORDER BY seq LIMIT $3";
    let mut by_client = BTreeMap::new();
    let mut skipped = SkippedRows::in_table("requests");
    let mut last_seq: i64 = 0;
    loop {
        let rows = sqlx::query(sql).bind(id).bind(last_seq).bind(BATCH_SIZE as i64).fetch_all(&mut *connection).await?;
        for row in &rows {
            last_seq = row.try_get("seq")?;
            skipped.keep_readable(add_request(&mut by_client, row));
        }
        if rows.len() < BATCH_SIZE {
            skipped.warn();
            return Ok(by_client);
        }
    }
}

/// A later request overrides an earlier one, except where it names no parent or no agent.
fn add_request(by_client: &mut BTreeMap<String, LoggedThread>, row: &AnyRow) -> Result<(), Error> {
    let lineage: ThreadLineage = read_json(row, "record")?;
    let started_at: i64 = row.try_get("started_at")?;
    let thread = by_client.entry(row.try_get("client")?).or_default();
    thread.last_at = thread.last_at.max(started_at);
    if lineage.parent_thread.is_some() {
        thread.lineage.parent_thread = lineage.parent_thread;
    }
    if lineage.agent.is_some() {
        thread.lineage.agent = lineage.agent;
    }
    Ok(())
}
