//! One connection, and all that is particular to SQLite.
//!
//! The statements in the other modules keep to SQL that PostgreSQL shares, given two functions of SQLite's:
//! `json_each` and `unhex`. A batch travels as one JSON array of rows, so that a statement is prepared once and runs
//! once however many rows there are.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::beacon::Beacon;

/// Applied in order. The database holds how many it has had, so a released one never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1-ledger-and-log.sql"),
    include_str!("../migrations/2-usage.sql"),
    include_str!("../migrations/3-filters.sql"),
];

/// With a write-ahead log, `NORMAL` commits survive the death of the process without waiting for the disk.
const PRAGMAS: &str = "PRAGMA busy_timeout = 1000; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; \
                       PRAGMA journal_size_limit = 8388608";

/// The database was written by a newer ferrodex.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} was written by a newer ferrodex (its format is {found}, and this one knows up to {}); \
     upgrade ferrodex, or set FERRODEX_HOME to another folder",
    file.display(),
    MIGRATIONS.len()
)]
pub struct OpenError {
    file: PathBuf,
    found: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Newer(#[from] OpenError),
    #[error("{}", .0.as_database_error().map_or_else(|| .0.to_string(), |error| error.message().to_owned()))]
    Sql(sqlx::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("a row is malformed: {0}")]
    Row(#[from] serde_json::Error),
    #[error("the database is too slow to answer")]
    Slow,
}

/// Not a `source`, since the message already has its words.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

/// A connection to a database that has the current schema.
pub struct Database {
    pub(crate) connection: AnyConnection,
    pub(crate) beacon: Beacon,
}

impl Database {
    /// `None` if ferrodex has stored nothing yet.
    pub async fn open_existing(file: &Path) -> Result<Option<Self>, Error> {
        if file.try_exists()? { Self::open(file).await.map(Some) } else { Ok(None) }
    }

    /// Creates the file if there is none. One that is there but does not open is left as it is.
    pub(crate) async fn open(file: &Path) -> Result<Self, Error> {
        create_private(file)?;
        // Fails only when the driver is installed already.
        let _ = sqlx::any::install_drivers(&[sqlx::sqlite::any::DRIVER]);
        let path: String = file.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let mut connection = AnyConnection::connect(&format!("sqlite:{path}")).await?;
        connection.execute(PRAGMAS).await?;
        if !missing_migrations(&mut connection, file).await?.is_empty() {
            migrate(&mut connection, file).await?;
        }
        Ok(Self { connection, beacon: Beacon::beside(file) })
    }

    /// The last connection to close folds the write-ahead log into the file.
    pub async fn close(self) {
        let _ = self.connection.close().await;
    }
}

async fn missing_migrations(connection: &mut AnyConnection, file: &Path) -> Result<&'static [&'static str], Error> {
    let found: i64 = sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await?;
    let missing = usize::try_from(found).ok().and_then(|applied| MIGRATIONS.get(applied..));
    Ok(missing.ok_or_else(|| OpenError { file: file.to_owned(), found })?)
}

async fn migrate(connection: &mut AnyConnection, file: &Path) -> Result<(), Error> {
    // When two processes switch the journal at once, SQLite fails one without waiting for the other.
    let mut tries = 0..5;
    while let Err(error) = connection.execute("PRAGMA journal_mode = WAL").await {
        tries.next().ok_or(error)?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    // Asked again under the lock, since another process may have been first.
    for migration in missing_migrations(&mut transaction, file).await? {
        transaction.execute(*migration).await?;
    }
    transaction.execute(AssertSqlSafe(format!("PRAGMA user_version = {}", MIGRATIONS.len()))).await?;
    Ok(transaction.commit().await?)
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

/// The argument of `json_each`. Each row is a tuple, and the statement reads its members as `value->>0` and so on.
pub(crate) fn batch<Row: Serialize>(rows: impl IntoIterator<Item = Row>) -> Result<String, Error> {
    Ok(serde_json::to_string(&rows.into_iter().collect::<Vec<_>>())?)
}

/// The time that a column holds.
pub(crate) fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// What a time column would hold for the moment `age` before `now`.
pub(crate) fn before(now: Timestamp, age: Duration) -> i64 {
    now.as_millisecond().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
