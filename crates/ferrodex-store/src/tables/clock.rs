//! The time by which rows are deleted for their age. It is kept in one row of the `latest` table.
//!
//! A clock that is wrongly far ahead makes every row look old. So a jump of more than a day is believed only after
//! ferrodex has run for a day with it. Until then, the time advances only as fast as ferrodex really runs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sqlx::Row;

use crate::db::columns::timestamp;
use crate::db::{Database, Error};

const BELIEVED_JUMP: SignedDuration = SignedDuration::from_hours(24);
const PROOF_UPTIME: Duration = Duration::from_hours(24);
/// A clock that is in order is stored only this often, so that an idle proxy seldom writes to the disk.
const STORE_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
struct TrustedClock {
    time: Timestamp,
    /// How long ferrodex has run since the system's clock jumped ahead.
    uptime_since_jump: Duration,
}

impl TrustedClock {
    fn advanced(self, now: Timestamp, uptime: Duration) -> Self {
        let time = self.time.saturating_add(uptime).unwrap_or(self.time);
        let uptime_since_jump = self.uptime_since_jump + uptime;
        if now.duration_since(time) > BELIEVED_JUMP && uptime_since_jump < PROOF_UPTIME {
            return Self { time, uptime_since_jump };
        }
        Self { time: now, uptime_since_jump: Duration::ZERO }
    }
}

impl Database {
    /// Returns `now`, unless the clock has jumped ahead. `uptime` is how long this process has run since its last call.
    pub(crate) async fn trusted_time(&mut self, now: Timestamp, uptime: Duration) -> Result<Timestamp, Error> {
        // Without a row of its own, the clock is compared with the last send.
        let sql = "SELECT kind, seen_at, seen FROM latest ORDER BY kind = 'clock' DESC, seen_at DESC LIMIT 1";
        let mut stored = TrustedClock { time: now, uptime_since_jump: Duration::ZERO };
        let mut has_row = false;
        for row in sqlx::query(sql).fetch_all(&mut self.connection).await? {
            stored.time = timestamp(row.try_get("seen_at")?);
            has_row = row.try_get::<&str, _>("kind")? == "clock";
            stored.uptime_since_jump = Duration::from_millis(row.try_get::<&str, _>("seen")?.parse().unwrap_or(0));
        }

        let clock = stored.advanced(now, uptime);
        let is_current = clock.uptime_since_jump == stored.uptime_since_jump
            && clock.time.duration_since(stored.time).unsigned_abs() < STORE_INTERVAL;
        if !has_row || !is_current {
            let sql = "INSERT INTO latest (kind, name, seen_at, seen) VALUES ('clock', '', $1, $2)
                ON CONFLICT (kind, name) DO UPDATE SET seen_at = excluded.seen_at, seen = excluded.seen";
            let query = sqlx::query(sql).bind(clock.time.as_millisecond());
            query.bind(clock.uptime_since_jump.as_millis().to_string()).execute(&mut self.connection).await?;
        }
        Ok(clock.time)
    }
}
