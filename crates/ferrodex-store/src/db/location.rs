//! The address of a database.

use std::fmt;
use std::path::PathBuf;

use secrecy::SecretString;

use super::change_file::ChangeFile;
use super::journal::Journal;
use super::postgres;

/// Where the database is. Its `Display` form leaves out the credentials.
#[derive(Debug, Clone)]
pub enum DatabaseLocation {
    /// A SQLite file, for the processes of one machine.
    File(PathBuf),
    /// The URL of a PostgreSQL database, for replicas.
    Postgres(SecretString),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

impl DatabaseLocation {
    /// Whether replicas on other machines may use the same database.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Returns false only for a SQLite file that certainly does not exist.
    pub fn may_exist(&self) -> bool {
        match self {
            Self::File(file) => file.try_exists().unwrap_or(true),
            Self::Postgres(_) => true,
        }
    }

    /// Tells the file that the path names now from another that it named before. It is `None` if there is no file, and
    /// on Windows, where an open file cannot be moved.
    pub(crate) fn file_id(&self) -> Option<FileId> {
        #[cfg(unix)]
        if let Self::File(file) = self {
            use std::os::unix::fs::MetadataExt;
            return file.metadata().ok().map(|metadata| FileId { device: metadata.dev(), inode: metadata.ino() });
        }
        None
    }

    /// Only SQLite has a journal. Replicas use the table `inbox` for the same purpose.
    pub(crate) fn journal(&self) -> Option<Journal> {
        match self {
            Self::File(file) => Some(Journal::beside(file)),
            Self::Postgres(_) => None,
        }
    }

    /// Only SQLite has a change file, because replicas share no file system.
    pub(crate) fn change_file(&self) -> Option<ChangeFile> {
        match self {
            Self::File(file) => Some(ChangeFile::beside(file)),
            Self::Postgres(_) => None,
        }
    }
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.display().fmt(f),
            Self::Postgres(url) => f.write_str(&postgres::describe(url)),
        }
    }
}
