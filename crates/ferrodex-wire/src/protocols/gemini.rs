//! Gemini's `generateContent` protocol. Its requests are always translated.

mod client;
mod upstream;

pub use client::error::error_body;
pub(crate) use client::reply::reply;
pub(crate) use client::request::{read_request, unread_fields};
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
