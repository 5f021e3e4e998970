//! Repairs one line of a thread's file, without changing its length if that is possible.
//!
//! The length matters because Codex's index, and the first line of every fork, hold byte offsets into the file.

use bytes::Bytes;
use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use ferrodex_core::custody::repair::{Damage, HistoryRepairer};
use ferrodex_wire::json::{Document, Json, Raw};

/// The field in which Codex notes where an item came from. Items work without it, so it is dropped to make room.
const PROVENANCE_FIELD: &str = "internal_chat_message_metadata_passthrough";

/// Replaces `old`, which must be a slice of the text that is being edited, with `new`.
struct Replacement<'a> {
    old: &'a [u8],
    new: Vec<u8>,
}

/// Returns the repaired line, with the damage of each item that changed. Returns `None` if the line needs no repair or
/// is not JSON.
pub(super) fn repair_line(
    line: &Bytes,
    history: &mut HistoryRepairer,
    lookup: impl FnOnce(&LedgerQuery) -> LedgerView,
) -> Option<(Vec<u8>, Vec<Damage>)> {
    let document = Document::parse(line.clone()).ok()?;
    let record = document.root();
    // A compaction record holds a list of items that replaces the history so far. Any other record holds at most one.
    let is_compaction = record.get("type").is("compacted");
    if is_compaction {
        history.start_over();
    }
    let items = history_items(record);
    if items.is_empty() {
        return None;
    }

    // A compaction has one metadata entry for each item, so an item that becomes several needs its entry repeated.
    let mut metadata_entries = record.get("payload").get("replacement_history_metadata").elements();
    let mut replacements = Vec::new();
    let mut damages = Vec::new();
    for (item, repair) in items.iter().zip(history.repair_items(&items, lookup)) {
        let metadata = if is_compaction { metadata_entries.next() } else { None };
        let Some(repair) = repair else { continue };
        // A record that holds one item has room only for the last of the new items.
        let new_items = if is_compaction { &repair.items[..] } else { &repair.items[repair.items.len() - 1..] };
        let new_items: Vec<&[u8]> = new_items.iter().map(|item| &**item.as_bytes()).collect();
        replacements.push(Replacement { old: item.bytes(), new: new_items.join(&b',') });
        if let Some(metadata) = metadata {
            let repeated = vec![metadata.bytes(); new_items.len()];
            replacements.push(Replacement { old: metadata.bytes(), new: repeated.join(&b',') });
        }
        damages.push(repair.damage);
    }
    if damages.is_empty() {
        return None;
    }

    let ending = line_ending(line);
    let original_length = line.len() - ending.len();
    let mut repaired = shrink_to(original_length, apply_replacements(line.trim_ascii_end(), replacements));
    if repaired.len() < original_length {
        repaired.resize(original_length, b' ');
    }
    repaired.extend_from_slice(ending);
    Some((repaired, damages))
}

fn line_ending(line: &[u8]) -> &'static [u8] {
    match line {
        [.., b'\r', b'\n'] => b"\r\n",
        [.., b'\n'] => b"\n",
        _ => b"",
    }
}

/// The items of history that a record holds.
fn history_items(record: Json<'_>) -> Vec<Json<'_>> {
    let payload = record.get("payload");
    match record.get("type").str().as_deref() {
        Some("response_item") if payload.is_object() => vec![payload],
        Some("compacted") => payload.get("replacement_history").elements().collect(),
        _ => Vec::new(),
    }
}

/// Returns a copy of `text` with the replacements made. They must not overlap.
fn apply_replacements(text: &[u8], mut replacements: Vec<Replacement<'_>>) -> Vec<u8> {
    replacements.sort_by_key(|replacement| replacement.old.as_ptr());
    let mut result = Vec::with_capacity(text.len());
    let mut copied_until = 0;
    for Replacement { old, new } in replacements {
        let start = old.as_ptr().addr() - text.as_ptr().addr();
        result.extend_from_slice(&text[copied_until..start]);
        result.extend(new);
        copied_until = start + old.len();
    }
    result.extend_from_slice(&text[copied_until..]);
    result
}

/// Drops the provenance of one item after another until `record` fits in `max_length`.
///
/// If it would not fit even with all of it dropped, the record is returned unchanged.
fn shrink_to(max_length: usize, record: Vec<u8>) -> Vec<u8> {
    if record.len() <= max_length {
        return record;
    }
    let mut excess = record.len() - max_length;
    let record = Bytes::from(record);
    let Ok(document) = Document::parse(record.clone()) else { return record.into() };
    let mut replacements = Vec::new();
    for item in history_items(document.root()) {
        if !item.get(PROVENANCE_FIELD).exists() {
            continue;
        }
        let stripped = Raw::written(|writer| writer.object(|writer| writer.fields_except(item, &[PROVENANCE_FIELD])));
        excess = excess.saturating_sub(item.bytes().len() - stripped.as_bytes().len());
        replacements.push(Replacement { old: item.bytes(), new: stripped.as_bytes().to_vec() });
        if excess == 0 {
            return apply_replacements(&record, replacements);
        }
    }
    record.to_vec()
}
