//! A small connection pool.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Database, DatabaseLocation, Error};

/// Opens connections as they are needed, up to a limit. A connection is reused only after its work has succeeded, so
/// one whose work failed or was cancelled is dropped.
pub(crate) struct ConnectionPool {
    location: DatabaseLocation,
    /// The limit for one call of [`Self::run`], including the wait for a free connection.
    timeout: Duration,
    /// One permit for each connection that may be in use.
    permits: Semaphore,
    idle: Mutex<Vec<Database>>,
    /// How often [`Self::close_all`] has been called.
    close_count: AtomicU64,
}

impl ConnectionPool {
    pub(crate) fn new(location: DatabaseLocation, size: usize, timeout: Duration) -> Self {
        Self {
            location,
            timeout,
            permits: Semaphore::new(size),
            idle: Mutex::default(),
            close_count: AtomicU64::new(0),
        }
    }

    pub(crate) fn add_idle(&self, database: Database) {
        self.idle().push(database);
    }

    /// Runs `work` on a connection, which `work` returns together with its result.
    ///
    /// `work` must be safe to run twice. After PostgreSQL restarts, each old connection fails at its next use, and the
    /// work is then repeated on a new one.
    pub(crate) async fn run<T, Work>(&self, work: impl Fn(Database) -> Work) -> Result<T, Error>
    where
        Work: Future<Output = Result<(T, Database), Error>>,
    {
        let close_count = self.close_count.load(Ordering::Relaxed);
        let attempts = async {
            let _permit = self.permits.acquire().await;
            let idle_connection = self.idle().pop();
            if let Some(database) = idle_connection {
                match work(database).await {
                    Err(Error::Sql(_)) if self.location.is_shared() => self.idle().clear(),
                    result => return result,
                }
            }
            work(Database::open(&self.location).await?).await
        };
        let Ok(result) = timeout(self.timeout, attempts).await else {
            // The network may have dropped the idle connections silently too, and each would cost another timeout.
            self.idle().clear();
            return Err(Error::Timeout);
        };
        let (value, database) = result?;
        if close_count == self.close_count.load(Ordering::Relaxed) {
            self.add_idle(database);
        }
        Ok(value)
    }

    /// Closes the idle connections now, and the others when their work is done.
    pub(crate) async fn close_all(&self) {
        self.close_count.fetch_add(1, Ordering::Relaxed);
        let idle = mem::take(&mut *self.idle());
        for database in idle {
            let _ = timeout(self.timeout, database.close()).await;
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Database>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
