//! The client side of Chat Completions: reads a client's request, and writes the reply or the error.

pub(super) mod reply;
pub(super) mod request;
