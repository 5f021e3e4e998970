//! Matches each tool output in a history to the call that it answers.

use std::collections::HashMap;

use ferrodex_wire::model::request::{Call, Item, ItemKind, Output, ToolKind, ToolName};

use crate::notes;

/// Returns, for each item, the index of the call that it answers: the latest earlier call with the same call id.
///
/// The entry is `None` for an item that is not an output, or has no such call. One call may have several outputs.
pub(crate) fn calls_of_outputs(items: &[Item]) -> Vec<Option<usize>> {
    let mut latest_call_by_id = HashMap::with_capacity(items.len() / 2);
    let mut call_indices = vec![None; items.len()];
    for (index, item) in items.iter().enumerate() {
        match &item.kind {
            ItemKind::Call(call) => {
                latest_call_by_id.insert(&call.call_id, index);
            }
            ItemKind::Output(output) => call_indices[index] = latest_call_by_id.get(&output.call_id).copied(),
            _ => {}
        }
    }
    call_indices
}

/// Returns a call for `output` to answer, in place of one that the history lacks.
pub(super) fn stand_in_call(output: &Output) -> Call {
    let kind = if output.kind == ToolKind::Hosted { ToolKind::Function } else { output.kind };
    let tool = ToolName { namespace: None, name: notes::UNKNOWN_TOOL.into() };
    let input = if kind == ToolKind::Freeform { "" } else { "{}" };
    Call { call_id: output.call_id.clone(), kind, tool, input: input.into(), marked_plain: false }
}
