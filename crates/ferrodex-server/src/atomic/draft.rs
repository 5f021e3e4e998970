//! The file that holds new content until it takes the place of the old.
//!
//! A draft may hold keys or a whole thread, so a process that is killed must not leave one behind. On Linux it has no
//! name until it is complete. Elsewhere the next write to the folder removes the drafts that no process has locked.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::{Builder, TempPath};

const PREFIX: &str = ".ferrodex-";
const RANDOM_CHARS: usize = 6;
const MAX_CLEANED_FOLDERS: usize = 1024;

/// A command that writes many files of one folder reads that folder only once.
static CLEANED_FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub(super) struct Draft {
    pub(super) file: File,
    folder: PathBuf,
    /// Removes the file when it is dropped.
    name: Option<TempPath>,
}

impl Draft {
    pub(super) fn create_in(folder: &Path) -> io::Result<Self> {
        remove_abandoned(folder);
        let (file, name) = if let Some(file) = unnamed::create(folder) {
            (file, None)
        } else {
            let (file, name) = namer().tempfile_in(folder)?.into_parts();
            (file, Some(name))
        };
        // Where a file system has no locks, no other process can take one to remove the draft either.
        let _ = file.lock();
        Ok(Self { file, folder: folder.to_owned(), name })
    }

    pub(super) fn commit(self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            None => namer().make_in(&self.folder, |path| unnamed::link(&self.file, path))?.into_temp_path(),
        };
        // On Windows a lock would keep the first readers of the new file out.
        #[cfg(windows)]
        let _ = self.file.unlock();
        name.persist(target)?;
        // The rename survives a power cut only once its folder is synced. Not every file system can do that.
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn namer() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).rand_bytes(RANDOM_CHARS);
    builder
}

fn remove_abandoned(folder: &Path) {
    let mut cleaned = CLEANED_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    if cleaned.len() == MAX_CLEANED_FOLDERS {
        cleaned.clear();
    }
    if cleaned.insert(folder.to_owned()) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(is_abandoned) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_abandoned(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let has_drafts_name =
        name.to_str().and_then(|name| name.strip_prefix(PREFIX)).is_some_and(|rest| rest.len() == RANDOM_CHARS);
    // An empty draft may be so new that it is not locked yet.
    has_drafts_name
        && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
        && File::options().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// Returns `None` if the file system cannot do this, or if there is no `/proc` through which to name the file.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let descriptor = open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        descriptor.ok().map(File::from).filter(|file| Path::new(&path_in_proc(file)).exists())
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, path_in_proc(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn path_in_proc(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub(super) fn create(_folder: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_in(folder: &Path) -> BTreeSet<String> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn a_write_removes_the_drafts_that_nobody_is_writing() {
        let dir = tempfile::tempdir().unwrap();
        for name in [".ferrodex-killed", ".ferrodex-in0use", ".ferrodex-notes.txt"] {
            fs::write(dir.path().join(name), "text").unwrap();
        }
        let in_use = File::open(dir.path().join(".ferrodex-in0use")).unwrap();
        in_use.lock().unwrap();
        Draft::create_in(dir.path()).unwrap().commit(&dir.path().join("new")).unwrap();
        assert_eq!(names_in(dir.path()), [".ferrodex-in0use", ".ferrodex-notes.txt", "new"].map(String::from).into());
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_draft_has_no_name_that_a_kill_could_leave_behind() {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let _draft = Draft::create_in(dir.path()).unwrap();
        assert_eq!(names_in(dir.path()), BTreeSet::new());
    }
}
