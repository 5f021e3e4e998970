//! The task that writes the backlog to the database, and prunes old rows.
//!
//! Ledger entries are written first and without delay, because turns wait for them. All other work is done in steps
//! that are short enough not to hold them up.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice};

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::sync;
use crate::db::pool::ConnectionPool;
use crate::db::{Database, Error, FileId};
use crate::state::StoreState;
use crate::tables::ledger::KeyedLedgerWrite;

/// The most log records in one transaction. Those that arrive during a write share the next.
const LOG_BATCH_SIZE: usize = 256;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_mins(1);
/// One step of pruning deletes a limited number of rows. This pause before the next step lets other processes write.
const PRUNE_STEP_PAUSE: Duration = Duration::from_millis(100);
/// How often an idle writer checks that a SQLite file is still in its place.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A PostgreSQL server that is silent for this long is treated as a lost connection. SQLite has no such limit.
const POSTGRES_TIMEOUT: Duration = Duration::from_secs(30);

/// The state of the writer task. Each store has one.
pub(crate) struct WriterTask {
    state: Arc<StoreState>,
    /// A pool of one connection. It reconnects after a failure, and so finds a file that was repaired or moved away.
    pool: ConnectionPool,
    next_prune: Instant,
    last_prune: Instant,
    /// The SQLite file that the connections have open.
    file_id: Option<FileId>,
    /// The database refused a batch, so this many records are written one at a time to find the cause.
    suspect_count: usize,
}

impl WriterTask {
    pub(crate) fn new(state: Arc<StoreState>, database: Option<Database>) -> Self {
        let location = &state.settings.location;
        let timeout = if location.is_shared() { POSTGRES_TIMEOUT } else { Duration::MAX };
        let pool = ConnectionPool::new(location.clone(), 1, timeout);
        if let Some(database) = database {
            pool.add_idle(database);
        }
        let file_id = location.file_id();
        let now = Instant::now();
        Self { state, pool, next_prune: now, last_prune: now, file_id, suspect_count: 0 }
    }

    /// Runs until the store is closed or all its handles are dropped. It also starts and stops the sync task.
    pub(crate) async fn run(mut self, mut wakeups: mpsc::Receiver<()>) {
        let sync_task = tokio::spawn(sync::run(Arc::clone(&self.state)));
        let mut deadline = self.next_deadline();
        loop {
            let store_was_dropped = matches!(timeout_at(deadline, wakeups.recv()).await, Ok(None));
            self.state.memory().is_closing |= store_was_dropped;
            let is_closing = self.state.memory().is_closing;
            self.reopen_if_moved().await;
            let result = if is_closing { self.final_step().await } else { self.step().await };
            deadline = match result {
                Ok(()) => self.next_deadline(),
                Err(error) => {
                    self.state.note_write_failure(&error);
                    Instant::now() + RETRY_DELAY
                }
            };
            if is_closing {
                break;
            }
        }
        sync_task.abort();
        self.state.readers.close_all().await;
        self.pool.close_all().await;
    }

    fn next_deadline(&self) -> Instant {
        let next_file_check = self.file_id.map(|_| Instant::now() + FILE_CHECK_INTERVAL);
        let journal_due = self.state.memory().backlog.journal_due;
        next_file_check.into_iter().chain(journal_due).fold(self.next_prune, Instant::min)
    }

    /// SQLite goes on writing to a file that was moved or deleted, where no other process finds it.
    async fn reopen_if_moved(&mut self) {
        let location = &self.state.settings.location;
        let current = location.file_id();
        if mem::replace(&mut self.file_id, current).is_none_or(|open| Some(open) == current) {
            return;
        }
        tracing::warn!("{location} was moved, replaced or deleted, so ferrodex opens it anew");
        self.pool.close_all().await;
        self.close_readers().await;
        {
            let mut memory = self.state.memory();
            memory.keys.mark_stale();
            memory.ledger.mark_all_stale();
        }
        // This also creates the file.
        self.state.read_keys().await;
        self.file_id = location.file_id();
    }

    async fn close_readers(&self) {
        let _no_lookup_is_running = self.state.lookup_lock.write().await;
        self.state.readers.close_all().await;
    }

    /// Does all the work that is due.
    async fn step(&mut self) -> Result<(), Error> {
        let is_recovering = self.state.memory().write_error.is_some();
        self.save_backlog().await?;
        // Pruning always writes, so it also shows whether a failed database works again when the backlog is empty.
        if is_recovering || self.next_prune <= Instant::now() {
            self.prune().await?;
        }
        self.clear_failure().await
    }

    /// Writes everything, before the store closes.
    async fn final_step(&mut self) -> Result<(), Error> {
        self.save_backlog().await?;
        sync::collect_inbox(&self.state).await?;
        self.prune().await?;
        self.clear_failure().await
    }

    async fn save_backlog(&mut self) -> Result<(), Error> {
        self.save_ledger().await?;
        self.save_health_updates().await?;
        self.collect_journal_if_due().await?;
        while self.state.memory().backlog.record_count() > 0 {
            self.collect_journal_if_due().await?;
            self.save_log_batch().await?;
            self.save_ledger().await?;
            // Under steady load this loop does not end, so pruning must get its turn here.
            if self.next_prune <= Instant::now() {
                self.prune().await?;
            }
        }
        Ok(())
    }

    /// The journal's records are older than the backlog's, so they are not left behind those.
    async fn collect_journal_if_due(&self) -> Result<(), Error> {
        let (count, deferred) = {
            let memory = self.state.memory();
            let Some(due) = memory.backlog.journal_due else { return Ok(()) };
            if due > Instant::now() && memory.backlog.record_count() == 0 && !memory.is_closing {
                return Ok(());
            }
            (memory.backlog.journal_count, memory.backlog.journaled_writes())
        };
        let max_rows = self.state.settings.log_max_rows;
        let collect = |mut database: Database| async move { Ok((database.collect_journal(max_rows).await?, database)) };
        let refused_count = self.pool.run(collect).await?;
        {
            let backlog = &mut self.state.memory().backlog;
            backlog.note_journal_collected(count);
            backlog.dropped_records += refused_count;
        }
        self.remove_deferred_writes(&deferred).await;
        Ok(())
    }

    async fn save_ledger(&self) -> Result<(), Error> {
        let (writes, last_position) = self.state.memory().backlog.ledger_writes();
        if writes.is_empty() {
            return Ok(());
        }
        match self.write_ledger(&writes).await {
            Err(error) if error.is_refused_data() => self.write_ledger_singly(&writes).await?,
            written => written?,
        }
        if let Some(change_file) = &self.state.change_file {
            let stamp = change_file.announce_change()?;
            self.state.memory().ledger.note_own_change(stamp);
        }
        self.state.released.send_modify(|released| released.ledger = last_position.max(released.ledger));
        let _no_lookup_is_running = self.state.lookup_lock.write().await;
        self.state.memory().backlog.remove_ledger_writes(last_position);
        Ok(())
    }

    async fn write_ledger(&self, writes: &[Arc<KeyedLedgerWrite>]) -> Result<(), Error> {
        let write = |mut database: Database| async move {
            Ok((database.write_ledger(writes, Timestamp::now()).await?, database))
        };
        self.pool.run(write).await
    }

    /// Drops the writes that the database refuses, so that they do not hold up the others for good.
    async fn write_ledger_singly(&self, writes: &[Arc<KeyedLedgerWrite>]) -> Result<(), Error> {
        for write in writes {
            match self.write_ledger(slice::from_ref(write)).await {
                Err(error) if error.is_refused_data() => {
                    tracing::warn!("the database refuses a ledger entry, which is dropped: {error}");
                    self.state.memory().backlog.count_dropped(&write.entries);
                }
                written => written?,
            }
        }
        Ok(())
    }

    /// Updates that cannot be written are dropped. That costs another replica only one failed send or one prompt cache
    /// miss.
    async fn save_health_updates(&self) -> Result<(), Error> {
        let updates = &mem::take(&mut self.state.memory().backlog.health_updates);
        if updates.is_empty() {
            return Ok(());
        }
        self.pool.run(|mut database| async move { Ok((database.write_health_updates(updates).await?, database)) }).await
    }

    async fn save_log_batch(&mut self) -> Result<(), Error> {
        let is_suspect = self.suspect_count > 0;
        let batch_size = if is_suspect { 1 } else { LOG_BATCH_SIZE };
        let (records, last_position) = self.state.memory().backlog.take_records(batch_size);
        let batch = &records;
        let deferred = &self.state.memory().backlog.deferred_writes();
        let max_rows = self.state.settings.log_max_rows;
        let save = async {
            // A turn that waits for its record also expects the health updates that it published before to be saved.
            self.save_health_updates().await?;
            let write = |mut database: Database| async move {
                if database.location.is_shared() {
                    database.add_to_inbox(batch, deferred).await?;
                } else {
                    database.write_ledger(deferred, Timestamp::now()).await?;
                    database.append(batch, max_rows).await?;
                }
                Ok(((), database))
            };
            self.pool.run(write).await
        };
        match save.await {
            Ok(()) => {}
            Err(error) if error.is_refused_data() && is_suspect && deferred.is_empty() => {
                tracing::warn!("the database refuses a request's log row, which is dropped: {error}");
                self.state.memory().backlog.dropped_records += records.len() as u64;
            }
            Err(error) if error.is_refused_data() => {
                self.suspect_count = self.suspect_count.max(records.len());
                self.state.memory().backlog.return_records(records);
                self.write_ledger_singly(deferred).await?;
                self.remove_deferred_writes(deferred).await;
                return Ok(());
            }
            Err(error) => {
                self.state.memory().backlog.return_records(records);
                return Err(error);
            }
        }
        self.suspect_count = self.suspect_count.saturating_sub(1);
        self.state.released.send_modify(|released| released.log = last_position.max(released.log));
        self.remove_deferred_writes(deferred).await;
        Ok(())
    }

    async fn remove_deferred_writes(&self, saved: &[Arc<KeyedLedgerWrite>]) {
        if !saved.is_empty() {
            let _no_lookup_is_running = self.state.lookup_lock.write().await;
            self.state.memory().backlog.remove_deferred_writes(saved);
        }
    }

    /// Saves which ledger entries were used, and then deletes a limited number of old rows from each table.
    async fn prune(&mut self) -> Result<(), Error> {
        let settings = &self.state.settings;
        let now = Timestamp::now();
        let used_keys = &mem::take(&mut self.state.memory().backlog.used_keys);
        let uptime = mem::replace(&mut self.last_prune, Instant::now()).elapsed();
        let prune = self.pool.run(|mut database| async move {
            database.touch_ledger_entries(used_keys, now).await?;
            let now = database.trusted_time(now, uptime).await?;
            let deleted = database.prune_ledger(settings.ledger_retention, now).await?
                + database.prune_sidecar_documents(settings.sidecar_retention, settings.sidecar_max_rows, now).await?
                + database.prune_threads(settings.ledger_retention, now).await?
                + database.prune_spending(now).await?
                + database.prune_health_updates(now).await?
                + database.prune_log(settings.log_retention, settings.log_max_rows, now).await?;
            Ok((deleted, database))
        });
        match prune.await {
            Ok(0) => self.next_prune = Instant::now() + PRUNE_INTERVAL,
            Ok(_) => self.next_prune = Instant::now() + PRUNE_STEP_PAUSE,
            Err(error) => {
                self.state.memory().backlog.note_used_keys(used_keys.iter().copied());
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns to normal operation if the database had failed. Call it only after a write has succeeded.
    async fn clear_failure(&mut self) -> Result<(), Error> {
        if self.state.memory().write_error.is_none() {
            return Ok(());
        }
        // The readers' connections may have failed too.
        self.close_readers().await;
        self.state.read_keys().await;
        {
            let mut memory = self.state.memory();
            memory.write_error = None;
            memory.read_error = None;
            memory.reads_paused_until = Instant::now();
            memory.ledger.mark_all_stale();
        }
        tracing::info!("{} is usable again", self.state.settings.location);
        // Turns that queued writes while the error was set did not wake the writer.
        self.save_backlog().await
    }
}
