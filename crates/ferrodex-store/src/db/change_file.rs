//! How processes that share a SQLite file tell each other that the ledger has changed.
//!
//! After a process commits a change, it appends one byte to a file beside the database. Checking that file's length
//! costs one system call, whereas asking SQLite costs a round trip to another thread. Appends are atomic, so a process
//! can tell without a lock whether its own byte is the only new one.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::private_file;

/// At this length the file is emptied. Every process sees that as a change by another one, which is harmless.
const MAX_BYTES: u64 = 1 << 16;

/// The file that grows by one byte for each change to the ledger.
pub(crate) struct ChangeFile {
    path: PathBuf,
}

/// The state of the change file at one moment. If two stamps differ, the ledger changed between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ChangeStamp {
    length: u64,
    modified: Option<SystemTime>,
}

impl ChangeFile {
    pub(crate) fn beside(database: &Path) -> Self {
        let mut path = database.as_os_str().to_owned();
        path.push("-changes");
        Self { path: path.into() }
    }

    /// Returns the current stamp. A missing file counts as an empty one.
    pub(crate) fn stamp(&self) -> ChangeStamp {
        fs::metadata(&self.path).map(ChangeStamp::from).unwrap_or_default()
    }

    /// Announces a change to other processes. Call it after the commit, and before a client learns of the change.
    pub(crate) fn announce_change(&self) -> io::Result<ChangeStamp> {
        let mut file = private_file::append_options().create(true).open(&self.path)?;
        file.write_all(b".")?;
        let stamp = ChangeStamp::from(file.metadata()?);
        if stamp.length >= MAX_BYTES {
            fs::write(&self.path, "")?;
        }
        Ok(stamp)
    }
}

impl ChangeStamp {
    /// Whether exactly one change was announced between `earlier` and this stamp.
    pub(crate) fn directly_follows(self, earlier: Self) -> bool {
        self.length == earlier.length + 1
    }
}

impl From<Metadata> for ChangeStamp {
    fn from(metadata: Metadata) -> Self {
        Self { length: metadata.len(), modified: metadata.modified().ok() }
    }
}
