//! The sockets of ferrodex: the listener, the connections to upstreams, and the loop that runs each turn.
//!
//! This crate is a part of the `ferrodex` binary and has no stable interface. It makes no decision about what to send
//! or whether to retry; `ferrodex-core` does.
//!
//! A request meets the modules in this order:
//!
//! 1. [`Server`] accepts the connection, and gives it to one of the `workers`. `state` is what all requests share.
//! 2. `listener` checks the caller's host, origin and client key.
//! 3. `routes` picks the handler: `proxy` for turns, `models` for the model list, `admin` for the operator's routes.
//! 4. `proxy` reads the request, and its driver runs the turn.
//! 5. `upstream` makes each send, over HTTP or a WebSocket. `credentials` adds a secret that has to be fetched.
//!
//! In the background, [`config`] reloads the config file and [`Discovery`] fetches the providers' model lists.

mod admin;
mod agent_path;
mod api_style;
pub mod atomic;
mod base_path;
mod blocking;
mod budgets;
pub mod capture;
mod concurrency;
pub mod config;
mod counted_socket;
mod credentials;
mod discovery;
mod error_response;
mod expired_logins;
mod freed_memory;
mod handle;
mod host;
mod http_clients;
mod latencies;
mod listener;
mod metrics;
mod models;
mod open_files;
mod open_turns;
mod options;
mod paths;
mod provider_changes;
mod proxy;
mod routes;
mod run_models;
mod saved_responses;
mod secrets;
mod server;
mod socket_owner;
mod state;
mod suspend;
mod traces;
mod upstream;
mod warm_connections;
mod workers;

pub use admin::dashboard::{admin_token, issue_ticket};
pub use admin::status::ProxyStatus;
pub use agent_path::AgentPath;
pub use base_path::{BasePath, owner_token};
pub use credentials::{LoginHome, LoginOwner, aws_profile_region, google_credentials_file, store_in_keychain};
pub use discovery::{Discovery, KeyBalance, Probe, ProbeFailure};
pub use handle::{ModelSources, ServerHandle};
pub use open_turns::OpenTurn;
pub use options::{Options, Wiring, WiringProbe};
pub use proxy::places::add_local_places;
pub use proxy::replay::replay;
pub use proxy::sidecars::SidecarTest;
pub use secrets::new_secret;
pub use server::{Purpose, Server, StartError};
