//! The client's side of a turn: the reply so far, and whether the client has received any of the answer.
//!
//! That moment is the *commit point*. Before it, a failed send can be followed by another without the client noticing.
//! After it, nothing is sent again, unless all that the client got was the reasoning of an empty reply.
//! A reply that is not streamed reaches the client only when it is complete, so it
//! can fail over until then.

use std::time::Duration;

use bytes::Bytes;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::{RelayedEvent, StopReason, Usage};
use ferrodex_wire::model::request::Item;
use ferrodex_wire::model::search::SearchResult;
use ferrodex_wire::protocols::side_reply::SideReply;
use ferrodex_wire::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};
use ferrodex_wire::{ClientKind, id};
use http::HeaderMap;
use jiff::Timestamp;

use super::notice::Notice;
use super::request::TurnRequest;
use super::{Client, Output, TurnEnvironment};
use crate::custody::ledger::LedgerWrite;
use crate::thread::ThreadId;
use crate::time::until;

/// The longest that a client goes without an event. Codex ignores SSE comments and pings, so it must be a real event.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// A larger frame counts against the memory limit until the client has read it. Smaller ones are bounded by
/// `maxConnections`, like a connection's own buffers.
pub(super) const SMALL_OUTPUT_BYTES: usize = 64 << 10;

/// An item of the reply that the writer has been given.
pub(super) enum WrittenItem {
    Reasoning(Text),
    Message {
        id: Text,
        text: Text,
    },
    Search {
        id: Text,
        query: Text,
        result: SearchResult,
    },
    /// A call that the client is to run, so the model is not asked again in this turn.
    Call,
}

pub(super) struct Downstream {
    /// Writes the reply in the client's protocol, into `outbox`.
    pub(super) writer: Box<dyn ReplyWriter>,
    pub(super) outbox: Outbox,
    pub(super) client: ClientKind,
    /// A later request may name this response as its `previous_response_id`.
    pub(super) may_be_continued: bool,
    /// What the ledger must hold before the client gets the outbox.
    pub(super) ledger_write: LedgerWrite,
    /// What goes before the answer to the current send.
    pub(super) notice: Option<Notice>,
    /// Headers of the upstream's reply that the client is to see, until they can be passed on.
    upstream_headers: HeaderMap,
    /// The HTTP status and headers have gone out. A WebSocket has none to send, so there this starts as true.
    is_head_sent: bool,
    /// An error that takes the place of the whole HTTP reply.
    error_response: Option<ErrorResponse>,
    is_committed: bool,
    /// What was written before the current round of sends. See [`super::search`].
    earlier_rounds: Vec<WrittenItem>,
    is_last_output_taken: bool,
    last_write_at: Timestamp,
    /// The driver is writing the output that it took at `last_write_at`.
    is_writing: bool,
}

impl Downstream {
    pub(super) fn new(request: &TurnRequest, format: ReplyFormat, now: Timestamp) -> Self {
        Self {
            writer: new_writer(request, now),
            outbox: Outbox::new(format),
            client: request.client.kind,
            may_be_continued: format == ReplyFormat::Socket || request.asks_to_be_stored(),
            ledger_write: LedgerWrite::default(),
            notice: None,
            upstream_headers: HeaderMap::new(),
            is_head_sent: format == ReplyFormat::Socket,
            error_response: None,
            is_committed: false,
            earlier_rounds: Vec::new(),
            is_last_output_taken: false,
            last_write_at: now,
            is_writing: false,
        }
    }

    pub(super) fn format(&self) -> ReplyFormat {
        self.outbox.format()
    }

    /// Whether the client has received any of the answer, or is about to.
    pub(super) fn is_committed(&self) -> bool {
        self.is_committed
    }

    /// Runs `write`, which hands part of the answer to the writer. If that yields bytes for the client, the turn is
    /// committed. It yields none while the writer is only collecting, as for a reply that is not streamed.
    pub(super) fn write_answer<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let length_before = self.outbox.len();
        let result = write(self);
        self.is_committed |= self.outbox.len() > length_before;
        result
    }

    /// Writes the notice as a message of its own, unless that has been done. Returns whether it wrote anything.
    pub(super) fn write_notice(&mut self) -> bool {
        let Some(mut notice) = self.notice.take() else { return false };
        self.ledger_write.facts.append(&mut notice.entries);
        let Some(text) = notice.text() else { return false };
        self.writer.text(&id::mint("msg_"), &text, &mut self.outbox);
        self.writer.close(&text, &mut self.outbox);
        true
    }

    /// Allows another send, although the client has received the reasoning of a reply that had nothing else.
    pub(super) fn reopen_after_reasoning(&mut self) {
        self.is_committed = false;
    }

    /// Ends a round that wrote these `items`. The next one has a commit point of its own.
    pub(super) fn begin_round(&mut self, items: Vec<WrittenItem>) {
        self.is_committed = false;
        self.earlier_rounds.extend(items);
    }

    pub(super) fn relay(&mut self, event: &RelayedEvent) {
        self.writer.relay(event, &mut self.outbox);
    }

    /// Forgets what an earlier send left, none of which the client has received.
    pub(super) fn reset_for_resend(&mut self, request: &TurnRequest, now: Timestamp) {
        self.upstream_headers.clear();
        if self.format() == ReplyFormat::Json {
            // The writer may have collected half an answer.
            self.writer = new_writer(request, now);
            self.rewrite_earlier_rounds();
        }
    }

    fn rewrite_earlier_rounds(&mut self) {
        let Self { writer, outbox, earlier_rounds, .. } = self;
        for item in earlier_rounds.iter() {
            match item {
                WrittenItem::Reasoning(text) => {
                    writer.reasoning(text, outbox);
                    writer.close(text, outbox);
                }
                WrittenItem::Message { id, text } => {
                    writer.text(id, text, outbox);
                    writer.close(text, outbox);
                }
                WrittenItem::Search { id, query, result } => {
                    writer.search_started(id, query, outbox);
                    writer.search_ended(id, query, result, outbox);
                }
                WrittenItem::Call => {}
            }
        }
    }

    pub(super) fn set_upstream_headers(&mut self, headers: HeaderMap) {
        self.upstream_headers = headers;
    }

    /// If it is too late to pass the upstream's headers on as HTTP headers, passes them on as events.
    pub(super) fn pass_on_late_headers(&mut self) {
        if self.is_head_sent && !self.upstream_headers.is_empty() {
            let headers = std::mem::take(&mut self.upstream_headers);
            self.writer.late_headers(&headers, &mut self.outbox);
        }
    }

    pub(super) fn keep_alive_at(&self) -> Timestamp {
        self.last_write_at + KEEP_ALIVE_INTERVAL
    }

    pub(super) fn keep_alive(&mut self, now: Timestamp) {
        self.last_write_at = now;
        self.writer.keep_alive(&mut self.outbox);
    }

    /// Writes the terminal event of a reply that did not fail.
    pub(super) fn finish(&mut self, stop: StopReason, usage: Option<&Usage>) {
        self.writer.finish(stop, usage, &mut self.outbox);
    }

    /// Writes the terminal event of a failed reply, or an HTTP error in its place if nothing has gone out yet.
    pub(super) fn fail(&mut self, error: &ClientError) {
        self.pass_on_late_headers();
        let can_set_status = !self.is_head_sent && self.outbox.is_empty();
        self.error_response = self.writer.fail(error, can_set_status, &mut self.outbox);
    }

    /// The entries that wait for the ledger, labelled with where they came from.
    pub(super) fn take_ledger_write(&mut self, client: &Client, provider: &str) -> Option<LedgerWrite> {
        if self.ledger_write.is_empty() {
            return None;
        }
        let mut write = std::mem::take(&mut self.ledger_write);
        client.thread.as_ref().map_or("", ThreadId::id).clone_into(&mut write.thread);
        provider.clone_into(&mut write.provider);
        Some(write)
    }

    /// What waits for the client. A turn that has ended yields exactly one output with `is_last`, even an empty one.
    pub(super) fn take_output(
        &mut self,
        is_last: bool,
        environment: &TurnEnvironment,
        now: Timestamp,
    ) -> Option<Output> {
        if self.is_last_output_taken || (self.outbox.is_empty() && !is_last) {
            return None;
        }
        self.is_last_output_taken = is_last;
        self.last_write_at = now;
        self.is_writing = true;
        let headers = if self.is_head_sent { HeaderMap::new() } else { std::mem::take(&mut self.upstream_headers) };
        self.is_head_sent = true;
        let frames = self.outbox.drain().map(|frame| counted(frame, environment)).collect();
        Some(Output { format: self.format(), headers, error: self.error_response.take(), frames, is_last })
    }

    /// Notes that the driver is back from a write, and returns how long that took. Returns `None` if it made none.
    pub(super) fn finish_write(&mut self, now: Timestamp) -> Option<Duration> {
        if !self.is_writing {
            return None;
        }
        self.is_writing = false;
        Some(until(now, self.last_write_at))
    }

    /// The id and the items of a response that the next request may continue.
    pub(super) fn take_continuable_output(&mut self) -> Option<(String, Vec<Item>)> {
        if self.may_be_continued { self.writer.take_transcript() } else { None }
    }
}

fn new_writer(request: &TurnRequest, now: Timestamp) -> Box<dyn ReplyWriter> {
    if request.purpose.is_sidecar() {
        return Box::<SideReply>::default();
    }
    request.parsed.protocol.reply_writer(&request.parsed, request.client.kind, now)
}

/// Makes a large frame count against the memory limit for as long as it is held.
fn counted(frame: Bytes, environment: &TurnEnvironment) -> Bytes {
    if frame.len() <= SMALL_OUTPUT_BYTES {
        return frame;
    }
    let mut permit = environment.memory.permit(environment.config.max_in_flight_bytes);
    permit.force_to(frame.len());
    permit.attach_to(frame)
}
