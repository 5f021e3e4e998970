//! The client side of the Responses protocol: reads a client's request, and writes the reply or the error.

pub(super) mod error;
pub(super) mod reply;
pub(super) mod request;
mod search;
