//! Returns a routed model's reasoning signatures to it in later turns.
//!
//! A client must not hold another provider's signatures, because it would replay them to OpenAI once ferrodex is gone.
//! So the client gets only the text of the reasoning. The store keeps the signatures, under the id that ferrodex
//! minted for the message or call that followed the reasoning. This module puts the two back together.
//!
//! Many clients do not send the text back, and a provider refuses a signature without it. For them the store also keeps
//! the text, encrypted under that same id.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Item, ItemKind, ItemPosition, Reasoning, Role};
use ferrodex_wire::model::signature::ReasoningSignature;
use ferrodex_wire::{ClientProtocol, id};

use super::filter::{FilteredHistory, SentValue};
use super::ledger::{Fact, LedgerView, ReasoningBlock, Slot};
use super::rule::{self, Destination, Disposition, Trust};
use super::sealed;
use crate::digest::Digest;

/// Longer reasoning is not stored, so it returns to its model only if the client replays it.
const MAX_SEALED_BYTES: usize = 1 << 20;

/// One block of reasoning as a model wrote it.
#[derive(Clone)]
pub(crate) struct WrittenReasoning {
    pub(crate) signature: ReasoningSignature,
    pub(crate) text: Option<Text>,
}

impl WrittenReasoning {
    /// The block to store. It holds the text if there is an id to seal that under.
    pub(crate) fn to_block(&self, seal_under: Option<&Text>) -> ReasoningBlock {
        let storable = self.text.as_ref().filter(|text| text.escaped().len() <= MAX_SEALED_BYTES);
        ReasoningBlock {
            signature: self.signature.clone(),
            text_fingerprint: self.text.as_ref().map(fingerprint),
            sealed_text: storable
                .zip(seal_under)
                .and_then(|(text, id)| sealed::seal(&text.decode(), &id.decoded_bytes())),
        }
    }
}

/// Hashes the text of a reasoning block, so that its signature can be matched to it without storing the text.
fn fingerprint(text: &Text) -> i64 {
    Digest::derive("thought", [&*text.decoded_bytes()]).short()
}

/// Returns the key of the reasoning that is stored for the message or call with this id.
pub(crate) fn key_of_id(id: &Text) -> Digest {
    Digest::derive("anchor", [&*id.decoded_bytes()])
}

/// Returns the key of the reasoning that is stored for `item`, if it is a message, call or search whose id ferrodex minted.
pub(super) fn key_of_item(item: &Item) -> Option<Digest> {
    minted_id(item).map(key_of_id)
}

fn minted_id(item: &Item) -> Option<&Text> {
    let id = match &item.kind {
        ItemKind::Message { role: Role::Assistant, .. } => item.id.as_ref()?,
        ItemKind::Call(call) => &call.call_id,
        _ => item.own_search_id()?,
    };
    id::looks_minted(id).then_some(id)
}

/// Restores what is stored under `key` for `output`, the message or call that the caller adds next.
///
/// The reasoning items at the end of `filtered.items` get their signatures back, and the signature of the message or
/// call itself is appended as an item. Nothing is restored for an endpoint other than the one that wrote it.
pub(super) fn restore(
    key: Digest,
    output: &Item,
    client: ClientProtocol,
    ledger: &LedgerView,
    destination: &Destination<'_>,
    filtered: &mut FilteredHistory,
) {
    let Some(stored) = ledger.reasoning.get(&key) else { return };
    if stored.issuer.endpoint != destination.issuer.endpoint || destination.withholds(key) {
        return;
    }
    let position = output.item_position();
    let facts = [ledger.facts(&key), &[Fact::Issued(stored.issuer)]].concat();
    let trust = match rule::decide(Slot::Signature, &Text::default(), &facts, destination) {
        Disposition::Send(trust) if stored.model == destination.profile.model => Some(trust),
        Disposition::Send(_) | Disposition::SendAsText | Disposition::OpenEnvelope | Disposition::Withhold => None,
    };
    let signatures = SignatureFilter { key, position, trust, is_refused: destination.has_refused(&facts) };

    // For a Responses client, reasoning before a message is stored with that message, and with a call only as a copy.
    let may_precede_message = client != ClientProtocol::Responses || !stored.message_blocks.is_empty();
    let candidate_count =
        filtered.items.iter().rev().take_while(|item| may_be_covered(item, may_precede_message)).count();
    let first_candidate = filtered.items.len() - candidate_count;
    let mut candidates: Vec<Item> = filtered.items.drain(first_candidate..).collect();
    let follows_known_message = filtered.items.last().is_some_and(|item| is_models_message(&item.kind));
    let message_blocks = if follows_known_message { &[][..] } else { &stored.message_blocks };
    for block in message_blocks.iter().chain(&stored.blocks) {
        let replayed = take_item_for(block, &mut candidates, position);
        let Some(mut item) = replayed.or_else(|| unsealed_item(block, output)) else { continue };
        if let ItemKind::Reasoning(reasoning) = item.edit() {
            reasoning.signature = signatures.admit(&block.signature, &mut filtered.sent_values);
        }
        filtered.items.push(item);
    }
    filtered.items.append(&mut candidates);

    if let Some(signature) = &stored.signature
        && let Some(signature) = signatures.admit(signature, &mut filtered.sent_values)
    {
        filtered.items.push(Item::made(ItemKind::Signature(signature), position.item));
    }
}

/// Whether `item` may be covered by the reasoning that is stored for a message or call after it.
fn may_be_covered(item: &Item, may_precede_message: bool) -> bool {
    match &item.kind {
        ItemKind::Reasoning(reasoning) => reasoning.signature.is_none() && reasoning.blob.is_none(),
        // A message that has an id of ours has had its own reasoning restored.
        kind => may_precede_message && is_models_message(kind) && minted_id(item).is_none(),
    }
}

fn is_models_message(kind: &ItemKind) -> bool {
    matches!(kind, ItemKind::Message { role: Role::Assistant, .. })
}

/// A reasoning item with the text that is stored in `block`, which belongs to `output`.
fn unsealed_item(block: &ReasoningBlock, output: &Item) -> Option<Item> {
    let text = sealed::open(block.sealed_text.as_ref()?, &minted_id(output)?.decoded_bytes())?;
    let reasoning = Reasoning { summary: vec![text.into()], ..Reasoning::default() };
    Some(Item::made(ItemKind::Reasoning(reasoning), output.position))
}

/// Removes from `candidates` the reasoning item that has the text of `block`, and returns it. The client never saw a
/// block that had no text, so that one gets a new item.
fn take_item_for(block: &ReasoningBlock, candidates: &mut Vec<Item>, position: ItemPosition) -> Option<Item> {
    let Some(wanted) = block.text_fingerprint else {
        return Some(Item::made(ItemKind::Reasoning(Reasoning::default()), position.item));
    };
    let index = candidates.iter().position(|item| match &item.kind {
        ItemKind::Reasoning(reasoning) => fingerprint(&Text::join(&reasoning.summary, "")) == wanted,
        _ => false,
    })?;
    Some(candidates.remove(index))
}

/// Decides which of the signatures that are stored for one message or call are sent.
struct SignatureFilter {
    key: Digest,
    position: ItemPosition,
    /// `None` if signed reasoning may not be sent, because the rule withholds it or another model wrote it.
    trust: Option<Trust>,
    /// The destination has rejected this reasoning before.
    is_refused: bool,
}

impl SignatureFilter {
    /// Returns a copy of `signature` if it may be sent, and adds its opaque value, if it has one, to `sent_values`.
    fn admit(&self, signature: &ReasoningSignature, sent_values: &mut Vec<SentValue>) -> Option<ReasoningSignature> {
        let Some(value) = &signature.value else {
            // Unsigned reasoning has nothing to verify, so any model at its endpoint may read it until it is refused.
            return (!self.is_refused).then(|| signature.clone());
        };
        let trust = self.trust?;
        sent_values.push(SentValue {
            key: self.key,
            slot: Slot::Signature,
            trust,
            position: self.position,
            value: Text::from(value.as_str()),
            item_id: signature.id.as_deref().map(Text::from),
        });
        Some(signature.clone())
    }
}
