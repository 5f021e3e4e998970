//! The client side of `generateContent`: reads a client's request, and writes the reply or the error.

pub(super) mod error;
mod fields;
mod history;
pub(super) mod reply;
pub(super) mod request;
mod schema;
