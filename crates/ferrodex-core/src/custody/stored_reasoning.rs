//! Gives a routed model back its own reasoning and signatures, which the store has kept in the client's place.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Item, ItemKind, ItemPosition, Reasoning, Role};
use ferrodex_wire::model::signature::ReasoningSignature;

use super::filter::{FilteredHistory, SentValue};
use super::ledger::{Digest, Fact, LedgerView, Slot};
use super::rule::{Destination, Verdict, decide};

/// Ties a seal to the text that it came with, without keeping the text.
pub(crate) fn fingerprint(text: &Text) -> i64 {
    Digest::derive("thought", [&*text.decoded_bytes()]).short()
}

/// Seals the reasoning at the end of `out.items`, which precedes the item at `spot`, and adds that item's signature.
pub(super) fn restore(
    anchor: Digest,
    spot: ItemPosition,
    knowledge: &LedgerView,
    to: &Destination<'_>,
    out: &mut FilteredHistory,
) {
    let Some(trail) = knowledge.reasoning.get(&anchor).filter(|trail| trail.issuer.endpoint == to.issuer.endpoint)
    else {
        return;
    };
    let facts = [knowledge.facts(&anchor), &[Fact::Issued(trail.issuer)]].concat();
    let standing = match decide(Slot::Signature, &Text::default(), &facts, to) {
        Verdict::Send(standing) if trail.model == to.profile.model => Some(standing),
        _ => None,
    };
    // Plain reasoning has nothing to check, so any model at its endpoint may read it until it is refused.
    let is_refused = to.refuses(&facts);
    let mut admit = |seal: &ReasoningSignature| match (&seal.value, standing) {
        (None, _) => !is_refused,
        (Some(_), None) => false,
        (Some(value), Some(standing)) => {
            let (value, item_id) = (Text::from(&**value), seal.id.as_deref().map(Text::from));
            out.sent_values.push(SentValue {
                key: anchor,
                slot: Slot::Signature,
                trust: standing,
                position: spot,
                value,
                item_id,
            });
            true
        }
    };

    let is_shown = |item: &&Item| match &item.kind {
        ItemKind::Reasoning(reasoning) => reasoning.seal.is_none() && reasoning.blob.is_none(),
        // A message with no id can anchor nothing, so the reasoning before it belongs to this trail.
        kind => item.id.is_none() && matches!(kind, ItemKind::Message { role: Role::Assistant, .. }),
    };
    let start = out.items.len() - out.items.iter().rev().take_while(is_shown).count();
    let mut shown: Vec<Item> = out.items.drain(start..).collect();
    for thought in &trail.blocks {
        let has_text = |item: &Item| match &item.kind {
            ItemKind::Reasoning(reasoning) => Some(fingerprint(&Text::join(&reasoning.summary, ""))) == thought.text,
            _ => false,
        };
        let item = match thought.text {
            None => Some(Item::made(ItemKind::Reasoning(Reasoning::default()), spot.item)),
            Some(_) => shown.iter().position(has_text).map(|at| shown.remove(at)),
        };
        if let Some(mut item) = item {
            if let ItemKind::Reasoning(reasoning) = item.edit() {
                reasoning.seal = Some(thought.signature.clone()).filter(&mut admit);
            }
            out.items.push(item);
        }
    }
    out.items.append(&mut shown);
    let signature = trail.signature.clone().filter(admit);
    out.items.extend(signature.map(|seal| Item::made(ItemKind::Signature(seal), spot.item)));
}
