//! One connection to either database, and the schema that both have.
//!
//! The statements in the other modules are the same for both. A batch travels as one JSON array of rows, which
//! `json_each` takes apart, so that a statement is prepared once and runs once however many rows there are.

pub(crate) mod change_file;
pub(crate) mod pool;
mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use jiff::Timestamp;
use secrecy::SecretString;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};
use sqlx::{Any, AnyConnection, AssertSqlSafe, Connection, Executor, Transaction};

use crate::db::change_file::Beacon;
pub(crate) use sqlite::private;

/// Applied in order. The database holds how many it has had, so a released one never changes.
pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1-ledger-and-log.sql"),
    include_str!("../migrations/2-usage.sql"),
    include_str!("../migrations/3-filters.sql"),
    include_str!("../migrations/4-team.sql"),
];

/// Where the store is. It is displayed without its credentials.
#[derive(Debug, Clone)]
pub enum Location {
    /// SQLite, for the processes of one machine.
    File(PathBuf),
    /// The URL of a PostgreSQL database, for replicas.
    Postgres(SecretString),
}

impl Location {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// False only if it is certain that nothing has been stored.
    pub fn may_exist(&self) -> bool {
        !matches!(self, Self::File(file) if matches!(file.try_exists(), Ok(false)))
    }

    pub(crate) fn beacon(&self) -> Option<Beacon> {
        if let Self::File(file) = self { Some(Beacon::beside(file)) } else { None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.display().fmt(f),
            Self::Postgres(url) => f.write_str(&postgres::describe(url)),
        }
    }
}

/// A fault that will not pass by waiting.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{location} was written by a newer ferrodex (its format is {found}, and this one knows up to {}); \
         upgrade ferrodex, or give it another database",
        MIGRATIONS.len()
    )]
    Newer { location: Location, found: i64 },
    #[error(
        "{location} has an older format than this ferrodex; upgrade the replicas first, or run this command with \
         their version"
    )]
    Older { location: Location },
    #[error("{location} refuses ferrodex: {words}; check `databaseUrl` or FERRODEX_DATABASE_URL")]
    Refused { location: Location, words: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{}", words(.0))]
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

fn words(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

/// Work that only one process does at a time. The numbers name advisory locks, so they never change.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Schema = 1,
    /// So that places in the log become visible in order.
    Log = 2,
    /// Likewise for revisions.
    Keys = 3,
}

/// A connection to a database that has the current schema.
pub struct Database {
    pub(crate) connection: AnyConnection,
    pub(crate) location: Location,
}

impl Database {
    /// Creates a file if there is none. One that is there but does not open is left as it is.
    pub async fn open(location: &Location) -> Result<Self, Error> {
        Self::open_with(location, true).await
    }

    /// With `may_upgrade` false, it migrates only a database that is empty.
    pub(crate) async fn open_with(location: &Location, may_upgrade: bool) -> Result<Self, Error> {
        // Fails only when the drivers are installed already.
        let _ = sqlx::any::install_drivers(&[sqlx::sqlite::any::DRIVER, sqlx::postgres::any::DRIVER]);
        let opened = async {
            let connection = match location {
                Location::File(file) => sqlite::connect(file).await?,
                Location::Postgres(url) => postgres::connect(url).await?,
            };
            let mut database = Self { connection, location: location.clone() };
            match applied(&mut database.connection, location).await? {
                applied if applied == MIGRATIONS.len() => {}
                1.. if !may_upgrade => return Err(OpenError::Older { location: location.clone() }.into()),
                _ => database.migrate().await?,
            }
            Ok(database)
        };
        opened.await.map_err(|error| match error {
            Error::Sql(error) if location.is_shared() && postgres::is_refusal(&error) => {
                OpenError::Refused { location: location.clone(), words: words(&error) }.into()
            }
            error => error,
        })
    }

    /// The last connection to close folds SQLite's write-ahead log into the file.
    pub async fn close(self) {
        let _ = self.connection.close().await;
    }

    /// Begins a transaction once no other holds `lock`.
    pub(crate) async fn begin(&mut self, lock: Lock) -> Result<Transaction<'_, Any>, Error> {
        let begin = if self.location.is_shared() { postgres::begin(lock) } else { "BEGIN IMMEDIATE".to_owned() };
        Ok(self.connection.begin_with(AssertSqlSafe(begin)).await?)
    }

    async fn migrate(&mut self) -> Result<(), Error> {
        let location = self.location.clone();
        if !location.is_shared() {
            sqlite::use_write_ahead_log(&mut self.connection).await?;
        }
        let mut transaction = self.begin(Lock::Schema).await?;
        // Asked again under the lock, since another process may have been first.
        let applied = applied(&mut transaction, &location).await?;
        let script = if location.is_shared() { postgres::script } else { sqlite::script };
        transaction.execute(AssertSqlSafe(script(&MIGRATIONS[applied..].concat(), MIGRATIONS.len()))).await?;
        Ok(transaction.commit().await?)
    }
}

/// How many migrations the database has had.
async fn applied(connection: &mut AnyConnection, location: &Location) -> Result<usize, Error> {
    let found = match location {
        Location::File(_) => sqlite::version(connection).await?,
        Location::Postgres(_) => postgres::version(connection).await?,
    };
    let applied = usize::try_from(found).ok().filter(|applied| *applied <= MIGRATIONS.len());
    Ok(applied.ok_or_else(|| OpenError::Newer { location: location.clone(), found })?)
}

/// The argument of `json_each`. Each row is a tuple, and the statement reads its members as `value->>0` and so on.
pub(crate) fn batch<Row: Serialize>(rows: impl IntoIterator<Item = Row>) -> Result<String, Error> {
    let mut json = Vec::new();
    serde::Serializer::collect_seq(&mut serde_json::Serializer::with_formatter(&mut json, WithoutNul), rows)?;
    Ok(String::from_utf8(json).map_err(io::Error::other)?)
}

/// PostgreSQL's text cannot hold U+0000, and one name that had it would fail its whole batch for good.
struct WithoutNul;

impl Formatter for WithoutNul {
    fn write_char_escape<W: ?Sized + io::Write>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()> {
        match escape {
            CharEscape::AsciiControl(0) => writer.write_all("\u{fffd}".as_bytes()),
            escape => CompactFormatter.write_char_escape(writer, escape),
        }
    }
}

/// The time that a column holds.
pub(crate) fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// What a time column would hold for the moment `age` before `now`.
pub(crate) fn before(now: Timestamp, age: Duration) -> i64 {
    now.as_millisecond().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
