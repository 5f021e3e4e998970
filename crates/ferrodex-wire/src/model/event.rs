//! What an upstream's reply means, whatever its protocol and transport.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::json::Text;
use crate::model::request::Item;
use crate::model::signature::ReasoningSignature;

/// Lifecycle events and padding yield no event, so every variant but `Usage`, `Failure` and a held `Relayed` is output.
#[derive(Debug, Clone)]
pub enum Event {
    /// More reasoning text; never empty.
    Reasoning(Text),
    /// Ends a block of reasoning, which may have had no text, and says how it returns. Without this, reasoning is
    /// shown to the user and never sent back.
    ReasoningEnd(ReasoningSignature),
    /// More of the answer; never empty.
    Text(Text),
    /// Belongs to the message being written, or else to the next message or call.
    Signature(ReasoningSignature),
    /// Output has begun that is not ready to pass on, such as the first piece of a call.
    Progress,
    Call(ModelCall),
    /// The totals so far; the last one counts.
    Usage(Usage),
    /// The reply is whole. Nothing follows it.
    Finish(StopReason),
    /// Nothing follows it.
    Failure(Box<Failure>),
    /// An event in the client's own protocol, to be passed on as it is.
    Relayed(RelayedEvent),
}

impl Event {
    /// Whether it is no part of the answer: lifecycle, metadata or padding.
    pub fn is_metadata(&self) -> bool {
        matches!(self, Self::Relayed(RelayedEvent { kind: RelayedKind::Metadata, .. }))
    }
}

impl From<Failure> for Event {
    fn from(failure: Failure) -> Self {
        Self::Failure(Box::new(failure))
    }
}

/// A whole call, as the model made it.
#[derive(Debug, Clone)]
pub struct ModelCall {
    /// The function's wire name.
    pub name: String,
    /// JSON source, possibly empty or invalid.
    pub arguments: Text,
    pub signature: Option<ReasoningSignature>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    /// The model answered, or called tools.
    Done,
    /// The output cap cut it off.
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
    /// In US dollars, if the provider says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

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
    /// Lifecycle, metadata, rate limits or padding.
    Metadata,
    Output,
    /// Output that the client will keep and send back.
    Item(Box<Item>),
    /// The terminal event, with the id by which the response can be continued.
    End {
        stop: StopReason,
        id: Option<String>,
    },
}

/// Turns the payloads of one upstream reply into events. How they were framed is not its concern.
pub trait Decoder: Send {
    /// Takes one SSE `data` payload or socket message, or the whole body of a reply that was not a stream.
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>);

    /// Called if the stream ends before a terminal event; `clean` unless it broke or stalled. Pushes `Finish` only
    /// if the answer is known to be whole. The caller treats anything less as a cut.
    fn end(&mut self, clean: bool, events: &mut Vec<Event>);

    /// Whether the answer is whole and only trailers such as usage may follow, which are not worth a long wait.
    fn is_answered(&self) -> bool {
        false
    }

    /// The bytes that it has taken and not yet given out, such as the arguments of a call.
    fn held(&self) -> usize {
        0
    }
}
