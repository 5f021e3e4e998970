//! The upstream side of the Responses protocol: writes a request to a provider, and reads its reply.
//!
//! A translated turn uses [`encode`] and [`decode`]. A spliced turn uses [`conform`], [`splice`] and [`relay`].

pub(super) mod conform;
pub(super) mod decode;
pub(super) mod encode;
mod input;
mod plaintext;
pub(super) mod relay;
pub(super) mod splice;
