//! A few connections, opened as they are needed. One that fails, or whose caller leaves, is not used again.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::db::Database;
use crate::db::Error;
use crate::db::Location;

pub(crate) struct Pool {
    location: Location,
    patience: Duration,
    slots: Semaphore,
    idle: Mutex<Vec<Database>>,
}

impl Pool {
    pub(crate) fn new(location: Location, size: usize, patience: Duration) -> Self {
        Self { location, patience, slots: Semaphore::new(size), idle: Mutex::default() }
    }

    pub(crate) fn add(&self, database: Database) {
        self.idle().push(database);
    }

    /// `work` hands its connection back with its answer, and must be harmless to run twice: a server that was
    /// restarted is back, but each connection from before has yet to fail once.
    pub(crate) async fn run<T, Work>(&self, work: impl Fn(Database) -> Work) -> Result<T, Error>
    where
        Work: Future<Output = Result<(T, Database), Error>>,
    {
        let done = timeout(self.patience, async {
            let _slot = self.slots.acquire().await;
            let kept = self.idle().pop();
            if let Some(database) = kept {
                match work(database).await {
                    Err(Error::Sql(_)) if self.location.is_shared() => self.idle().clear(),
                    done => return done,
                }
            }
            work(Database::open(&self.location).await?).await
        });
        // If the network has dropped them in silence, each of the others would cost as long a wait.
        let (answer, database) = done.await.map_err(|_| Error::Slow).inspect_err(|_| self.idle().clear())??;
        self.add(database);
        Ok(answer)
    }

    pub(crate) async fn close_idle(&self) {
        let idle = mem::take(&mut *self.idle());
        for database in idle {
            let _ = timeout(self.patience, database.close()).await;
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Database>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
