//! The store as a turn sees it.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::access::{KeyPolicy, LimitReached};
use ferrodex_core::custody::ledger::{Digest, LedgerQuery, LedgerView, LedgerWrite};
use ferrodex_core::health::{HealthKey, HealthUpdate};
use ferrodex_core::log::record::LogRecord;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::cache::backlog::Tickets;
use crate::db::Database;
use crate::db::Error;
use crate::db::Location;
use crate::db::OpenError;
use crate::db::change_file::Beacon;
use crate::namespace::Realm;
use crate::state::PATIENCE;
use crate::state::Shared;
use crate::tasks::writer::LOG_BATCH;
use crate::tasks::writer::Writer;

#[derive(Debug, Clone)]
pub struct StoreSettings {
    pub location: Location,
    /// How long a ledger entry is kept after its last use.
    pub ledger_retention: Duration,
    pub log_retention: Duration,
    pub log_max_rows: u64,
}

/// The serialised form is part of `/healthz`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreHealth {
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

/// The ledger, the request log and the client keys. Clones share everything.
///
/// No method fails. While the database is down, locked, full, read-only or corrupt, the store answers from memory,
/// says so in its [`StoreHealth`], and writes what it has kept once the database is back.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// Wakes the writer, which ends when the last of these is dropped.
    wake: mpsc::Sender<()>,
    realm: Option<Realm>,
}

impl Store {
    /// Must run inside a Tokio runtime, on which it starts its tasks.
    pub async fn open(settings: StoreSettings) -> Result<Self, OpenError> {
        let shared = Shared::new(settings, PATIENCE);
        let opened = timeout(PATIENCE, async {
            let mut database = Database::open(&shared.settings.location).await?;
            let revisions = database.revisions(0).await?;
            shared.memory().keyring.learn(0, revisions);
            Ok(database)
        });
        let database = match opened.await.unwrap_or(Err(Error::Slow)) {
            Err(Error::Open(refusal)) => return Err(refusal),
            opened => opened.inspect_err(|error| shared.write_failed(error)).ok(),
        };
        Ok(Self::start(shared, database))
    }

    fn start(shared: Shared, database: Option<Database>) -> Self {
        let (shared, (wake, woken)) = (Arc::new(shared), mpsc::channel(1));
        tokio::spawn(Writer::new(Arc::clone(&shared), database).run(woken));
        Self { shared, wake, realm: None }
    }

    pub fn location(&self) -> &Location {
        &self.shared.settings.location
    }

    /// The same store, with the ledger of the client key that has this name. No other name's entries are in it.
    pub fn for_client_key(&self, name: &str) -> Self {
        Self { realm: Some(Realm::of(name)), ..self.clone() }
    }

    /// With a file, it runs no SQL for keys that were seen lately, unless another process has changed the ledger
    /// since. With replicas it always asks for facts, so that no cached answer can hide a newer one.
    pub async fn lookup(&self, query: &LedgerQuery) -> LedgerView {
        match self.realm {
            None => self.find(query).await,
            Some(realm) => realm.knowledge(self.find(&realm.query(query)).await),
        }
    }

    async fn find(&self, query: &LedgerQuery) -> LedgerView {
        let shared = &*self.shared;
        let (epoch, (mut known, doubtful)) = {
            let mut memory = shared.memory();
            (
                memory.cache.observe(shared.beacon.as_ref().map(Beacon::look), Timestamp::now()),
                memory.cache.answer(query),
            )
        };
        if doubtful.values.is_empty() && doubtful.reasoning.is_empty() {
            return known;
        }
        let (_running, doubtful) = (shared.lookups.read().await, &doubtful);
        let read =
            shared.ask(|mut database| async move { Ok((database.read(doubtful, Timestamp::now()).await?, database)) });
        let read = read.await;
        let mut memory = shared.memory();
        let Some((mut found, used)) = read else {
            memory.backlog.overlay(doubtful, &mut known);
            return known;
        };
        memory.backlog.overlay(doubtful, &mut found);
        memory.backlog.note_used(used);
        memory.cache.fill(doubtful, &found, epoch);
        doubtful.values.iter().for_each(|key| _ = known.facts.remove(key));
        known.facts.extend(found.facts);
        known.reasoning.extend(found.reasoning);
        known
    }

    /// When this returns, the entries survive the death of the process, unless the database is away. Calls that
    /// overlap share a transaction. Once polled, it takes effect even if it is dropped.
    pub async fn record(&self, mut entries: LedgerWrite) {
        if entries.is_empty() {
            return;
        }
        self.realm.inspect(|realm| realm.entries(&mut entries));
        let ticket = {
            let mut memory = self.shared.memory();
            memory.cache.learn(&entries);
            memory.backlog.push_entries(entries)
        };
        self.saved(|released| released.entries >= ticket).await;
    }

    /// Queues a row of the request log, which is written within a second.
    pub fn log(&self, record: LogRecord) {
        let mut memory = self.shared.memory();
        memory.keyring.charge(&record);
        memory.backlog.push_record(record);
        if matches!(memory.backlog.record_count(), 1 | LOG_BATCH) && memory.write_fault.is_none() {
            let _ = self.wake.try_send(());
        }
    }

    /// Where replicas or budgets depend on the log, waits until the rows and news that are queued have been written.
    pub async fn wait_for_log(&self) {
        if self.shared.is_for_a_team() {
            let ticket = self.shared.memory().backlog.issued.records;
            self.saved(|released| released.records >= ticket).await;
        }
    }

    async fn saved(&self, is_released: impl Fn(&Tickets) -> bool) {
        if self.shared.memory().write_fault.is_some() || self.wake.is_closed() {
            return;
        }
        let _ = self.wake.try_send(());
        let mut released = self.shared.released.subscribe();
        if timeout(self.shared.patience, released.wait_for(is_released)).await.is_err() {
            self.shared.write_failed(&Error::Slow);
        }
    }

    /// Tells the other replicas, if there can be any.
    pub fn publish_health(&self, news: Vec<HealthUpdate>) {
        if self.location().is_shared() && !news.is_empty() {
            self.shared.memory().backlog.push_news(news);
            let _ = self.wake.try_send(());
        }
    }

    /// What replicas have shared on these topics.
    pub async fn health_updates(&self, topics: &[HealthKey]) -> Vec<HealthUpdate> {
        if topics.is_empty() || !self.location().is_shared() {
            return Vec::new();
        }
        let read = self.shared.ask(|mut database| async move { Ok((database.news(topics).await?, database)) });
        read.await.unwrap_or_default()
    }

    /// Whether any client key was ever issued. `None` if the database has been away since the start.
    pub fn has_keys(&self) -> Option<bool> {
        self.shared.memory().keyring.has_keys()
    }

    /// The terms of the issued key with this hash, about a second old at most while the database answers.
    pub fn key_policy(&self, hash: &Digest) -> Option<Arc<KeyPolicy>> {
        self.shared.memory().keyring.grant(hash)
    }

    /// Reads the keys now, for one that may have been issued a moment ago.
    pub async fn read_keys(&self) {
        if !self.shared.reads_are_paused() {
            self.shared.read_keys().await;
        }
    }

    /// Counts one request of a key, and says which limit it has reached. While the database is away, each process
    /// counts on by itself from its last reading.
    pub async fn count_request(&self, grant: &KeyPolicy) -> Option<LimitReached> {
        if grant.requests_per_minute.is_none() && !grant.has_budget() {
            return None;
        }
        let now = Timestamp::now();
        let reading = self.shared.ask(|mut database| async move { Ok((database.meter(grant, now).await?, database)) });
        let reading = reading.await;
        let mut memory = self.shared.memory();
        let is_behind = memory.write_fault.is_some();
        grant.reached(&memory.keyring.meter(&grant.name, reading, is_behind, now), now)
    }

    pub fn health(&self) -> StoreHealth {
        let memory = self.shared.memory();
        let error = memory.write_fault.clone().or_else(|| memory.read_fault.clone());
        StoreHealth {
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
        timeout(PATIENCE, Database::open(self.location())).await.unwrap_or(Err(Error::Slow))
    }

    /// Writes what is waiting, in one attempt. Nothing is written after it.
    pub async fn close(&self) {
        self.shared.memory().closing = true;
        let _ = self.wake.try_send(());
        let _ = timeout(PATIENCE, self.wake.closed()).await;
    }
}

#[cfg(test)]
mod key_tests;
#[cfg(all(test, unix))]
mod server_tests;
#[cfg(test)]
mod tests;
