//! The upstream side of the Messages protocol: writes a request to a provider, and reads its reply.
//!
//! A translated turn uses [`encode`] and [`decode`]. A spliced turn uses [`splice`] and [`relay`].

mod blocks;
pub(super) mod decode;
pub(super) mod encode;
mod envelope;
mod messages;
mod model;
pub(super) mod relay;
pub(super) mod splice;
