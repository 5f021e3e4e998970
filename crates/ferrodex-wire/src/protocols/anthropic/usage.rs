//! Token counts, read and written. Here `input_tokens` leaves out what the cache read or wrote.

use crate::json::{Json, Writer};
use crate::model::event::{Event, Usage};
use crate::protocols::decoding;

#[derive(Default)]
pub(super) struct Tally {
    uncached: u64,
    totals: Usage,
}

impl Tally {
    /// Counts are totals so far. Some servers write 0 for one that they gave earlier.
    pub(super) fn count(&mut self, usage: Json<'_>, events: &mut Vec<Event>) {
        let totals = &mut self.totals;
        for (total, count) in [
            (&mut self.uncached, usage.get("input_tokens")),
            (&mut totals.cached, usage.get("cache_read_input_tokens")),
            (&mut totals.cache_write, usage.get("cache_creation_input_tokens")),
            (&mut totals.output, usage.get("output_tokens")),
            (&mut totals.reasoning, usage.get("output_tokens_details").get("thinking_tokens")),
        ] {
            *total = count.u64().filter(|count| *count > 0).unwrap_or(*total);
        }
        totals.input = self.uncached.saturating_add(totals.cached).saturating_add(totals.cache_write);
        totals.cost = decoding::cost(usage).or(totals.cost);
        if usage.is_object() {
            events.push(Event::Usage(*totals));
        }
    }
}

/// The members of a `usage` object.
pub(super) fn write_counts(usage: &Usage, writer: &mut Writer) {
    writer.field("input_tokens", &usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write));
    writer.field("cache_creation_input_tokens", &usage.cache_write);
    writer.field("cache_read_input_tokens", &usage.cached);
    writer.field("output_tokens", &usage.output);
    writer.key("output_tokens_details").object(|writer| writer.field("thinking_tokens", &usage.reasoning));
    writer.field("server_tool_use", &());
}
