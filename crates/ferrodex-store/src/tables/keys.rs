//! The `client_keys` table of issued client keys. It holds the hash of each key, and never the key itself.
//!
//! The `terms` column is the key's policy as JSON.

use ferrodex_core::access::{KeyPolicy, Spending, periods};
use ferrodex_core::digest::Digest;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::key_usage::{SPENDING_COLUMNS, read_spending};
use crate::db::columns::{read_digest, read_json};
use crate::db::unreadable::{SkippedRows, read_readable_rows};
use crate::db::{Database, DatabaseLock, Error};

/// A key as it is after its latest change. Each change to any key takes the next revision number, so a process can ask
/// for the changes that it has not seen.
pub(crate) struct KeyRevision {
    pub(crate) number: i64,
    /// `None` if the column cannot be read.
    pub(crate) hash: Option<Digest>,
    /// `None` if the row cannot be read. Such a key admits nobody, because its limits are not known.
    pub(crate) policy: Option<KeyPolicy>,
}

impl Database {
    /// Stores a new key. Returns false, and stores nothing, if an unrevoked key already has the name.
    pub async fn create_key(&mut self, hash: Digest, policy: &KeyPolicy) -> Result<bool, Error> {
        let mut transaction = self.begin(DatabaseLock::Keys).await?;
        if find_unrevoked(&mut transaction, &policy.name).await?.is_some() {
            return Ok(false);
        }
        write_revision(&mut transaction, hash, policy).await?;
        transaction.commit().await?;
        if let Some(change_file) = self.location.change_file() {
            change_file.announce_change()?;
        }
        Ok(true)
    }

    /// Changes the policy of the unrevoked key with this name. Returns the new policy, or `None` if there is no such
    /// key.
    pub async fn change_key(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut KeyPolicy),
    ) -> Result<Option<KeyPolicy>, Error> {
        let mut transaction = self.begin(DatabaseLock::Keys).await?;
        let Some(row) = find_unrevoked(&mut transaction, name).await? else { return Ok(None) };
        let (hash, mut policy) = read_key(&row).map_err(|_| Error::UnreadableKey { name: name.to_owned() })?;
        change(&mut policy);
        write_revision(&mut transaction, hash, &policy).await?;
        transaction.commit().await?;
        Ok(Some(policy))
    }

    /// Returns the name of the key with this hash, unless the key is revoked.
    pub async fn key_name(&mut self, hash: Digest) -> Result<Option<String>, Error> {
        let sql = "SELECT name FROM client_keys WHERE hash = $1 AND revoked = 0";
        Ok(sqlx::query_scalar(sql).bind(&hash.0[..]).fetch_optional(&mut self.connection).await?)
    }

    /// Returns up to `limit` keys, each with what was spent under its name. Those that spent the most this month come
    /// first, and revoked keys come last.
    pub async fn keys(&mut self, limit: u32, now: Timestamp) -> Result<Vec<(KeyPolicy, Spending)>, Error> {
        let sql = format!(
            "SELECT terms, {SPENDING_COLUMNS} FROM client_keys LEFT JOIN spending ON client = name AND day >= $2
            GROUP BY revision, revoked, name, terms ORDER BY revoked, this_month DESC, name, revision DESC"
        );
        let (day, month) = periods(now);
        let query = sqlx::query(AssertSqlSafe(sql)).bind(day.as_millisecond()).bind(month.as_millisecond());
        let rows = query.fetch_all(&mut self.connection).await?;
        let mut keys =
            read_readable_rows("client_keys", &rows, |row| Ok((read_json(row, "terms")?, read_spending(row)?)));
        // The limit is applied here and not in SQL, so that an unreadable key takes no other key's place.
        keys.truncate(limit as usize);
        Ok(keys)
    }

    /// Returns the keys that were last changed in revision `first` or later, oldest first.
    ///
    /// An unreadable key is returned too, so that the caller stops accepting its earlier policy.
    pub(crate) async fn key_revisions(&mut self, first: i64) -> Result<Vec<KeyRevision>, Error> {
        let sql = "SELECT revision, hash, terms FROM client_keys WHERE revision >= $1 ORDER BY revision";
        let rows = sqlx::query(sql).bind(first).fetch_all(&mut self.connection).await?;
        let mut skipped = SkippedRows::in_table("client_keys");
        let mut revisions = Vec::with_capacity(rows.len());
        for row in &rows {
            revisions.push(KeyRevision {
                number: row.try_get("revision")?,
                hash: read_digest(row, "hash").ok(),
                policy: skipped.keep_readable(read_key(row)).map(|(_, policy)| policy),
            });
        }
        skipped.warn();
        Ok(revisions)
    }
}

async fn find_unrevoked(connection: &mut AnyConnection, name: &str) -> Result<Option<AnyRow>, Error> {
    let sql = "SELECT hash, terms FROM client_keys WHERE name = $1 AND revoked = 0";
    Ok(sqlx::query(sql).bind(name).fetch_optional(connection).await?)
}

/// Inserts or updates a key under the next revision number. The caller must hold [`DatabaseLock::Keys`].
async fn write_revision(connection: &mut AnyConnection, hash: Digest, policy: &KeyPolicy) -> Result<(), Error> {
    let sql = "INSERT INTO client_keys (hash, name, revoked, terms, revision)
        VALUES ($1, $2, $3, $4, (SELECT coalesce(max(revision), 0) + 1 FROM client_keys))
        ON CONFLICT (hash) DO UPDATE SET revoked = excluded.revoked, terms = excluded.terms,
            revision = excluded.revision";
    let query = sqlx::query(sql).bind(&hash.0[..]).bind(&*policy.name).bind(i64::from(policy.revoked_at.is_some()));
    query.bind(serde_json::to_string(policy)?).execute(connection).await?;
    Ok(())
}

fn read_key(row: &AnyRow) -> Result<(Digest, KeyPolicy), Error> {
    Ok((read_digest(row, "hash")?, read_json(row, "terms")?))
}
