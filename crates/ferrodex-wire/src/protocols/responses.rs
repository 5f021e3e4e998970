//! The Responses protocol, which Codex speaks.
//!
//! From a client, [`read_request`] gives the neutral request and [`reply`] answers it. To OpenAI that request is
//! spliced, and the reply is relayed. Any other server gets the portable subset.

mod conform;
mod decode;
mod encode;
mod error;
pub mod headers;
mod input;
mod item;
mod plaintext;
mod relay;
mod reply;
mod request;
mod splice;
mod tool;
mod usage;

pub use conform::conform;
pub(crate) use decode::decoder;
pub(crate) use encode::encode;
pub(crate) use error::error_for_sdk;
pub use item::{read_item, write_item};
pub(crate) use relay::{Relay, relay};
pub use reply::reply;
pub use request::read_request;
pub use splice::edits;
pub use tool::carries_agent_message;
