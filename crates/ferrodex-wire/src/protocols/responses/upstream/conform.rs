//! Fixes what OpenAI is known to refuse in a single item of a spliced request. A valid item is not changed.

use std::collections::HashSet;

use crate::id;
use crate::json::Text;
use crate::model::request::{Item, ItemKind, Role};
use crate::profile::Dialect;
use crate::protocols::responses::item::type_name;

const MAX_ID: usize = 64;
const MAX_NAME: usize = 128;

/// The prefix that the id of each type of item must have.
const PREFIXES: [(&str, &str); 7] = [
    ("message", "msg"),
    ("reasoning", "rs"),
    ("function_call", "fc"),
    ("custom_tool_call", "ctc"),
    ("tool_search_call", "tsc"),
    ("web_search_call", "ws"),
    ("agent_message", "amsg"),
];

/// Fixes each item in place. A fix depends only on the item and on those before it, so a longer history is sent with
/// the same prefix, and the prompt cache still matches.
pub fn conform(items: &mut [Item], dialect: Dialect) {
    let mut seen_ids = HashSet::with_capacity(items.len());
    for item in items {
        if let Some(id) = &item.id {
            let is_accepted =
                if is_valid_item_id(id, &item.kind) { seen_ids.insert(id.escaped().clone()) } else { false };
            if !is_accepted {
                // The id is malformed or a duplicate. OpenAI accepts an item with no id.
                item.id = None;
                item.edit();
            }
        }
        let is_refused = match &item.kind {
            ItemKind::Message { role, .. } => *role == Role::System && dialect == Dialect::ChatGpt,
            ItemKind::Reasoning(reasoning) => reasoning.has_output_only_fields,
            ItemKind::Call(call) => !is_valid_call_id(&call.call_id) || !id::is_plain(&call.tool.name, MAX_NAME),
            ItemKind::Output(output) => !is_valid_call_id(&output.call_id),
            _ => false,
        };
        if is_refused {
            fix(item.edit());
        }
    }
}

/// Whether OpenAI accepts `id` on an item of this kind.
fn is_valid_item_id(id: &Text, kind: &ItemKind) -> bool {
    let prefix = PREFIXES.iter().find(|(name, _)| *name == type_name(kind)).map_or("", |(_, prefix)| prefix);
    id::is_plain(id, MAX_ID) && id.escaped().starts_with(prefix.as_bytes())
}

fn is_valid_call_id(id: &Text) -> bool {
    (1..=MAX_ID).contains(&id.escaped().len())
}

/// Fixes an item that OpenAI would refuse. Reasoning needs no change here: an edited item is written without the
/// refused fields.
fn fix(kind: &mut ItemKind) {
    let call_id = match kind {
        ItemKind::Message { role, .. } => {
            *role = Role::Developer;
            return;
        }
        ItemKind::Call(call) => {
            call.tool.name = id::fit(&call.tool.name, MAX_NAME);
            &mut call.call_id
        }
        ItemKind::Output(output) => &mut output.call_id,
        _ => return,
    };
    if !is_valid_call_id(call_id) {
        *call_id = id::fit(call_id, MAX_ID);
    }
}
