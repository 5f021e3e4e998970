//! All that is particular to SQLite. The migrations are written in its dialect.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use sqlx::{AnyConnection, Connection, Executor};

use super::Error;

/// With a write-ahead log, `NORMAL` commits survive the death of the process without waiting for the disk.
const PRAGMAS: &str = "PRAGMA busy_timeout = 1000; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; \
                       PRAGMA journal_size_limit = 8388608";

pub(super) async fn connect(file: &Path) -> Result<AnyConnection, Error> {
    create_private(file)?;
    let path: String = file.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let mut connection = AnyConnection::connect(&format!("sqlite:{path}")).await?;
    connection.execute(PRAGMAS).await?;
    Ok(connection)
}

pub(super) async fn version(connection: &mut AnyConnection) -> Result<i64, Error> {
    Ok(sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await?)
}

/// Runs `migrations`, and leaves the database at `version`.
pub(super) fn script(migrations: &str, version: usize) -> String {
    format!("{migrations} PRAGMA user_version = {version}")
}

pub(super) async fn use_write_ahead_log(connection: &mut AnyConnection) -> Result<(), Error> {
    // When two processes switch the journal at once, SQLite fails one without waiting for the other.
    let mut tries = 0..5;
    while let Err(error) = connection.execute("PRAGMA journal_mode = WAL").await {
        tries.next().ok_or(error)?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// SQLite gives its other files the mode of this one. An existing file is not opened, since closing it would release
/// the locks of every connection in the process.
fn create_private(file: &Path) -> io::Result<()> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    file.parent().map_or(Ok(()), |parent| folder.recursive(true).create(parent))?;
    match private().create_new(true).open(file) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Appends to a file that only its owner can read.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.append(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
