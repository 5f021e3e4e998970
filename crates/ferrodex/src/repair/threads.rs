//! The files in which Codex keeps its threads: one record to a line, perhaps compressed.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrodex_wire::json::Document;

use crate::atomic::{self, Mode};
use crate::clients::codex::Codex;

/// The providers whose threads reach OpenAI once the proxy is gone. Any other has rules of its own.
const OUR_PROVIDERS: [&str; 3] = ["openai", "ferrodex", "opencodex"];
const MAX_FIRST_LINE: u64 = 16 << 20;
/// A shorter start of an id says only on which days the thread began.
const SHORTEST_ID: usize = 8;

pub(crate) struct Thread {
    pub(crate) id: String,
    pub(crate) file: PathBuf,
    /// On disk.
    pub(crate) size: u64,
    /// The file's name less its extensions, which stays when Codex archives or compresses it.
    pub(super) name: String,
    provider: Option<String>,
    /// The root thread, if this is a sub-agent's.
    session: Option<String>,
    /// If this is a fork, the id in the name of the file that holds its earlier history.
    base: Option<String>,
}

pub(crate) struct Threads {
    codex_home: PathBuf,
    all: Vec<Thread>,
}

impl Threads {
    pub(super) fn find(codex: &Codex) -> Result<Self> {
        let mut all = Vec::new();
        for folder in ["sessions", "archived_sessions"].map(|name| codex.home.join(name)) {
            collect(&folder, &mut all).with_context(|| format!("cannot read {}", folder.display()))?;
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { codex_home: codex.home.clone(), all })
    }

    pub(crate) fn all(&self) -> &[Thread] {
        &self.all
    }

    /// Those that OpenAI's rules apply to.
    pub(crate) fn ours(&self) -> impl Iterator<Item = &Thread> {
        self.all.iter().filter(|thread| thread.provider.as_deref().is_none_or(|id| OUR_PROVIDERS.contains(&id)))
    }

    /// All that resuming a thread may read: its own file, its sub-agents', and those that they were forked from.
    pub(crate) fn named(&self, wanted: &str) -> Result<Vec<&Thread>> {
        let (start, file) = (wanted.trim().to_ascii_lowercase(), Path::new(wanted).file_name());
        let is_named = |thread: &&Thread| {
            (start.len() >= SHORTEST_ID && thread.id.starts_with(&start))
                || thread.id == start
                || thread.file.file_name() == file
        };
        let mut ids: Vec<&str> = self.all.iter().filter(is_named).map(|thread| &*thread.id).collect();
        ids.sort_unstable();
        ids.dedup();
        let id = match ids[..] {
            [id] => id,
            [] => {
                bail!("{} has no thread `{wanted}`; `ferrodex repair` lists those in need", self.codex_home.display())
            }
            _ => bail!("several threads start with `{wanted}`: {}", ids.join(", ")),
        };
        let family = self.all.iter().filter(|thread| thread.id == id || thread.session.as_deref() == Some(id));
        let mut found: Vec<&Thread> = family.flat_map(|thread| self.lineage(thread)).collect();
        found.sort_by_key(|thread| (&thread.name, &thread.file));
        found.dedup_by_key(|thread| &thread.file);
        Ok(found)
    }

    /// `thread`, then each file that holds earlier history of it.
    fn lineage<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = &'a Thread> {
        let base = |fork: &&Thread| self.all.iter().find(|thread| fork.is_fork_of(thread));
        std::iter::successors(Some(thread), move |fork| fork.base.as_ref().and_then(|_| base(fork)))
            .take(self.all.len())
    }

    /// The ids of the threads that replay what `thread` holds: itself and its forks.
    pub(super) fn readers_of(&self, thread: &Thread) -> Vec<String> {
        let mut readers = vec![thread];
        if self.is_forked(thread) {
            readers = self.all.iter().filter(|fork| self.lineage(fork).any(|base| base.file == thread.file)).collect();
        }
        readers.iter().map(|reader| reader.id.clone()).collect()
    }

    pub(super) fn is_forked(&self, thread: &Thread) -> bool {
        self.all.iter().any(|fork| fork.is_fork_of(thread))
    }

    /// Takes the lock that Codex holds on a thread for as long as it has it open. Codex clears the file away later.
    pub(super) fn lock(&self, thread: &Thread) -> Result<File> {
        let folder = self.codex_home.join("thread-writer-locks");
        let open = |name: &str| File::options().create(true).truncate(false).write(true).open(folder.join(name));
        let cannot = || format!("cannot take a lock in {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot)?;
        // Codex creates and removes a thread's lock file only while it holds this one.
        let _turn = open(".coordination.lock").and_then(|turn| turn.lock().map(|()| turn)).with_context(cannot)?;
        let lock = open(&format!("{}.lock", thread.id)).with_context(cannot)?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => bail!("it is in use; close it in Codex, and run this again"),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
        }
    }
}

/// How many threads Codex has pinned to `provider`, sub-agents' apart, and the id of the latest.
pub(crate) fn made_with(codex: &Codex, provider: &str) -> Option<(u64, String)> {
    let mut threads = Threads::find(codex).ok()?.all;
    threads.retain(|it| it.provider.as_deref() == Some(provider) && it.session.as_ref().is_none_or(|id| *id == it.id));
    Some((threads.len() as u64, threads.pop()?.id))
}

/// Adds the threads under `folder`. Links to folders are not followed, so there is no loop.
fn collect(folder: &Path, threads: &mut Vec<Thread>) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            collect(&entry.path(), threads)?;
        } else {
            threads.extend(Thread::at(entry.path()));
        }
    }
    Ok(())
}

impl Thread {
    /// `None` for any other file. One that cannot be read is a thread still, and fails when it is examined.
    fn at(file: PathBuf) -> Option<Self> {
        let name = file.file_name()?.to_str()?;
        let name = name.strip_suffix(".zst").unwrap_or(name).strip_suffix(".jsonl")?.to_owned();
        let id_in_name = name.strip_prefix("rollout-")?.splitn(6, '-').last()?;
        let mut first = Vec::new();
        let _ = open(&file, |_| {}).map(|lines| lines.take(MAX_FIRST_LINE).read_until(b'\n', &mut first));
        let first = Document::parse(first.into()).ok();
        let fact = |path: &[&str]| {
            let meta = first.as_ref().map(Document::root).filter(|record| record.get("type").is("session_meta"))?;
            path.iter().fold(meta.get("payload"), |value, key| value.get(key)).string()
        };
        // It becomes the name of a lock file.
        let id = fact(&["id"]).filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        Some(Self {
            id: id.unwrap_or_else(|| id_in_name.to_owned()),
            size: file.metadata().map_or(0, |metadata| metadata.len()),
            provider: fact(&["model_provider"]),
            session: fact(&["session_id"]),
            base: fact(&["history_base", "thread_id"]),
            name,
            file,
        })
    }

    fn is_fork_of(&self, other: &Self) -> bool {
        self.base.as_ref().is_some_and(|base| other.name.ends_with(base) && other.file != self.file)
    }

    /// The lines. `on_read` hears of each count of bytes that is read from the disk.
    pub(super) fn read<'a>(&self, on_read: impl FnMut(usize) + 'a) -> Result<Box<dyn BufRead + 'a>> {
        open(&self.file, on_read)
    }

    /// Replaces the lines at one stroke. The file keeps its date, by which Codex orders its list.
    pub(super) fn replace(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let stamp = || self.file.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len())));
        let before = stamp()?;
        atomic::write_with(&self.file, Mode::Keep, |draft| {
            let mut buffered = BufWriter::with_capacity(1 << 16, &*draft);
            if is_compressed(&self.file) {
                let mut packer = zstd::Encoder::new(&mut buffered, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                fill(&mut packer)?;
                packer.finish()?;
            } else {
                fill(&mut buffered)?;
            }
            buffered.flush()?;
            // An older Codex takes no lock.
            ensure!(stamp()? == before, "it changed meanwhile; close it in Codex, and run this again");
            Ok(draft.set_modified(before.0)?)
        })
    }
}

pub(super) fn is_compressed(file: &Path) -> bool {
    file.extension() == Some(OsStr::new("zst"))
}

pub(super) fn open<'a>(file: &Path, on_read: impl FnMut(usize) + 'a) -> Result<Box<dyn BufRead + 'a>> {
    let opened = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let raw = BufReader::with_capacity(1 << 16, Watched(opened, on_read));
    Ok(if is_compressed(file) { Box::new(BufReader::new(zstd::Decoder::with_buffer(raw)?)) } else { Box::new(raw) })
}

struct Watched<F>(File, F);

impl<F: FnMut(usize)> Read for Watched<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1(*count))
    }
}
