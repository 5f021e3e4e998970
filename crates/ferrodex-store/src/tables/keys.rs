//! The table of issued client keys: `client_keys`. It holds their hashes, never the keys.

use ferrodex_core::access::{KeyPolicy, Spending, periods};
use ferrodex_core::custody::ledger::Digest;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::Lock;
use crate::tables::key_usage;
use crate::tables::ledger;

/// One change to a key. Revisions rise by one, in the order that they become visible.
pub(crate) struct Revision {
    pub(crate) number: i64,
    pub(crate) hash: Digest,
    pub(crate) grant: KeyPolicy,
}

impl Database {
    /// False if a key that is not revoked has the name already.
    pub async fn create_key(&mut self, hash: Digest, grant: &KeyPolicy) -> Result<bool, Error> {
        let mut transaction = self.begin(Lock::Keys).await?;
        if named(&mut transaction, &grant.name).await?.is_some() {
            return Ok(false);
        }
        put(&mut transaction, hash, grant).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Changes the terms of the key with this name that is not revoked, if there is one, and returns them.
    pub async fn change_key(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut KeyPolicy),
    ) -> Result<Option<KeyPolicy>, Error> {
        let mut transaction = self.begin(Lock::Keys).await?;
        let Some(Revision { hash, mut grant, .. }) = named(&mut transaction, name).await? else { return Ok(None) };
        change(&mut grant);
        put(&mut transaction, hash, &grant).await?;
        transaction.commit().await?;
        Ok(Some(grant))
    }

    /// The name of the key with this hash, unless it is revoked.
    pub async fn holder(&mut self, hash: Digest) -> Result<Option<String>, Error> {
        let sql = "SELECT name FROM client_keys WHERE hash = $1 AND revoked = 0";
        Ok(sqlx::query_scalar(sql).bind(&hash.0[..]).fetch_optional(&mut self.connection).await?)
    }

    /// The first `limit` keys, each with what its name has spent: the dearest first, and the revoked last.
    pub async fn keys(&mut self, limit: u32, now: Timestamp) -> Result<Vec<(KeyPolicy, Spending)>, Error> {
        let sql = format!(
            "SELECT terms, {} FROM client_keys LEFT JOIN spending ON client = name AND day >= $2
            GROUP BY revision, revoked, name, terms ORDER BY revoked, this_month DESC, name, revision DESC LIMIT $3",
            key_usage::SUMS
        );
        let (day, month) = periods(now);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(day.as_millisecond()).bind(month.as_millisecond());
        let rows = query.bind(i64::from(limit)).fetch_all(&mut self.connection).await?;
        rows.iter().map(|row| Ok((serde_json::from_str(row.try_get("terms")?)?, key_usage::spent(row)?))).collect()
    }

    /// The keys that were changed in revision `first` or later, oldest first.
    pub(crate) async fn revisions(&mut self, first: i64) -> Result<Vec<Revision>, Error> {
        let sql = "SELECT revision, hash AS key, terms FROM client_keys WHERE revision >= $1 ORDER BY revision";
        sqlx::query(sql).bind(first).fetch_all(&mut self.connection).await?.iter().map(revision).collect()
    }
}

async fn named(connection: &mut AnyConnection, name: &str) -> Result<Option<Revision>, Error> {
    let sql = "SELECT revision, hash AS key, terms FROM client_keys WHERE name = $1 AND revoked = 0";
    sqlx::query(sql).bind(name).fetch_optional(connection).await?.as_ref().map(revision).transpose()
}

async fn put(connection: &mut AnyConnection, hash: Digest, grant: &KeyPolicy) -> Result<(), Error> {
    let sql = "INSERT INTO client_keys (hash, name, revoked, terms, revision)
        VALUES ($1, $2, $3, $4, (SELECT coalesce(max(revision), 0) + 1 FROM client_keys))
        ON CONFLICT (hash) DO UPDATE SET revoked = excluded.revoked, terms = excluded.terms, revision = excluded.revision";
    let query = sqlx::query(sql).bind(&hash.0[..]).bind(&*grant.name).bind(i64::from(grant.revoked_at.is_some()));
    query.bind(serde_json::to_string(grant)?).execute(connection).await?;
    Ok(())
}

fn revision(row: &AnyRow) -> Result<Revision, Error> {
    let grant = serde_json::from_str(row.try_get("terms")?)?;
    Ok(Revision { number: row.try_get("revision")?, hash: ledger::key(row)?, grant })
}
