//! Every decision that ferrodex makes, with no I/O: the time, the bytes and what the store knows come in as arguments.
//!
//! This crate is a part of the `ferrodex` binary and has no stable interface.
//!
//! A request meets the modules in this order:
//!
//! 1. [`config`] has checked the user's file and applied the defaults.
//! 2. [`access`] says what the request's client key may do.
//! 3. [`routing`] turns its model id into targets, with the facts about models that [`catalog`] has.
//! 4. [`turn`] is the state machine that sends it, retries it and writes the reply. Start reading there.
//! 5. [`health`] picks a target and a key for each send, and remembers the cooldowns.
//! 6. [`custody`] decides which opaque values may go to that target, and `history` translates what is left.
//! 7. [`rescue`] finds a plainer form of a request that the target refuses, and remembers it.
//! 8. [`log`] has the record that the turn leaves.
//!
//! `docs/glossary.md` defines the terms. Imports point one way, which `scripts/check-imports` checks.

pub mod access;
pub mod catalog;
pub mod config;
pub mod credential;
pub mod custody;
pub mod digest;
pub mod display;
mod estimate;
pub mod headers;
pub mod health;
mod history;
pub mod issuer;
pub mod log;
pub mod memory;
pub mod model_id;
pub mod model_list;
pub mod notes;
pub mod price;
pub mod project;
mod reply_fix;
pub mod rescue;
pub mod routing;
pub mod sidecar;
pub mod spend;
pub mod thread;
pub mod time;
mod tools;
pub mod turn;
