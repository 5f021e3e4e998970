//! The table in which replicas share their cooldowns, and where each thread was sent: `roster`.

use std::collections::BTreeMap;

use ferrodex_core::health::{HealthKey, HealthUpdate};
use jiff::Timestamp;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;

impl Database {
    pub(crate) async fn put_news(&mut self, news: &BTreeMap<HealthKey, HealthUpdate>) -> Result<(), Error> {
        let row = |news: &HealthUpdate| {
            let (changed_at, kept_until) = (news.changed_at.as_microsecond(), news.kept_until().as_millisecond());
            Ok((news.topic, u8::from(news.is_cooldown()), changed_at, kept_until, serde_json::to_string(news)?))
        };
        let rows: Vec<_> = news.values().map(row).collect::<Result<_, Error>>()?;
        let sql = "INSERT INTO roster (topic, of_rests, changed_at, kept_until, news)
            SELECT CAST(value->>0 AS BIGINT), CAST(value->>1 AS BIGINT), CAST(value->>2 AS BIGINT),
                CAST(value->>3 AS BIGINT), value->>4
            FROM json_each($1) WHERE true
            ON CONFLICT (topic) DO UPDATE SET changed_at = excluded.changed_at, kept_until = excluded.kept_until,
                news = excluded.news WHERE excluded.changed_at >= roster.changed_at";
        sqlx::query(sql).bind(batch(rows)?).execute(&mut self.connection).await?;
        Ok(())
    }

    pub(crate) async fn news(&mut self, topics: &[HealthKey]) -> Result<Vec<HealthUpdate>, Error> {
        let sql = "SELECT news FROM roster WHERE topic IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
        let topics = batch(topics.iter().map(|topic| (topic,)))?;
        sqlx::query(sql).bind(topics).fetch_all(&mut self.connection).await?.iter().map(news).collect()
    }

    /// The rests that were begun or ended last.
    pub async fn latest_rests(&mut self) -> Result<Vec<HealthUpdate>, Error> {
        let sql = "SELECT news FROM roster WHERE of_rests = 1 ORDER BY changed_at DESC LIMIT 200";
        sqlx::query(sql).fetch_all(&mut self.connection).await?.iter().map(news).collect()
    }

    pub(crate) async fn prune_news(&mut self, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM roster WHERE topic IN (SELECT topic FROM roster WHERE kept_until < $1 LIMIT 500)";
        Ok(sqlx::query(sql).bind(now.as_millisecond()).execute(&mut self.connection).await?.rows_affected())
    }
}

fn news(row: &AnyRow) -> Result<HealthUpdate, Error> {
    Ok(serde_json::from_str(row.try_get(0)?)?)
}
