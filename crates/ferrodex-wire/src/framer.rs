//! Cuts the bytes of an upstream's HTTP reply into payloads, one for each event.

use bytes::{Bytes, BytesMut};

/// Reads one reply, whose bytes may be split into chunks anywhere.
pub trait Framer: Send {
    /// Consumes `chunk` up to the end of the next payload. Returns `None` if more input is needed.
    fn next(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, EventTooLarge>;

    /// Returns the payloads that are still buffered when the body has ended cleanly.
    fn finish(&mut self) -> Vec<Bytes>;

    /// The bytes that are buffered for a payload that is not complete yet.
    fn held(&self) -> usize;
}

/// The error for an event that is larger than the limit. It holds that limit, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("an event is larger than {0} bytes")]
pub struct EventTooLarge(pub usize);

/// Frames a reply that has one JSON value on each line.
pub(crate) struct LineFramer {
    /// The start of a line whose end has not arrived.
    partial: BytesMut,
    max_line_bytes: usize,
}

impl LineFramer {
    pub(crate) fn new(max_line_bytes: usize) -> Self {
        Self { partial: BytesMut::new(), max_line_bytes }
    }

    fn take_line(&mut self) -> Option<Bytes> {
        let line = std::mem::take(&mut self.partial).freeze();
        (!line.trim_ascii().is_empty()).then_some(line)
    }
}

impl Framer for LineFramer {
    fn next(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, EventTooLarge> {
        while !chunk.is_empty() {
            let newline = memchr::memchr(b'\n', chunk);
            let piece = chunk.split_to(newline.map_or(chunk.len(), |newline| newline + 1));
            if self.partial.len() + piece.len() > self.max_line_bytes {
                return Err(EventTooLarge(self.max_line_bytes));
            }
            self.partial.extend_from_slice(&piece);
            if newline.is_some()
                && let Some(line) = self.take_line()
            {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    fn finish(&mut self) -> Vec<Bytes> {
        self.take_line().into_iter().collect()
    }

    fn held(&self) -> usize {
        self.partial.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_chunks_end() {
        let body = b"{\"a\":1}\n\n{\"b\":2}\r\n{}";
        for size in 1..=body.len() {
            let mut framer = LineFramer::new(16);
            let mut lines = Vec::new();
            for mut chunk in body.chunks(size).map(Bytes::copy_from_slice) {
                lines.extend(std::iter::from_fn(|| framer.next(&mut chunk).unwrap()));
            }
            lines.extend(framer.finish());
            assert_eq!(lines, ["{\"a\":1}\n", "{\"b\":2}\r\n", "{}"], "{size}");
        }
        assert_eq!(LineFramer::new(4).next(&mut "12345".into()), Err(EventTooLarge(4)));
    }
}
