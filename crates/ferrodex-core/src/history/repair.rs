//! Makes a history valid in the client's own protocol, changing as little as possible.

use ferrodex_wire::model::request::{Call, Item, ItemKind, Output, Part, ToolKind};
use ferrodex_wire::profile::Profile;

use super::media;
use super::pairs::{calls_of_outputs, stand_in_call};
use crate::notes;
use crate::notes::losses::{self, Losses};

/// Returns `items` without the faults for which an upstream would reject them, such as a call that has no output. A
/// valid history is returned unchanged.
pub(crate) fn repaired(items: Vec<Item>, profile: &Profile, losses: &mut Losses) -> Vec<Item> {
    let call_indices = calls_of_outputs(&items);
    let mut has_output = vec![false; items.len()];
    for &call_index in call_indices.iter().flatten() {
        has_output[call_index] = true;
    }

    let mut repaired = Vec::with_capacity(items.len());
    let last_index = items.len().saturating_sub(1);
    for (index, mut item) in items.into_iter().enumerate() {
        replace_unusable_media(&mut item, profile, losses);
        match &item.kind {
            ItemKind::Call(call) if !has_output[index] => {
                losses.add(losses::CALL_WITHOUT_OUTPUT);
                let output = placeholder_output(call, item.position);
                repaired.extend([item, output]);
            }
            ItemKind::Output(_) if call_indices[index].is_none() => {
                losses.add(losses::OUTPUT_WITHOUT_CALL);
                repaired.extend(with_stand_in_call(item));
            }
            // An item with no type is valid only as a reference to a stored item, for which it needs an id.
            ItemKind::Other { kind, .. } if kind.is_empty() && item.id.is_none() => {
                losses.add(losses::UNKNOWN_ITEM);
                repaired.extend(notes::replacement_for(&item));
            }
            // Only the last item can ask for a compaction, so an earlier trigger is dropped.
            ItemKind::CompactionTrigger if index != last_index => {}
            _ => repaired.push(item),
        }
    }
    repaired
}

/// Puts a call before an output that has none, so that it stays a tool's result and does not gain the user's authority.
fn with_stand_in_call(mut item: Item) -> Vec<Item> {
    let position = item.position;
    let ItemKind::Output(output) = item.edit() else { return vec![item] };
    // The output's own id may be empty, or be that of another output with no call.
    output.call_id = format!("call_earlier_{position}").into();
    let call = Item::made(ItemKind::Call(stand_in_call(output)), position);
    vec![call, item]
}

fn replace_unusable_media(item: &mut Item, profile: &Profile, losses: &mut Losses) {
    // An item that is edited cannot be sent byte for byte, so it is checked first.
    if !item.kind.parts().iter().any(|part| media::replacement_for(part, profile).is_some()) {
        return;
    }
    let Some(parts) = item.edit().parts_mut() else { return };
    for part in parts {
        if let Some(replacement) = media::replacement_for(part, profile) {
            losses.add(replacement.loss);
            *part = Part::text(replacement.note, part.position);
        }
    }
}

/// Returns an output for `call` which tells the model that no result was recorded.
fn placeholder_output(call: &Call, position: usize) -> Item {
    let kind = if call.kind == ToolKind::Hosted { ToolKind::Function } else { call.kind };
    let parts = vec![Part::text(notes::NO_OUTPUT, 0)];
    let output = Output { call_id: call.call_id.clone(), kind, parts, is_error: true, tools: Vec::new() };
    Item::made(ItemKind::Output(output), position)
}
