//! Anthropic's Messages protocol.

mod decode;
mod encode;
mod messages;
mod model;

pub(crate) use decode::decoder;
pub(crate) use encode::encode;
