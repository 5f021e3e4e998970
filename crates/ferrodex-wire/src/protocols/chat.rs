//! Chat Completions. From a client, [`read_request`] gives the neutral request and [`reply`] answers it.

mod decode;
mod details;
mod encode;
mod fragments;
mod messages;
mod reply;
mod request;
mod think_tags;

pub(crate) use decode::decoder;
pub(crate) use encode::encode;
pub use reply::reply;
pub use request::read_request;
