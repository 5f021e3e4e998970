//! Turns what an upstream returns into ledger entries, so that later turns know where each opaque value came from.

use std::sync::Arc;

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Call, Content, Item, ItemKind, Request};

use super::filter::SentValue;
use super::ledger::{Fact, LedgerEntry, LedgerWrite, Slot, StoredReasoning};
use super::rule::Trust;
use super::slots::ArgumentSlots;
use super::stored_reasoning;
use crate::digest::Digest;
use crate::issuer::Issuer;

/// Records that `issuer` issued the opaque values of `item`, which it returned in the client's own protocol.
pub(crate) fn record_issued(item: &Item, request: &Request, issuer: Issuer, write: &mut LedgerWrite) {
    let mut record = |slot, value: &Text| {
        write.facts.push(LedgerEntry { key: Digest::of_text(value), slot, fact: Fact::Issued(issuer) });
    };
    match &item.kind {
        ItemKind::Reasoning(reasoning) => {
            if let Some(blob) = &reasoning.blob {
                record(Slot::Reasoning, blob);
            }
        }
        ItemKind::Compaction(blob) => record(Slot::Compaction, blob),
        ItemKind::Call(call) if !call.marked_plain => {
            for argument in ArgumentSlots::of(request).declared(call).unwrap_or_default() {
                record(Slot::Argument, &argument.value);
            }
        }
        // The reply to `/responses/compact` repeats messages of the request. That does not show who issued their parts.
        _ if request.compact_route => {}
        kind => {
            for part in kind.parts() {
                if let Content::Opaque(value) = &part.content {
                    record(Slot::Part, value);
                }
            }
        }
    }
}

/// Records that a routed model wrote the arguments of `call` that are slots, so they are text.
///
/// Returns whether the call has any such argument. If it has, the caller must mark the call as plain, or Codex would
/// take the argument for ciphertext.
pub(crate) fn record_written(call: &Call, request: &Request, write: &mut LedgerWrite) -> bool {
    let arguments = ArgumentSlots::of(request).declared_or_inferred(call);
    for argument in &arguments {
        let key = Digest::of_text(&argument.value);
        write.facts.push(LedgerEntry { key, slot: Slot::Argument, fact: Fact::Written });
    }
    !arguments.is_empty()
}

/// Records the reasoning signatures that came with the message or call that has this minted id, if there were any.
pub(crate) fn record_reasoning(id: &Text, reasoning: StoredReasoning, write: &mut LedgerWrite) {
    if !reasoning.blocks.is_empty() || !reasoning.message_blocks.is_empty() || reasoning.signature.is_some() {
        write.reasoning.push((stored_reasoning::key_of_id(id), Arc::new(reasoning)));
    }
}

/// The opaque values that one send has put on trial. A stream holds these until it ends, so they are kept small.
#[derive(Default)]
pub(crate) struct ValuesOnTrial(Box<[(Digest, Slot)]>);

impl ValuesOnTrial {
    pub(crate) fn among(sent_values: &[SentValue]) -> Self {
        let on_trial = sent_values.iter().filter(|sent| {
            matches!(sent.trust, Trust::OnTrial | Trust::OtherAccount)
                && matches!(sent.slot, Slot::Part | Slot::Reasoning | Slot::Compaction)
        });
        Self(on_trial.map(|sent| (sent.key, sent.slot)).collect())
    }

    /// Records that `issuer` has completed the turn. Each value is proven from then on.
    pub(crate) fn record_accepted(self, issuer: Issuer, write: &mut LedgerWrite) {
        let entry = |(key, slot)| LedgerEntry { key, slot, fact: Fact::Accepted(issuer) };
        write.facts.extend(self.0.into_iter().map(entry));
    }
}
