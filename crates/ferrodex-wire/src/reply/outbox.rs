//! Frames the events of a reply for the client's transport, and buffers them until they are sent.

use bytes::Bytes;

use crate::json::Writer;

/// Room for an ordinary event.
const EVENT_BYTES: usize = 512;
const MAX_RESERVED_BYTES: usize = 40 << 10;

/// How events reach the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyFormat {
    /// As server-sent events in an HTTP body.
    Sse,
    /// As one WebSocket message for each event.
    Socket,
    /// As one JSON body at the end, with no events.
    Json,
}

/// Holds framed events until they are sent. The driver empties it after each batch of upstream events.
pub struct Outbox {
    format: ReplyFormat,
    writer: Writer,
    /// The length of each waiting socket message.
    lengths: Vec<usize>,
    /// How much was drained last. The next batch is likely to be as large, so it starts with that much room.
    last_batch_bytes: usize,
}

impl Outbox {
    pub fn new(format: ReplyFormat) -> Self {
        Self { format, writer: Writer::contiguous(), lengths: Vec::new(), last_batch_bytes: 0 }
    }

    pub fn format(&self) -> ReplyFormat {
        self.format
    }

    /// Adds an event whose data is an object with the fields that `write_fields` writes. If `name` is empty, there is
    /// no `event:` line. This does nothing if the reply is not streamed.
    pub fn event(&mut self, name: &str, write_fields: impl FnOnce(&mut Writer)) {
        self.frame(name.as_bytes(), |writer| writer.object(write_fields));
    }

    /// Adds an event as the upstream wrote it.
    pub fn verbatim(&mut self, name: &[u8], data: &[u8]) {
        let is_sse = self.format == ReplyFormat::Sse;
        self.frame(name, |writer| {
            let buffer = writer.raw_buffer();
            let start = buffer.len();
            buffer.extend_from_slice(data);
            // Between JSON tokens a line break is only white space, but it would end the `data:` line.
            if is_sse && memchr::memchr2(b'\n', b'\r', data).is_some() {
                for byte in &mut buffer[start..] {
                    if matches!(byte, b'\n' | b'\r') {
                        *byte = b' ';
                    }
                }
            }
        });
    }

    /// Adds bytes to a stream of server-sent events, outside any event. This does nothing in another format.
    pub(crate) fn between_events(&mut self, bytes: &[u8]) {
        if self.format == ReplyFormat::Sse {
            self.writer.raw_buffer().extend_from_slice(bytes);
        }
    }

    /// Writes the body of a reply that is not streamed. This does nothing if the reply is streamed.
    pub fn body(&mut self, value: impl FnOnce(&mut Writer)) {
        if self.format == ReplyFormat::Json {
            value(&mut self.writer);
        }
    }

    fn frame(&mut self, name: &[u8], data: impl FnOnce(&mut Writer)) {
        let start = self.writer.raw_buffer().len();
        if start == 0 && self.format != ReplyFormat::Json {
            self.writer.raw_buffer().reserve(self.last_batch_bytes.min(MAX_RESERVED_BYTES) + EVENT_BYTES);
        }
        match self.format {
            ReplyFormat::Json => {}
            ReplyFormat::Socket => {
                data(&mut self.writer);
                self.lengths.push(self.writer.buffered() - start);
            }
            ReplyFormat::Sse => {
                let buffer = self.writer.raw_buffer();
                if !name.is_empty() {
                    buffer.extend_from_slice(b"event: ");
                    buffer.extend_from_slice(name);
                    buffer.push(b'\n');
                }
                buffer.extend_from_slice(b"data: ");
                data(&mut self.writer);
                self.writer.raw_buffer().extend_from_slice(b"\n\n");
            }
        }
    }

    /// The number of bytes that are waiting to be sent.
    pub fn len(&self) -> usize {
        self.writer.buffered()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes everything that is waiting: one piece of an HTTP body, or the socket messages in order.
    pub fn drain(&mut self) -> impl Iterator<Item = Bytes> + use<> {
        self.last_batch_bytes = self.len();
        let mut all = Bytes::from(std::mem::take(self.writer.raw_buffer()));
        let mut lengths = std::mem::take(&mut self.lengths).into_iter();
        std::iter::from_fn(move || {
            if all.is_empty() {
                return None;
            }
            let length = lengths.next().unwrap_or(all.len());
            Some(all.split_to(length))
        })
    }
}
