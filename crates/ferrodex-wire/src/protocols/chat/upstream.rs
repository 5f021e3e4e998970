//! The upstream side of Chat Completions: writes a request to a provider, and reads its reply.

pub(super) mod decode;
mod details;
pub(super) mod encode;
mod fragments;
mod messages;
mod think_tags;
pub use think_tags::ThinkTags;
