//! The interface for writing a reply to a client: the [`ReplyWriter`] that each protocol implements, and the [`Outbox`]
//! that it writes to.

mod error;
mod outbox;

use http::HeaderMap;

use crate::json::Text;
use crate::model::event::{RelayedEvent, StopReason, Usage};
use crate::model::request::{Call, Item};
use crate::model::search::{SearchResult, Source};
pub use error::{ClientError, ErrorResponse};
pub use outbox::{Outbox, ReplyFormat};

/// What a safety check says of one tool call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    /// The call must not run, for this reason.
    Blocked(String),
    /// The check failed. The client does not run such a call unless its own rules allow it.
    Unavailable,
    /// The call is too long to be checked whole.
    TooLong,
}

/// Writes one reply in a client's protocol. The protocol's opening events are written automatically before the first
/// output.
///
/// A translated reply is written with the methods for reasoning, text, calls and compaction. [`Self::close`] must
/// follow each run of reasoning or text, so that only one item is open at a time. A spliced reply is written with
/// [`Self::relay`]. Either kind must be ended exactly once.
pub trait ReplyWriter: Send {
    /// Adds a piece of reasoning text.
    fn reasoning(&mut self, delta: &Text, outbox: &mut Outbox);

    /// Adds a piece of a message's text. `id` is the id of the message, and is the same for all its pieces.
    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox);

    /// Ends the open reasoning item or message, whose complete text is `full_text`.
    fn close(&mut self, full_text: &Text, outbox: &mut Outbox);

    /// Adds a complete tool call.
    fn call(&mut self, call: &Call, outbox: &mut Outbox);

    /// Shows that ferrodex has begun a search for the model. [`Self::search_ended`] must follow before any other item.
    /// A Chat client cannot declare the hosted tool, so its writer implements neither.
    fn search_started(&mut self, _id: &Text, _query: &Text, _outbox: &mut Outbox) {}

    fn search_ended(&mut self, _id: &Text, _query: &Text, _result: &SearchResult, _outbox: &mut Outbox) {}

    /// Keeps a source, for the messages that are closed from now on.
    fn cite(&mut self, _source: &Source) {}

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

    /// Keeps the verdict on each call, by the call's id, for [`Self::finish`]. Only Messages clients ask for these.
    fn safety_verdicts(&mut self, _verdicts: &[(Text, Verdict)]) {}

    /// Adds an event that has no content, and resets the client's idle timer.
    fn keep_alive(&mut self, outbox: &mut Outbox);

    /// Ends a translated reply that did not fail.
    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox);

    /// Ends the reply with a failure. `may_refuse` says that no HTTP headers have been sent yet, so the writer may
    /// return an error response in place of writing events. With [`ReplyFormat::Json`] it must do so.
    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse>;

    /// After the reply has ended, returns the id and the items from which a later request can continue.
    fn take_transcript(&mut self) -> Option<(String, Vec<Item>)> {
        None
    }
}
