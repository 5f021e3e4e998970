//! The limits that all requests share.

pub(crate) mod concurrency;
pub(crate) mod memory;
