//! The `roster` table, through which replicas share health updates: cooldowns, and the affinity of each thread.
//!
//! The `topic` column is the health key, `news` is the update as JSON, and `of_rests` is 1 for an update of cooldowns.

use std::collections::BTreeMap;

use ferrodex_core::health::{HealthKey, HealthUpdate};
use ferrodex_core::time::MAX_CLOCK_SKEW;
use jiff::Timestamp;

use crate::db::batch::json_batch;
use crate::db::columns::read_json;
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

impl Database {
    /// Stores each update, unless the table has a later one for the same key that does not lie in the future.
    pub(crate) async fn write_health_updates(
        &mut self,
        updates: &BTreeMap<HealthKey, HealthUpdate>,
    ) -> Result<(), Error> {
        let mut rows = Vec::with_capacity(updates.len());
        for update in updates.values() {
            rows.push((
                update.topic,
                u8::from(update.is_cooldown()),
                update.changed_at.as_microsecond(),
                update.kept_until().as_millisecond(),
                serde_json::to_string(update)?,
            ));
        }
        let sql = "INSERT INTO roster (topic, of_rests, changed_at, kept_until, news)
            SELECT CAST(value->>0 AS BIGINT), CAST(value->>1 AS BIGINT), CAST(value->>2 AS BIGINT),
                CAST(value->>3 AS BIGINT), value->>4
            FROM json_each($1) WHERE true
            ON CONFLICT (topic) DO UPDATE SET changed_at = excluded.changed_at, kept_until = excluded.kept_until,
                news = excluded.news WHERE excluded.changed_at >= roster.changed_at OR roster.changed_at > $2";
        let future = (Timestamp::now() + MAX_CLOCK_SKEW).as_microsecond();
        sqlx::query(sql).bind(json_batch(rows)?).bind(future).execute(&mut self.connection).await?;
        Ok(())
    }

    pub(crate) async fn read_health_updates(&mut self, keys: &[HealthKey]) -> Result<Vec<HealthUpdate>, Error> {
        let sql = "SELECT news FROM roster WHERE topic IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
        let keys = json_batch(keys.iter().map(|key| (key,)))?;
        let rows = sqlx::query(sql).bind(keys).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("roster", &rows, |row| read_json(row, "news")))
    }

    /// Returns the most recent updates that began or ended a cooldown.
    pub async fn latest_cooldowns(&mut self) -> Result<Vec<HealthUpdate>, Error> {
        let sql = "SELECT news FROM roster WHERE of_rests = 1 ORDER BY changed_at DESC LIMIT 200";
        let rows = sqlx::query(sql).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("roster", &rows, |row| read_json(row, "news")))
    }

    /// Deletes a limited number of expired updates, and returns how many.
    pub(crate) async fn prune_health_updates(&mut self, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM roster WHERE topic IN (SELECT topic FROM roster WHERE kept_until < $1 LIMIT 500)";
        Ok(sqlx::query(sql).bind(now.as_millisecond()).execute(&mut self.connection).await?.rows_affected())
    }
}
