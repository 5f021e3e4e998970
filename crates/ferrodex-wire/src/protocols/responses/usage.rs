//! Reads and writes the `usage` object of a response.

use crate::json::{Json, Writer};
use crate::model::event::Usage;
use crate::protocols::decoding;

/// Reads the usage of a `response` object.
pub(super) fn read_usage(response: Json<'_>) -> Option<Usage> {
    let usage = response.get("usage");
    let count = |count: Json<'_>| count.u64().unwrap_or(0);
    let input = count(usage.get("input_tokens"));
    usage.is_object().then(|| Usage {
        input,
        cached: count(usage.get("input_tokens_details").get("cached_tokens")),
        cache_write: count(usage.get("input_tokens_details").get("cache_write_tokens")),
        output: count(usage.get("output_tokens")).max(decoding::output_by_total(usage, input)),
        reasoning: count(usage.get("output_tokens_details").get("reasoning_tokens")),
        cost: decoding::cost(usage),
        tier: decoding::service_tier(response.get("service_tier")),
        ..Usage::default()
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
