//! Gemini's `generateContent` protocol.

mod upstream;

pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
