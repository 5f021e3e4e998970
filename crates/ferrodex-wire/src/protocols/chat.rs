//! Chat Completions. From a client, [`read_request`] gives the neutral request and [`reply`] answers it.

mod client;
mod upstream;

pub use client::reply::reply;
pub use client::request::read_request;
pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
