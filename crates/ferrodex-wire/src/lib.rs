//! Reads and writes the protocols that ferrodex speaks. This crate does no I/O and makes no policy decisions. It is a
//! part of the `ferrodex` binary, and has no stable interface.
//!
//! ```text
//! client bytes ─► Request ────────── spliced ──────────► upstream bytes
//!                    └──► Conversation ── encoded ───┘
//! client bytes ◄─ ReplyWriter ◄─ Event ◄─ Decoder ◄─ Framer ◄─ upstream bytes
//! ```
//!
//! - [`model`] has the protocol-neutral types: the client's request, the conversation that is made from it for an
//!   upstream, and the events of the upstream's reply.
//! - [`protocols`] has one folder for each protocol, with a `client` side and an `upstream` side. [`ClientProtocol`]
//!   and [`UpstreamProtocol`] select among them. Start there to add a protocol.
//! - [`reply`] is the interface through which a reply is written to the client.
//! - [`profile`] and [`quirks`] describe the model and the provider that a request is written for. [`schema`] and
//!   [`id`] make tool schemas, names and ids acceptable to every provider.
//! - [`failure`] is the only classifier of upstream errors, and [`rate_limit`] reads how close a rate limit is.
//! - [`text_calls`] finds the calls that a model wrote as text.
//! - [`json`], [`framer`] and [`sse`] read and write bytes without copying long strings.
//!
//! `ferrodex-core` decides which upstream may receive an opaque value, and what happens after a failure.

mod client_kind;
mod event_stream;
pub mod failure;
pub mod families;
pub mod framer;
pub mod id;
pub mod json;
pub mod model;
pub mod optional_fields;
pub mod profile;
pub mod protocols;
pub mod quirks;
pub mod rate_limit;
pub mod reply;
pub mod schema;
pub mod sse;
#[cfg(test)]
mod testing;
pub mod text_calls;

pub use client_kind::{AGENT_HEADER, ClientKind};
pub use protocols::{ClientProtocol, EncodedRequest, UpstreamProtocol};
