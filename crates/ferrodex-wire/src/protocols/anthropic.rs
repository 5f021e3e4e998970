//! Anthropic's Messages protocol, which Claude Code speaks.
//!
//! A client's request to a Claude model is spliced, and the reply is relayed. A request to any other model is
//! translated, even if its server speaks this protocol. That model's signatures then stay in the store, and cannot
//! reach Anthropic later in the conversation.

mod client;
mod events;
pub mod safeguards;
mod upstream;
mod usage;

pub(crate) use client::reply::reply;
pub use client::request::read_request;
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
pub(crate) use upstream::relay::relay;
pub(crate) use upstream::splice::{conform, is_claude, splice};

use crate::json::Json;

/// The headers that change what a request means. They are kept in the request's metadata, and a splice sends them on.
const HEADERS: [&str; 2] = ["anthropic-version", "anthropic-beta"];

/// Whether a block of a tool result names a tool that a search found.
fn is_tool_reference(block: &Json<'_>) -> bool {
    block.get("type").is("tool_reference")
}
