//! Anthropic's Messages protocol, which Claude Code speaks.
//!
//! From a client, [`read_request`] gives the neutral request and [`reply`] answers it. To a Claude model that request
//! is spliced, and the reply is relayed. Any other model, even on a server of this protocol, gets a translation: its
//! signatures then stay in the store, and cannot follow the conversation to Anthropic.

mod blocks;
mod decode;
mod encode;
mod error;
mod messages;
mod model;
mod relay;
mod reply;
mod request;
mod splice;
mod usage;
mod whole;

pub(crate) use decode::decoder;
pub(crate) use encode::encode;
pub(crate) use relay::relay;
pub use reply::reply;
pub use request::read_request;
pub(crate) use splice::{conform, is_claude, splice};
