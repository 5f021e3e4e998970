//! What happens to a request before it is routed: the connection, the checks on the caller, and reading the body.

pub(crate) mod auth;
pub(crate) mod body;
pub(crate) mod connection;
pub(crate) mod guard;
mod read_size;
