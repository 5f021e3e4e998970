//! What the handles of a store share with its tasks, and the one way that a turn reads the database.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{RwLock, watch};
use tokio::time::Instant;

use crate::StoreSettings;
use crate::cache::backlog::Backlog;
use crate::cache::backlog::Tickets;
use crate::cache::keys::Keyring;
use crate::cache::ledger::Cache;
use crate::db::Database;
use crate::db::Error;
use crate::db::change_file::Beacon;
use crate::db::pool::Pool;

/// How long a turn waits for a database that does not answer. The turns after it do not wait. It is long enough not
/// to take a busy machine for a broken one; a database that is locked or down fails much sooner.
pub(crate) const PATIENCE: Duration = Duration::from_secs(8);
/// After a read has failed, turns do not read for this many times as long as it took.
const READ_PAUSE: u32 = 20;
/// A database that comes and goes is reported no more often than this.
const WARNING_GAP: Duration = Duration::from_mins(10);
/// The most connections that read from PostgreSQL at once. SQLite has one, since each is a thread.
const READERS: usize = 6;

pub(crate) struct Shared {
    pub(crate) settings: StoreSettings,
    pub(crate) patience: Duration,
    pub(crate) beacon: Option<Beacon>,
    memory: Mutex<Memory>,
    pub(crate) readers: Pool,
    /// Held for reading from a lookup until its answer is cached. Entries leave the backlog only while it is held for
    /// writing, so a lookup finds each of them in the one place or the other.
    pub(crate) lookups: RwLock<()>,
    /// When the latest read of the keys began. It is held for the length of that read.
    keys_read: tokio::sync::Mutex<Option<Instant>>,
    /// Nobody waits any longer for the tickets up to these: they are saved, or the database is away.
    pub(crate) released: watch::Sender<Tickets>,
}

pub(crate) struct Memory {
    pub(crate) cache: Cache,
    pub(crate) backlog: Backlog,
    pub(crate) keyring: Keyring,
    pub(crate) write_fault: Option<String>,
    pub(crate) read_fault: Option<String>,
    pub(crate) reads_resume: Instant,
    pub(crate) closing: bool,
    warned: Option<Instant>,
}

impl Shared {
    pub(crate) fn new(settings: StoreSettings, patience: Duration) -> Self {
        let beacon = settings.location.beacon();
        let memory = Mutex::new(Memory {
            cache: Cache::new(beacon.as_ref().map(Beacon::look), Timestamp::now()),
            backlog: Backlog::default(),
            keyring: Keyring::default(),
            write_fault: None,
            read_fault: None,
            reads_resume: Instant::now(),
            closing: false,
            warned: None,
        });
        let readers = if settings.location.is_shared() { READERS } else { 1 };
        Self {
            readers: Pool::new(settings.location.clone(), readers, patience),
            patience,
            settings,
            beacon,
            memory,
            lookups: RwLock::default(),
            keys_read: None.into(),
            released: watch::Sender::default(),
        }
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether others depend on the log being up to date: replicas, or the budgets of keys.
    pub(crate) fn is_for_a_team(&self) -> bool {
        self.settings.location.is_shared() || self.memory().keyring.has_keys() == Some(true)
    }

    pub(crate) fn reads_are_paused(&self) -> bool {
        Instant::now() < self.memory().reads_resume
    }

    /// For a turn: `None` if the database cannot say, or has just failed to.
    pub(crate) async fn ask<T, Work>(&self, work: impl Fn(Database) -> Work) -> Option<T>
    where
        Work: Future<Output = Result<(T, Database), Error>>,
    {
        if self.reads_are_paused() {
            return None;
        }
        self.noted(Instant::now(), self.readers.run(work).await)
    }

    /// Brings the keyring up to date, as of this call or later. Calls that overlap share a read.
    pub(crate) async fn read_keys(&self) {
        let asked = Instant::now();
        let mut last_began = self.keys_read.lock().await;
        if last_began.is_some_and(|began| began > asked) {
            return;
        }
        let (began, known) = (Instant::now(), self.memory().keyring.revision());
        let read = self.readers.run(|mut database| async move {
            let revisions = database.revisions(known).await?;
            // A database that lacks a revision that it had was restored from a backup.
            let is_restored = known > 0 && revisions.is_empty();
            Ok((if is_restored { (0, database.revisions(0).await?) } else { (known, revisions) }, database))
        });
        if let Some((first, revisions)) = self.noted(began, read.await) {
            self.memory().keyring.learn(first, revisions);
        }
        *last_began = Some(began);
    }

    fn noted<T>(&self, began: Instant, read: Result<T, Error>) -> Option<T> {
        let mut memory = self.memory();
        match &read {
            Ok(_) => (memory.read_fault, memory.reads_resume) = (None, began),
            Err(error) => {
                self.warn(&mut memory, error);
                memory.read_fault = Some(error.to_string());
                memory.reads_resume = Instant::now() + began.elapsed() * READ_PAUSE;
            }
        }
        read.ok()
    }

    pub(crate) fn write_failed(&self, error: &Error) {
        let mut memory = self.memory();
        self.warn(&mut memory, error);
        memory.write_fault = Some(error.to_string());
        self.released.send_replace(memory.backlog.issued);
    }

    pub(crate) fn warn(&self, memory: &mut Memory, error: &Error) {
        let is_news = memory.write_fault.is_none() && memory.read_fault.is_none();
        if is_news && memory.warned.is_none_or(|warned| warned.elapsed() > WARNING_GAP) {
            memory.warned = Some(Instant::now());
            let location = &self.settings.location;
            let advice = match location.is_shared() {
                true => "Only keys that are known already are admitted meanwhile",
                false => "If it is damaged, move it away and ferrodex starts a new one",
            };
            tracing::warn!(
                "cannot use {location}: {error}. Turns go on from memory, and are saved once it is usable. {advice}"
            );
        }
    }
}
