//! What a reply shows about the origin of values.

use std::sync::Arc;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Call, Content, Item, ItemKind, Request};

use super::filter::Held;
use super::ledger::{Entries, Entry, Fact, Issuer, Key, Slot, Trail};
use super::rule::Standing;
use super::slots::{self, Parameters};

/// An item that an upstream sent in the client's own protocol.
pub(crate) fn issued(item: &Item, request: &Request, issuer: Issuer, entries: &mut Entries) {
    let mut add =
        |slot, value: &Text| entries.facts.push(Entry { key: Key::of_text(value), slot, fact: Fact::Issued(issuer) });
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
pub(crate) fn written(call: &Call, request: &Request, entries: &mut Entries) -> bool {
    let arguments = Parameters::of(request).arguments(call);
    let keys = arguments.iter().map(|(_, value)| Key::of_text(value));
    entries.facts.extend(keys.map(|key| Entry { key, slot: Slot::Argument, fact: Fact::Written }));
    !arguments.is_empty()
}

/// What came with the message or call that has this minted id.
pub(crate) fn trail(id: &Text, trail: Trail, entries: &mut Entries) {
    if !trail.thoughts.is_empty() || trail.signature.is_some() {
        entries.trails.push((slots::anchor_key(id), Arc::new(trail)));
    }
}

/// What it shows if a turn that had these values is completed.
pub(crate) fn accepted(held: &[Held], issuer: Issuer) -> Vec<Entry> {
    let on_trial = held.iter().filter(|held| {
        matches!(held.standing, Standing::OnTrial | Standing::OtherAccount)
            && matches!(held.slot, Slot::Part | Slot::Reasoning | Slot::Compaction)
    });
    on_trial.map(|held| Entry { key: held.key, slot: held.slot, fact: Fact::Accepted(issuer) }).collect()
}
