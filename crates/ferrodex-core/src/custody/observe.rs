//! What a reply shows about the origin of values.

use std::sync::Arc;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Call, Content, Item, ItemKind, Request};

use super::filter::SentValue;
use super::ledger::{Digest, Fact, Issuer, LedgerEntry, LedgerWrite, Slot, StoredReasoning};
use super::rule::Trust;
use super::slots::{self, Parameters};

/// An item that an upstream sent in the client's own protocol.
pub(crate) fn issued(item: &Item, request: &Request, issuer: Issuer, entries: &mut LedgerWrite) {
    let mut add = |slot, value: &Text| {
        entries.facts.push(LedgerEntry { key: Digest::of_text(value), slot, fact: Fact::Issued(issuer) })
    };
    match &item.kind {
        ItemKind::Reasoning(reasoning) => reasoning.blob.iter().for_each(|blob| add(Slot::Reasoning, blob)),
        ItemKind::Compaction(blob) => add(Slot::Compaction, blob),
        ItemKind::Call(call) if !call.marked_plain => {
            Parameters::of(request).declared(call).iter().flatten().for_each(|(_, value)| add(Slot::Argument, value));
        }
        // The backend repeats a compaction's kept messages, and does not vouch for them by that.
        _ if request.compact_route => {}
        kind => kind.parts().iter().for_each(|part| {
            if let Content::Opaque(value) = &part.content {
                add(Slot::Part, value);
            }
        }),
    }
}

/// A call that a routed model made. Returns whether it has a slot, which Codex would take for ciphertext.
pub(crate) fn written(call: &Call, request: &Request, entries: &mut LedgerWrite) -> bool {
    let arguments = Parameters::of(request).arguments(call);
    let keys = arguments.iter().map(|(_, value)| Digest::of_text(value));
    entries.facts.extend(keys.map(|key| LedgerEntry { key, slot: Slot::Argument, fact: Fact::Written }));
    !arguments.is_empty()
}

/// What came with the message or call that has this minted id.
pub(crate) fn reasoning(id: &Text, trail: StoredReasoning, entries: &mut LedgerWrite) {
    if !trail.blocks.is_empty() || trail.signature.is_some() {
        entries.reasoning.push((slots::anchor_key(id), Arc::new(trail)));
    }
}

/// What it shows if a turn that had these values is completed.
pub(crate) fn accepted(held: &[SentValue], issuer: Issuer) -> Vec<LedgerEntry> {
    let on_trial = held.iter().filter(|held| {
        matches!(held.trust, Trust::OnTrial | Trust::OtherAccount)
            && matches!(held.slot, Slot::Part | Slot::Reasoning | Slot::Compaction)
    });
    on_trial.map(|held| LedgerEntry { key: held.key, slot: held.slot, fact: Fact::Accepted(issuer) }).collect()
}
