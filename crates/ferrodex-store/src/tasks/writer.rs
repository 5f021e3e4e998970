//! The one task that writes. Ledger entries go first and at once, since turns wait for them; the rest goes in steps
//! that are short enough not to hold them up.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::db::Database;
use crate::db::Error;
use crate::db::pool::Pool;
use crate::state::Shared;
use crate::tasks::sync;

/// Log rows are written when this many wait, or the first has waited for [`LOG_DELAY`]. For a team, at once.
pub(crate) const LOG_BATCH: usize = 256;
const LOG_DELAY: Duration = Duration::from_millis(400);
const RETRY_DELAY: Duration = Duration::from_millis(500);
const TIDY_INTERVAL: Duration = Duration::from_mins(1);
/// After this long a server's silence is taken for a lost connection. A file is waited for without end.
const SERVER_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Writer {
    shared: Arc<Shared>,
    /// Of one connection, so a file that was mended or moved away is opened anew after a failure.
    pool: Pool,
    log_due: Option<Instant>,
    tidy_due: Instant,
}

impl Writer {
    pub(crate) fn new(shared: Arc<Shared>, database: Option<Database>) -> Self {
        let location = &shared.settings.location;
        let pool = Pool::new(location.clone(), 1, if location.is_shared() { SERVER_PATIENCE } else { Duration::MAX });
        database.into_iter().for_each(|database| pool.add(database));
        Self { shared, pool, log_due: None, tidy_due: Instant::now() }
    }

    pub(crate) async fn run(mut self, mut woken: mpsc::Receiver<()>) {
        let keeper = tokio::spawn(sync::run(Arc::clone(&self.shared)));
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
        keeper.abort();
        self.shared.readers.close_idle().await;
        self.pool.close_idle().await;
    }

    async fn step(&mut self, closing: bool) -> Result<(), Error> {
        let recovering = self.shared.memory().write_fault.is_some();
        self.catch_up(closing || recovering).await?;
        if closing {
            sync::collect(&self.shared).await?;
        }
        // Tidying always writes, so it also shows whether a database that failed is back.
        if closing || recovering || self.tidy_due <= Instant::now() {
            self.tidy().await?;
        }
        if self.shared.memory().write_fault.is_some() {
            self.recover().await;
            // The turns that came meanwhile did not wake the writer.
            self.catch_up(true).await?;
        }
        // Nor does a row that joins others in the queue.
        self.log_is_due(false);
        Ok(())
    }

    async fn catch_up(&mut self, hurry: bool) -> Result<(), Error> {
        self.save_ledger().await?;
        self.save_news().await?;
        while self.log_is_due(hurry || self.shared.is_for_a_team()) {
            self.save_log().await?;
            self.save_ledger().await?;
            // Under a steady load the log is always due.
            if !hurry && self.tidy_due <= Instant::now() {
                self.tidy().await?;
            }
        }
        Ok(())
    }

    async fn save_ledger(&self) -> Result<(), Error> {
        let (entries, through) = self.shared.memory().backlog.entries();
        if entries.is_empty() {
            return Ok(());
        }
        let entries = &entries;
        self.pool
            .run(|mut database| async move { Ok((database.write(entries, Timestamp::now()).await?, database)) })
            .await?;
        if let Some(beacon) = &self.shared.beacon {
            let sighting = beacon.signal()?;
            self.shared.memory().cache.signalled(sighting);
        }
        self.shared.released.send_modify(|released| released.entries = through.max(released.entries));
        let _no_lookup_is_running = self.shared.lookups.write().await;
        self.shared.memory().backlog.saved(through);
        Ok(())
    }

    /// News that cannot be written is dropped: it costs another replica one send, or a warm prompt cache.
    async fn save_news(&self) -> Result<(), Error> {
        let news = &mem::take(&mut self.shared.memory().backlog.news);
        if news.is_empty() {
            return Ok(());
        }
        self.pool.run(|mut database| async move { Ok((database.put_news(news).await?, database)) }).await
    }

    /// Starts the clock for rows that have just begun to wait.
    fn log_is_due(&mut self, hurry: bool) -> bool {
        let (waiting, now) = (self.shared.memory().backlog.record_count(), Instant::now());
        self.log_due = (waiting > 0).then(|| self.log_due.unwrap_or(now + LOG_DELAY));
        self.log_due.is_some_and(|due| hurry || waiting >= LOG_BATCH || due <= now)
    }

    async fn save_log(&mut self) -> Result<(), Error> {
        let (records, through) = self.shared.memory().backlog.take_records(LOG_BATCH);
        let (rows, max_rows) = (&records, self.shared.settings.log_max_rows);
        let saved = async {
            // Whoever waits for these rows waits for the news that came before them.
            self.save_news().await?;
            let save = |mut database: Database| async move {
                match database.location.is_shared() {
                    true => database.post(rows).await?,
                    false => database.append(rows, max_rows).await?,
                }
                Ok(((), database))
            };
            self.pool.run(save).await
        };
        saved.await.inspect_err(|_| self.shared.memory().backlog.return_records(records))?;
        self.shared.released.send_modify(|released| released.records = through.max(released.records));
        self.log_due = None;
        Ok(())
    }

    async fn tidy(&mut self) -> Result<(), Error> {
        let (settings, now) = (&self.shared.settings, Timestamp::now());
        let used = &mem::take(&mut self.shared.memory().backlog.used);
        let pruned = self.pool.run(|mut database| async move {
            database.touch(used, now).await?;
            let pruned = database.prune_ledger(settings.ledger_retention, now).await?
                + database.prune_threads(settings.ledger_retention, now).await?
                + database.prune_spending(now).await?
                + database.prune_news(now).await?
                + database.prune_log(settings.log_retention, settings.log_max_rows, now).await?;
            Ok((pruned, database))
        });
        let pruned =
            pruned.await.inspect_err(|_| self.shared.memory().backlog.note_used(used.iter().copied().collect()))?;
        // Each step prunes only so much, and leaves room for other processes before the next.
        self.tidy_due = Instant::now() + if pruned > 0 { Duration::from_millis(100) } else { TIDY_INTERVAL };
        Ok(())
    }

    async fn recover(&self) {
        {
            let _no_lookup_is_running = self.shared.lookups.write().await;
            self.shared.readers.close_idle().await;
        }
        self.shared.read_keys().await;
        let mut memory = self.shared.memory();
        (memory.write_fault, memory.read_fault, memory.reads_resume) = (None, None, Instant::now());
        memory.cache.expire();
        tracing::info!("{} is usable again", self.shared.settings.location);
    }
}
