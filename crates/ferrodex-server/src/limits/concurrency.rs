//! Takes requests in a few at a time.
//!
//! One thread reads them all, so in a rush nothing is gained by starting every request at once: each would be sent
//! late, and all would be in memory together.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const PLACES: usize = 8;
/// A slow sender or a slow store keeps a place no longer than this, so at the least 200 requests start each second.
const LONGEST_STAY: Duration = Duration::from_millis(40);

pub(crate) struct ConcurrencyLimit(Semaphore);

impl Default for ConcurrencyLimit {
    fn default() -> Self {
        Self(Semaphore::new(PLACES))
    }
}

impl ConcurrencyLimit {
    /// Starts `work` when there is a place for it, in the order of arrival.
    pub(crate) async fn pass<T>(&self, work: impl Future<Output = T>) -> T {
        let (place, mut work) = (self.0.acquire().await, pin!(work));
        if let Ok(done) = timeout(LONGEST_STAY, &mut work).await {
            return done;
        }
        drop(place);
        work.await
    }
}
