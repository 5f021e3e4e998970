//! The client's side of a turn: what a codec writes to, and what it is asked to write.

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
    Sse,
    /// One WebSocket message each.
    Socket,
    /// No events: one JSON body at the end.
    Json,
}

/// Framed events that wait to be sent. The driver empties it after each batch from the upstream.
pub struct Outbox {
    format: ReplyFormat,
    writer: Writer,
    /// The length of each waiting socket message.
    lengths: Vec<usize>,
}

impl Outbox {
    pub fn new(framing: ReplyFormat) -> Self {
        Self { format: framing, writer: Writer::contiguous(), lengths: Vec::new() }
    }

    pub fn format(&self) -> ReplyFormat {
        self.format
    }

    /// Adds an event whose data is the object with these members. An empty `name` writes no `event:` line.
    pub fn event(&mut self, name: &str, members: impl FnOnce(&mut Writer)) {
        self.frame(name.as_bytes(), |writer| writer.object(members));
    }

    /// Adds an event as the upstream wrote it.
    pub fn verbatim(&mut self, name: &[u8], data: &[u8]) {
        let is_sse = self.format == ReplyFormat::Sse;
        self.frame(name, |writer| {
            let buffer = writer.between_values();
            let start = buffer.len();
            buffer.extend_from_slice(data);
            // Between JSON tokens a line break is only white space, but it would end the `data:` line.
            if is_sse && memchr::memchr2(b'\n', b'\r', data).is_some() {
                buffer[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
            }
        });
    }

    /// Writes the one body of a reply that is not streamed.
    pub fn body(&mut self, value: impl FnOnce(&mut Writer)) {
        if self.format == ReplyFormat::Json {
            value(&mut self.writer);
        }
    }

    fn frame(&mut self, name: &[u8], data: impl FnOnce(&mut Writer)) {
        let start = self.writer.between_values().len();
        match self.format {
            ReplyFormat::Json => {}
            ReplyFormat::Socket => {
                data(&mut self.writer);
                self.lengths.push(self.writer.buffered() - start);
            }
            ReplyFormat::Sse => {
                let buffer = self.writer.between_values();
                buffer.reserve(512);
                if !name.is_empty() {
                    [b"event: ", name, b"\n"].iter().for_each(|piece| buffer.extend_from_slice(piece));
                }
                buffer.extend_from_slice(b"data: ");
                data(&mut self.writer);
                self.writer.between_values().extend_from_slice(b"\n\n");
            }
        }
    }

    /// The bytes that wait.
    pub fn len(&self) -> usize {
        self.writer.buffered()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes what waits: one piece of an HTTP body, or the socket messages in order.
    pub fn drain(&mut self) -> impl Iterator<Item = Bytes> + use<> {
        let mut all = Bytes::from(std::mem::take(self.writer.between_values()));
        let mut lengths = std::mem::take(&mut self.lengths).into_iter();
        std::iter::from_fn(move || (!all.is_empty()).then(|| all.split_to(lengths.next().unwrap_or(all.len()))))
    }
}

/// A failure as the client is to learn of it.
#[derive(Debug, Clone)]
pub struct ClientError {
    pub failure: Failure,
    /// The upstream took the client's own credential, so the client can act on its errors as they are.
    pub own_login: bool,
    /// Whether the client should send the request again.
    pub retry: bool,
}

impl ClientError {
    pub(crate) fn refusal(&self, status: u16, body: Bytes) -> ErrorResponse {
        ErrorResponse { status, retry_after: self.failure.retry_after, retry: self.retry, body }
    }

    /// The HTTP status that the failure amounts to. Only the client's own credential ever earns a 401.
    pub fn status(&self) -> u16 {
        let stated = self.failure.status.filter(|status| *status >= 400);
        match (self.failure.kind, stated) {
            (FailureKind::Rejected, _) if self.retry => 503,
            (FailureKind::Rejected | FailureKind::Overflow | FailureKind::UnknownContinuation, _) => 400,
            (_, Some(status)) if self.own_login => status,
            (FailureKind::Auth, _) => {
                if self.own_login {
                    401
                } else {
                    403
                }
            }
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

/// A failure that takes the place of the whole HTTP reply.
#[derive(Debug, Clone)]
pub struct ErrorResponse {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Whether to retry, for the `x-should-retry` header that SDKs obey.
    pub retry: bool,
    pub body: Bytes,
}

/// Writes one reply in a client's protocol. The reply opens itself at its first event.
///
/// A translated reply gets `thought`, `text`, `call` and `compaction`, with `close` after each thought and message,
/// so one item is open at a time. A spliced reply gets `relay`. Either ends exactly once.
pub trait ReplyWriter: Send {
    fn thought(&mut self, delta: &Text, outbox: &mut Outbox);

    /// `id` is the id of the message, the same for all its deltas.
    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox);

    /// Ends the open thought or message, whose whole text is `whole`.
    fn close(&mut self, whole: &Text, outbox: &mut Outbox);

    fn call(&mut self, call: &Call, outbox: &mut Outbox);

    /// An item that the client is to keep in place of its history. Only Responses clients ask for a compaction.
    fn compaction(&mut self, _item: &Item, _outbox: &mut Outbox) {}

    /// Only a protocol that is spliced has events to relay.
    fn relay(&mut self, _event: &RelayedEvent, _outbox: &mut Outbox) {}

    /// How many bytes of relayed events the writer holds until the reply ends.
    fn relayed_bytes_held(&self) -> usize {
        0
    }

    /// Passes on the headers of an upstream reply when the client's own reply can no longer carry them.
    fn late_headers(&mut self, _headers: &HeaderMap, _outbox: &mut Outbox) {}

    /// An event that resets the client's idle timer.
    fn keep_alive(&mut self, outbox: &mut Outbox);

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox);

    /// Ends the reply with a failure. If `may_refuse`, no HTTP head has been sent, and the codec may return a
    /// refusal in place of writing events; with [`ReplyFormat::Json`] it must.
    fn fail(&mut self, notice: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse>;

    /// After the end, the id and the items that a later request on the same socket may continue from.
    fn take_transcript(&mut self) -> Option<(String, Vec<Item>)> {
        None
    }
}
