//! Counts the bytes that ferrodex holds for its clients, so that together they cannot exhaust its memory.
//!
//! Whatever holds such bytes also holds a [`Permit`] for them: a request body, a WebSocket message, an answer that is
//! being collected, a transcript. A transcript is [`Evictable`], and so is the start of a request whose client has
//! stalled. When the limit is reached, those are dropped, oldest first, and only then is a permit refused.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;

/// A request of which nothing has arrived for this long is dropped if another needs its memory.
pub const STALLED_AFTER: Duration = Duration::from_millis(500);

/// The one account of held bytes, which `maxInFlightBytes` limits. Clones share it.
#[derive(Clone, Default)]
pub struct MemoryLimit(Arc<MemoryAccount>);

#[derive(Default)]
struct MemoryAccount {
    /// The sum of all permits.
    held: AtomicUsize,
    /// The part of `held` that eviction would free.
    evictable_bytes: AtomicUsize,
    evictable: Mutex<EvictionQueue>,
    evicting: Mutex<()>,
}

#[derive(Default)]
struct EvictionQueue {
    next_id: u64,
    /// Each value with its size, oldest first.
    values: BTreeMap<u64, (Box<dyn Any + Send>, usize)>,
}

/// More bytes would not fit under the limit, which this holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "ferrodex may hold {0} bytes for requests in flight, and this one does not fit; \
     try again, or raise `maxInFlightBytes`"
)]
pub struct MemoryFull(pub usize);

impl MemoryLimit {
    /// Returns an empty permit, which may grow while all permits together stay within `limit`. The limit is an
    /// argument because the config can change while ferrodex runs.
    pub fn permit(&self, limit: usize) -> Permit {
        Permit { memory: self.clone(), bytes: 0, limit }
    }

    /// The bytes that running requests hold, which leaves out what is evictable.
    pub(crate) fn in_use(&self) -> usize {
        let held = self.0.held.load(Ordering::Relaxed);
        held.saturating_sub(self.0.evictable_bytes.load(Ordering::Relaxed))
    }

    /// Keeps `value` until it is taken back or its room is needed. It must itself hold permits for its `bytes`.
    pub fn keep_evictable<T: Send + 'static>(&self, value: T, bytes: usize) -> Evictable<T> {
        let mut queue = self.queue();
        let id = queue.next_id;
        queue.next_id += 1;
        queue.values.insert(id, (Box::new(value), bytes));
        self.0.evictable_bytes.fetch_add(bytes, Ordering::Relaxed);
        Evictable { memory: self.clone(), id, value: PhantomData }
    }

    fn remove(&self, id: u64) -> Option<Box<dyn Any + Send>> {
        let (value, bytes) = self.queue().values.remove(&id)?;
        self.0.evictable_bytes.fetch_sub(bytes, Ordering::Relaxed);
        Some(value)
    }

    /// Drops evictable values, oldest first, until `bytes` can be added. Returns false if they cannot.
    fn evict_and_add(&self, bytes: usize, limit: usize) -> bool {
        // A value's bytes count as in use between its removal and its drop, so other threads wait for the eviction.
        let _one_at_a_time = self.0.evicting.lock().unwrap_or_else(PoisonError::into_inner);
        while !self.try_add(bytes, limit) {
            let could_fit = self.in_use().saturating_add(bytes) <= limit;
            let oldest = self.queue().values.keys().next().copied();
            let Some(id) = oldest.filter(|_| could_fit) else { return false };
            drop(self.remove(id));
        }
        true
    }

    fn try_add(&self, bytes: usize, limit: usize) -> bool {
        let total_if_it_fits = |held: usize| held.checked_add(bytes).filter(|total| *total <= limit);
        self.0.held.try_update(Ordering::Relaxed, Ordering::Relaxed, total_if_it_fits).is_ok()
    }

    fn queue(&self) -> MutexGuard<'_, EvictionQueue> {
        self.0.evictable.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value that the [`MemoryLimit`] keeps for as long as it has room.
pub struct Evictable<T> {
    memory: MemoryLimit,
    id: u64,
    value: PhantomData<T>,
}

impl<T: 'static> Evictable<T> {
    /// Returns `None` if the value has been evicted.
    pub fn take(self) -> Option<T> {
        let value = self.memory.remove(self.id)?;
        value.downcast().ok().map(|value| *value)
    }
}

impl<T: Clone + 'static> Evictable<T> {
    /// Returns a copy of the value, or `None` if it has been evicted.
    pub fn get(&self) -> Option<T> {
        let queue = self.memory.queue();
        let (value, _) = queue.values.get(&self.id)?;
        value.downcast_ref().cloned()
    }
}

impl<T> Drop for Evictable<T> {
    fn drop(&mut self) {
        self.memory.remove(self.id);
    }
}

/// Counts some bytes against the limit until it is dropped.
pub struct Permit {
    memory: MemoryLimit,
    bytes: usize,
    limit: usize,
}

impl Permit {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes the permit cover `bytes` in all, evicting what it must. If that cannot make room, it changes nothing.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), MemoryFull> {
        let more = bytes.saturating_sub(self.bytes);
        if more == 0 {
            return Ok(());
        }
        if !self.memory.try_add(more, self.limit) && !self.memory.evict_and_add(more, self.limit) {
            return Err(MemoryFull(self.limit));
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Makes the permit cover exactly `bytes`. Up to `always_granted` of them cannot be refused, so that an ordinary
    /// event or answer is never cut off because other requests have filled the memory.
    pub fn resize(&mut self, bytes: usize, always_granted: usize) -> Result<(), MemoryFull> {
        if bytes < self.bytes {
            drop(self.split_off(self.bytes - bytes));
        } else if bytes <= always_granted {
            self.force_to(bytes);
        }
        self.grow_to(bytes)
    }

    /// Like [`Self::grow_to`], for bytes that are already held and cannot be refused. If they exceed the limit, other
    /// permits are refused until they are released.
    pub fn force_to(&mut self, bytes: usize) {
        if self.grow_to(bytes).is_err() {
            self.memory.0.held.fetch_add(bytes - self.bytes, Ordering::Relaxed);
            self.bytes = bytes;
        }
    }

    /// Moves up to `bytes` of this permit into a new one.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { memory: self.memory.clone(), bytes, limit: self.limit }
    }

    /// Moves all that this permit counts into one that is evicted if another needs the room.
    pub fn make_evictable(&mut self) -> Evictable<Self> {
        let bytes = self.bytes;
        let permit = self.split_off(bytes);
        self.memory.keep_evictable(permit, bytes)
    }

    /// Attaches the permit to `buffer`, so that it counts until the last slice of the result is dropped.
    pub fn attach_to(self, buffer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(CountedBuffer { buffer, _permit: self })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.memory.0.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct CountedBuffer<T> {
    buffer: T,
    _permit: Permit,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for CountedBuffer<T> {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permit(memory: &MemoryLimit, bytes: usize) -> Result<Permit, MemoryFull> {
        let mut permit = memory.permit(100);
        permit.grow_to(bytes)?;
        Ok(permit)
    }

    #[test]
    fn the_oldest_values_are_evicted_before_a_permit_is_refused() {
        let memory = MemoryLimit::default();
        let kept = [30, 30, 30].map(|bytes| memory.keep_evictable(permit(&memory, bytes).unwrap(), bytes));
        let _running = permit(&memory, 50).unwrap();
        assert_eq!(kept.map(|value| value.take().is_some()), [false, false, true]);
    }

    #[test]
    fn threads_that_evict_at_once_all_get_their_room() {
        for _ in 0..200 {
            let memory = MemoryLimit::default();
            // The list makes the value slow to drop, and its permit is dropped last.
            let value = (vec![String::from("item"); 1000], permit(&memory, 100).unwrap());
            let _kept = memory.keep_evictable(value, 100);
            let start = std::sync::Barrier::new(2);
            let ask = || {
                start.wait();
                permit(&memory, 50).is_ok()
            };
            std::thread::scope(|scope| {
                let other = scope.spawn(ask);
                assert!(ask() && other.join().unwrap());
            });
        }
    }

    #[test]
    fn nothing_is_evicted_for_a_permit_that_cannot_fit() {
        let memory = MemoryLimit::default();
        let kept = memory.keep_evictable(permit(&memory, 30).unwrap(), 30);
        let _running = permit(&memory, 50).unwrap();
        assert_eq!(permit(&memory, 51).err(), Some(MemoryFull(100)));
        assert!(kept.take().is_some());
    }

    #[test]
    fn bytes_count_until_the_last_slice_of_their_buffer_is_dropped() {
        let memory = MemoryLimit::default();
        let slice = permit(&memory, 80).unwrap().attach_to(vec![0; 80]).slice(..1);
        assert!(permit(&memory, 21).is_err());
        drop(slice);
        assert!(permit(&memory, 100).is_ok());
    }

    #[test]
    fn forced_bytes_keep_others_out_until_they_are_released() {
        let memory = MemoryLimit::default();
        let mut forced = memory.permit(100);
        forced.force_to(150);
        assert!(permit(&memory, 1).is_err());
        drop(forced.split_off(60));
        assert!(permit(&memory, 10).is_ok());
    }
}
