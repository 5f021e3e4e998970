//! The least that makes a history valid in its own protocol. A valid history is left as it is.

use ferrodex_wire::model::request::{Content, Item, ItemKind, Location, MediaKind, Output, Part, ToolKind};
use ferrodex_wire::profile::Profile;

use super::pairs::calls_of_outputs;
use crate::log::record::Losses;
use crate::notes;

pub(crate) fn repaired(items: Vec<Item>, profile: &Profile, losses: &mut Losses) -> Vec<Item> {
    let calls = calls_of_outputs(&items);
    let mut is_answered = vec![false; items.len()];
    calls.iter().flatten().for_each(|&call| is_answered[call] = true);

    let mut mended = Vec::with_capacity(items.len());
    let last = items.len().saturating_sub(1);
    for (index, mut item) in items.into_iter().enumerate() {
        if item.kind.parts().iter().any(|part| unusable(part, profile).is_some()) {
            for part in item.edit().parts_mut().into_iter().flatten() {
                if let Some((note, loss)) = unusable(part, profile) {
                    losses.add(loss);
                    *part = Part::text(note, part.position);
                }
            }
        }
        match &item.kind {
            ItemKind::Call(call) if !is_answered[index] => {
                losses.add(NO_OUTPUT_LOSS);
                let kind = if call.kind == ToolKind::Hosted { ToolKind::Function } else { call.kind };
                let parts = vec![Part::text(notes::NO_OUTPUT, 0)];
                let output = Output { call_id: call.call_id.clone(), kind, parts, is_error: true, tools: Vec::new() };
                let output = Item::made(ItemKind::Output(output), item.position);
                mended.extend([item, output]);
            }
            ItemKind::Output(_) if calls[index].is_none() => {
                losses.add(NO_CALL_LOSS);
                mended.extend(notes::instead_of(&item));
            }
            // Without a type, only a reference to a stored item means anything.
            ItemKind::Other { kind, .. } if kind.is_empty() && item.id.is_none() => {
                losses.add(UNKNOWN_ITEM_LOSS);
                mended.extend(notes::instead_of(&item));
            }
            ItemKind::CompactionTrigger if index != last => {}
            _ => mended.push(item),
        }
    }
    mended
}

pub(super) const NO_OUTPUT_LOSS: &str = "call with no output answered by a note";
pub(super) const NO_CALL_LOSS: &str = "output with no call sent as a note";
pub(super) const UNKNOWN_ITEM_LOSS: &str = "item of another kind sent as a note";

/// The note and the log's words for media that the target cannot take.
pub(super) fn unusable(part: &Part, profile: &Profile) -> Option<(&'static str, &'static str)> {
    let Content::Media(media) = &part.content else { return None };
    let is_image_type = match &media.location {
        Location::Inline { media_type, .. } => media_type.escaped().starts_with(b"image/"),
        Location::Remote(_) => true,
        Location::Invalid => return Some((notes::MEDIA_INVALID, "invalid attachment left out")),
    };
    match media.kind {
        MediaKind::Image if !is_image_type => Some((notes::MEDIA_INVALID, "invalid attachment left out")),
        MediaKind::Image if profile.no_images => Some((notes::IMAGE_UNSUPPORTED, "image left out")),
        MediaKind::Document if profile.no_documents => Some((notes::PART_UNSUPPORTED, "document left out")),
        _ => None,
    }
}
