//! The events of an upstream's reply, in the same form for every protocol and transport.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::json::Text;
use crate::model::request::Item;
use crate::model::search::Source;
use crate::model::signature::ReasoningSignature;

/// One step of an upstream's reply. Every variant counts as output, except `Usage`, `Failure`, and a `Relayed` event
/// that only opens the response or carries metadata.
#[derive(Debug, Clone)]
pub enum Event {
    /// More reasoning text. It is never empty.
    Reasoning(Text),
    /// Ends a block of reasoning, which may have had no text, and says how to send it back to the model. Reasoning that
    /// does not end with this event is shown to the user but never sent back.
    ReasoningEnd(ReasoningSignature),
    /// More text of the answer. It is never empty.
    Text(Text),
    /// A signature for the message that is being written or, if there is none, for the next message or call.
    Signature(ReasoningSignature),
    /// The model has begun output that cannot be passed on yet, such as the first piece of a call.
    Progress,
    Call(ModelCall),
    /// A page that the provider's own search has found.
    Source(Box<Source>),
    /// The token counts so far. Each such event replaces the previous one.
    Usage(Usage),
    /// The reply is complete. No event follows.
    Finish(StopReason),
    /// The reply failed. No event follows.
    Failure(Box<Failure>),
    /// An event in the client's own protocol, to be passed on as it is.
    Relayed(RelayedEvent),
}

impl Event {
    /// Whether this is a relayed event that is not part of the answer, such as a status update or a keep-alive.
    pub fn is_metadata(&self) -> bool {
        matches!(self, Self::Relayed(RelayedEvent { kind: RelayedKind::Metadata, .. }))
    }
}

impl From<Failure> for Event {
    fn from(failure: Failure) -> Self {
        Self::Failure(Box::new(failure))
    }
}

/// A complete call, as the model made it.
#[derive(Debug, Clone)]
pub struct ModelCall {
    /// The name under which the function was declared to the upstream.
    pub name: String,
    /// The arguments as JSON source, which may be empty or invalid.
    pub arguments: Text,
    pub signature: Option<ReasoningSignature>,
}

/// Why the model stopped writing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    /// The model answered, or called tools.
    Done,
    /// The answer reached the output limit.
    Length,
    /// A safety filter cut it off.
    Filtered,
    /// The client asked for it to stop.
    Interrupted,
}

/// Token counts. `input` includes both cache counts, and `output` includes `reasoning`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    /// The cost in US dollars, if the provider reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The part of `cache_write` that is kept for an hour, which costs more.
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write_1h: u64,
    /// Billed tokens that the other counts leave out, such as an advisor's or those of a compaction on the server.
    #[serde(skip_serializing_if = "is_zero")]
    pub side_input: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub side_output: u64,
    /// The tier that served the request, if the provider says.
    #[serde(skip)]
    pub tier: Option<ServiceTier>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServiceTier {
    Standard,
    Priority,
    Flex,
}

/// An event of a spliced reply, which goes to the client as the upstream wrote it.
#[derive(Debug, Clone)]
pub struct RelayedEvent {
    /// The event's type, for the SSE `event:` line; empty if the protocol has none.
    pub name: Text,
    pub data: Bytes,
    pub kind: RelayedKind,
}

/// What the proxy must know about an event that it passes on.
#[derive(Debug, Clone)]
pub enum RelayedKind {
    /// Opens the response. The client must see only one, however many sends there were.
    Start,
    /// A status update, metadata, rate limits or a keep-alive.
    Metadata,
    /// Any other output. `text_bytes` is the length of the text, reasoning or arguments that it adds to the answer.
    /// `is_answer` says that it is a piece of a message or of a call, and not of reasoning.
    Output { text_bytes: usize, is_answer: bool },
    /// Output that the client will keep and send back.
    Item(Box<Item>),
    /// The terminal event, with the id by which the response can be continued.
    End { stop: StopReason, id: Option<String> },
}

/// Turns the payloads of one upstream reply into events. It does not depend on how the payloads were framed.
pub trait Decoder: Send {
    /// Takes one SSE `data` payload or socket message, or the whole body of a reply that was not a stream.
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>);

    /// Call this if the stream ends before a terminal event. `clean` is false if the stream broke or stalled. The
    /// decoder pushes `Finish` only if it knows that the answer is complete; otherwise the caller treats the reply as
    /// cut off.
    fn end(&mut self, clean: bool, events: &mut Vec<Event>);

    /// Whether the answer is complete. Only trailing data such as usage can follow, which is not worth a long wait.
    fn is_answered(&self) -> bool {
        false
    }

    /// Whether the provider says that a stop sequence ended the answer, which can happen before its first word.
    fn met_stop_sequence(&self) -> bool {
        false
    }

    /// The number of bytes that the decoder has buffered and not yet emitted, such as the arguments of a call.
    fn held(&self) -> usize {
        0
    }
}
