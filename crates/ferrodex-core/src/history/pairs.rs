//! Which output answers which call.

use std::collections::HashMap;

use ferrodex_wire::model::request::{Item, ItemKind};

/// For each item that is an output, the index of the latest call before it with its id. A call may have several.
pub(crate) fn calls_of_outputs(items: &[Item]) -> Vec<Option<usize>> {
    let mut calls = HashMap::with_capacity(items.len() / 2);
    let pair = |(index, item)| match item {
        &Item { kind: ItemKind::Call(ref call), .. } => calls.insert(&call.call_id, index).and(None),
        Item { kind: ItemKind::Output(output), .. } => calls.get(&output.call_id).copied(),
        _ => None,
    };
    items.iter().enumerate().map(pair).collect()
}
