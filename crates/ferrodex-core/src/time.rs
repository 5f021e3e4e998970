//! Arithmetic on points in time.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `now` until `then`, or zero if `then` has passed.
pub(crate) fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}

/// The clocks of replicas may differ by this much. A stored time that is further ahead shows that a clock has jumped.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);
