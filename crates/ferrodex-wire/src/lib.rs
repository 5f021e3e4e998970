//! The protocols that ferrodex speaks, with no I/O and no policy.
//!
//! ```text
//! client bytes ─► Request ─────── spliced ───────► upstream bytes
//!                    └──► Dialogue ── encoded ──┘
//! client bytes ◄─ Reply ◄─ Event ◄─ Decoder ◄──── upstream payloads
//! ```
//!
//! - [`json`] and [`sse`] read and write bytes without copying text.
//! - [`request`] is what a client said, [`dialogue`] is that made valid for any provider, and [`event`] is what the
//!   provider answered. A [`seal`] is what a model needs back with its own output.
//! - [`profile`] and [`quirks`] describe the model that is written for.
//! - [`failure`] is the one classifier of upstream errors, and [`allowance`] reads how near a rate limit is.
//! - Each protocol has one codec module, and [`UpstreamProtocol`] and [`splice`] pick among them.
//!
//! Where a value may go, and what follows a failure, is decided in `ferrodex-core`.

pub mod failure;
pub mod framer;
pub mod id;
pub mod json;
pub mod model;
pub mod profile;
pub mod protocols;
pub mod quirks;
pub mod rate_limit;
pub mod reply;
pub mod schema;
pub mod sse;
#[cfg(test)]
mod testing;

pub use protocols::{ClientKind, ClientProtocol, EncodedRequest, UpstreamProtocol};
