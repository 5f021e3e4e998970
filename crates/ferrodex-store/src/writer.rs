//! The one task that writes. Ledger entries go first and at once, since turns wait for them; the rest goes in steps
//! that are short enough not to hold them up.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::database::{Database, Error};
use crate::store::Shared;

/// Log rows are written when this many wait, or the first has waited for [`LOG_DELAY`].
pub(crate) const LOG_BATCH: usize = 256;
const LOG_DELAY: Duration = Duration::from_millis(400);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_mins(1);

pub(crate) struct Writer {
    shared: Arc<Shared>,
    database: Option<Database>,
    log_due: Option<Instant>,
    tidy_due: Instant,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, database: Option<Database>) -> Self {
        Self { shared, database, log_due: None, tidy_due: Instant::now() }
    }

    pub(crate) async fn run(mut self, mut woken: mpsc::Receiver<()>) {
        let mut failed = false;
        loop {
            let due = match failed {
                true => Instant::now() + RETRY_DELAY,
                false => self.log_due.map_or(self.tidy_due, |log_due| log_due.min(self.tidy_due)),
            };
            let abandoned = matches!(timeout_at(due, woken.recv()).await, Ok(None));
            let closing = abandoned || self.shared.memory().closing;
            failed = self.step(closing).await.inspect_err(|error| self.shared.write_failed(error)).is_err();
            if closing {
                break;
            }
        }
        let reader = self.shared.reader.lock().await.take();
        for database in [reader, self.database].into_iter().flatten() {
            database.close().await;
        }
    }

    /// A connection that fails is not used again, so a file that was mended or moved away is opened anew.
    async fn step(&mut self, closing: bool) -> Result<(), Error> {
        let recovering = self.shared.memory().write_fault.is_some();
        let mut database = match self.database.take() {
            Some(database) => database,
            None => Database::open(&self.shared.settings.file).await?,
        };
        self.save_ledger(&mut database).await?;
        while self.log_is_due(closing || recovering) {
            self.save_log(&mut database).await?;
            self.save_ledger(&mut database).await?;
        }
        // Tidying always writes, so it also shows whether a database that failed is back.
        if closing || recovering || self.tidy_due <= Instant::now() {
            self.tidy(&mut database).await?;
        }
        if self.shared.memory().write_fault.is_some() {
            self.recover().await;
            // The turns that came meanwhile did not wake the writer.
            self.save_ledger(&mut database).await?;
        }
        // Nor does a row that joins others in the queue.
        self.log_is_due(false);
        self.database = Some(database);
        Ok(())
    }

    async fn save_ledger(&mut self, database: &mut Database) -> Result<(), Error> {
        let (entries, through) = self.shared.memory().backlog.entries();
        if entries.is_empty() {
            return Ok(());
        }
        database.write(&entries, Timestamp::now()).await?;
        let sighting = database.beacon.signal()?;
        self.shared.memory().cache.signalled(sighting);
        self.shared.released.send_modify(|released| *released = through.max(*released));
        let _no_read_is_running = self.shared.reader.lock().await;
        self.shared.memory().backlog.saved(through);
        Ok(())
    }

    /// Starts the clock for rows that have just begun to wait.
    fn log_is_due(&mut self, hurry: bool) -> bool {
        let (waiting, now) = (self.shared.memory().backlog.record_count(), Instant::now());
        self.log_due = (waiting > 0).then(|| self.log_due.unwrap_or(now + LOG_DELAY));
        self.log_due.is_some_and(|due| hurry || waiting >= LOG_BATCH || due <= now)
    }

    async fn save_log(&mut self, database: &mut Database) -> Result<(), Error> {
        let records = self.shared.memory().backlog.take_records(LOG_BATCH);
        let appended = database.append(&records, self.shared.settings.log_max_rows).await;
        self.log_due = None;
        appended.inspect_err(|_| self.shared.memory().backlog.return_records(records))
    }

    async fn tidy(&mut self, database: &mut Database) -> Result<(), Error> {
        let (settings, now) = (&self.shared.settings, Timestamp::now());
        let used = mem::take(&mut self.shared.memory().backlog.used);
        let touched = database.touch(&used, now).await;
        touched.inspect_err(|_| self.shared.memory().backlog.note_used(used.into_iter().collect()))?;
        let pruned = database.prune_ledger(settings.ledger_retention, now).await?
            + database.prune_threads(settings.ledger_retention, now).await?
            + database.prune_log(settings.log_retention, settings.log_max_rows, now).await?;
        // Each step prunes only so much, and leaves room for other processes before the next.
        self.tidy_due = Instant::now() + if pruned > 0 { Duration::from_millis(100) } else { TIDY_INTERVAL };
        Ok(())
    }

    async fn recover(&mut self) {
        let mut reader = self.shared.reader.lock().await;
        let mut memory = self.shared.memory();
        (*reader, memory.write_fault, memory.read_fault, memory.reads_resume) = (None, None, None, Instant::now());
        memory.cache.expire();
        tracing::info!("{} is usable again", self.shared.settings.file.display());
    }
}
