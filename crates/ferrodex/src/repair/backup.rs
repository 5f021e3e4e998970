//! Saves a thread's file before each repair, and undoes repairs.
//!
//! For the Nth repair of a thread, `backups/threads/NAME/` holds an exact copy of the file, `N.jsonl` or `N.jsonl.zst`,
//! and a record of what the repair wrote, `N.json`. Codex only appends to a thread, so anything after the repaired part
//! is a later turn, and an undo keeps it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};

use super::DamageReport;
use super::threads::{self, ThreadFile, ThreadFiles};
use crate::home::Home;

/// The stored format of `N.json`.
#[derive(Serialize, Deserialize)]
struct RepairRecord {
    /// Whether the copy is compressed.
    compressed: bool,
    /// Whether the repair made some line longer.
    #[serde(rename = "grew")]
    line_grew: bool,
    /// The thread's uncompressed content right after the repair.
    #[serde(rename = "wrote")]
    repaired_content: ContentFingerprint,
}

/// The length and hash of a thread's content.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct ContentFingerprint {
    length: u64,
    blake3: String,
}

/// Computes the fingerprint of everything that is written through it.
pub(super) struct FingerprintWriter<W> {
    inner: W,
    hasher: blake3::Hasher,
}

impl<W> FingerprintWriter<W> {
    pub(super) fn new(inner: W) -> Self {
        Self { inner, hasher: blake3::Hasher::new() }
    }

    pub(super) fn finish(self) -> ContentFingerprint {
        ContentFingerprint { length: self.hasher.count(), blake3: self.hasher.finalize().to_string() }
    }
}

impl<W: Write> Write for FingerprintWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(crate) fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("backups").join("threads")
}

/// Whether the thread has a backup, or a part of one.
pub(crate) fn exists(home: &Home, thread: &ThreadFile) -> bool {
    folder(home).join(&thread.name).exists()
}

/// Removes what a repair or an undo left behind when it was killed. The thread must be locked.
pub(super) fn remove_unused(home: &Home, thread: &ThreadFile) -> Result<()> {
    let count = count_backups(home, thread);
    // A copy that has no record yet belongs to a repair that wrote nothing.
    remove_backup(&record_path(home, thread, count + 1));
    if count == 0 {
        return Ok(());
    }
    let record_path = record_path(home, thread, count);
    let Some(copy_path) =
        [false, true].map(|compressed| copy_path(&record_path, compressed)).into_iter().find(|copy| copy.exists())
    else {
        return Ok(());
    };
    let copy = fingerprint(threads::open(&copy_path, |_| {})?)?;
    if fingerprint(thread.read(|_| {})?.take(copy.length))? == copy {
        remove_backup(&record_path);
    }
    Ok(())
}

fn fingerprint(mut content: impl Read) -> io::Result<ContentFingerprint> {
    let mut writer = FingerprintWriter::new(io::sink());
    io::copy(&mut content, &mut writer)?;
    Ok(writer.finish())
}

fn record_path(home: &Home, thread: &ThreadFile, number: usize) -> PathBuf {
    folder(home).join(&thread.name).join(format!("{number}.json"))
}

fn copy_path(record_path: &Path, compressed: bool) -> PathBuf {
    record_path.with_extension(if compressed { "jsonl.zst" } else { "jsonl" })
}

fn count_backups(home: &Home, thread: &ThreadFile) -> usize {
    (1..).take_while(|number| record_path(home, thread, *number).exists()).count()
}

/// Removes one backup, and its folder if that leaves the folder empty.
fn remove_backup(record_path: &Path) {
    for file in [record_path, &copy_path(record_path, false), &copy_path(record_path, true)] {
        let _ = fs::remove_file(file);
    }
    if let Some(folder) = record_path.parent() {
        let _ = fs::remove_dir(folder);
    }
}

/// The backup for a repair that is under way. Dropping it removes the backup, unless [`Self::keep`] was called.
pub(super) struct PendingBackup {
    record_path: PathBuf,
    compressed: bool,
    keep: bool,
}

impl PendingBackup {
    /// Copies the thread's file.
    pub(super) fn create(home: &Home, thread: &ThreadFile) -> Result<Self> {
        let record_path = record_path(home, thread, count_backups(home, thread) + 1);
        let compressed = threads::is_compressed(&thread.path);
        let copy_thread = |copy: &mut File| io::copy(&mut File::open(&thread.path)?, copy);
        atomic::write_with(&copy_path(&record_path, compressed), Mode::Private, copy_thread)?;
        Ok(Self { record_path, compressed, keep: false })
    }

    /// Records what the repair wrote. Call this before the thread is replaced, so that a crash cannot leave a repair
    /// that cannot be undone.
    pub(super) fn write_record(&self, repaired_content: ContentFingerprint, report: &DamageReport) -> Result<()> {
        let record = RepairRecord { compressed: self.compressed, line_grew: report.line_grows, repaired_content };
        Ok(atomic::write(&self.record_path, &serde_json::to_vec(&record)?, Mode::Private)?)
    }

    pub(super) fn keep(mut self) {
        self.keep = true;
    }
}

impl Drop for PendingBackup {
    fn drop(&mut self) {
        if !self.keep {
            remove_backup(&self.record_path);
        }
    }
}

/// Undoes the latest repair of `thread`, keeps the turns that came after it, and removes its backup. Returns false if
/// there is no repair to undo.
pub(crate) fn undo(
    home: &Home,
    threads: &ThreadFiles,
    thread: &ThreadFile,
    on_read: impl FnMut(usize),
) -> Result<bool> {
    let _lock = threads.lock(thread)?;
    remove_unused(home, thread)?;
    let count = count_backups(home, thread);
    if count == 0 {
        return Ok(false);
    }
    let record_path = record_path(home, thread, count);
    let record: RepairRecord =
        serde_json::from_slice(&fs::read(&record_path)?).with_context(|| record_path.display().to_string())?;
    let copy_path = copy_path(&record_path, record.compressed);
    let backup_hint = format!("its backup is {}", copy_path.display());
    ensure!(!(record.line_grew && threads.has_forks(thread)), "its forks depend on its current length; {backup_hint}");

    thread.replace(|writer| {
        // The file must still start with what the repair wrote. Reading that part leaves `current` at the later turns.
        let mut current = thread.read(on_read)?;
        let prefix = fingerprint(current.by_ref().take(record.repaired_content.length))?;
        ensure!(prefix == record.repaired_content, "it has been rewritten since its repair; {backup_hint}");

        let original = threads::open(&copy_path, |_| {})?;
        io::copy(&mut original.chain(current), writer)?;
        Ok(())
    })?;
    remove_backup(&record_path);
    Ok(true)
}
