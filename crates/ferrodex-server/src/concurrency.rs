//! Limits how many HTTP requests are being read and admitted at once.
//!
//! A few threads read them all, so in a burst nothing is gained by starting every request together: each would be sent
//! late, and all would be in memory at the same time.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const MAX_PER_WORKER: usize = 8;
/// A slow sender or a slow store holds its permit no longer than this, so at least 200 requests start each second.
const MAX_HOLD: Duration = Duration::from_millis(40);

pub(crate) struct ConcurrencyLimit(Semaphore);

impl ConcurrencyLimit {
    pub(crate) fn for_workers(count: NonZeroUsize) -> Self {
        Self(Semaphore::new(count.get() * MAX_PER_WORKER))
    }

    /// Starts `work` when a permit is free, in order of arrival. Work that is slow goes on without its permit.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let permit = self.0.acquire().await;
        let mut work = pin!(work);
        if let Ok(result) = timeout(MAX_HOLD, &mut work).await {
            return result;
        }
        drop(permit);
        work.await
    }
}
