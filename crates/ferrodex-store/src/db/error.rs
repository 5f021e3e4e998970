//! The ways in which opening or using a database fails.

use std::io;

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
