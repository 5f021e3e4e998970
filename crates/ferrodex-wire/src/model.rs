//! The neutral model that every protocol is translated through.

pub mod conversation;
pub mod event;
pub mod request;
pub mod signature;
