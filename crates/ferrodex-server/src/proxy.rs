//! The routes that clients send their conversations to.
//!
//! A request arrives over `http` or on a `websocket`. `admit` reads and routes it, and a `driver` then runs its
//! [`Turn`](ferrodex_core::turn::Turn) to the end. Codex's other routes hold no conversation, and take the `passthrough`.

mod admit;
mod client_socket;
mod compress;
mod context;
mod driver;
pub(crate) mod gemini;
pub(crate) mod http;
pub(crate) mod passthrough;
pub(crate) mod places;
pub(crate) mod replay;
mod route;
pub(crate) mod sidecars;
pub(crate) mod token_count;
pub(crate) mod websocket;

/// What a client is told after a panic.
const INTERNAL_ERROR: &str = "ferrodex had an internal error; please report it";
