//! Spaces out the sends to a provider, as its `requestPacing` asks.

use std::collections::BTreeSet;
use std::time::Duration;

use hashlink::LruCache;
use jiff::Timestamp;

use super::{get_or_insert, hash_id};
use crate::time::until;

/// Past this many paced providers, the queue of the one that has been idle longest is forgotten.
const MAX_PROVIDERS: usize = 1024;

/// For each provider, the start times of its latest send and of those that are waiting.
pub(crate) struct Pacer {
    starts: LruCache<u64, BTreeSet<Timestamp>>,
}

/// The next free start time is too far away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueFull {
    pub(crate) wait: Duration,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { starts: LruCache::new(MAX_PROVIDERS) }
    }

    /// Reserves the earliest start time that is at least `interval` away from every other, unless that is more than
    /// `max_wait` from now.
    pub(crate) fn reserve(
        &mut self,
        provider: &str,
        interval: Duration,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Timestamp, QueueFull> {
        let starts = get_or_insert(&mut self.starts, hash_id(provider), BTreeSet::new);
        starts.retain(|start| *start + interval > now);
        let mut earliest = now;
        for &start in starts.iter() {
            // A request that was cancelled may have left a gap before this start.
            if earliest + interval <= start {
                break;
            }
            earliest = start + interval;
        }
        let wait = until(earliest, now);
        if wait > max_wait {
            return Err(QueueFull { wait });
        }
        starts.insert(earliest);
        Ok(earliest)
    }

    /// Gives back a start time that will not be used, so that another request can have it.
    pub(crate) fn release(&mut self, provider: &str, start: Timestamp) {
        if let Some(starts) = self.starts.peek_mut(&hash_id(provider)) {
            starts.remove(&start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn reserve(pacer: &mut Pacer, at_second: u64) -> Result<i64, QueueFull> {
        let now = START + Duration::from_secs(at_second);
        pacer.reserve("p", Duration::from_secs(10), Duration::from_secs(30), now).map(Timestamp::as_second)
    }

    #[test]
    fn starts_are_an_interval_apart_until_the_queue_is_full() {
        let mut pacer = Pacer::new();
        assert_eq!([0; 4].map(|second| reserve(&mut pacer, second)), [Ok(0), Ok(10), Ok(20), Ok(30)]);
        assert_eq!(reserve(&mut pacer, 0), Err(QueueFull { wait: Duration::from_secs(40) }));
        assert_eq!(reserve(&mut pacer, 35), Ok(40));
        assert_eq!(reserve(&mut pacer, 99), Ok(99));
    }

    #[test]
    fn a_released_start_goes_to_the_next_request_even_in_the_middle_of_the_queue() {
        let mut pacer = Pacer::new();
        assert_eq!([0; 3].map(|second| reserve(&mut pacer, second)), [Ok(0), Ok(10), Ok(20)]);
        pacer.release("p", START + Duration::from_secs(10));
        assert_eq!([5, 5].map(|second| reserve(&mut pacer, second)), [Ok(10), Ok(30)]);
    }
}
