//! Notices that the machine has been suspended. A connection from before then is dead, although nothing has closed it.
//!
//! On Linux and macOS the monotonic clock stands still during a suspend, so no idle timeout ends such a connection.

use std::time::{Duration, Instant, SystemTime};

/// The clocks may drift apart by this much without a suspend.
const TOLERANCE: Duration = Duration::from_secs(5);

/// One moment, by both clocks.
#[derive(Clone, Copy)]
pub(crate) struct SuspendDetector {
    wall: SystemTime,
    monotonic: Instant,
}

impl SuspendDetector {
    pub(crate) fn start() -> Self {
        Self { wall: SystemTime::now(), monotonic: Instant::now() }
    }

    /// This is also true after the clock has been set ahead, which only costs a new connection.
    pub(crate) fn was_suspended(self) -> bool {
        self.wall.elapsed().is_ok_and(|elapsed| elapsed > self.monotonic.elapsed() + TOLERANCE)
    }
}
