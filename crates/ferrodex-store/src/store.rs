//! The store as a turn sees it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrodex_core::custody::ledger::{Entries, Knowledge, Query};
use ferrodex_core::record::Record;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use crate::backlog::{Backlog, Ticket};
use crate::beacon::Beacon;
use crate::cache::{Cache, Epoch};
use crate::database::{Database, Error, OpenError};
use crate::writer::{LOG_BATCH, Writer};

/// How long a turn waits for a disk that does not answer. The turns after it do not wait. It is long enough not to
/// take a busy machine for a broken one; a locked database fails much sooner, by SQLite's own timeout.
const PATIENCE: Duration = Duration::from_secs(8);
/// After a read has failed, reads pause for this many times as long as it took.
const READ_PAUSE: u32 = 20;
/// A database that comes and goes is reported no more often than this.
const WARNING_GAP: Duration = Duration::from_mins(10);

#[derive(Debug, Clone)]
pub struct Settings {
    pub file: PathBuf,
    /// How long a ledger entry is kept after its last use.
    pub ledger_retention: Duration,
    pub log_retention: Duration,
    pub log_max_rows: u64,
}

/// The serialised form is part of `/healthz`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// False while turns go on from memory.
    pub ok: bool,
    pub error: Option<String>,
    /// What waits to be written.
    pub unsaved_entries: usize,
    pub unsaved_requests: usize,
    /// What was given up since the start, because too much was waiting.
    pub dropped_entries: u64,
    pub dropped_requests: u64,
}

/// The ledger and the request log. Clones share everything.
///
/// No method fails. While the database is locked, full, read-only or corrupt, the store answers from memory, says so
/// in its [`Health`], and writes what it has kept once the database is back.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// Wakes the writer, which ends when the last of these is dropped.
    wake: mpsc::Sender<()>,
}

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    beacon: Beacon,
    memory: Mutex<Memory>,
    /// Held from a read until its answer is cached. Entries leave the backlog only under this lock, so a read finds
    /// each of them in the one place or the other.
    pub(crate) reader: tokio::sync::Mutex<Option<Database>>,
    /// Nobody waits any longer for the tickets up to this one: they are saved, or the database is away.
    pub(crate) released: watch::Sender<Ticket>,
}

pub(crate) struct Memory {
    pub(crate) cache: Cache,
    pub(crate) backlog: Backlog,
    pub(crate) write_fault: Option<String>,
    pub(crate) read_fault: Option<String>,
    pub(crate) reads_resume: Instant,
    pub(crate) closing: bool,
    warned: Option<Instant>,
}

impl Store {
    /// Must run inside a Tokio runtime, on which it starts its writer.
    pub async fn open(settings: Settings) -> Result<Self, OpenError> {
        let shared = Shared::new(settings);
        let database = match timeout(PATIENCE, Database::open(&shared.settings.file)).await {
            Ok(Err(Error::Newer(refusal))) => return Err(refusal),
            opened => opened.unwrap_or(Err(Error::Slow)).inspect_err(|error| shared.write_failed(error)).ok(),
        };
        Ok(Self::start(shared, database))
    }

    fn start(shared: Shared, database: Option<Database>) -> Self {
        let (shared, (wake, woken)) = (Arc::new(shared), mpsc::channel(1));
        tokio::spawn(Writer::new(Arc::clone(&shared), database).run(woken));
        Self { shared, wake }
    }

    /// Runs no SQL for keys that were seen lately, unless another process has changed the ledger since.
    pub async fn lookup(&self, query: &Query) -> Knowledge {
        let (epoch, (mut known, doubtful)) = {
            let mut memory = self.shared.memory();
            (memory.cache.observe(self.shared.beacon.look(), Timestamp::now()), memory.cache.answer(query))
        };
        if doubtful.values.is_empty() && doubtful.anchors.is_empty() {
            return known;
        }
        match self.shared.read(&doubtful, epoch).await {
            Some(found) => {
                doubtful.values.iter().for_each(|key| _ = known.facts.remove(key));
                known.facts.extend(found.facts);
                known.trails.extend(found.trails);
            }
            None => self.shared.memory().backlog.overlay(&doubtful, &mut known),
        }
        known
    }

    /// When this returns, the entries survive the death of the process, unless the database is away. Calls that
    /// overlap share a transaction. Once polled, it takes effect even if it is dropped.
    pub async fn record(&self, entries: Entries) {
        if entries.is_empty() {
            return;
        }
        let ticket = {
            let mut memory = self.shared.memory();
            memory.cache.learn(&entries);
            let ticket = memory.backlog.push_entries(entries);
            if memory.write_fault.is_some() || self.wake.is_closed() {
                return;
            }
            ticket
        };
        let _ = self.wake.try_send(());
        let mut released = self.shared.released.subscribe();
        if timeout(PATIENCE, released.wait_for(|through| *through >= ticket)).await.is_err() {
            self.shared.write_failed(&Error::Slow);
        }
    }

    /// Queues a row of the request log, which is written within a second.
    pub fn log(&self, record: Record) {
        let mut memory = self.shared.memory();
        memory.backlog.push_record(record);
        if matches!(memory.backlog.record_count(), 1 | LOG_BATCH) {
            let _ = self.wake.try_send(());
        }
    }

    pub fn health(&self) -> Health {
        let memory = self.shared.memory();
        let error = memory.write_fault.clone().or_else(|| memory.read_fault.clone());
        Health {
            ok: error.is_none(),
            error,
            unsaved_entries: memory.backlog.entry_count(),
            unsaved_requests: memory.backlog.record_count(),
            dropped_entries: memory.backlog.dropped_entries,
            dropped_requests: memory.backlog.dropped_records,
        }
    }

    /// A connection of the caller's own, so that no report holds up a turn.
    pub async fn database(&self) -> Result<Database, Error> {
        Database::open(&self.shared.settings.file).await
    }

    /// Writes what is waiting, in one attempt. Nothing is written after it.
    pub async fn close(&self) {
        self.shared.memory().closing = true;
        let _ = self.wake.try_send(());
        let _ = timeout(PATIENCE, self.wake.closed()).await;
    }
}

impl Shared {
    fn new(settings: Settings) -> Self {
        let beacon = Beacon::beside(&settings.file);
        let memory = Mutex::new(Memory {
            cache: Cache::new(beacon.look(), Timestamp::now()),
            backlog: Backlog::default(),
            write_fault: None,
            read_fault: None,
            reads_resume: Instant::now(),
            closing: false,
            warned: None,
        });
        Self { settings, beacon, memory, reader: None.into(), released: watch::Sender::new(0) }
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All that is known of the keys in `query`, or `None` if the database cannot say.
    async fn read(&self, query: &Query, epoch: Epoch) -> Option<Knowledge> {
        let mut reader = self.reader.lock().await;
        let began = Instant::now();
        if began < self.memory().reads_resume {
            return None;
        }
        // A connection that fails, or whose caller leaves, is not used again.
        let read = timeout(PATIENCE, async {
            let mut database = match reader.take() {
                Some(database) => database,
                None => Database::open(&self.settings.file).await?,
            };
            let found = database.read(query, Timestamp::now()).await?;
            *reader = Some(database);
            Ok(found)
        });
        let read = read.await.unwrap_or(Err(Error::Slow));
        let mut memory = self.memory();
        match read {
            Ok((mut found, used)) => {
                memory.backlog.overlay(query, &mut found);
                memory.backlog.note_used(used);
                memory.cache.fill(query, &found, epoch);
                memory.read_fault = None;
                Some(found)
            }
            Err(error) => {
                self.warn(&mut memory, &error);
                memory.read_fault = Some(error.to_string());
                memory.reads_resume = Instant::now() + began.elapsed() * READ_PAUSE;
                None
            }
        }
    }

    pub(crate) fn write_failed(&self, error: &Error) {
        let mut memory = self.memory();
        self.warn(&mut memory, error);
        memory.write_fault = Some(error.to_string());
        self.released.send_replace(memory.backlog.last_ticket);
    }

    fn warn(&self, memory: &mut Memory, error: &Error) {
        let is_news = memory.write_fault.is_none() && memory.read_fault.is_none();
        if is_news && memory.warned.is_none_or(|warned| warned.elapsed() > WARNING_GAP) {
            memory.warned = Some(Instant::now());
            tracing::warn!(
                "cannot use {}: {error}. Turns go on from memory, and are saved once the file is usable. \
                 If it is damaged, move it away and ferrodex starts a new one",
                self.settings.file.display()
            );
        }
    }
}

#[cfg(test)]
mod tests;
