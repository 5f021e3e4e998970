//! The count of bytes held for requests in flight, so that many large requests cannot exhaust memory together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_wire::reply::ErrorResponse;
use http::StatusCode;

use crate::error_response;

#[derive(Default)]
pub(crate) struct MemoryLimit {
    held: Arc<AtomicUsize>,
}

impl MemoryLimit {
    pub(crate) fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// An empty share, which may grow while all shares together stay within `limit`.
    pub(crate) fn share(&self, limit: usize) -> Permit {
        Permit { held: Arc::clone(&self.held), bytes: 0, limit }
    }
}

/// Counts against the budget until it is dropped.
pub(crate) struct Permit {
    held: Arc<AtomicUsize>,
    bytes: usize,
    limit: usize,
}

impl Permit {
    pub(crate) fn grow_to(&mut self, bytes: usize) -> Result<(), ErrorResponse> {
        let more = bytes.saturating_sub(self.bytes);
        let within = |held: usize| held.checked_add(more).filter(|total| *total <= self.limit);
        if self.held.try_update(Ordering::Relaxed, Ordering::Relaxed, within).is_err() {
            let message = format!(
                "ferrodex may hold {} bytes for requests in flight, and this one does not fit; \
                 try again, or raise `maxInFlightBytes`",
                self.limit
            );
            let refused = error_response::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_bytes_in_flight", &message);
            return Err(ErrorResponse { retry_after: Some(Duration::from_secs(1)), ..refused });
        }
        self.bytes += more;
        Ok(())
    }

    /// Ties the share to `buffer`: it counts until the last slice of the result is gone.
    pub(crate) fn covering(self, buffer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Covered { buffer, _share: self })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Covered<T> {
    buffer: T,
    _share: Permit,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Covered<T> {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref()
    }
}
