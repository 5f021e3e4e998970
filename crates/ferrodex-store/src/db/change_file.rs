//! How processes that share a home tell each other that the ledger changed.
//!
//! Whoever commits a change then appends one byte to a file beside the database. Looking at that file's length costs
//! one system call, where asking SQLite costs a trip to another thread. Appends are atomic, so a process can tell its
//! own byte from anyone else's with no lock.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::db::private;

/// At this length the file starts again from nothing, which everyone takes for an outside change.
const MAX_BYTES: u64 = 1 << 16;

pub(crate) struct Beacon(PathBuf);

/// The beacon as it was at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sighting {
    length: u64,
    modified: Option<SystemTime>,
}

impl Beacon {
    pub(crate) fn beside(database: &Path) -> Self {
        let mut path = database.as_os_str().to_owned();
        path.push("-changes");
        Self(path.into())
    }

    pub(crate) fn look(&self) -> Sighting {
        fs::metadata(&self.0).map(Sighting::from).unwrap_or_default()
    }

    /// Call it after the commit, and before anyone is told of the change.
    pub(crate) fn signal(&self) -> io::Result<Sighting> {
        let mut file = private().create(true).open(&self.0)?;
        file.write_all(b".")?;
        let sighting = Sighting::from(file.metadata()?);
        if sighting.length >= MAX_BYTES {
            fs::write(&self.0, "")?;
        }
        Ok(sighting)
    }
}

impl Sighting {
    /// Whether exactly one signal lies between the two.
    pub(crate) fn follows(self, earlier: Self) -> bool {
        self.length == earlier.length + 1
    }
}

impl From<Metadata> for Sighting {
    fn from(metadata: Metadata) -> Self {
        Self { length: metadata.len(), modified: metadata.modified().ok() }
    }
}
