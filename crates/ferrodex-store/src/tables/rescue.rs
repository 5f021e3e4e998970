//! Lists and deletes what rescues have learned. Each thread's memory and each endpoint's quirks are one row of `facts`.

use ferrodex_core::rescue::{EndpointQuirks, ThreadMemory};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::db::columns::{read_digest, read_json, read_time};
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

/// A document, with where and when it was last written.
#[derive(Debug, Clone)]
pub struct Learned<T> {
    pub document: T,
    pub thread: String,
    pub provider: String,
    /// The name of the client key whose requests it applies to. It is empty for callers with no key.
    pub client_key: String,
    pub recorded_at: Timestamp,
    /// The row's key, in hexadecimal.
    key: String,
}

impl Learned<EndpointQuirks> {
    /// `provider/model`.
    pub fn model_id(&self) -> String {
        format!("{}/{}", self.provider, self.document.model)
    }

    /// Whether they were learned of `name`, which is a provider or a `provider/model`.
    pub fn is_of(&self, name: &str) -> bool {
        name == self.provider || name == self.model_id()
    }
}

impl Database {
    /// Lifts the marks and forgets the changes of `thread`, or of every thread. Returns how many there were.
    pub async fn forget_refusals(&mut self, thread: Option<&str>) -> Result<u64, Error> {
        Ok(self.delete_marks(thread).await? + self.delete_thread_changes(thread).await?)
    }

    /// The changes that are remembered for `thread`, or for any thread, oldest first.
    pub async fn thread_changes(&mut self, thread: Option<&str>) -> Result<Vec<Learned<ThreadMemory>>, Error> {
        let sql = "SELECT * FROM facts WHERE kind = 'changes' AND ($1 IS NULL OR thread = $1) ORDER BY recorded_at";
        let rows = sqlx::query(sql).bind(thread).fetch_all(&mut self.connection).await?;
        let mut memories: Vec<Learned<ThreadMemory>> = read_readable_rows("facts", &rows, read_learned);
        memories.retain(|memory| !memory.document.changes.is_empty());
        Ok(memories)
    }

    /// Forgets the changes of `thread`, or of every thread, and returns how many there were.
    pub async fn delete_thread_changes(&mut self, thread: Option<&str>) -> Result<u64, Error> {
        let count: usize = self.thread_changes(thread).await?.iter().map(|memory| memory.document.changes.len()).sum();
        let sql = "DELETE FROM facts WHERE kind = 'changes' AND ($1 IS NULL OR thread = $1)";
        sqlx::query(sql).bind(thread).execute(&mut self.connection).await?;
        self.announce_deletion()?;
        Ok(count as u64)
    }

    /// The quirks that have been learned of each endpoint and model, by provider.
    pub async fn quirks(&mut self) -> Result<Vec<Learned<EndpointQuirks>>, Error> {
        let sql = "SELECT * FROM facts WHERE kind = 'quirks' ORDER BY provider, recorded_at";
        let rows = sqlx::query(sql).fetch_all(&mut self.connection).await?;
        let mut endpoints: Vec<Learned<EndpointQuirks>> = read_readable_rows("facts", &rows, read_learned);
        endpoints.retain(|endpoint| !endpoint.document.quirks.is_empty());
        Ok(endpoints)
    }

    /// Forgets the quirks of these `endpoints`, which [`Self::quirks`] has returned.
    pub async fn delete_quirks(&mut self, endpoints: &[Learned<EndpointQuirks>]) -> Result<(), Error> {
        for endpoint in endpoints {
            let sql = "DELETE FROM facts WHERE kind = 'quirks' AND key = unhex($1)";
            sqlx::query(sql).bind(&endpoint.key).execute(&mut self.connection).await?;
        }
        self.announce_deletion()
    }
}

fn read_learned<T: DeserializeOwned>(row: &AnyRow) -> Result<Learned<T>, Error> {
    Ok(Learned {
        document: read_json(row, "body")?,
        thread: row.try_get("thread")?,
        provider: row.try_get("provider")?,
        client_key: row.try_get::<Option<String>, _>("client")?.unwrap_or_default(),
        recorded_at: read_time(row, "recorded_at")?,
        key: read_digest(row, "key")?.to_string(),
    })
}
