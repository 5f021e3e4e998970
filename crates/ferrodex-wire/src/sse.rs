//! Reads server-sent events from bytes that may be split into chunks at any point.

use bytes::{Buf, Bytes, BytesMut};
use memchr::memchr2;

use crate::failure::Failure;
use crate::framer::{EventTooLarge, Framer};
use crate::json::Document;

/// Yields the `data` of each event. Event names and ids are dropped, because every protocol repeats them in the data.
/// The exception is an event named `error` whose data does not say so. That data is wrapped in an object that does.
pub struct SseFramer {
    max_event_bytes: usize,
    /// The start of a line whose end has not arrived.
    partial: BytesMut,
    /// The `data:` lines of the current event.
    data: Vec<Bytes>,
    /// Lines that are not SSE fields. They come from a server that ignored `stream`, or that wrote a bare error into
    /// the stream.
    stray: BytesMut,
    /// The number of bytes in `data` and `stray` that count toward the limit.
    held: usize,
    is_named_error: bool,
    /// Whether the last line ended in `\r`, so that a `\n` directly after it belongs to the same line break.
    after_carriage_return: bool,
}

impl SseFramer {
    /// Creates a framer that buffers at most `max_event_bytes`, in addition to the current chunk.
    pub fn new(max_event_bytes: usize) -> Self {
        Self {
            max_event_bytes,
            partial: BytesMut::new(),
            data: Vec::new(),
            stray: BytesMut::new(),
            held: 0,
            is_named_error: false,
            after_carriage_return: false,
        }
    }

    fn add_line(&mut self, mut line: Bytes) {
        const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
        if line.starts_with(BYTE_ORDER_MARK) {
            line.advance(BYTE_ORDER_MARK.len());
        }
        if line.starts_with(b"data:") {
            // The overhead of holding a line counts too. Otherwise a server could send empty lines without limit.
            self.held += line.len() + size_of::<Bytes>();
            line.advance(if line.starts_with(b"data: ") { 6 } else { 5 });
            // A line keeps its whole chunk in memory, so only an event's first line is kept without a copy.
            self.data.push(if self.data.is_empty() { line } else { Bytes::copy_from_slice(&line) });
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_named_error = name.trim_ascii() == b"error";
        } else if ![&b":"[..], b"id:", b"retry:"].iter().any(|field| line.starts_with(field)) {
            self.held += line.len() + 1;
            self.stray.extend_from_slice(&line);
            self.stray.extend_from_slice(b"\n");
        }
    }

    /// Ends the current event, and returns its data unless that is blank.
    fn end_event(&mut self) -> Option<Bytes> {
        self.held = self.stray.len();
        let is_named_error = std::mem::take(&mut self.is_named_error);
        let data =
            if self.data.len() > 1 { std::mem::take(&mut self.data).join(&b'\n').into() } else { self.data.pop()? };
        if is_named_error && Document::parse(data.clone()).is_ok_and(|event| Failure::in_event(event.root()).is_none())
        {
            return Some([br#"{"type":"error","error":"#, &data[..], b"}"].concat().into());
        }
        (!data.trim_ascii().is_empty()).then_some(data)
    }
}

impl Framer for SseFramer {
    fn next(&mut self, chunk: &mut Bytes) -> Result<Option<Bytes>, EventTooLarge> {
        while !chunk.is_empty() {
            if self.after_carriage_return {
                self.after_carriage_return = false;
                if chunk.starts_with(b"\n") {
                    chunk.advance(1);
                    continue;
                }
            }
            let end = memchr2(b'\n', b'\r', chunk);
            let mut line = chunk.split_to(end.unwrap_or(chunk.len()));
            if self.held() + line.len() > self.max_event_bytes {
                return Err(EventTooLarge(self.max_event_bytes));
            }
            if end.is_none() {
                self.partial.extend_from_slice(&line);
                break;
            }
            self.after_carriage_return = chunk.get_u8() == b'\r';
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(&line);
                line = std::mem::take(&mut self.partial).freeze();
            }
            if !line.is_empty() {
                self.add_line(line);
            } else if let Some(data) = self.end_event() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Returns an event that had no blank line after it, and then any text that was not SSE.
    fn finish(&mut self) -> Vec<Bytes> {
        let line = std::mem::take(&mut self.partial).freeze();
        if !line.is_empty() {
            self.add_line(line);
        }
        let stray = std::mem::take(&mut self.stray).freeze();
        let mut payloads = Vec::from_iter(self.end_event());
        if !stray.trim_ascii().is_empty() {
            payloads.push(stray);
        }
        payloads
    }

    fn held(&self) -> usize {
        self.held + self.partial.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn read(chunks: impl IntoIterator<Item = Vec<u8>>) -> Vec<String> {
        let mut framer = SseFramer::new(1 << 10);
        let mut events = Vec::new();
        for chunk in chunks {
            let mut chunk = Bytes::from(chunk);
            events.extend(std::iter::from_fn(|| framer.next(&mut chunk).unwrap()));
        }
        events.into_iter().chain(framer.finish()).map(|data| String::from_utf8(data.to_vec()).unwrap()).collect()
    }

    const STREAM: &str =
        "\u{feff}data: é\n\n: comment\r\nevent: x\r\ndata:{\r\ndata: }\r\n\r\ndata: cr\r\rdata:\n\ndata: last";

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn any_split_reads_alike(mut cuts in prop::collection::vec(0..=STREAM.len(), 0..20)) {
            cuts.extend([0, STREAM.len()]);
            cuts.sort();
            let chunks = cuts.windows(2).map(|cut| STREAM.as_bytes()[cut[0]..cut[1]].to_vec());
            prop_assert_eq!(read(chunks), ["é", "{\n}", "cr", "last"]);
        }
    }

    #[test]
    fn a_body_that_is_not_a_stream_is_returned_in_one_piece_at_the_end() {
        assert_eq!(read([b"{\n\n \"error\": 1\n}".to_vec()]), ["{\n \"error\": 1\n}\n"]);
    }

    #[test]
    fn the_end_of_a_body_adds_no_line() {
        assert_eq!(read([b"stray\n".to_vec()]), ["stray\n"]);
    }

    #[test]
    fn an_endless_event_is_refused() {
        for piece in ["x", "data:\n", "stray\n\n"] {
            let mut framer = SseFramer::new(100);
            let refused = (0..200).find_map(|_| framer.next(&mut Bytes::from(piece)).err());
            assert_eq!(refused, Some(EventTooLarge(100)), "{piece:?}");
        }
    }
}
