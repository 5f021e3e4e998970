//! The one way to replace a file: a reader, or a crash, finds either all of the old content or all of the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use crate::home::create_private_dir;

/// As many links as Linux follows before it calls them a loop.
const MAX_LINKS: usize = 40;

/// Who may read the file afterwards. A new file is always its owner's alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Whoever could before.
    Keep,
    /// Its owner alone (0600), for a file that may hold keys.
    Private,
}

/// Replaces the file at `path` with `bytes`, creating its folder if need be.
///
/// A symlink stays one, and its target is replaced. A read-only file is refused, since its owner asked for that.
pub(crate) fn write(path: &Path, bytes: &[u8], mode: Mode) -> Result<()> {
    write_with(path, mode, |file| Ok(file.write_all(bytes)?))
}

/// Like [`write`], for content that is streamed. If `fill` fails, the file stays as it was.
pub(crate) fn write_with<T>(path: &Path, mode: Mode, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    replace(path, mode, fill).with_context(|| format!("cannot write {}", path.display()))
}

fn replace<T>(path: &Path, mode: Mode, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let target = follow_links(path)?;
    let folder = target.parent().context("it is not a file")?;
    let permissions = match fs::metadata(&target) {
        Ok(metadata) => Some(metadata.permissions()),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    anyhow::ensure!(!permissions.as_ref().is_some_and(fs::Permissions::readonly), "the file is read-only");

    create_private_dir(folder)?;
    let mut draft = tempfile::Builder::new().prefix(".ferrodex-").tempfile_in(folder)?;
    let filled = fill(draft.as_file_mut())?;
    if let Some(permissions) = permissions.filter(|_| mode == Mode::Keep) {
        draft.as_file().set_permissions(permissions)?;
    }
    draft.as_file().sync_all()?;
    draft.persist(&target).map_err(|refused| refused.error)?;
    // The rename survives a power cut only once its folder is synced. Not every file system can do that.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(filled)
}

/// The file that `path` leads to. Unlike `canonicalize`, this also follows a link whose target does not exist yet.
pub(crate) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = fs::read_link(&path)?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_fill_leaves_the_file_and_no_draft() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("new folder/file");
        write(&file, b"old", Mode::Keep).unwrap();
        let failed: Result<()> = write_with(&file, Mode::Keep, |draft| {
            draft.write_all(b"half")?;
            anyhow::bail!("disk full")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&file).unwrap(), b"old");
        assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn symlink_and_mode_survive_and_read_only_is_refused() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let dir = tempfile::tempdir().unwrap();
        let (link, target) = (dir.path().join("link"), dir.path().join("target"));
        let mode = || fs::metadata(&target).unwrap().permissions().mode() & 0o777;
        symlink("target", &link).unwrap();

        write(&link, b"one", Mode::Keep).unwrap();
        assert_eq!(mode(), 0o600);
        fs::set_permissions(&target, fs::Permissions::from_mode(0o644)).unwrap();
        write(&link, b"two", Mode::Keep).unwrap();
        assert_eq!(mode(), 0o644);
        write(&link, b"three", Mode::Private).unwrap();
        assert_eq!(mode(), 0o600);

        fs::set_permissions(&target, fs::Permissions::from_mode(0o444)).unwrap();
        assert!(write(&link, b"four", Mode::Keep).is_err());
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"three");
    }
}
