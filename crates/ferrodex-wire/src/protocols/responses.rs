//! The Responses protocol, which Codex speaks.
//!
//! A client's request to OpenAI is spliced, and the reply is relayed. A request to any other server is translated into
//! the subset of the protocol that every server accepts.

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
pub(crate) use upstream::relay::{RelayOptions, relay};
pub use upstream::splice::edit_fingerprint;
