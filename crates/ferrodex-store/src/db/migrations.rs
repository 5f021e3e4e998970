//! The list of schema migrations, and how they are applied.

mod shared_thread_ids;

use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use super::error::{Error, OpenError};
use super::location::DatabaseLocation;
use super::{postgres, sqlite};

/// The migrations in order, in SQLite's dialect. A database records only how many of them it has had, so a migration
/// must never change once it is released.
pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/1-ledger-and-log.sql"),
    include_str!("../../migrations/2-usage.sql"),
    include_str!("../../migrations/3-filters.sql"),
    include_str!("../../migrations/4-team.sql"),
    include_str!("../../migrations/5-threads-by-key.sql"),
    include_str!("../../migrations/6-documents.sql"),
    include_str!("../../migrations/7-projects.sql"),
    include_str!("../../migrations/8-sidecars.sql"),
    include_str!("../../migrations/9-cache-misses.sql"),
    include_str!("../../migrations/10-moved-requests.sql"),
];

/// Returns how many migrations the database has had. Fails if it has had more than this version knows.
pub(super) async fn count_applied(connection: &mut AnyConnection, location: &DatabaseLocation) -> Result<usize, Error> {
    let found = match location {
        DatabaseLocation::File(_) => sqlite::schema_version(connection).await?,
        DatabaseLocation::Postgres(_) => postgres::schema_version(connection).await?,
    };
    match usize::try_from(found) {
        Ok(applied) if applied <= MIGRATIONS.len() => Ok(applied),
        _ => Err(OpenError::Newer { location: location.clone(), found, known: MIGRATIONS.len() }.into()),
    }
}

/// Applies the migrations that the database lacks. The caller must hold the schema lock.
pub(super) async fn apply_missing(connection: &mut AnyConnection, location: &DatabaseLocation) -> Result<(), Error> {
    // Another process may have migrated the database while this one waited for the lock.
    let applied = count_applied(connection, location).await?;
    for version in applied + 1..=MIGRATIONS.len() {
        connection.execute(AssertSqlSafe(script(location, version - 1, version))).await?;
        if version == shared_thread_ids::VERSION {
            shared_thread_ids::restore_from_log(connection).await?;
        }
    }
    Ok(())
}

/// Returns the SQL that takes a database from one schema version to a later one.
pub(crate) fn script(location: &DatabaseLocation, from_version: usize, to_version: usize) -> String {
    let migrations = MIGRATIONS[from_version..to_version].concat();
    match location {
        DatabaseLocation::File(_) => sqlite::migration_script(&migrations, to_version),
        DatabaseLocation::Postgres(_) => postgres::migration_script(&migrations, to_version),
    }
}
