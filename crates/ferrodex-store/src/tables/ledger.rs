//! The two tables of the ledger: `facts`, and `trails`, which holds stored reasoning.
//!
//! A mark is a row of `facts` whose `kind` is `refused`. Its `lapses_at` column is the time at which it expires.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    DocumentKind, Fact, LedgerQuery, LedgerView, LedgerWrite, Mark, MarkScope, Slot, with_fact,
};
use ferrodex_core::digest::Digest;
use ferrodex_core::issuer::Issuer;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Connection, Row};

use super::threads::StoredThread;
use crate::db::batch::json_batch;
use crate::db::columns::{invalid_column, millis_before, read_digest, read_json, read_time, timestamp};
use crate::db::unreadable::{SkippedRows, read_readable_rows};
use crate::db::{Database, Error};
use crate::revision::Revision;

/// An entry's time of last use is updated only once it is this far behind, so that most reads cause no write.
const LAST_USE_PRECISION: Duration = Duration::from_hours(24);
const _: () = assert!(LAST_USE_PRECISION.as_millis() == 86_400_000, "`insert_facts!` has this number too");

/// What the issuer columns hold for a fact that has no issuer.
const NO_ISSUER: Issuer = Issuer { endpoint: 0, account: 0 };

/// The statement that stores the [`fact_batch`] `$1` at the time `$2`. It is a macro so that another can contain it.
///
/// A row that is stored again keeps its time of last use within [`LAST_USE_PRECISION`], written here in milliseconds.
/// No indexed column changes then, which makes the update of a thread's checkpoint much cheaper.
macro_rules! insert_facts {
    () => {
        "INSERT INTO facts
            (key, kind, endpoint, account, scope, lapses_at, renewals, slot, thread, provider, client, body,
                recorded_at, used_at)
            SELECT unhex(value->0->>0), value->0->>1, CAST(value->0->>2 AS BIGINT), CAST(value->0->>3 AS BIGINT),
                value->0->>4, CAST(value->1->>0 AS BIGINT), CAST(value->1->>1 AS BIGINT), value->1->>2, value->1->>3,
                value->1->>4, value->1->>5, value->1->>6, $2, $2
            FROM json_each($1) WHERE true
            ON CONFLICT (key, kind, endpoint, account, scope) DO UPDATE SET lapses_at = excluded.lapses_at,
                renewals = excluded.renewals, client = excluded.client, body = excluded.body,
                recorded_at = excluded.recorded_at,
                used_at = CASE WHEN abs($2 - facts.used_at) < 86400000 THEN facts.used_at ELSE $2 END"
    };
}
pub(super) use insert_facts;

/// A mark, with where and when the refusal happened.
#[derive(Debug, Clone)]
pub struct StoredMark {
    pub key: Digest,
    pub mark: Mark,
    pub slot: Slot,
    pub thread: String,
    pub provider: String,
    pub recorded_at: Timestamp,
}

/// How many ledger entries have the same provider, slot and kind of fact.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct LedgerCount {
    pub provider: String,
    pub slot: Slot,
    /// `issued`, `accepted` or `written` for facts, and `kept` for stored reasoning.
    pub fact: String,
    pub count: i64,
}

/// Entries to store, with the client key whose turn made them.
pub(crate) struct KeyedLedgerWrite {
    /// The name of the client key, or `None` for a caller with no key.
    pub(crate) client_key: Option<Arc<str>>,
    pub(crate) entries: LedgerWrite,
}

/// The database's answer to a [`LedgerQuery`].
#[derive(Default)]
pub(crate) struct LedgerRead {
    pub(crate) view: LedgerView,
    /// The keys that were found, and whose time of last use needs an update.
    pub(crate) keys_to_touch: Vec<Digest>,
}

impl LedgerRead {
    fn add_fact(&mut self, row: &AnyRow, now: Timestamp) -> Result<(), Error> {
        let key = read_digest(row, "key")?;
        self.note_use(key, row, now)?;
        let facts = with_fact(self.view.facts(&key), &read_fact(row)?);
        self.view.facts.insert(key, facts);
        Ok(())
    }

    fn add_reasoning(&mut self, row: &AnyRow, now: Timestamp) -> Result<(), Error> {
        let key = read_digest(row, "key")?;
        self.note_use(key, row, now)?;
        self.view.reasoning.insert(key, read_json(row, "trail")?);
        Ok(())
    }

    /// Call this before parsing the entry, so that one which only a later version can read is not pruned while in use.
    fn note_use(&mut self, key: Digest, row: &AnyRow, now: Timestamp) -> Result<(), Error> {
        let used_at: i64 = row.try_get("used_at")?;
        if used_at < millis_before(now, LAST_USE_PRECISION) {
            self.keys_to_touch.push(key);
        }
        Ok(())
    }
}

impl Database {
    /// Reads the facts of `query.values` and the reasoning of `query.reasoning`, with at most one statement for each.
    pub(crate) async fn read_ledger(&mut self, query: &LedgerQuery, now: Timestamp) -> Result<LedgerRead, Error> {
        let mut read = LedgerRead::default();
        let sql = "SELECT key, kind, endpoint, account, scope, lapses_at, renewals, body, used_at FROM facts
            WHERE KEYS ORDER BY recorded_at, kind";
        let mut skipped = SkippedRows::in_table("facts");
        for row in self.fetch_by_keys(sql, &query.values).await? {
            skipped.keep_readable(read.add_fact(&row, now));
        }
        skipped.warn();

        let sql = "SELECT key, trail, used_at FROM trails WHERE KEYS";
        let mut skipped = SkippedRows::in_table("trails");
        for row in self.fetch_by_keys(sql, &query.reasoning).await? {
            skipped.keep_readable(read.add_reasoning(&row, now));
        }
        skipped.warn();
        Ok(read)
    }

    /// `KEYS` in `sql` stands for the condition that a row has one of `keys`.
    async fn fetch_by_keys(&mut self, sql: &'static str, keys: &[Digest]) -> Result<Vec<AnyRow>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        // PostgreSQL would plan `IN` as a join. A join that was planned while the table was small reads all of it.
        let condition = if self.location.is_shared() {
            "key = ANY(ARRAY(SELECT unhex(value->>0) FROM json_each($1)))"
        } else {
            "key IN (SELECT unhex(value->>0) FROM json_each($1))"
        };
        let query = sqlx::query(AssertSqlSafe(sql.replace("KEYS", condition)));
        Ok(query.bind(key_batch(keys)?).fetch_all(&mut self.connection).await?)
    }

    /// Stores all of `writes` or none of them. Storing the same entries again does no harm.
    pub(crate) async fn write_ledger(&mut self, writes: &[Arc<KeyedLedgerWrite>], now: Timestamp) -> Result<(), Error> {
        // One statement may not change a row twice, so only the last entry for each key is kept.
        let mut reasoning_rows = BTreeMap::new();
        for LedgerWrite { thread, provider, reasoning, .. } in writes.iter().map(|write| &write.entries) {
            for (key, reasoning) in reasoning {
                reasoning_rows.insert(key.to_string(), (thread, provider, serde_json::to_string(reasoning)?));
            }
        }
        let has_facts = writes.iter().any(|write| !write.entries.facts.is_empty());
        let reasoning_sql = "INSERT INTO trails (key, thread, provider, trail, used_at)
            SELECT unhex(value->>0), value->1->>0, value->1->>1, value->1->>2, $2 FROM json_each($1) WHERE true
            ON CONFLICT (key) DO UPDATE SET trail = excluded.trail, used_at = excluded.used_at";
        let insert = |sql, rows: String| sqlx::query(sql).bind(rows).bind(now.as_millisecond());
        // A single statement is atomic by itself. Leaving out BEGIN and COMMIT saves the waiting turn two round trips.
        if reasoning_rows.is_empty() {
            if has_facts {
                insert(insert_facts!(), fact_batch(writes)?).execute(&mut self.connection).await?;
            }
        } else if !has_facts {
            insert(reasoning_sql, json_batch(reasoning_rows)?).execute(&mut self.connection).await?;
        } else {
            let mut transaction = self.connection.begin().await?;
            insert(insert_facts!(), fact_batch(writes)?).execute(&mut *transaction).await?;
            insert(reasoning_sql, json_batch(reasoning_rows)?).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Sets the time of last use of these entries to `now`, which keeps them from being pruned.
    pub(crate) async fn touch_ledger_entries(&mut self, keys: &HashSet<Digest>, now: Timestamp) -> Result<(), Error> {
        for sql in [
            "UPDATE facts SET used_at = $2 WHERE key IN (SELECT unhex(value->>0) FROM json_each($1))",
            "UPDATE trails SET used_at = $2 WHERE key IN (SELECT unhex(value->>0) FROM json_each($1))",
        ] {
            sqlx::query(sql).bind(key_batch(keys)?).bind(now.as_millisecond()).execute(&mut self.connection).await?;
        }
        Ok(())
    }

    /// Deletes a limited number of entries that have not been used for `retention`, and returns how many.
    pub(crate) async fn prune_ledger(&mut self, retention: Duration, now: Timestamp) -> Result<u64, Error> {
        // The stored time of last use may be behind the real one, so the cutoff has a margin.
        let cutoff = millis_before(now, retention.saturating_add(2 * LAST_USE_PRECISION));
        let mut deleted = 0;
        for sql in [
            "DELETE FROM facts WHERE used_at < $1 AND key IN (SELECT key FROM facts WHERE used_at < $1 LIMIT 500)",
            "DELETE FROM trails WHERE key IN (SELECT key FROM trails WHERE used_at < $1 LIMIT 500)",
        ] {
            deleted += sqlx::query(sql).bind(cutoff).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(deleted)
    }

    /// Deletes a limited number of the search results and descriptions that have not been used for `retention`, or are
    /// beyond the `max_rows` that were used last. Returns how many.
    pub(crate) async fn prune_sidecar_documents(
        &mut self,
        retention: Duration,
        max_rows: u64,
        now: Timestamp,
    ) -> Result<u64, Error> {
        let old = "DELETE FROM facts WHERE kind IN ('search', 'description') AND key IN (
            SELECT key FROM facts WHERE kind IN ('search', 'description') AND used_at < $1 LIMIT 500)";
        let surplus = "DELETE FROM facts WHERE kind IN ('search', 'description') AND key IN (
            SELECT key FROM facts WHERE kind IN ('search', 'description') ORDER BY used_at DESC LIMIT 500 OFFSET $1)";
        let cutoff = millis_before(now, retention.saturating_add(2 * LAST_USE_PRECISION));
        let mut deleted = 0;
        for (sql, bound) in [(old, cutoff), (surplus, max_rows.try_into().unwrap_or(i64::MAX))] {
            deleted += sqlx::query(sql).bind(bound).execute(&mut self.connection).await?.rows_affected();
        }
        Ok(deleted)
    }

    /// Returns the marks that were made in `thread`, or in any thread, oldest first. Expired marks are included.
    pub async fn marks(&mut self, thread: Option<&str>) -> Result<Vec<StoredMark>, Error> {
        let sql = "SELECT * FROM facts WHERE kind = 'refused' AND ($1 IS NULL OR thread = $1) ORDER BY recorded_at";
        let rows = sqlx::query(sql).bind(thread).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("facts", &rows, read_stored_mark))
    }

    /// Returns the marks that were made in one key's thread, oldest first. Expired marks are included.
    ///
    /// A mark from before schema version 5 may have no client. It is returned only if no other key has the thread's id.
    pub async fn marks_of_thread(&mut self, thread: &StoredThread) -> Result<Vec<StoredMark>, Error> {
        let sql = "SELECT * FROM facts WHERE kind = 'refused' AND thread = $1 AND (client = $2
                OR (client IS NULL AND NOT EXISTS (SELECT 1 FROM threads WHERE id = $1 AND threads.client <> $2)))
            ORDER BY recorded_at";
        let rows = sqlx::query(sql).bind(&thread.id).bind(&thread.key).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("facts", &rows, read_stored_mark))
    }

    /// Counts the entries other than marks that were made in `thread`, or in any thread.
    pub async fn ledger_counts(&mut self, thread: Option<&str>) -> Result<Vec<LedgerCount>, Error> {
        let sql = "SELECT provider, slot, kind, count(*) AS entries FROM facts
                WHERE kind <> 'refused' AND body IS NULL AND ($1 IS NULL OR thread = $1) GROUP BY provider, slot, kind
            UNION ALL SELECT provider, 'signature', 'kept', count(*) FROM trails
                WHERE $1 IS NULL OR thread = $1 GROUP BY provider
            ORDER BY 1, 2, 3";
        let rows = sqlx::query(sql).bind(thread).fetch_all(&mut self.connection).await?;
        Ok(read_readable_rows("facts", &rows, read_ledger_count))
    }

    /// Deletes the marks that were made in `thread`, or in any thread, and returns how many. A running proxy notices at
    /// its next turn.
    pub async fn delete_marks(&mut self, thread: Option<&str>) -> Result<u64, Error> {
        let sql = "DELETE FROM facts WHERE kind = 'refused' AND ($1 IS NULL OR thread = $1)";
        let deleted = sqlx::query(sql).bind(thread).execute(&mut self.connection).await?.rows_affected();
        self.announce_deletion()?;
        Ok(deleted)
    }

    /// Makes the proxies on a SQLite file drop what they have cached.
    pub(super) fn announce_deletion(&self) -> Result<(), Error> {
        if let Some(change_file) = self.location.change_file() {
            change_file.announce_change()?;
        }
        Ok(())
    }
}

/// The facts of `writes` as rows for [`insert_facts`].
pub(super) fn fact_batch(writes: &[Arc<KeyedLedgerWrite>]) -> Result<String, Error> {
    // One statement may not change a row twice. This map goes from a row's primary key to its other columns, so it
    // keeps only the last entry for each row.
    let mut rows = BTreeMap::new();
    for write in writes {
        let LedgerWrite { thread, provider, facts, .. } = &write.entries;
        let client = write.client_key.as_deref().unwrap_or_default();
        for entry in facts {
            let FactColumns { kind, issuer, scope, expires_at, renewals, body } = FactColumns::of(&entry.fact)?;
            let primary_key = (entry.key.to_string(), kind, issuer.endpoint, issuer.account, scope);
            // Only marks and documents are listed by client key, so other facts do not store its name.
            let client = matches!(entry.fact, Fact::Refused(_) | Fact::Document(..)).then_some(client);
            rows.insert(primary_key, (expires_at, renewals, entry.slot, thread, provider, client, body));
        }
    }
    json_batch(rows)
}

/// Builds a batch of keys in hexadecimal, which a statement decodes with `unhex`.
fn key_batch<'a>(keys: impl IntoIterator<Item = &'a Digest>) -> Result<String, Error> {
    json_batch(keys.into_iter().map(|key| (key.to_string(),)))
}

/// The columns that hold a [`Fact`]. [`read_fact`] converts them back.
struct FactColumns<'a> {
    kind: String,
    issuer: Issuer,
    scope: String,
    expires_at: Option<i64>,
    renewals: u32,
    body: Option<Cow<'a, str>>,
}

impl<'a> FactColumns<'a> {
    fn of(fact: &'a Fact) -> Result<Self, Error> {
        let plain = |kind: &str, issuer| Self {
            kind: kind.to_owned(),
            issuer,
            scope: String::new(),
            expires_at: None,
            renewals: 0,
            body: None,
        };
        Ok(match fact {
            Fact::Issued(issuer) => plain("issued", *issuer),
            Fact::Accepted(issuer) => plain("accepted", *issuer),
            Fact::Written => plain("written", NO_ISSUER),
            Fact::Refused(mark) => Self {
                scope: format_scope(&mark.scope),
                expires_at: mark.expires_at.map(Timestamp::as_millisecond),
                renewals: mark.renewals,
                ..plain("refused", mark.issuer)
            },
            Fact::Document(kind, body) => {
                let body =
                    if *kind == DocumentKind::Revision { Revision::new_text().into() } else { Cow::from(&**body) };
                let kind = serde_json::to_value(kind)?;
                Self { body: Some(body), ..plain(kind.as_str().unwrap_or_default(), NO_ISSUER) }
            }
        })
    }
}

fn format_scope(scope: &MarkScope) -> String {
    match scope {
        MarkScope::Everywhere => String::new(),
        MarkScope::Thread(thread) => format!("thread:{thread}"),
        MarkScope::Content(content) => format!("content:{content}"),
    }
}

/// Returns `None` for a kind of scope that this version does not know.
fn parse_scope(text: &str) -> Option<MarkScope> {
    if text.is_empty() {
        return Some(MarkScope::Everywhere);
    }
    match text.split_once(':')? {
        ("thread", thread) => Some(MarkScope::Thread(thread.to_owned())),
        ("content", hex) => Some(MarkScope::Content(Digest(blake3::Hash::from_hex(hex).ok()?.into()))),
        _ => None,
    }
}

fn read_fact(row: &AnyRow) -> Result<Fact, Error> {
    match row.try_get("kind")? {
        "issued" => read_issuer(row).map(Fact::Issued),
        "accepted" => read_issuer(row).map(Fact::Accepted),
        "written" => Ok(Fact::Written),
        "refused" => read_mark(row).map(Fact::Refused),
        other => {
            let kind = serde_json::from_value(other.into()).map_err(|_| invalid_column("kind"))?;
            Ok(Fact::Document(kind, row.try_get::<&str, _>("body")?.into()))
        }
    }
}

fn read_issuer(row: &AnyRow) -> Result<Issuer, Error> {
    Ok(Issuer { endpoint: row.try_get("endpoint")?, account: row.try_get("account")? })
}

fn read_mark(row: &AnyRow) -> Result<Mark, Error> {
    Ok(Mark {
        issuer: read_issuer(row)?,
        scope: parse_scope(row.try_get("scope")?).ok_or_else(|| invalid_column("scope"))?,
        expires_at: row.try_get::<Option<i64>, _>("lapses_at")?.map(timestamp),
        renewals: row.try_get::<i64, _>("renewals")?.try_into().map_err(|_| invalid_column("renewals"))?,
    })
}

fn read_slot(row: &AnyRow) -> Result<Slot, Error> {
    let name: &str = row.try_get("slot")?;
    Ok(serde_json::from_value(name.into())?)
}

fn read_stored_mark(row: &AnyRow) -> Result<StoredMark, Error> {
    Ok(StoredMark {
        key: read_digest(row, "key")?,
        mark: read_mark(row)?,
        slot: read_slot(row)?,
        thread: row.try_get("thread")?,
        provider: row.try_get("provider")?,
        recorded_at: read_time(row, "recorded_at")?,
    })
}

fn read_ledger_count(row: &AnyRow) -> Result<LedgerCount, Error> {
    Ok(LedgerCount {
        provider: row.try_get("provider")?,
        slot: read_slot(row)?,
        fact: row.try_get("kind")?,
        count: row.try_get("entries")?,
    })
}
