//! The interface for writing a reply to a client: the [`ReplyWriter`] that each protocol implements, and the [`Outbox`]
//! that it writes to.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use crate::failure::{Failure, FailureKind};
use crate::json::{Text, Writer};
use crate::model::event::{RelayedEvent, StopReason, Usage};
use crate::model::request::{Call, Item};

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
}

impl Outbox {
    pub fn new(format: ReplyFormat) -> Self {
        Self { format, writer: Writer::contiguous(), lengths: Vec::new() }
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

    /// Writes the body of a reply that is not streamed. This does nothing if the reply is streamed.
    pub fn body(&mut self, value: impl FnOnce(&mut Writer)) {
        if self.format == ReplyFormat::Json {
            value(&mut self.writer);
        }
    }

    fn frame(&mut self, name: &[u8], data: impl FnOnce(&mut Writer)) {
        let start = self.writer.raw_buffer().len();
        match self.format {
            ReplyFormat::Json => {}
            ReplyFormat::Socket => {
                data(&mut self.writer);
                self.lengths.push(self.writer.buffered() - start);
            }
            ReplyFormat::Sse => {
                let buffer = self.writer.raw_buffer();
                buffer.reserve(512);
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

/// A failure, with what is needed to report it to the client.
#[derive(Debug, Clone)]
pub struct ClientError {
    pub failure: Failure,
    /// The request was sent with the client's own credential, so the client can act on the upstream's errors as they
    /// are.
    pub own_login: bool,
    /// Whether the client should send the request again.
    pub retry: bool,
}

impl ClientError {
    pub(crate) fn to_response(&self, status: u16, body: Bytes) -> ErrorResponse {
        ErrorResponse { status, retry_after: self.failure.retry_after, retry: self.retry, body }
    }

    /// Returns the HTTP status for the failure. It is 401 only if the client's own credential was refused, because a
    /// client reacts to a 401 by logging in again.
    pub fn status(&self) -> u16 {
        let stated = self.failure.status.filter(|status| *status >= 400);
        match (self.failure.kind, stated) {
            (FailureKind::Rejected, _) if self.retry => 503,
            (FailureKind::Rejected | FailureKind::Overflow | FailureKind::UnknownContinuation, _) => 400,
            (_, Some(status)) if self.own_login => status,
            (FailureKind::Auth, _) if self.own_login => 401,
            (FailureKind::Auth, _) => 403,
            (FailureKind::Policy | FailureKind::Invalid, _) => 400,
            (FailureKind::Quota, _) => 402,
            (FailureKind::UnknownModel, _) => 404,
            (FailureKind::PlanLimit | FailureKind::RateLimited, _) => 429,
            (FailureKind::Server, Some(status @ 500..)) => status,
            (
                FailureKind::Server
                | FailureKind::Unreachable
                | FailureKind::SocketUnusable
                | FailureKind::Cut
                | FailureKind::Unknown,
                _,
            ) => 502,
            (FailureKind::Stalled, _) => 504,
        }
    }
}

/// An HTTP error response, which is sent in place of the reply.
#[derive(Debug, Clone)]
pub struct ErrorResponse {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Whether to retry, for the `x-should-retry` header that SDKs obey.
    pub retry: bool,
    pub body: Bytes,
}

/// Writes one reply in a client's protocol. The protocol's opening events are written automatically before the first
/// output.
///
/// A translated reply is written with the methods for reasoning, text, calls and compaction. [`Self::close`] must
/// follow each run of reasoning or text, so that only one item is open at a time. A spliced reply is written with
/// [`Self::relay`]. Either kind must be ended exactly once.
pub trait ReplyWriter: Send {
    /// Adds a piece of reasoning text.
    fn thought(&mut self, delta: &Text, outbox: &mut Outbox);

    /// Adds a piece of a message's text. `id` is the id of the message, and is the same for all its pieces.
    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox);

    /// Ends the open reasoning item or message, whose complete text is `full_text`.
    fn close(&mut self, full_text: &Text, outbox: &mut Outbox);

    /// Adds a complete tool call.
    fn call(&mut self, call: &Call, outbox: &mut Outbox);

    /// Adds an item that the client should keep in place of its history. Only Responses clients ask for a compaction.
    fn compaction(&mut self, _item: &Item, _outbox: &mut Outbox) {}

    /// Passes on an upstream's event. Only a protocol that can be spliced has to implement this.
    fn relay(&mut self, _event: &RelayedEvent, _outbox: &mut Outbox) {}

    /// How many bytes of relayed events the writer holds until the reply ends.
    fn relayed_bytes_held(&self) -> usize {
        0
    }

    /// Passes on the headers of an upstream reply when the client's own reply can no longer carry them.
    fn late_headers(&mut self, _headers: &HeaderMap, _outbox: &mut Outbox) {}

    /// Adds an event that has no content, and resets the client's idle timer.
    fn keep_alive(&mut self, outbox: &mut Outbox);

    /// Ends a translated reply that did not fail.
    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox);

    /// Ends the reply with a failure. `may_refuse` says that no HTTP headers have been sent yet, so the writer may
    /// return an error response in place of writing events. With [`ReplyFormat::Json`] it must do so.
    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse>;

    /// After the reply has ended, returns the id and the items from which a later request on the same socket can
    /// continue.
    fn take_transcript(&mut self) -> Option<(String, Vec<Item>)> {
        None
    }
}
