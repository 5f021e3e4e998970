//! The table in which replicas share their cooldowns: `rests`.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::failover::{Rests, SeatId};
use jiff::Timestamp;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::{Database, Error, batch, before};

/// A row outlasts its rests by this, for the replicas that have yet to hear that one was cut short.
const KEPT: Duration = Duration::from_hours(8 * 24);

impl Database {
    pub(crate) async fn put_rests(&mut self, news: &BTreeMap<SeatId, Rests>) -> Result<(), Error> {
        let row = |news: &Rests| {
            let ends_at = news.rests.iter().map(|rest| rest.until).max().unwrap_or(news.changed_at);
            Ok((news.seat, news.changed_at.as_microsecond(), ends_at.as_millisecond(), serde_json::to_string(news)?))
        };
        let rows: Vec<_> = news.values().map(row).collect::<Result<_, Error>>()?;
        let sql = "INSERT INTO rests (seat, changed_at, ends_at, rests)
            SELECT CAST(value->>0 AS BIGINT), CAST(value->>1 AS BIGINT), CAST(value->>2 AS BIGINT), value->>3
            FROM json_each($1) WHERE true
            ON CONFLICT (seat) DO UPDATE SET changed_at = excluded.changed_at, ends_at = excluded.ends_at,
                rests = excluded.rests WHERE excluded.changed_at >= rests.changed_at";
        sqlx::query(sql).bind(batch(rows)?).execute(&mut self.connection).await?;
        Ok(())
    }

    pub(crate) async fn rests_of(&mut self, seats: &[SeatId]) -> Result<Vec<Rests>, Error> {
        let sql = "SELECT rests FROM rests WHERE seat IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
        let seats = batch(seats.iter().map(|seat| (seat,)))?;
        sqlx::query(sql).bind(seats).fetch_all(&mut self.connection).await?.iter().map(rests).collect()
    }

    /// The rests that end, or ended, last.
    pub async fn latest_rests(&mut self) -> Result<Vec<Rests>, Error> {
        let sql = "SELECT rests FROM rests ORDER BY ends_at DESC LIMIT 200";
        sqlx::query(sql).fetch_all(&mut self.connection).await?.iter().map(rests).collect()
    }

    pub(crate) async fn prune_rests(&mut self, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM rests WHERE seat IN (SELECT seat FROM rests WHERE ends_at < $1 LIMIT 500)";
        Ok(sqlx::query(sql).bind(before(now, KEPT)).execute(&mut self.connection).await?.rows_affected())
    }
}

fn rests(row: &AnyRow) -> Result<Rests, Error> {
    Ok(serde_json::from_str(row.try_get(0)?)?)
}
