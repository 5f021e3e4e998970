//! Finds, reads and replaces the files in which Codex keeps its threads.
//!
//! A file has one JSON record on each line, and may be compressed with zstd. Its first record describes the thread.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrodex_server::atomic::{self, Mode};
use ferrodex_wire::json::Document;

use super::forks::Forks;
use crate::clients::codex::CodexInstall;

/// The Codex providers whose threads go to OpenAI once the proxy is gone. Other providers have their own rules about
/// what a history may hold.
const OPENAI_PROVIDERS: [&str; 3] = ["openai", "ferrodex", "opencodex"];
const MAX_FIRST_LINE_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: usize = 1 << 16;
/// An id starts with a timestamp, so a shorter prefix would say only roughly when the thread began.
const MIN_ID_PART_CHARS: usize = 8;

/// The file of one Codex thread.
pub(crate) struct ThreadFile {
    pub(crate) id: String,
    pub(crate) path: PathBuf,
    /// The size on disk, in bytes.
    pub(crate) size: u64,
    /// The file's name without its extensions. It stays the same when Codex archives or compresses the file.
    pub(super) name: String,
    /// The Codex provider that the thread is pinned to.
    provider: Option<String>,
    /// The id of the root thread. It differs from `id` if this is a sub-agent's thread.
    root_id: Option<String>,
    /// If this is a fork, the id in the name of the file that holds its earlier history.
    base_id: Option<String>,
    /// The file's place in [`ThreadFiles::all`].
    index: usize,
}

/// All of Codex's thread files, archived ones included, from oldest to newest.
pub(crate) struct ThreadFiles {
    codex_home: PathBuf,
    all: Vec<ThreadFile>,
    forks: Forks,
}

impl ThreadFiles {
    pub(super) fn find(codex: &CodexInstall) -> Result<Self> {
        let mut all = Vec::new();
        for folder in ["sessions", "archived_sessions"].map(|name| codex.home.join(name)) {
            collect(&folder, &mut all).with_context(|| format!("cannot read {}", folder.display()))?;
        }
        all.sort_by(|left, right| left.name.cmp(&right.name));
        for (index, thread) in all.iter_mut().enumerate() {
            thread.index = index;
        }
        let names_and_bases: Vec<_> = all.iter().map(|thread| (&*thread.name, thread.base_id.as_deref())).collect();
        Ok(Self { codex_home: codex.home.clone(), forks: Forks::index(&names_and_bases), all })
    }

    pub(crate) fn all(&self) -> &[ThreadFile] {
        &self.all
    }

    /// The threads that plain Codex would send to OpenAI.
    pub(crate) fn openai_threads(&self) -> impl Iterator<Item = &ThreadFile> {
        self.all.iter().filter(|thread| thread.provider.as_deref().is_none_or(|id| OPENAI_PROVIDERS.contains(&id)))
    }

    /// Every file that Codex may read to resume the thread that `query` names: its own, its sub-agents', and those that
    /// any of these were forked from.
    pub(crate) fn needed_to_resume(&self, query: &str) -> Result<Vec<&ThreadFile>> {
        let id = self.resolve_id(query)?;
        let with_agents = self.all.iter().filter(|thread| thread.id == id || thread.root_id.as_deref() == Some(id));
        let mut needed = HashSet::new();
        for thread in with_agents {
            let mut next = Some(thread.index);
            while let Some(index) = next.filter(|index| needed.insert(*index)) {
                next = self.forks.base_of(index);
            }
        }
        Ok(self.all.iter().filter(|thread| needed.contains(&thread.index)).collect())
    }

    /// Finds the one thread that `query` names by its id, the start or the end of its id, or its file.
    fn resolve_id(&self, query: &str) -> Result<&str> {
        let id_part = query.trim().to_ascii_lowercase();
        let file_name = Path::new(query).file_name();
        let matches_query = |thread: &&ThreadFile| {
            let has_part = thread.id.starts_with(&id_part) || thread.id.ends_with(&id_part);
            (id_part.len() >= MIN_ID_PART_CHARS && has_part)
                || thread.id == id_part
                || thread.path.file_name() == file_name
        };
        let mut ids: Vec<&str> = self.all.iter().filter(matches_query).map(|thread| &*thread.id).collect();
        ids.sort_unstable();
        ids.dedup();
        match ids[..] {
            [id] => Ok(id),
            [] => bail!(
                "{} has no thread `{query}`; `ferrodex repair` lists those that need repair",
                self.codex_home.display()
            ),
            _ => bail!("several threads match `{query}`: {}", ids.join(", ")),
        }
    }

    /// The ids of the threads that replay the history in `thread`, which are itself and its direct and indirect forks.
    pub(super) fn ids_that_replay(&self, thread: &ThreadFile) -> Vec<String> {
        self.forks.with_descendants(thread.index).into_iter().map(|index| self.all[index].id.clone()).collect()
    }

    pub(super) fn has_forks(&self, thread: &ThreadFile) -> bool {
        self.forks.has_forks(thread.index)
    }

    /// Takes the lock that Codex holds while it has a thread open, or fails if Codex holds it.
    ///
    /// The lock file is left behind, and Codex removes it later.
    pub(super) fn lock(&self, thread: &ThreadFile) -> Result<File> {
        let folder = self.codex_home.join("thread-writer-locks");
        let open = |name: &str| File::options().create(true).truncate(false).write(true).open(folder.join(name));
        let cannot_lock = || format!("cannot take a lock in {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot_lock)?;
        // Codex creates and removes a thread's lock file only while it holds the coordination lock.
        let coordination = open(".coordination.lock").with_context(cannot_lock)?;
        coordination.lock().with_context(cannot_lock)?;
        let lock = open(&format!("{}.lock", thread.id)).with_context(cannot_lock)?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => bail!(
                "it is in use; close it in Codex and run this again, or if Codex's daemon is still at work, wait or run \
                 `codex app-server daemon stop`"
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_lock),
        }
    }
}

/// The threads that Codex has pinned to one provider, not counting those of sub-agents.
pub(crate) struct PinnedThreads {
    pub(crate) count: u64,
    pub(crate) latest_id: String,
}

/// Returns `None` if no thread is pinned to `provider`, or if the threads cannot be listed.
pub(crate) fn pinned_to(codex: &CodexInstall, provider: &str) -> Option<PinnedThreads> {
    let mut threads = ThreadFiles::find(codex).ok()?.all;
    threads.retain(|thread| thread.provider.as_deref() == Some(provider) && !thread.is_sub_agent());
    let latest_id = threads.last()?.id.clone();
    Some(PinnedThreads { count: threads.len() as u64, latest_id })
}

/// Adds the threads under `folder`. Links to folders are not followed, so the recursion cannot loop.
fn collect(folder: &Path, threads: &mut Vec<ThreadFile>) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            collect(&entry.path(), threads)?;
        } else if let Some(thread) = ThreadFile::from_path(entry.path()) {
            threads.push(thread);
        }
    }
    Ok(())
}

impl ThreadFile {
    /// Returns `None` unless the file is named like a thread, as in `rollout-2026-01-02T03-04-05-ID.jsonl`.
    ///
    /// A file that cannot be read still counts as a thread, so that its error is reported when it is checked.
    fn from_path(path: PathBuf) -> Option<Self> {
        let file_name = path.file_name()?.to_str()?;
        let name = file_name.strip_suffix(".zst").unwrap_or(file_name).strip_suffix(".jsonl")?.to_owned();
        // The timestamp has five parts, and the id is the sixth.
        let id_in_name = name.strip_prefix("rollout-")?.splitn(6, '-').last()?;
        let first_record = read_first_record(&path);
        let metadata_field = |keys: &[&str]| {
            let record = first_record.as_ref()?.root();
            if !record.get("type").is("session_meta") {
                return None;
            }
            keys.iter().fold(record.get("payload"), |value, key| value.get(key)).string()
        };
        // The id becomes the name of a lock file, so it must not hold a path.
        let id =
            metadata_field(&["id"]).filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        Some(Self {
            id: id.unwrap_or_else(|| id_in_name.to_owned()),
            size: path.metadata().map_or(0, |metadata| metadata.len()),
            provider: metadata_field(&["model_provider"]),
            root_id: metadata_field(&["session_id"]),
            base_id: metadata_field(&["history_base", "thread_id"]),
            index: 0,
            name,
            path,
        })
    }

    fn is_sub_agent(&self) -> bool {
        self.root_id.as_ref().is_some_and(|root_id| *root_id != self.id)
    }

    /// Opens the thread's uncompressed content. `on_read` is called with the size of each read from the disk.
    pub(super) fn read<'a>(&self, on_read: impl FnMut(usize) + 'a) -> Result<Box<dyn BufRead + 'a>> {
        open(&self.path, on_read)
    }

    /// Atomically replaces the thread's content with what `write_content` writes.
    ///
    /// The file keeps its modification time, by which Codex orders its list of threads.
    pub(super) fn replace(&self, write_content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let before = self.path.metadata()?;
        let modified = before.modified()?;
        atomic::write_with(&self.path, Mode::Keep, |temporary_file| {
            let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &*temporary_file);
            if is_compressed(&self.path) {
                let mut encoder = zstd::Encoder::new(&mut buffered, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                write_content(&mut encoder)?;
                encoder.finish()?;
            } else {
                write_content(&mut buffered)?;
            }
            buffered.flush()?;
            // An older Codex takes no lock, so it may have appended to the file in the meantime.
            let after = self.path.metadata()?;
            ensure!(
                after.modified()? == modified && after.len() == before.len(),
                "it changed meanwhile; close it in Codex, and run this again"
            );
            Ok(temporary_file.set_modified(modified)?)
        })
    }
}

fn read_first_record(path: &Path) -> Option<Document> {
    let mut line = Vec::new();
    // After a read error, the part that was read may still be a complete record.
    let _ = open(path, |_| {}).ok()?.take(MAX_FIRST_LINE_BYTES).read_until(b'\n', &mut line);
    Document::parse(line.into()).ok()
}

pub(super) fn is_compressed(path: &Path) -> bool {
    path.extension() == Some(OsStr::new("zst"))
}

/// Opens a thread's file or a backup of one, and decompresses it if its name says so.
pub(super) fn open<'a>(path: &Path, on_read: impl FnMut(usize) + 'a) -> Result<Box<dyn BufRead + 'a>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let reader = BufReader::with_capacity(BUFFER_BYTES, ProgressReader { file, on_read });
    if is_compressed(path) {
        Ok(Box::new(BufReader::new(zstd::Decoder::with_buffer(reader)?)))
    } else {
        Ok(Box::new(reader))
    }
}

/// Reports the size of each read from a file.
struct ProgressReader<F> {
    file: File,
    on_read: F,
}

impl<F: FnMut(usize)> Read for ProgressReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        (self.on_read)(count);
        Ok(count)
    }
}
