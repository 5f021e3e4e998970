//! The protocol-neutral types that every translation goes through.

pub mod conversation;
pub mod event;
pub mod request;
pub mod search;
pub mod signature;
