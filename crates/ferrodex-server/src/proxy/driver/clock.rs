//! The one clock of a turn.

use jiff::Timestamp;
use tokio::time::Instant;

/// Gives the time of day, but advances with Tokio's monotonic clock.
///
/// So a turn's timeouts are not disturbed when the system's time is set, and tests can run them on a paused clock.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    started_at: Timestamp,
    started: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started_at: Timestamp::now(), started: Instant::now() }
    }

    pub(super) fn now(self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }

    /// The instant at which [`Self::now`] will return `time`.
    pub(super) fn instant_at(self, time: Timestamp) -> Instant {
        self.started + time.duration_since(self.started_at).try_into().unwrap_or_default()
    }
}
