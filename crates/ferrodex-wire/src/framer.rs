//! Cuts the bytes of an upstream's HTTP reply into payloads, one for each event.

use bytes::Bytes;

/// Reads one reply, whose bytes may be split into chunks anywhere.
pub trait Framer: Send {
    /// Consumes `chunk` up to the end of the next payload. Returns `None` if more input is needed.
    fn next(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, EventTooLarge>;

    /// Returns the payloads that are still buffered when the body has ended cleanly.
    fn finish(&mut self) -> Vec<Bytes>;
}

/// The error for an event that is larger than the limit. It holds that limit, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("an event is larger than {0} bytes")]
pub struct EventTooLarge(pub usize);
