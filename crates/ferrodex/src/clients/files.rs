//! File operations that the edits of both clients share.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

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

/// Returns the real path of `file` if Git tracks it, or if a link leads into a repository that does not ignore it.
pub(crate) fn in_git(file: &Path) -> Option<PathBuf> {
    let target = atomic::follow_links(file).ok()?;
    let folder = target.parent()?.canonicalize().ok()?;
    let name = target.file_name()?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command.arg("-C").arg(&folder).args(arguments).arg("--").arg(name);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok()?.code()
    };
    let is_tracked = git(&["ls-files", "--error-unmatch"]) == Some(0);
    let is_linked = file.is_symlink() || file.parent().is_some_and(Path::is_symlink);
    // `check-ignore` exits with 1 for a file that is not ignored, and with 128 outside a repository.
    (is_tracked || (is_linked && git(&["check-ignore", "--quiet"]) == Some(1))).then(|| folder.join(name))
}

/// Whether `file` was written after `other`.
pub(super) fn is_newer(file: &Path, other: &Path) -> bool {
    let modified = |file: &Path| file.metadata().and_then(|metadata| metadata.modified()).ok();
    modified(file) > modified(other)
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
