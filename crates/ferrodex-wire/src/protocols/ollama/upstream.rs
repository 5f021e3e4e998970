//! Calls a model on an Ollama server.

mod decode;
mod encode;

pub(crate) use decode::decoder;
pub(crate) use encode::{CHAT_OPTIONS, encode};
