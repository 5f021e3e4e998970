//! Anthropic's Messages protocol, which Claude Code speaks.
//!
//! From a client, [`read_request`] gives the neutral request and [`reply`] answers it. To a Claude model that request
//! is spliced, and the reply is relayed. Any other model, even on a server of this protocol, gets a translation: its
//! signatures then stay in the store, and cannot follow the conversation to Anthropic.

mod blocks;
mod client;
mod upstream;
mod usage;
mod whole;

pub use client::reply::reply;
pub use client::request::read_request;
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
pub(crate) use upstream::relay::relay;
pub(crate) use upstream::splice::{conform, is_claude, splice};

/// The headers that change what a request means. They are kept in the request's metadata, and a splice sends them on.
const HEADERS: [&str; 2] = ["anthropic-version", "anthropic-beta"];
