//! Gemini's `generateContent` protocol.

mod contents;
mod decode;
mod encode;

pub(crate) use decode::decoder;
pub(crate) use encode::encode;
