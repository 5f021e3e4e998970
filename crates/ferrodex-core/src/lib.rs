//! The decisions that ferrodex makes, with no I/O: time, bytes and what the store knows all come in as arguments.
//!
//! - [`config`] is resolved once, [`routing`] finds a model's [`target`]s in it, and [`catalog`] lists the models.
//! - [`access`] says what a client key may do.
//! - [`turn`] is the state machine of one request, and leaves a [`record`] for the log.
//! - [`failover`] remembers how each target and key has fared, and picks among them.
//! - [`custody`] says where each opaque value may go, and `history` makes what remains valid there.

pub mod access;
pub mod catalog;
pub mod config;
pub mod credential;
pub mod custody;
mod estimate;
pub mod headers;
pub mod health;
mod history;
pub mod log;
pub mod memory;
pub mod notes;
pub mod routing;
pub mod thread;
mod time;
mod tools;
pub mod turn;
