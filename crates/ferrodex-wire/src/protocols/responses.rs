//! The Responses protocol, which Codex speaks.
//!
//! From a client, [`read_request`] gives the neutral request and [`reply`] answers it. To OpenAI that request is
//! spliced, and the reply is relayed. Any other server gets the portable subset.

mod client;
pub mod headers;
mod item;
mod tool;
mod upstream;
mod usage;

pub(crate) use client::error::error_for_sdk;
pub use client::reply::reply;
pub use client::request::read_request;
pub use item::{read_item, write_item};
pub use tool::carries_agent_message;
pub use upstream::conform::conform;
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
pub(crate) use upstream::relay::{Relay, relay};
pub use upstream::splice::edits;
