//! Replaces the ordinary items and parts that a destination has rejected before with notes.
//!
//! Such an item has no opaque value to identify it, so its mark holds a hash of its content. All these marks for one
//! thread and model share one ledger key, so a turn needs one lookup and, in the usual case of no mark, no hashing.
//! The hashes are stored, so their inputs must never change.

use std::collections::HashSet;

use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, Part, Request, Role};

use super::filter::FilteredHistory;
use super::ledger::{LedgerView, MarkScope};
use super::rule::Destination;
use crate::digest::Digest;
use crate::history::pairs;
use crate::notes;
use crate::notes::losses::Losses;

/// Returns the ledger key of the marks on ordinary items and parts for one thread and model.
pub(crate) fn marks_key(thread: &str, model: &str) -> Digest {
    Digest::derive("items", [thread.as_bytes(), model.as_bytes()])
}

/// Returns the content hashes of the items and parts that `destination` has refused.
pub(super) fn refused_hashes(ledger: &LedgerView, destination: &Destination<'_>) -> HashSet<Digest> {
    let facts = ledger.facts(&marks_key(destination.thread, &destination.profile.model));
    let hashes = destination.active_mark_scopes(facts).filter_map(|scope| match scope {
        MarkScope::Content(hash) => Some(*hash),
        MarkScope::Everywhere | MarkScope::Thread(_) => None,
    });
    hashes.collect()
}

/// Replaces each item and part of `filtered` that `destination` has refused with a note.
///
/// A call and its outputs are valid only together, so if one of them was refused, they are all replaced.
pub(super) fn replace_with_notes(
    request: &Request,
    ledger: &LedgerView,
    destination: &Destination<'_>,
    filtered: &mut FilteredHistory,
) {
    let refused = refused_hashes(ledger, destination);
    if refused.is_empty() {
        return;
    }
    // A group is identified by the position of its call. Any other item is a group by itself.
    let call_positions = pairs::calls_of_outputs(&request.items);
    let group_of = |position: usize| call_positions.get(position).copied().flatten().unwrap_or(position);
    let mut refused_groups = HashSet::new();
    for item in &request.items {
        if item_hash(item).is_some_and(|hash| refused.contains(&hash)) {
            refused_groups.insert(group_of(item.position));
        }
    }

    let question_start = question_start(&request.items);
    let items = std::mem::take(&mut filtered.items);
    for mut item in items {
        replace_refused_parts(&mut item, &refused, question_start, &mut filtered.losses);
        if refused_groups.contains(&group_of(item.position)) {
            filtered.losses.add("refused item sent as a note");
            filtered.items.extend(notes::replacement_for(&item));
        } else {
            filtered.items.push(item);
        }
    }
    filtered.sent_values.retain(|sent| !refused_groups.contains(&group_of(sent.position.item)));
}

/// The position from which the user's messages are their newest: the last one, and those directly before it.
pub(crate) fn question_start(items: &[Item]) -> usize {
    let is_users = |item: &Item| matches!(item.kind, ItemKind::Message { role: Role::User, .. });
    let Some(last) = items.iter().rposition(is_users) else { return items.len() };
    items[..last].iter().rposition(|item| item.kind.is_model_output()).map_or(0, |output| output + 1)
}

/// Whether `part` is text of the user's newest message. That is never replaced, because the model would then answer a
/// question that it has not seen.
pub(super) fn is_question(item: &Item, part: &Part, question_start: usize) -> bool {
    item.position >= question_start
        && matches!(item.kind, ItemKind::Message { role: Role::User, .. })
        && matches!(part.content, Content::Text(_))
}

fn replace_refused_parts(item: &mut Item, refused: &HashSet<Digest>, question_start: usize, losses: &mut Losses) {
    let is_refused = |part: &Part| !is_question(item, part, question_start) && refused.contains(&part_hash(part));
    let are_refused: Vec<bool> = item.kind.parts().iter().map(is_refused).collect();
    // An item that is edited cannot be sent byte for byte, so it is checked first.
    if !are_refused.contains(&true) {
        return;
    }
    let Some(parts) = item.edit().parts_mut() else { return };
    for (part, is_refused) in parts.iter_mut().zip(are_refused) {
        if is_refused {
            losses.add("refused part sent as a note");
            *part = Part::text(notes::PART_REFUSED, part.position);
        }
    }
}

/// Hashes the content of a part.
pub(super) fn part_hash(part: &Part) -> Digest {
    match &part.content {
        Content::Text(text) | Content::Opaque(text) => Digest::derive("text", [&*text.decoded_bytes()]),
        Content::Media(media) => Digest::derive("media", [&Raw::of(&media.location).as_bytes()[..]]),
        Content::Other(kind) => Digest::derive("part", [kind.as_bytes()]),
    }
}

/// Hashes the content of an item. Returns `None` for an item that is never replaced as a whole, such as a message.
pub(super) fn item_hash(item: &Item) -> Option<Digest> {
    let id = item.id.clone().unwrap_or_default();
    let hash = match &item.kind {
        ItemKind::Call(call) => hash_texts("call", &[&call.call_id, &call.tool.name, &call.input]),
        ItemKind::Output(output) => hash_parts_and_id("output", &output.parts, &output.call_id),
        ItemKind::AgentMessage(parts) => hash_parts_and_id("agent message", parts, &id),
        ItemKind::Reasoning(reasoning) => hash_texts("reasoning", &[&id, &Text::join(&reasoning.summary, "")]),
        ItemKind::Effort(effort) => Digest::derive("effort", [effort.as_bytes()]),
        ItemKind::Other { kind, readable } => {
            hash_texts("other", &[&Text::from(kind.as_str()), &id, &readable.clone().unwrap_or_default()])
        }
        ItemKind::Message { .. }
        | ItemKind::Tools(_)
        | ItemKind::Compaction(_)
        | ItemKind::CompactionTrigger
        | ItemKind::Signature(_) => return None,
    };
    Some(hash)
}

fn hash_texts(purpose: &str, texts: &[&Text]) -> Digest {
    let decoded: Vec<_> = texts.iter().map(|text| text.decoded_bytes()).collect();
    Digest::derive(purpose, decoded.iter().map(|text| &**text))
}

fn hash_parts_and_id(purpose: &str, parts: &[Part], id: &Text) -> Digest {
    let part_hashes: Vec<Digest> = parts.iter().map(part_hash).collect();
    Digest::derive(purpose, part_hashes.iter().map(|hash| &hash.0[..]).chain([&*id.decoded_bytes()]))
}
