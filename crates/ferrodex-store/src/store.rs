//! [`Store`], through which turns read and write.

use std::sync::Arc;

use ferrodex_core::access::{KeyPolicy, KeyUsage, LimitReached, Spending};
use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView, LedgerWrite};
use ferrodex_core::digest::Digest;
use ferrodex_core::health::{HealthKey, HealthUpdate};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::spend::{SpendQuery, Spent};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use crate::cache::backlog::QueuePositions;
use crate::cache::keys::UsageReading;
use crate::db::{DATABASE_TIMEOUT, Database, DatabaseLocation, Error, OpenError};
use crate::namespace::Namespace;
use crate::revision::Revision;
use crate::settings::StoreSettings;
use crate::state::StoreState;
use crate::tables::journal;
use crate::tables::key_usage::CountedRequest;
use crate::tables::ledger::KeyedLedgerWrite;
use crate::tasks::writer::WriterTask;

/// Whether the database works, and how much is unsaved. The serialised form is part of `/healthz`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreHealth {
    /// False while the database fails and turns are served from memory.
    pub ok: bool,
    pub error: Option<String>,
    /// The ledger entries that are waiting to be written.
    pub unsaved_entries: usize,
    /// The log records that are waiting to be written.
    pub unsaved_requests: usize,
    /// The ledger entries that were dropped since the start, because too many were waiting or the database
    /// refused them.
    pub dropped_entries: u64,
    /// The log records that were dropped since the start, because too many were waiting or the database
    /// refused them.
    pub dropped_requests: u64,
}

/// The ledger, the request log and the client keys. Clones share the same state.
///
/// No method that a turn calls can fail. While the database is down, locked, full, read-only or corrupt, the store
/// answers from memory and reports the error in its [`StoreHealth`]. It writes its backlog once the database works
/// again.
#[derive(Clone)]
pub struct Store {
    state: Arc<StoreState>,
    /// Wakes the writer task. The task ends when the last sender is dropped.
    writer_wakeup: mpsc::Sender<()>,
    /// `None` for callers that have no named client key. Their ledger keys are stored as they are.
    namespace: Option<Namespace>,
}

impl Store {
    /// Opens the store, and spawns its background tasks on the current Tokio runtime.
    ///
    /// It fails only for a problem that the user must fix. If the database is merely unavailable, the store starts
    /// without it.
    pub async fn open(settings: StoreSettings) -> Result<Self, OpenError> {
        let state = StoreState::new(settings, DATABASE_TIMEOUT);
        let open_and_read_keys = async {
            let mut database = Database::open(&state.settings.location).await?;
            let revisions = database.key_revisions(0).await?;
            state.memory().keys.apply_revisions(0, revisions);
            // A process that crashed may have left requests and checkpoints there. The writer task tries again.
            if database.collect_journal(state.settings.log_max_rows).await.is_err() {
                state.memory().backlog.journal_due = Some(Instant::now());
            }
            Ok(database)
        };
        let database = match timeout(DATABASE_TIMEOUT, open_and_read_keys).await.unwrap_or(Err(Error::Timeout)) {
            Ok(database) => Some(database),
            Err(Error::Open(error)) => return Err(error),
            Err(error) => {
                state.note_write_failure(&error);
                state.memory().backlog.journal_due = Some(Instant::now());
                None
            }
        };
        Ok(Self::start(state, database))
    }

    /// Spawns the writer task, which takes over `database` as its connection.
    fn start(state: StoreState, database: Option<Database>) -> Self {
        let state = Arc::new(state);
        let (writer_wakeup, wakeups) = mpsc::channel(1);
        tokio::spawn(WriterTask::new(Arc::clone(&state), database).run(wakeups));
        Self { state, writer_wakeup, namespace: None }
    }

    pub fn location(&self) -> &DatabaseLocation {
        &self.state.settings.location
    }

    /// Returns a handle to the same store whose ledger holds only the entries of the client key with this name.
    pub fn for_client_key(&self, name: &str) -> Self {
        Self { namespace: Some(Namespace::for_client_key(name)), ..self.clone() }
    }

    /// Returns what the ledger has for the keys in `query`.
    ///
    /// With SQLite, recently seen keys are answered from the cache, unless another process has changed the ledger
    /// since. With PostgreSQL, the database is always asked, because another replica may have added a fact.
    pub async fn lookup(&self, query: &LedgerQuery) -> LedgerView {
        let Some(namespace) = &self.namespace else { return self.state.lookup(query, Revision::key()).await };
        let view = self.state.lookup(&namespace.mask_query(query), namespace.apply_mask(Revision::key())).await;
        namespace.unmask_view(view)
    }

    /// Why some [lookup](Self::lookup) since the start could not read the database, if one could not.
    pub fn lookup_error(&self) -> Option<String> {
        self.state.memory().lookup_error.clone()
    }

    /// Writes entries to the ledger. Once this returns they survive a crash, unless the database is unavailable.
    ///
    /// Calls that overlap share a transaction. After its first poll, the write happens even if the future is dropped.
    pub async fn record(&self, mut write: LedgerWrite) {
        if write.is_empty() {
            return;
        }
        if self.location().is_shared() {
            Revision::add_if_needed(&mut write);
        }
        if let Some(namespace) = &self.namespace {
            namespace.mask_write(&mut write);
        }
        let client_key = self.namespace.as_ref().map(|namespace| Arc::clone(&namespace.name));
        let position = {
            let mut memory = self.state.memory();
            memory.ledger.apply(&write);
            memory.backlog.push_ledger_write(KeyedLedgerWrite { client_key, entries: write })
        };
        self.wait_for_writer(|released| released.ledger >= position).await;
    }

    /// Queues entries that are written together with the next log records, so that they cost no statement of their own.
    /// This process sees them at once. A crash or an outage of the database may lose them.
    pub fn record_with_log(&self, mut write: LedgerWrite) {
        if let Some(namespace) = &self.namespace {
            namespace.mask_write(&mut write);
        }
        let client_key = self.namespace.as_ref().map(|namespace| Arc::clone(&namespace.name));
        let mut memory = self.state.memory();
        memory.ledger.apply(&write);
        memory.backlog.push_deferred_write(KeyedLedgerWrite { client_key, entries: write });
    }

    /// Queues a record for the request log.
    pub fn log(&self, record: LogRecord) {
        if self.add_to_journal(&record).is_some() {
            return;
        }
        let mut memory = self.state.memory();
        memory.keys.add_cost(&record);
        memory.backlog.push_record(record);
        if memory.write_error.is_none() {
            self.wake_writer();
        }
    }

    /// Returns `None` if the record has to be queued for the database instead.
    fn add_to_journal(&self, record: &LogRecord) -> Option<()> {
        // A client key's budget is read from the database, which must have its cost before its next turn.
        let file = self.state.journal_file.as_ref().filter(|_| record.client_key.is_none())?;
        let writes = {
            let memory = self.state.memory();
            let is_backlog_in_use = memory.write_error.is_some() || memory.backlog.record_count() > 0;
            memory.backlog.writes_for_journal().filter(|_| !is_backlog_in_use && !memory.is_closing)?
        };
        file.append(journal::lines(record, &writes).ok()?.as_bytes()).ok()?;
        if self.state.memory().backlog.note_journal_record(&writes) {
            self.wake_writer();
        }
        Some(())
    }

    /// Waits until the queued log records and health updates are written, so that they survive a crash, and so that
    /// replicas and budgets see them. A record in the journal needs no wait.
    pub async fn wait_for_log(&self) {
        let position = self.state.memory().backlog.last_queued.log;
        if self.state.released.borrow().log < position {
            self.wait_for_writer(|released| released.log >= position).await;
        }
    }

    /// Waits until `is_done` accepts the writer's progress. It does not wait while the database is failing.
    async fn wait_for_writer(&self, is_done: impl Fn(&QueuePositions) -> bool) {
        if self.state.memory().write_error.is_some() || self.writer_wakeup.is_closed() {
            return;
        }
        self.wake_writer();
        if self.state.reads_are_paused() {
            return;
        }
        let mut released = self.state.released.subscribe();
        if timeout(self.state.timeout, released.wait_for(is_done)).await.is_err() {
            self.state.note_write_failure(&Error::Timeout);
        }
    }

    fn wake_writer(&self) {
        // If the channel is full, a wakeup is already pending.
        let _ = self.writer_wakeup.try_send(());
    }

    /// Queues health updates for the other replicas. With SQLite there are no replicas, so it does nothing.
    pub fn publish_health(&self, updates: Vec<HealthUpdate>) {
        if self.location().is_shared() && !updates.is_empty() {
            self.state.memory().backlog.push_health_updates(updates);
            self.wake_writer();
        }
    }

    /// Returns the latest update that any replica has published for each of `keys`.
    pub async fn health_updates(&self, keys: &[HealthKey]) -> Vec<HealthUpdate> {
        if keys.is_empty() || !self.location().is_shared() {
            return Vec::new();
        }
        let read = |mut database: Database| async move { Ok((database.read_health_updates(keys).await?, database)) };
        self.state.query_for_turn(read).await.unwrap_or_default()
    }

    /// Whether any client key was ever issued. Returns `None` if the database has been unavailable since the start.
    pub fn has_keys(&self) -> Option<bool> {
        self.state.memory().keys.has_keys()
    }

    /// Returns the policy of the issued key with this hash. While the database works, it is at most about a second old.
    pub fn key_policy(&self, hash: &Digest) -> Option<Arc<KeyPolicy>> {
        self.state.memory().keys.policy(hash)
    }

    /// Reads the client keys without waiting for the next periodic read, to find one that was issued a moment ago.
    pub async fn read_keys(&self) {
        if !self.state.reads_are_paused() {
            self.state.read_keys().await;
        }
    }

    /// Counts one request against a client key, and returns the limit that the key has reached, if any.
    ///
    /// While the database is unavailable, each process continues to count by itself from the last figures that it read.
    pub async fn count_request(&self, policy: &KeyPolicy) -> Option<LimitReached> {
        if policy.requests_per_minute.is_none() && !policy.has_budget() {
            return None;
        }
        let stored = self.count_in_database(policy).await;
        let now = Timestamp::now();
        let mut memory = self.state.memory();
        let reading = match stored {
            Some(usage) if memory.write_error.is_some() => UsageReading::PossiblyBehind(usage),
            Some(usage) => UsageReading::Current(usage),
            None => UsageReading::Unavailable,
        };
        let usage = memory.keys.count_request(&policy.name, reading, now);
        policy.limit_reached(&usage, now)
    }

    /// Counts the request if the key has a rate limit, and reads what the key has spent if it has a budget.
    async fn count_in_database(&self, policy: &KeyPolicy) -> Option<KeyUsage> {
        let state = &self.state;
        let counted = match policy.requests_per_minute {
            Some(_) => state.shared_query_for_turn(&state.rate_counts, policy.name.clone(), count_requests).await?,
            None => CountedRequest::default(),
        };
        let read_spending = |mut database: Database| async move {
            Ok((database.spending(&policy.name, Timestamp::now()).await?, database))
        };
        let spent = match counted.spent {
            Some(spent) => spent,
            None if policy.has_budget() => self.state.query_for_turn(read_spending).await?,
            None => Spending::default(),
        };
        Some(KeyUsage { window_began: counted.window_began, requests: counted.number, spent })
    }

    /// Returns `None` while the database is unavailable.
    pub async fn spent(&self, query: &SpendQuery) -> Option<Spent> {
        let read = |mut database: Database| async move {
            // The latest turns may not be in the usage totals yet.
            // If that fails, the totals that can be read are still better than none.
            if self.state.memory().write_error.is_none() {
                let _ = database.catch_up().await;
            }
            Ok((database.spent(query).await?, database))
        };
        self.state.query_for_turn(read).await
    }

    pub fn health(&self) -> StoreHealth {
        let memory = self.state.memory();
        let error = memory.error().cloned();
        let stuck_in_journal = if memory.write_error.is_some() { memory.backlog.journal_count } else { 0 };
        StoreHealth {
            ok: error.is_none(),
            error,
            unsaved_entries: memory.backlog.entry_count(),
            unsaved_requests: memory.backlog.record_count() + stuck_in_journal,
            dropped_entries: memory.backlog.dropped_entries,
            dropped_requests: memory.backlog.dropped_records,
        }
    }

    /// Opens a separate connection for the caller, so that a slow report cannot delay a turn.
    pub async fn database(&self) -> Result<Database, Error> {
        let mut database =
            timeout(DATABASE_TIMEOUT, Database::open(self.location())).await.unwrap_or(Err(Error::Timeout))?;
        // If this fails, a report lacks the latest requests, and the writer task says why.
        let _ = database.collect_journal(u64::MAX).await;
        Ok(database)
    }

    /// Makes one attempt to write the backlog, and stops the background tasks. Nothing is written afterwards.
    pub async fn close(&self) {
        self.state.memory().is_closing = true;
        self.wake_writer();
        let _ = timeout(DATABASE_TIMEOUT, self.writer_wakeup.closed()).await;
    }
}

async fn count_requests(state: Arc<StoreState>, names: Vec<String>) -> Option<Vec<CountedRequest>> {
    let names = &names;
    let count =
        |mut database: Database| async move { Ok((database.count_requests(names, Timestamp::now()).await?, database)) };
    state.query_for_turn(count).await
}

#[cfg(test)]
mod fault_tests;
#[cfg(test)]
mod journal_tests;
#[cfg(test)]
mod key_tests;
#[cfg(all(test, unix))]
mod server_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod unreadable_tests;
