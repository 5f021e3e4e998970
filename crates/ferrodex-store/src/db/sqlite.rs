//! Everything that is specific to SQLite.

use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{AnyConnection, Connection, Executor};

use super::error::Error;
use super::private_file;

/// With a write-ahead log, `synchronous = NORMAL` lets a commit survive a crash of the process without waiting for the
/// disk.
const PRAGMAS: &str = "PRAGMA busy_timeout = 1000; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; \
                       PRAGMA journal_size_limit = 8388608";

const JOURNAL_MODE_RETRIES: u32 = 5;
const JOURNAL_MODE_RETRY_DELAY: Duration = Duration::from_millis(20);

pub(crate) async fn connect(file: &Path) -> Result<AnyConnection, Error> {
    // SQLite gives its journal files the permissions of the database file, so they are private too.
    private_file::create_if_missing(file)?;
    // Slashes are encoded too, so that the URL parser leaves the path exactly as it is.
    let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let mut connection = AnyConnection::connect(&format!("sqlite:{path}")).await?;
    connection.execute(PRAGMAS).await?;
    Ok(connection)
}

pub(super) async fn schema_version(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await
}

/// Returns a script that runs `migrations` and then records `version`.
pub(super) fn migration_script(migrations: &str, version: usize) -> String {
    format!("{migrations} PRAGMA user_version = {version}")
}

/// Switches the database to a write-ahead log.
///
/// If two processes switch at the same time, SQLite fails one of them without waiting, so a failure is retried.
pub(super) async fn use_write_ahead_log(connection: &mut AnyConnection) -> sqlx::Result<()> {
    let mut retries = 0;
    while let Err(error) = connection.execute("PRAGMA journal_mode = WAL").await {
        if retries == JOURNAL_MODE_RETRIES {
            return Err(error);
        }
        retries += 1;
        tokio::time::sleep(JOURNAL_MODE_RETRY_DELAY).await;
    }
    Ok(())
}
