//! What rules and combos look at in a request's content.

use ferrodex_wire::model::request::{Item, ItemKind, OutputFormat, Request, Role};

use crate::estimate;
use crate::history::images::is_image;

#[derive(Debug, Clone, Copy, Default)]
pub struct ContentSummary {
    /// A rough estimate.
    pub input_tokens: u64,
    pub has_image: bool,
    pub has_tools: bool,
    pub has_output_schema: bool,
    /// A model has answered in this thread before.
    pub has_answer: bool,
}

impl ContentSummary {
    /// `earlier` is the history that the request continues and does not repeat.
    pub(crate) fn of(request: &Request, earlier: &[Item]) -> Self {
        let items = || earlier.iter().chain(&request.items);
        let is_models = |item: &Item| {
            matches!(
                item.kind,
                ItemKind::Message { role: Role::Assistant, .. } | ItemKind::Call(_) | ItemKind::Compaction(_)
            )
        };
        Self {
            input_tokens: estimate::rough_input_tokens(request) + estimate::rough_item_tokens(earlier),
            has_image: items().flat_map(|item| item.kind.parts()).any(is_image),
            has_tools: request.callable_tools().next().is_some(),
            has_output_schema: matches!(request.options.format, Some(OutputFormat::Schema { .. })),
            has_answer: items().any(is_models),
        }
    }
}
