//! The tables of the ledger: `facts` and `trails`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    Digest, Fact, Issuer, LedgerQuery, LedgerView, LedgerWrite, Mark, Scope, Slot, with_fact,
};
use jiff::Timestamp;
use serde::de::Error as _;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Connection, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;
use crate::db::before;
use crate::db::time;

/// An entry's time of last use is rewritten only when it is this far behind.
const USE_PRECISION: Duration = Duration::from_hours(24);

const NO_ISSUER: Issuer = Issuer { endpoint: 0, account: 0 };

/// A refusal, with where it happened.
#[derive(Debug, Clone)]
pub struct StoredMark {
    pub key: Digest,
    pub mark: Mark,
    pub slot: Slot,
    pub thread: String,
    pub provider: String,
    pub recorded_at: Timestamp,
}

/// How many entries of one sort the ledger has.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct LedgerCount {
    pub provider: String,
    pub slot: Slot,
    /// `issued`, `accepted`, `written`, or `kept` for signatures.
    pub fact: String,
    pub count: i64,
}

impl Database {
    /// What is stored for `query`, and the keys whose time of last use is behind.
    pub(crate) async fn read(
        &mut self,
        query: &LedgerQuery,
        now: Timestamp,
    ) -> Result<(LedgerView, Vec<Digest>), Error> {
        let (mut known, mut used) = (LedgerView::default(), Vec::new());
        let mut key_of = |row: &AnyRow| -> Result<Digest, Error> {
            let key = key(row)?;
            used.extend((row.try_get::<i64, _>("used_at")? < before(now, USE_PRECISION)).then_some(key));
            Ok(key)
        };
        let facts = "SELECT key, kind, endpoint, account, scope, lapses_at, renewals, used_at FROM facts
            WHERE key IN (SELECT unhex(value->>0) FROM json_each($1)) ORDER BY recorded_at, kind";
        for row in rows_of(&mut self.connection, facts, &query.values).await? {
            let key = key_of(&row)?;
            known.facts.insert(key, with_fact(known.facts(&key), &fact(&row)?));
        }
        let trails = "SELECT key, trail, used_at FROM trails WHERE key IN (SELECT unhex(value->>0) FROM json_each($1))";
        for row in rows_of(&mut self.connection, trails, &query.reasoning).await? {
            known.reasoning.insert(key_of(&row)?, serde_json::from_str(row.try_get("trail")?)?);
        }
        Ok((known, used))
    }

    /// Stores all or nothing. Storing the same entries again does no harm.
    pub(crate) async fn write(&mut self, entries: &[Arc<LedgerWrite>], now: Timestamp) -> Result<(), Error> {
        // One statement may not change a row twice, so the later entry wins here.
        let (mut facts, mut trails) = (BTreeMap::new(), BTreeMap::new());
        for LedgerWrite { thread, provider, facts: new_facts, reasoning: new_trails } in entries.iter().map(Arc::as_ref)
        {
            for entry in new_facts {
                let (kind, Issuer { endpoint, account }, mark) = columns(&entry.fact);
                let scope = mark.map(|mark| scope_text(&mark.scope)).unwrap_or_default();
                let lapses = mark.and_then(|mark| mark.expires_at).map(Timestamp::as_millisecond);
                let details = (lapses, mark.map_or(0, |mark| mark.renewals), entry.slot, thread, provider);
                facts.insert((entry.key.to_string(), kind, endpoint, account, scope), details);
            }
            for (key, trail) in new_trails {
                trails.insert(key.to_string(), (thread, provider, serde_json::to_string(trail)?));
            }
        }
        let insert_facts = "INSERT INTO facts
            (key, kind, endpoint, account, scope, lapses_at, renewals, slot, thread, provider, recorded_at, used_at)
            SELECT unhex(value->0->>0), value->0->>1, CAST(value->0->>2 AS BIGINT), CAST(value->0->>3 AS BIGINT),
                value->0->>4, CAST(value->1->>0 AS BIGINT), CAST(value->1->>1 AS BIGINT), value->1->>2, value->1->>3,
                value->1->>4, $2, $2
            FROM json_each($1) WHERE true
            ON CONFLICT (key, kind, endpoint, account, scope) DO UPDATE SET lapses_at = excluded.lapses_at,
                renewals = excluded.renewals, recorded_at = excluded.recorded_at, used_at = excluded.used_at";
        let insert_trails = "INSERT INTO trails (key, thread, provider, trail, used_at)
            SELECT unhex(value->>0), value->1->>0, value->1->>1, value->1->>2, $2 FROM json_each($1) WHERE true
            ON CONFLICT (key) DO UPDATE SET trail = excluded.trail, used_at = excluded.used_at";
        let insert = |sql, rows: String| sqlx::query(sql).bind(rows).bind(now.as_millisecond());
        // A lone statement is its own transaction, which saves a turn two trips.
        if trails.is_empty() {
            insert(insert_facts, batch(facts)?).execute(&mut self.connection).await?;
        } else if facts.is_empty() {
            insert(insert_trails, batch(trails)?).execute(&mut self.connection).await?;
        } else {
            let mut transaction = self.connection.begin().await?;
            insert(insert_facts, batch(facts)?).execute(&mut *transaction).await?;
            insert(insert_trails, batch(trails)?).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    pub(crate) async fn touch(&mut self, keys: &HashSet<Digest>, now: Timestamp) -> Result<(), Error> {
        for sql in [
            "UPDATE facts SET used_at = $2 WHERE key IN (SELECT unhex(value->>0) FROM json_each($1))",
            "UPDATE trails SET used_at = $2 WHERE key IN (SELECT unhex(value->>0) FROM json_each($1))",
        ] {
            sqlx::query(sql).bind(key_batch(keys)?).bind(now.as_millisecond()).execute(&mut self.connection).await?;
        }
        Ok(())
    }

    /// Deletes some of the entries that were not used for `retention`, and counts them.
    pub(crate) async fn prune_ledger(&mut self, retention: Duration, now: Timestamp) -> Result<u64, Error> {
        let cutoff = before(now, retention.saturating_add(2 * USE_PRECISION));
        let mut pruned = 0;
        for sql in [
            "DELETE FROM facts WHERE used_at < $1 AND key IN (SELECT key FROM facts WHERE used_at < $1 LIMIT 500)",
            "DELETE FROM trails WHERE key IN (SELECT key FROM trails WHERE used_at < $1 LIMIT 500)",
        ] {
            pruned += sqlx::query(sql).bind(cutoff).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(pruned)
    }

    /// The refusals in `thread`, or in all threads, oldest first. Those that have lapsed are among them.
    pub async fn refusals(&mut self, thread: Option<&str>) -> Result<Vec<StoredMark>, Error> {
        let sql = "SELECT * FROM facts WHERE kind = 'refused' AND ($1 IS NULL OR thread = $1) ORDER BY recorded_at";
        let rows = sqlx::query(sql).bind(thread).fetch_all(&mut self.connection).await?;
        let refusal = |row: &AnyRow| {
            Ok(StoredMark {
                key: key(row)?,
                mark: mark(row)?,
                slot: slot(row)?,
                thread: row.try_get("thread")?,
                provider: row.try_get("provider")?,
                recorded_at: time(row.try_get("recorded_at")?),
            })
        };
        rows.iter().map(refusal).collect()
    }

    /// Counts the entries other than refusals, of `thread` or of all threads.
    pub async fn holdings(&mut self, thread: Option<&str>) -> Result<Vec<LedgerCount>, Error> {
        let sql = "SELECT provider, slot, kind, count(*) AS entries FROM facts
                WHERE kind <> 'refused' AND ($1 IS NULL OR thread = $1) GROUP BY provider, slot, kind
            UNION ALL SELECT provider, 'signature', 'kept', count(*) FROM trails
                WHERE $1 IS NULL OR thread = $1 GROUP BY provider
            ORDER BY 1, 2, 3";
        let rows = sqlx::query(sql).bind(thread).fetch_all(&mut self.connection).await?;
        let holding = |row: &AnyRow| {
            let (provider, fact, count) = (row.try_get("provider")?, row.try_get("kind")?, row.try_get("entries")?);
            Ok(LedgerCount { provider, slot: slot(row)?, fact, count })
        };
        rows.iter().map(holding).collect()
    }

    /// Lifts the refusals in `thread`, or in all threads, and counts them. Running proxies obey from their next turn.
    pub async fn forget(&mut self, thread: Option<&str>) -> Result<u64, Error> {
        let sql = "DELETE FROM facts WHERE kind = 'refused' AND ($1 IS NULL OR thread = $1)";
        let lifted = sqlx::query(sql).bind(thread).execute(&mut self.connection).await?.rows_affected();
        self.location.beacon().map(|beacon| beacon.signal()).transpose()?;
        Ok(lifted)
    }
}

async fn rows_of(connection: &mut AnyConnection, sql: &'static str, keys: &[Digest]) -> Result<Vec<AnyRow>, Error> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    Ok(sqlx::query(sql).bind(key_batch(keys)?).fetch_all(connection).await?)
}

fn key_batch<'a>(keys: impl IntoIterator<Item = &'a Digest>) -> Result<String, Error> {
    batch(keys.into_iter().map(|key| (key.to_string(),)))
}

fn columns(fact: &Fact) -> (&'static str, Issuer, Option<&Mark>) {
    match fact {
        Fact::Issued(issuer) => ("issued", *issuer, None),
        Fact::Accepted(issuer) => ("accepted", *issuer, None),
        Fact::Written => ("written", NO_ISSUER, None),
        Fact::Refused(mark) => ("refused", mark.issuer, Some(mark)),
    }
}

fn scope_text(scope: &Scope) -> String {
    match scope {
        Scope::Everywhere => String::new(),
        Scope::Thread(thread) => format!("thread:{thread}"),
        Scope::Content(content) => format!("content:{content}"),
    }
}

pub(crate) fn key(row: &AnyRow) -> Result<Digest, Error> {
    row.try_get::<&[u8], _>("key")?.try_into().map(Digest).map_err(|_| malformed("key"))
}

fn slot(row: &AnyRow) -> Result<Slot, Error> {
    Ok(serde_json::from_value(row.try_get::<&str, _>("slot")?.into())?)
}

fn issuer(row: &AnyRow) -> Result<Issuer, Error> {
    Ok(Issuer { endpoint: row.try_get("endpoint")?, account: row.try_get("account")? })
}

fn fact(row: &AnyRow) -> Result<Fact, Error> {
    match row.try_get("kind")? {
        "issued" => issuer(row).map(Fact::Issued),
        "accepted" => issuer(row).map(Fact::Accepted),
        "written" => Ok(Fact::Written),
        "refused" => mark(row).map(Fact::Refused),
        _ => Err(malformed("kind")),
    }
}

fn mark(row: &AnyRow) -> Result<Mark, Error> {
    let scope = match row.try_get::<&str, _>("scope")?.split_once(':') {
        None => Scope::Everywhere,
        Some(("thread", thread)) => Scope::Thread(thread.to_owned()),
        Some((_, hex)) => Scope::Content(Digest(blake3::Hash::from_hex(hex).map_err(|_| malformed("scope"))?.into())),
    };
    let lapses = row.try_get::<Option<i64>, _>("lapses_at")?.map(time);
    let renewals = row.try_get::<i64, _>("renewals")?.try_into().map_err(|_| malformed("renewals"))?;
    Ok(Mark { issuer: issuer(row)?, scope, expires_at: lapses, renewals })
}

fn malformed(column: &str) -> Error {
    serde_json::Error::custom(format_args!("its {column} is not valid")).into()
}
