//! Arithmetic on points in time.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `now` until `then`, or zero if `then` has passed.
pub(crate) fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}
