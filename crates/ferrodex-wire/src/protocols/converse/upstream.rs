//! The upstream side of Converse: writes a request to Bedrock, and reads its reply.

pub(super) mod decode;
pub(super) mod encode;
mod messages;
