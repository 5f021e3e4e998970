//! The ways in which opening or using a database fails.

use std::io;

use sqlx::sqlite::SqliteError;

use super::location::DatabaseLocation;

/// A failure to open the database that the user must fix, because waiting will not.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{location} was written by a newer ferrodex (its format is {found}, and this one knows up to {known}); \
         upgrade ferrodex, or give it another database"
    )]
    Newer { location: DatabaseLocation, found: i64, known: usize },
    #[error(
        "{location} has an older format than this ferrodex; upgrade the replicas first, or run this command with \
         their version"
    )]
    Older { location: DatabaseLocation },
    #[error("{location} refuses ferrodex: {message}; check `databaseUrl` or FERRODEX_DATABASE_URL")]
    Refused { location: DatabaseLocation, message: String },
}

/// A failure of any operation on a database.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Open(#[from] OpenError),
    /// The inner error is not exposed as a `source`, because this message already includes its text.
    #[error("{}", sql_message(.0))]
    Sql(sqlx::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("a row is malformed: {0}")]
    Row(#[from] serde_json::Error),
    #[error(
        "the key `{name}` cannot be read, so this version neither accepts nor changes it; if a newer ferrodex wrote \
         it, run this command with that version"
    )]
    UnreadableKey { name: String },
    #[error("the database is too slow to answer")]
    Timeout,
}

impl Error {
    /// Whether the database refused what was to be written, so that writing the same again would fail again.
    pub(crate) fn is_refused_data(&self) -> bool {
        // SQLite's TOOBIG, CONSTRAINT and MISMATCH, in the low byte of its code.
        const SQLITE_CODES: [u32; 3] = [18, 19, 20];
        // PostgreSQL's cardinality, data, constraint and limit errors, and those that a trigger raises.
        const POSTGRES_CLASSES: [&str; 5] = ["21", "22", "23", "54", "P0"];
        let Self::Sql(sqlx::Error::Database(error)) = self else { return false };
        let code = error.code().unwrap_or_default();
        if error.try_downcast_ref::<SqliteError>().is_some() {
            return code.parse().is_ok_and(|code: u32| SQLITE_CODES.contains(&(code & 0xff)));
        }
        POSTGRES_CLASSES.iter().any(|class| code.starts_with(class))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

/// Returns the database's own message if there is one, without the prefix that sqlx adds.
pub(super) fn sql_message(error: &sqlx::Error) -> String {
    match error.as_database_error() {
        Some(database_error) => database_error.message().to_owned(),
        None => error.to_string(),
    }
}
