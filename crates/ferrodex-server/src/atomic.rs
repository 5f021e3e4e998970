//! Replaces files atomically: a reader, even after a crash, finds all of the old content or all of the new.

mod draft;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use draft::Draft;

/// As many links as Linux follows before it calls them a loop.
const MAX_LINKS: usize = 40;

/// Who may read the file afterwards. A new file can always be read by its owner only.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The file keeps its permissions.
    Keep,
    /// Only its owner (0600), for a file that may hold keys.
    Private,
}

/// Replaces the file at `path` with `bytes`, creating its folder if need be.
///
/// A symlink stays one, and its target is replaced. A read-only file is refused, since its owner asked for that.
pub fn write(path: &Path, bytes: &[u8], mode: Mode) -> io::Result<()> {
    write_with(path, mode, |file| file.write_all(bytes).map_err(|error| with_path(path, &error)))
}

/// Like [`write()`], for content that is streamed. If `fill` fails, the file stays as it was.
pub fn write_with<T, E: From<io::Error>>(
    path: &Path,
    mode: Mode,
    fill: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let (target, mut draft) = create_draft(path, mode).map_err(|error| with_path(path, &error))?;
    let filled = fill(&mut draft.file)?;
    draft.commit(&target).map_err(|error| with_path(path, &error))?;
    Ok(filled)
}

fn with_path(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

fn create_draft(path: &Path, mode: Mode) -> io::Result<(PathBuf, Draft)> {
    let target = follow_links(path)?;
    let folder = target.parent().ok_or(ErrorKind::IsADirectory)?;
    let permissions = match fs::metadata(&target) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        metadata => Some(metadata?.permissions()),
    };
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"));
    }
    create_private_dir(folder)?;
    let draft = Draft::create_in(folder)?;
    if let Some(permissions) = permissions.filter(|_| mode == Mode::Keep) {
        draft.file.set_permissions(permissions)?;
    }
    Ok((target, draft))
}

/// Sets room aside beside `path`, so that [`write_using_spare`] can put `bytes` there even when the disk is full.
pub fn write_spare(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write(&spare_path(&follow_links(path)?), bytes, Mode::Private)
}

/// Like [`write()`]. If the disk is full, the file's spare is rewritten in place and takes its name.
pub fn write_using_spare(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let error = match write(path, bytes, Mode::Keep) {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => error,
        written => return written,
    };
    let use_spare = || {
        let target = follow_links(path)?;
        let spare_path = spare_path(&target);
        let mut spare = File::options().write(true).open(&spare_path)?;
        // Some file systems need new room even to overwrite.
        if fs::read(&spare_path)? != bytes {
            spare.write_all(bytes)?;
            spare.set_len(bytes.len() as u64)?;
        }
        spare.set_permissions(fs::metadata(&target)?.permissions())?;
        spare.sync_all()?;
        fs::rename(spare_path, target)
    };
    use_spare().map_err(|_| error)
}

pub fn remove_spare(path: &Path) {
    let _ = follow_links(path).and_then(|target| fs::remove_file(spare_path(&target)));
}

fn spare_path(target: &Path) -> PathBuf {
    target.with_file_name(format!(".{}.spare", target.file_name().unwrap_or_default().display()))
}

/// Creates `dir` and its missing parents, open to their owner alone. A folder that exists keeps its mode.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir)
}

/// The file that `path` leads to. Unlike `canonicalize`, this also follows a link whose target does not exist yet.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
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
    fn failed_fill_leaves_the_file_and_no_temporary_file() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("new folder/file");
        write(&file, b"old", Mode::Keep).unwrap();
        let failed: io::Result<()> = write_with(&file, Mode::Keep, |temporary| {
            temporary.write_all(b"half")?;
            Err(ErrorKind::StorageFull.into())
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
