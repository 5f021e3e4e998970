//! What is remembered of a response, for a request that continues it.
//!
//! Over a WebSocket, Codex sends only the new items, and names the previous response. ferrodex needs the whole history
//! to route each request by its own model, so it keeps a transcript and puts that in front of the new items.
//! OpenAI's SDKs do the same over HTTP.

use bytes::Bytes;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::{Document, Raw};
use ferrodex_wire::model::request::{Item, ItemSource, Request};
use ferrodex_wire::protocols::responses;

use super::TurnEnvironment;
use super::peer::Peer;
use crate::issuer::Issuer;
use crate::memory::Permit;

/// An item takes far more memory than its JSON, so a transcript with more of them is not saved.
const MAX_SAVED_ITEMS: usize = 100_000;

/// The history and output of one response. If it is lost, the client sends the whole history again.
#[derive(Default)]
pub struct Transcript {
    response_id: Option<String>,
    items: Vec<Item>,
    upstream_history: Option<UpstreamHistory>,
    /// The bytes that `items` keep in memory.
    size: usize,
    /// Counts the items that models wrote, and those that were copied. The others are slices of messages that have permits of their own.
    output_permit: Option<Permit>,
}

/// A fingerprint of a history as an upstream's WebSocket holds it.
///
/// A send may leave out the items that the upstream already has only if it would have written them the same way, to
/// the same account and model.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct UpstreamHistory {
    issuer: Issuer,
    model: String,
    /// A hash of the changes that ferrodex made to the client's items.
    edits: [u8; 32],
}

impl UpstreamHistory {
    /// The fingerprint of the client's first `item_count` items, when they go to `peer` as `items`.
    pub(super) fn of(peer: &Peer, items: &[Item], item_count: usize) -> Self {
        Self {
            issuer: peer.issuer,
            model: peer.model().to_owned(),
            edits: responses::edit_fingerprint(items, item_count),
        }
    }
}

impl Transcript {
    /// The bytes that it keeps in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The id of its response, and its items as a JSON list that shares no memory with any request. Returns `None` if
    /// it is empty.
    pub fn into_saved(self) -> Option<(String, Vec<u8>)> {
        let response_id = self.response_id.filter(|_| self.items.len() <= MAX_SAVED_ITEMS)?;
        let items = Raw::written(|writer| {
            writer.array(|writer| self.items.iter().for_each(|item| responses::write_item(item, writer)));
        });
        Some((response_id, items.as_bytes().to_vec()))
    }

    /// Undoes [`Self::into_saved`].
    pub fn from_saved(response_id: String, saved: Bytes) -> Self {
        let size = saved.len();
        let Ok(document) = Document::parse_to_depth(saved, usize::MAX) else { return Self::default() };
        let items = document.root().elements().enumerate().map(|(position, item)| responses::read_item(item, position));
        Self { response_id: Some(response_id), items: items.collect(), size, ..Self::default() }
    }

    /// The items that go before those of `request`.
    pub(super) fn continued_by(&self, request: &Request) -> &[Item] {
        if request.previous_response_id.is_some() { &self.items } else { &[] }
    }

    pub(super) fn upstream_history(&self) -> Option<UpstreamHistory> {
        self.upstream_history.clone()
    }

    /// Moves the remembered items in front of those of a request that continues them, and returns what remains of the
    /// transcript. A request that continues nothing gets an empty one.
    pub(super) fn resume(mut self, request: &mut Request) -> Result<Self, Failure> {
        if request.previous_response_id.is_none() {
            return Ok(Self::default());
        }
        if request.previous_response_id != self.response_id {
            let message =
                "ferrodex does not have the response that `previous_response_id` names; send the whole history";
            return Err(Failure::new(FailureKind::UnknownContinuation, message));
        }
        request.prepend_history(std::mem::take(&mut self.items));
        Ok(self)
    }

    /// The transcript after `request`, which resumed this one, has been answered with `output`. It is empty if it
    /// would be over `maxTranscriptBytes`, or does not fit under the memory limit.
    pub(super) fn extend(
        self,
        request: &mut Request,
        response_id: String,
        output: Vec<Item>,
        upstream_history: Option<UpstreamHistory>,
        environment: &TurnEnvironment,
    ) -> Self {
        let TurnEnvironment { config, memory, .. } = environment;
        let copied_size = copy_new_items(request);
        let own_size = output.iter().map(Item::size).sum::<usize>() + copied_size.unwrap_or(0);
        let size = self.size + own_size + if copied_size.is_some() { 0 } else { request.body.len() };
        if size > config.max_transcript_bytes {
            return Self::default();
        }
        let mut permit = self.output_permit.unwrap_or_else(|| memory.permit(config.max_in_flight_bytes));
        if permit.grow_to(permit.bytes() + own_size).is_err() {
            return Self::default();
        }
        let mut items = std::mem::take(&mut request.items);
        items.extend(output);
        Self { response_id: Some(response_id), items, upstream_history, size, output_permit: Some(permit) }
    }
}

/// An item keeps its whole message in memory, and most of a continuation is the same tools and instructions again. If
/// so, this replaces its new items with copies, and returns their size.
fn copy_new_items(request: &mut Request) -> Option<usize> {
    let new_items = request.items.get_mut(request.continued..)?;
    let size: usize = new_items.iter().map(Item::size).sum();
    if size > request.body.len() / 2 {
        return None;
    }
    for item in new_items {
        let ItemSource::Intact(raw) = &item.source else { return None };
        *item = responses::read_item(raw.detached().reopen().root(), item.position);
    }
    Some(size)
}
