//! Gemini's `generateContent` protocol. ferrodex speaks it only to upstreams, so it has no client side.

mod upstream;

pub(crate) use upstream::decode::decoder;
pub(crate) use upstream::encode::encode;
