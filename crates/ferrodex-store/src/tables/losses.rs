//! Sums up, from the request log, what was changed or left out in the turns of one thread.

use ferrodex_core::log::record::Loss;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::threads::StoredThread;
use crate::db::columns::{read_count, read_json, read_time};
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

/// One kind of loss, over all the turns of a thread that the log still has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ThreadLoss {
    pub what: String,
    pub turn_count: u64,
    /// The log row and the start of the latest turn that had it.
    pub last_seq: i64,
    pub last_at: Timestamp,
}

impl Database {
    /// Returns each kind of loss that any turn of `thread` had, the latest first.
    pub async fn thread_losses(&mut self, thread: &StoredThread) -> Result<Vec<ThreadLoss>, Error> {
        // The list is cut out of the record as text, because a JSON function would fail on one unreadable row. Turns
        // with the same list are grouped, so a long thread gives few rows.
        let find = if self.location.is_shared() { "strpos" } else { "instr" };
        let start = format!(r#"{find}(record, '"losses":[{{')"#);
        let sql = format!(
            r#"SELECT substr(rest, 1, {find}(rest, '}}]') + 1) AS losses, count(*) AS turns, max(seq) AS last_seq,
                max(started_at) AS last_at
            FROM (SELECT seq, started_at, substr(record, {start} + length('"losses":')) AS rest FROM requests
                WHERE thread = $1 AND client || '' = $2 AND {start} > 0) AS lossy
            GROUP BY 1 ORDER BY last_seq DESC"#
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(&thread.id).bind(&thread.key);
        let rows = query.fetch_all(&mut self.connection).await?;
        let mut losses: Vec<ThreadLoss> = Vec::new();
        for loss in read_readable_rows("requests", &rows, read_losses).into_iter().flatten() {
            match losses.iter_mut().find(|later| later.what == loss.what) {
                Some(later) => later.turn_count += loss.turn_count,
                None => losses.push(loss),
            }
        }
        Ok(losses)
    }
}

fn read_losses(row: &AnyRow) -> Result<Vec<ThreadLoss>, Error> {
    let (turn_count, last_seq, last_at) =
        (read_count(row, "turns")?, row.try_get("last_seq")?, read_time(row, "last_at")?);
    let losses: Vec<Loss> = read_json(row, "losses")?;
    Ok(losses.into_iter().map(|loss| ThreadLoss { what: loss.what, turn_count, last_seq, last_at }).collect())
}
