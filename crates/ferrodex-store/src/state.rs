//! The state that the handles of a store share with its background tasks. It also tracks whether the database works.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use jiff::Timestamp;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, timeout};

use crate::cache::backlog::{Backlog, QueuePositions};
use crate::cache::keys::KeyCache;
use crate::cache::ledger::LedgerCache;
use crate::db::change_file::ChangeFile;
use crate::db::journal::JournalFile;
use crate::db::pool::ConnectionPool;
use crate::db::query_queue::QueryQueue;
use crate::db::{Database, Error};
use crate::settings::StoreSettings;
use crate::tables::key_usage::CountedRequest;

/// After a read fails, turns skip the database for this many times as long as the read took. A slow failure therefore
/// delays few turns, and a quick one is retried soon.
const READ_PAUSE_FACTOR: u32 = 20;
/// A database that fails intermittently is reported at most this often.
const WARNING_INTERVAL: Duration = Duration::from_mins(10);
/// The most connections that read from PostgreSQL at once. SQLite gets one, because each of its connections is a
/// thread.
const POSTGRES_READERS: usize = 6;

/// The state behind every clone of one [`Store`](crate::Store).
pub(crate) struct StoreState {
    pub(crate) settings: StoreSettings,
    /// How long a turn waits for the database.
    pub(crate) timeout: Duration,
    pub(crate) change_file: Option<ChangeFile>,
    pub(crate) journal_file: Option<JournalFile>,
    memory: Mutex<StoreMemory>,
    pub(crate) readers: ConnectionPool,
    pub(crate) ledger_reads: QueryQueue<LedgerQuery, LedgerView>,
    /// Each question is the name of a client key, and counts one request of it.
    pub(crate) rate_counts: QueryQueue<String, CountedRequest>,
    /// A lookup holds this for reading from its database read until it has cached the answer. The writer holds it for
    /// writing while it removes saved entries from the backlog. A lookup therefore finds every entry, either in the
    /// database or in the backlog.
    pub(crate) lookup_lock: RwLock<()>,
    /// When the latest read of the client keys began. The lock is held for as long as that read runs.
    last_key_read: tokio::sync::Mutex<Option<Instant>>,
    /// Callers stop waiting for the writes up to these positions, because those are saved or the database has failed.
    pub(crate) released: watch::Sender<QueuePositions>,
}

/// The part of the state that changes. Its lock is never held across an `await`.
pub(crate) struct StoreMemory {
    pub(crate) ledger: LedgerCache,
    pub(crate) backlog: Backlog,
    pub(crate) keys: KeyCache,
    /// Why writing failed. It stays set until the writer has caught up again.
    pub(crate) write_error: Option<String>,
    /// Why the latest read failed, if it did.
    pub(crate) read_error: Option<String>,
    /// Why the inbox could not be collected at the latest attempt.
    pub(crate) inbox_error: Option<String>,
    /// Why a lookup was last answered from memory alone. It is never cleared.
    pub(crate) lookup_error: Option<String>,
    pub(crate) reads_paused_until: Instant,
    /// Tells the writer to save what is waiting and then stop.
    pub(crate) is_closing: bool,
    last_warning: Option<Instant>,
}

impl StoreMemory {
    /// What is wrong with the database now, if anything.
    pub(crate) fn error(&self) -> Option<&String> {
        self.write_error.as_ref().or(self.read_error.as_ref()).or(self.inbox_error.as_ref())
    }
}

impl StoreState {
    pub(crate) fn new(settings: StoreSettings, timeout: Duration) -> Self {
        let change_file = settings.location.change_file();
        let memory = Mutex::new(StoreMemory {
            ledger: LedgerCache::new(change_file.as_ref().map(ChangeFile::stamp), Timestamp::now()),
            backlog: Backlog::default(),
            keys: KeyCache::default(),
            write_error: None,
            read_error: None,
            inbox_error: None,
            lookup_error: None,
            reads_paused_until: Instant::now(),
            is_closing: false,
            last_warning: None,
        });
        let reader_count = if settings.location.is_shared() { POSTGRES_READERS } else { 1 };
        Self {
            readers: ConnectionPool::new(settings.location.clone(), reader_count, timeout),
            ledger_reads: QueryQueue::new(),
            rate_counts: QueryQueue::new(),
            timeout,
            journal_file: settings.location.journal().map(|journal| journal.new_file()),
            settings,
            change_file,
            memory,
            lookup_lock: RwLock::default(),
            last_key_read: None.into(),
            released: watch::Sender::default(),
        }
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, StoreMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the store has replicas or client keys. Both depend on the request log being written without delay.
    pub(crate) fn serves_a_team(&self) -> bool {
        self.settings.location.is_shared() || self.memory().keys.has_keys() == Some(true)
    }

    pub(crate) fn reads_are_paused(&self) -> bool {
        Instant::now() < self.memory().reads_paused_until
    }

    /// Runs a query that a turn is waiting for. Returns `None` if it fails, or if reads are paused after a failure.
    pub(crate) async fn query_for_turn<T, Work>(&self, work: impl Fn(Database) -> Work) -> Option<T>
    where
        Work: Future<Output = Result<(T, Database), Error>>,
    {
        if self.reads_are_paused() {
            return None;
        }
        let began = Instant::now();
        let result = self.readers.run(work).await;
        self.note_read_result(began, result)
    }

    /// Like [`Self::query_for_turn`], for a query that `run` answers together with those of other turns.
    pub(crate) async fn shared_query_for_turn<Question: Send + 'static, Answer: Send + 'static, Work>(
        self: &Arc<Self>,
        queue: &QueryQueue<Question, Answer>,
        question: Question,
        run: fn(Arc<Self>, Vec<Question>) -> Work,
    ) -> Option<Answer>
    where
        Work: Future<Output = Option<Vec<Answer>>> + Send + 'static,
    {
        if self.reads_are_paused() {
            return None;
        }
        let began = Instant::now();
        let state = Arc::clone(self);
        let answer = queue.ask(question, move |questions| run(Arc::clone(&state), questions));
        timeout(self.timeout, answer).await.unwrap_or_else(|_| self.note_read_result(began, Err(Error::Timeout)))
    }

    /// Updates the key cache with every change that was made before this call. Calls that overlap share one read.
    pub(crate) async fn read_keys(&self) {
        let called_at = Instant::now();
        let mut last_key_read = self.last_key_read.lock().await;
        if last_key_read.is_some_and(|began| began > called_at) {
            return;
        }
        let began = Instant::now();
        let known_revision = self.memory().keys.revision();
        let read = self.readers.run(|mut database| async move {
            let mut first = known_revision;
            let mut revisions = database.key_revisions(first).await?;
            // A database that lacks a revision which it once had was restored from a backup, so all keys are read.
            if first > 0 && revisions.is_empty() {
                first = 0;
                revisions = database.key_revisions(first).await?;
            }
            Ok(((first, revisions), database))
        });
        if let Some((first, revisions)) = self.note_read_result(began, read.await) {
            self.memory().keys.apply_revisions(first, revisions);
        }
        *last_key_read = Some(began);
    }

    /// Pauses reads after a failure, and resumes them after a success. Returns the value that was read.
    fn note_read_result<T>(&self, began: Instant, result: Result<T, Error>) -> Option<T> {
        let mut memory = self.memory();
        match &result {
            Ok(_) => {
                memory.read_error = None;
                memory.reads_paused_until = began;
            }
            Err(error) => {
                self.warn(&mut memory, error);
                memory.read_error = Some(error.to_string());
                memory.reads_paused_until = Instant::now() + began.elapsed() * READ_PAUSE_FACTOR;
            }
        }
        result.ok()
    }

    /// Records that writing failed, and releases every caller that is waiting for a write.
    pub(crate) fn note_write_failure(&self, error: &Error) {
        let mut memory = self.memory();
        self.warn(&mut memory, error);
        memory.write_error = Some(error.to_string());
        self.released.send_replace(memory.backlog.last_queued);
    }

    /// Logs a warning, unless the database is already known to be failing or a warning was logged recently.
    pub(crate) fn warn(&self, memory: &mut StoreMemory, error: &Error) {
        let is_already_failing = memory.error().is_some();
        let warned_recently = memory.last_warning.is_some_and(|time| time.elapsed() <= WARNING_INTERVAL);
        if is_already_failing || warned_recently {
            return;
        }
        memory.last_warning = Some(Instant::now());
        let location = &self.settings.location;
        let advice = if location.is_shared() {
            "Until then, only client keys that are already known are accepted"
        } else {
            "If the file is damaged, move it away and ferrodex starts a new one"
        };
        tracing::warn!(
            "cannot use {location}: {error}. Turns continue from memory, and are saved once it is usable. {advice}"
        );
    }
}
