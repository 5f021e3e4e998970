//! Chat Completions.

mod decode;
mod details;
mod encode;
mod fragments;
mod messages;
mod think_tags;

pub(crate) use decode::decoder;
pub(crate) use encode::encode;
