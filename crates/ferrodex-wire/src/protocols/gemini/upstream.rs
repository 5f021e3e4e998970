//! The upstream side of `generateContent`: writes a request to a provider, and reads its reply.

mod contents;
pub(super) mod decode;
pub(super) mod encode;
