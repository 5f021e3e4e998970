//! Reads and writes the `usage` object of a response.

use crate::json::{Json, Writer};
use crate::model::event::Usage;

pub(super) fn read_usage(usage: Json<'_>) -> Option<Usage> {
    let count = |count: Json<'_>| count.u64().unwrap_or(0);
    usage.is_object().then(|| Usage {
        input: count(usage.get("input_tokens")),
        cached: count(usage.get("input_tokens_details").get("cached_tokens")),
        cache_write: count(usage.get("input_tokens_details").get("cache_write_tokens")),
        output: count(usage.get("output_tokens")),
        reasoning: count(usage.get("output_tokens_details").get("reasoning_tokens")),
        cost: crate::protocols::decoding::cost(usage),
    })
}

pub(super) fn write_usage(usage: &Usage, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("input_tokens", &usage.input);
        writer.key("input_tokens_details").object(|writer| {
            writer.field("cached_tokens", &usage.cached);
            writer.field("cache_write_tokens", &usage.cache_write);
        });
        writer.field("output_tokens", &usage.output);
        writer.key("output_tokens_details").object(|writer| writer.field("reasoning_tokens", &usage.reasoning));
        writer.field("total_tokens", &usage.input.saturating_add(usage.output));
    });
}
