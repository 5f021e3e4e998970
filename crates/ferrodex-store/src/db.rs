//! A connection to SQLite or PostgreSQL. Opening one brings the schema up to date.

pub(crate) mod batch;
pub(crate) mod change_file;
pub(crate) mod columns;
mod error;
pub(crate) mod journal;
mod location;
pub(crate) mod migrations;
pub(crate) mod pool;
pub(crate) mod postgres;
mod private_file;
pub(crate) mod query_queue;
pub(crate) mod sqlite;
pub(crate) mod unreadable;

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Connection, Transaction};

pub use error::{Error, OpenError};
pub use location::DatabaseLocation;
pub(crate) use location::FileId;
use migrations::MIGRATIONS;

/// How long a turn or a command waits for a database that does not answer.
///
/// The limit is generous, so that a busy machine is not mistaken for a broken one. A database that is locked or down
/// returns an error much sooner.
pub(crate) const DATABASE_TIMEOUT: Duration = Duration::from_secs(8);

/// Work that only one process may do at a time. The numbers name PostgreSQL advisory locks, so they must never change.
#[derive(Clone, Copy)]
pub(crate) enum DatabaseLock {
    /// Held while migrations run.
    Schema = 1,
    /// Held while the request log is written, so that its rows become visible in the order of their `seq`.
    Log = 2,
    /// Held while a client key is changed, so that revisions become visible in the order of their numbers.
    Keys = 3,
}

/// What opening a database does if its schema is older than ours. An empty database is always set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OlderSchema {
    Migrate,
    Refuse,
}

/// A connection to a database that has the current schema.
pub struct Database {
    pub(crate) connection: AnyConnection,
    pub(crate) location: DatabaseLocation,
}

impl Database {
    /// Connects, and applies any missing migrations.
    ///
    /// A missing SQLite file is created. A file that exists but cannot be opened is left untouched.
    pub async fn open(location: &DatabaseLocation) -> Result<Self, Error> {
        Self::open_with(location, OlderSchema::Migrate).await
    }

    pub(crate) async fn open_with(location: &DatabaseLocation, older_schema: OlderSchema) -> Result<Self, Error> {
        match Self::connect_and_migrate(location, older_schema).await {
            Err(Error::Sql(error)) if location.is_shared() && postgres::is_misconfiguration(&error) => {
                Err(OpenError::Refused { location: location.clone(), message: error::sql_message(&error) }.into())
            }
            result => result,
        }
    }

    fn connect_and_migrate(
        location: &DatabaseLocation,
        older_schema: OlderSchema,
    ) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            install_drivers();
            let connection = match location {
                DatabaseLocation::File(file) => sqlite::connect(file).await?,
                DatabaseLocation::Postgres(url) => postgres::connect(url).await?,
            };
            let mut database = Self { connection, location: location.clone() };
            let applied = migrations::count_applied(&mut database.connection, location).await?;
            if applied == MIGRATIONS.len() {
                return Ok(database);
            }
            if applied > 0 && older_schema == OlderSchema::Refuse {
                return Err(OpenError::Older { location: location.clone() }.into());
            }
            if !location.is_shared() {
                sqlite::use_write_ahead_log(&mut database.connection).await?;
            }
            let mut transaction = database.begin(DatabaseLock::Schema).await?;
            migrations::apply_missing(&mut transaction, location).await?;
            transaction.commit().await?;
            Ok(database)
        })
    }

    /// Closes the connection. When the last one closes, SQLite moves its write-ahead log into the database file.
    pub async fn close(self) {
        let _ = self.connection.close().await;
    }

    /// Waits until no other transaction holds `lock`, and begins one that does.
    pub(crate) async fn begin(&mut self, lock: DatabaseLock) -> Result<Transaction<'_, Any>, Error> {
        let statement = match self.location {
            // SQLite has one write lock for the whole database.
            DatabaseLocation::File(_) => "BEGIN IMMEDIATE".to_owned(),
            DatabaseLocation::Postgres(_) => postgres::begin_with_lock(lock as u32),
        };
        Ok(self.connection.begin_with(AssertSqlSafe(statement)).await?)
    }
}

/// Lets sqlx connect to both kinds of database. Calling it again does nothing.
pub(crate) fn install_drivers() {
    // This fails only if the drivers are already installed.
    let _ = sqlx::any::install_drivers(&[sqlx::sqlite::any::DRIVER, sqlx::postgres::any::DRIVER]);
}
