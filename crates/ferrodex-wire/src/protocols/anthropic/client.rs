//! The client side of the Messages protocol: reads a client's request, and writes the reply or the error.

mod assemble;
mod error;
mod history;
pub(super) mod reply;
pub(super) mod request;
