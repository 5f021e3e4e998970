//! Reads and writes token counts. In this protocol, `input_tokens` excludes tokens read from or written to the cache.

use crate::json::{Json, Writer};
use crate::model::event::{Event, Usage};
use crate::protocols::decoding;

/// The token counts of one reply, which arrive spread over several events.
#[derive(Default)]
pub(super) struct UsageTotals {
    uncached: u64,
    totals: Usage,
}

impl UsageTotals {
    /// Merges a `usage` object into the totals, and pushes them as an event. Each count replaces the earlier one,
    /// unless it is 0: some servers send 0 for a count that they have already reported.
    pub(super) fn update(&mut self, usage: Json<'_>, events: &mut Vec<Event>) {
        let totals = &mut self.totals;
        for (total, count) in [
            (&mut self.uncached, usage.get("input_tokens")),
            (&mut totals.cached, usage.get("cache_read_input_tokens")),
            (&mut totals.cache_write, usage.get("cache_creation_input_tokens")),
            (&mut totals.cache_write_1h, usage.get("cache_creation").get("ephemeral_1h_input_tokens")),
            (&mut totals.output, usage.get("output_tokens")),
            (&mut totals.reasoning, usage.get("output_tokens_details").get("thinking_tokens")),
        ] {
            if let Some(count @ 1..) = count.u64() {
                *total = count;
            }
        }
        totals.input = self.uncached.saturating_add(totals.cached).saturating_add(totals.cache_write);
        totals.cost = decoding::cost(usage).or(totals.cost);
        totals.tier = decoding::service_tier(usage.get("speed")).or(totals.tier);
        if usage.get("iterations").is_array() {
            totals.side_input = side_tokens(usage, "input_tokens");
            totals.side_output = side_tokens(usage, "output_tokens");
        }
        if usage.is_object() {
            events.push(Event::Usage(*totals));
        }
    }
}

/// Sums one count of the iterations that the top-level counts leave out.
fn side_tokens(usage: Json<'_>, count: &str) -> u64 {
    let is_side =
        |iteration: &Json<'_>| ["advisor_message", "compaction"].iter().any(|kind| iteration.get("type").is(kind));
    let counts = usage.get("iterations").elements().filter(is_side).filter_map(|iteration| iteration.get(count).u64());
    counts.fold(0, u64::saturating_add)
}

/// Writes the fields of a `usage` object.
pub(super) fn write_counts(usage: &Usage, writer: &mut Writer) {
    writer.field("input_tokens", &usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write));
    writer.field("cache_creation_input_tokens", &usage.cache_write);
    writer.field("cache_read_input_tokens", &usage.cached);
    writer.field("output_tokens", &usage.output);
    writer.key("output_tokens_details").object(|writer| writer.field("thinking_tokens", &usage.reasoning));
    writer.field("server_tool_use", &());
}
