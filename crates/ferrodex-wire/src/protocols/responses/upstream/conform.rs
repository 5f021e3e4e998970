//! Mends what OpenAI is known to refuse in a single item. A valid item is left as it is.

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

/// An item is edited by what it holds and by what precedes it, so a longer history keeps its prefix.
pub fn conform(items: &mut [Item], dialect: Dialect) {
    let mut seen = HashSet::with_capacity(items.len());
    for item in items {
        if item.id.as_ref().is_some_and(|id| !fits(id, &item.kind) || !seen.insert(id.escaped().clone())) {
            item.id = None;
            item.edit();
        }
        let is_refused = match &item.kind {
            ItemKind::Message { role, .. } => *role == Role::System && dialect == Dialect::ChatGpt,
            ItemKind::Reasoning(reasoning) => reasoning.has_output_members,
            ItemKind::Call(call) => !is_call_id(&call.call_id) || !id::is_plain(&call.tool.name, MAX_NAME),
            ItemKind::Output(output) => !is_call_id(&output.call_id),
            _ => false,
        };
        if is_refused {
            mend(item.edit());
        }
    }
}

fn fits(id: &Text, kind: &ItemKind) -> bool {
    let prefix = PREFIXES.iter().find(|(name, _)| *name == type_name(kind)).map_or("", |(_, prefix)| prefix);
    id::is_plain(id, MAX_ID) && id.escaped().starts_with(prefix.as_bytes())
}

fn is_call_id(id: &Text) -> bool {
    (1..=MAX_ID).contains(&id.escaped().len())
}

fn mend(kind: &mut ItemKind) {
    let call_id = match kind {
        ItemKind::Message { role, .. } => return *role = Role::Developer,
        ItemKind::Call(call) => {
            call.tool.name = id::fit(&call.tool.name, MAX_NAME);
            &mut call.call_id
        }
        ItemKind::Output(output) => &mut output.call_id,
        _ => return,
    };
    if !is_call_id(call_id) {
        *call_id = id::fit(call_id, MAX_ID);
    }
}
