//! The sockets of ferrodex: listeners, upstream transports and the send loop.
//!
//! - [`Server`] binds the port, accepts connections and stops in good order. `state` is what its requests share.
//! - `guard` admits a request by its `keys` before anything reads it, and `routes` hands it to the module that answers it.
//! - `intake` lets a few turns in at a time, `body` reads within the limits, and `refusal` is how every route says no.
//! - `turns` answers the routes that take a conversation, with the one loop that sends to an `upstream`.
//! - `relay` passes Codex's other routes to the native backend.
//! - [`config_file`] reads and edits the config, `reload` follows it, and [`atomic`] is the one way to replace a file.
//! - [`Discovery`] learns what models there are, and `models` lists them.
//! - `dashboard` and `metrics` show what happened.
//! - `outbound` holds the HTTP clients that reach upstreams.
//!
//! What to send, and whether to send it again, is decided in `ferrodex-core`.

mod admin;
pub mod atomic;
mod blocking;
mod concurrency;
pub mod config;
mod discovery;
mod error_response;
mod expired_logins;
mod listener;
mod metrics;
mod models;
mod proxy;
mod routes;
mod server;
mod state;
mod upstream;

pub use admin::dashboard::{Wiring, WiringProbe, issue_ticket};
pub use discovery::{Discovery, Probe};
pub use listener::auth::new_secret;
pub use server::{Options, Server, StartError};
