//! A thread's file as it was before each repair.
//!
//! `backups/threads/NAME/` holds, for the Nth repair, a plain copy `N.jsonl` (or `N.jsonl.zst`) and `N.json`, which
//! says what the repair wrote. Codex only appends, so what follows that is newer, and an undo keeps it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::threads::{self, Thread, Threads};
use crate::atomic::{self, Mode};
use crate::home::Home;

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Repair {
    compressed: bool,
    grew: bool,
    wrote: Fingerprint,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    length: u64,
    blake3: String,
}

/// Takes the fingerprint of all that is written through it.
pub(super) struct Fingerprinting<W>(W, blake3::Hasher);

impl<W> Fingerprinting<W> {
    pub(super) fn new(writer: W) -> Self {
        Self(writer, blake3::Hasher::new())
    }

    pub(super) fn finish(self) -> Fingerprint {
        Fingerprint { length: self.1.count(), blake3: self.1.finalize().to_string() }
    }
}

impl<W: Write> Write for Fingerprinting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| _ = self.1.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("backups").join("threads")
}

pub(crate) fn exists(home: &Home, thread: &Thread) -> bool {
    count(home, thread) > 0
}

fn note(home: &Home, thread: &Thread, number: usize) -> PathBuf {
    folder(home).join(&thread.name).join(format!("{number}.json"))
}

fn copy_beside(note: &Path, compressed: bool) -> PathBuf {
    note.with_extension(if compressed { "jsonl.zst" } else { "jsonl" })
}

fn count(home: &Home, thread: &Thread) -> usize {
    (1..).take_while(|number| note(home, thread, *number).exists()).count()
}

/// A backup for a repair that is under way. It is removed if that fails.
pub(super) struct Draft {
    note: PathBuf,
    compressed: bool,
}

impl Draft {
    pub(super) fn take(home: &Home, thread: &Thread) -> Result<Self> {
        let (note, compressed) = (note(home, thread, count(home, thread) + 1), threads::is_compressed(&thread.file));
        let copy = |file: &mut File| io::copy(&mut File::open(&thread.file)?, file);
        atomic::write_with(&copy_beside(&note, compressed), Mode::Private, copy)?;
        Ok(Self { note, compressed })
    }

    /// Call it before the thread is replaced, so that no crash leaves a repair that cannot be undone.
    pub(super) fn describe(&self, wrote: &Fingerprint, grew: bool) -> Result<()> {
        let repair = Repair { compressed: self.compressed, grew, wrote: wrote.clone() };
        Ok(atomic::write(&self.note, &serde_json::to_vec(&repair)?, Mode::Private)?)
    }

    pub(super) fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.note);
        let _ = fs::remove_file(copy_beside(&self.note, self.compressed));
        let _ = self.note.parent().map(fs::remove_dir);
    }
}

/// Takes back the latest repair of `thread`, and keeps the turns that came after it.
pub(crate) fn undo(home: &Home, threads: &Threads, thread: &Thread, on_read: impl FnMut(usize)) -> Result<()> {
    let _lock = threads.lock(thread)?;
    let note = note(home, thread, count(home, thread));
    let repair: Repair = serde_json::from_slice(&fs::read(&note)?).with_context(|| note.display().to_string())?;
    let copy = copy_beside(&note, repair.compressed);
    let by_hand = format!("its backup is {}", copy.display());
    ensure!(!(repair.grew && threads.is_forked(thread)), "its forks count on its present length; {by_hand}");
    thread.replace(|restored| {
        let (mut current, mut start) = (thread.read(on_read)?, Fingerprinting::new(io::sink()));
        io::copy(&mut current.by_ref().take(repair.wrote.length), &mut start)?;
        ensure!(start.finish() == repair.wrote, "it has been rewritten since its repair; {by_hand}");
        io::copy(&mut threads::open(&copy, |_| {})?.chain(current), restored)?;
        Ok(())
    })?;
    drop(Draft { note, compressed: repair.compressed });
    Ok(())
}
