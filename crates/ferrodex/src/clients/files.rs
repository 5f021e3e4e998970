//! File operations that the edits of both clients share.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use ferrodex_server::atomic::{self, Mode};

/// Returns the text of the file, or `None` if there is no such file.
pub(crate) fn read_if_exists(file: &Path) -> Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", file.display())),
    }
}

pub(crate) fn remove(file: &Path) -> Result<()> {
    fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))
}

/// Begins a write of `file` and cancels it, so that an edit of several files can fail before it has changed any.
pub(crate) fn ensure_writable(file: &Path) -> io::Result<()> {
    // The error is `None` for our own cancellation, and `Some` if the write could not begin.
    let cancel = |_: &mut fs::File| Err::<(), Option<io::Error>>(None);
    match atomic::write_with(file, Mode::Private, cancel) {
        Err(Some(error)) => Err(error),
        Ok(()) | Err(None) => Ok(()),
    }
}

pub(crate) fn is_readable_by_others(file: &Path) -> bool {
    unix_mode(file).is_some_and(|mode| mode & 0o044 != 0)
}

/// The file's permission bits, if it exists.
#[cfg(unix)]
pub(super) fn unix_mode(file: &Path) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o777)
}

#[cfg(not(unix))]
pub(super) fn unix_mode(_: &Path) -> Option<u32> {
    None
}
