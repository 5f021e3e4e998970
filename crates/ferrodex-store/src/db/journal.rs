//! The journal: files beside a SQLite database, which hold finished requests until they are moved to the log.
//!
//! A turn waits until its request would survive a crash. A transaction for each would cost as much as the rest of the
//! turn, so the turn only appends to its process's file. Any process may then collect the files: it renames them, logs
//! what they hold, and deletes them.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};

use jiff::Timestamp;

use super::private_file;

/// The extensions of a file that its process appends to, and of one that is being collected.
const OPEN: &str = "open";
const CLOSED: &str = "closed";

/// The folder of the journal's files.
pub(crate) struct Journal {
    folder: PathBuf,
}

/// The file that one store appends to.
pub(crate) struct JournalFile {
    path: Mutex<PathBuf>,
}

impl Journal {
    pub(crate) fn beside(database: &Path) -> Self {
        // The name must not match `ferrodex.db*`, by which people copy and delete the database's files.
        let mut folder = database.with_extension("").into_os_string();
        folder.push("-inbox");
        Self { folder: folder.into() }
    }

    pub(crate) fn new_file(&self) -> JournalFile {
        JournalFile { path: self.folder.join(format!("{:016x}.{OPEN}", fastrand::u64(..))).into() }
    }

    /// Closes the open files, and returns all closed files, oldest first. A process whose file was closed starts a new
    /// one.
    pub(crate) fn close_files(&self) -> Vec<PathBuf> {
        for file in self.files(OPEN) {
            let name = format!("{:020}-{:016x}.{CLOSED}", Timestamp::now().as_microsecond(), fastrand::u64(..));
            or_skip(&file, fs::rename(&file, self.folder.join(name)));
        }
        let mut closed = self.files(CLOSED);
        closed.sort();
        closed
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let entries = or_skip(&self.folder, fs::read_dir(&self.folder)).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(|file| file.extension().is_some_and(|found| found == extension))
            .collect()
    }
}

impl JournalFile {
    /// Once this has succeeded, some collection will read `bytes`. More than one may.
    pub(crate) fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let path = self.path.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let Some(mut file) = unless_missing(private_file::append_options().open(&*path))? else {
                private_file::create_if_missing(&path)?;
                continue;
            };
            file.write_all(bytes)?;
            // If the file was closed meanwhile, it may have been read before the write.
            if path.try_exists()? {
                return Ok(());
            }
        }
    }
}

/// A file that cannot be used must not hold up the log, so it is only reported, once. One that is missing has been
/// collected by another process.
pub(crate) fn or_skip<T>(path: &Path, result: io::Result<T>) -> Option<T> {
    static WARNING: Once = Once::new();
    let warn = |error: &io::Error| {
        let path = path.display();
        WARNING.call_once(|| {
            tracing::warn!("cannot use {path}: {error}. The log may lack its requests; check who owns it")
        });
    };
    unless_missing(result).inspect_err(warn).ok()?
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
