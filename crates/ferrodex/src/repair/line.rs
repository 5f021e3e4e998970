//! One line of a thread's file, healed within its own length if at all possible.
//!
//! Codex's index, and the first line of every fork, hold byte offsets into the file.

use bytes::Bytes;
use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView};
use ferrodex_core::custody::repair::{Damage, HistoryRepairer};
use ferrodex_wire::json::{Document, Json, Raw};

/// Codex's notes on where an item came from. An item does without them, so they are what gives way to make room.
const PROVENANCE: &str = "internal_chat_message_metadata_passthrough";

/// `None` if the line needs nothing, or is not JSON.
pub(super) fn heal(
    line: &Bytes,
    healer: &mut HistoryRepairer,
    lookup: impl FnOnce(&LedgerQuery) -> LedgerView,
) -> Option<(Vec<u8>, Vec<Damage>)> {
    let document = Document::parse(line.clone()).ok()?;
    let (record, payload) = (document.root(), document.root().get("payload"));
    let is_list = record.get("type").is("compacted");
    if is_list {
        healer.start_over();
    }
    let stored = Some(items(record)).filter(|items| !items.is_empty())?;
    // This list runs beside the items, so an entry is repeated for each item that takes its item's place.
    let mut details = payload.get("replacement_history_metadata").elements().filter(|_| is_list);
    let (mut edits, mut faults) = (Vec::new(), Vec::new());
    for (item, cure) in stored.iter().zip(healer.heal(&stored, lookup)) {
        let (detail, Some(cure)) = (details.next(), cure) else { continue };
        let room = if is_list { cure.items.len() } else { 1 };
        let cured: Vec<&[u8]> = cure.items[cure.items.len() - room..].iter().map(|it| &**it.as_bytes()).collect();
        edits.push((item.bytes(), cured.join(&b',')));
        edits.extend(detail.map(|detail| (detail.bytes(), vec![detail.bytes(); room].join(&b','))));
        faults.push(cure.fault);
    }
    if faults.is_empty() {
        return None;
    }
    let ending = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| line.ends_with(ending)).unwrap_or_default();
    let length = line.len() - ending.len();
    let mut cured = squeezed(edited(line.trim_ascii_end(), edits), length);
    cured.resize(length.max(cured.len()), b' ');
    cured.extend_from_slice(ending);
    Some((cured, faults))
}

/// The items of history that a record holds.
fn items(record: Json<'_>) -> Vec<Json<'_>> {
    let payload = record.get("payload");
    match record.get("type").str().as_deref() {
        Some("response_item") if payload.is_object() => vec![payload],
        Some("compacted") => payload.get("replacement_history").elements().collect(),
        _ => Vec::new(),
    }
}

/// `text`, with each of the given slices of it replaced.
fn edited(text: &[u8], mut edits: Vec<(&[u8], Vec<u8>)>) -> Vec<u8> {
    edits.sort_by_key(|(old, _)| old.as_ptr());
    let (mut result, mut from) = (Vec::with_capacity(text.len()), 0);
    for (old, new) in edits {
        let start = old.as_ptr().addr() - text.as_ptr().addr();
        result.extend_from_slice(&text[from..start]);
        result.extend(new);
        from = start + old.len();
    }
    result.extend_from_slice(&text[from..]);
    result
}

/// `record` within `length`, at the cost of as little provenance as will do. If that is not enough, none goes.
fn squeezed(record: Vec<u8>, length: usize) -> Vec<u8> {
    let Some(mut excess) = record.len().checked_sub(length).filter(|excess| *excess > 0) else { return record };
    let record = Bytes::from(record);
    let Ok(document) = Document::parse(record.clone()) else { return record.into() };
    let mut edits = Vec::new();
    for item in items(document.root()).into_iter().filter(|item| item.get(PROVENANCE).exists()) {
        let bare = Raw::written(|writer| writer.object(|writer| writer.fields_except(item, &[PROVENANCE])));
        excess = excess.saturating_sub(item.bytes().len() - bare.as_bytes().len());
        edits.push((item.bytes(), bare.as_bytes().to_vec()));
        if excess == 0 {
            return edited(&record, edits);
        }
    }
    record.to_vec()
}
