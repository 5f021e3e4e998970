//! OpenAI's Chat Completions protocol, which most other providers also speak. Its requests are always translated.

mod client;
mod upstream;

pub(crate) use client::reply::reply;
pub use client::request::read_request;
pub use upstream::ThinkTags;
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
