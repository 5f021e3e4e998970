//! Notices a provider that cut the prompt to fit its context window, and answered as if it had read all of it.
//!
//! Such a provider counts the input after the cut. So a count far below our estimate is treated as an overflow, which
//! makes the client compact.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::conversation::Conversation;
use ferrodex_wire::model::event::Usage;

use crate::estimate;
use crate::routing::target::Target;

/// A cut prompt nearly fills a window, and no window is smaller than this. A lower count is a placeholder.
const SMALLEST_WINDOW: u64 = 1024;
/// The estimate is seldom off by more than a quarter, so this share of it leaves a wide margin.
const MIN_PERCENT_OF_ESTIMATE: u64 = 40;

/// The fewest input tokens that `target` can report for `conversation`, if it reads all of it.
pub(super) fn min_input_tokens(conversation: &Conversation, target: &Target) -> u64 {
    // Ollama's own protocol is told to refuse a prompt that does not fit, and may leave cached tokens out of its count.
    if target.protocol == UpstreamProtocol::Ollama || target.profile.quirks.partial_usage {
        return 0;
    }
    estimate::sampled_tokens(conversation) * MIN_PERCENT_OF_ESTIMATE / 100
}

pub(super) fn failure(usage: &Usage, min_input_tokens: u64) -> Option<Failure> {
    // Gateways disagree on whether the input count includes the cached tokens, so both are added up.
    let reported = usage.input.saturating_add(usage.cached).saturating_add(usage.cache_write);
    if !(SMALLEST_WINDOW..min_input_tokens).contains(&reported) {
        return None;
    }
    let estimate = min_input_tokens * 100 / MIN_PERCENT_OF_ESTIMATE;
    let message = format!(
        "the server read only {reported} of about {estimate} tokens, so it has cut the prompt to fit its context window; \
         compact the thread, or give the server a larger window. If it merely counts too few tokens, add \
         `partial-usage` to the provider's `quirks`"
    );
    Some(Failure::new(FailureKind::Overflow, message))
}
