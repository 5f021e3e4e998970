//! Decides when the allocator returns freed memory to the system.
//!
//! Memory that is kept makes the next request cheaper. But the allocator lets go of it only while it is busy, so an
//! idle proxy would keep all that its largest request needed. And it does not reuse a large block for small values, so
//! in a burst the bodies that were freed after their compression would add to the peak.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::sleep;

const RELEASE_INTERVAL: Duration = Duration::from_secs(5);
/// Memory is also released whenever this many more requests are held compressed than at the last release.
const REQUESTS_PER_RELEASE: usize = 8;

pub(crate) struct FreedMemory {
    return_to_system: fn(),
    /// Each compressed request holds a clone of this.
    compressed_requests: Arc<()>,
    count_at_last_release: AtomicUsize,
}

impl FreedMemory {
    pub(crate) fn new(return_to_system: fn()) -> Self {
        Self { return_to_system, compressed_requests: Arc::default(), count_at_last_release: AtomicUsize::new(0) }
    }

    /// The request counts until the result is dropped.
    pub(crate) fn count_compressed_request(&self) -> Arc<()> {
        let counted = Arc::clone(&self.compressed_requests);
        if self.compressed_count() >= self.count_at_last_release.load(Ordering::Relaxed) + REQUESTS_PER_RELEASE {
            self.release();
        }
        counted
    }

    /// This never returns.
    pub(crate) async fn release_periodically(&self) {
        loop {
            sleep(RELEASE_INTERVAL).await;
            self.release();
        }
    }

    fn compressed_count(&self) -> usize {
        Arc::strong_count(&self.compressed_requests) - 1
    }

    fn release(&self) {
        self.count_at_last_release.store(self.compressed_count(), Ordering::Relaxed);
        (self.return_to_system)();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn memory_is_released_as_the_load_grows_and_as_time_passes() {
        static RELEASES: AtomicUsize = AtomicUsize::new(0);
        let memory = FreedMemory::new(|| _ = RELEASES.fetch_add(1, Ordering::Relaxed));
        let releases_in_burst = |size: usize| {
            let _held: Vec<_> = (0..size).map(|_| memory.count_compressed_request()).collect();
            RELEASES.swap(0, Ordering::Relaxed)
        };
        assert_eq!([25, 25, 32].map(releases_in_burst), [3, 0, 1]);

        timeout(RELEASE_INTERVAL * 5 / 2, memory.release_periodically()).await.unwrap_err();
        assert_eq!(RELEASES.swap(0, Ordering::Relaxed), 2);
        assert_eq!(releases_in_burst(25), 3);
    }
}
