//! The decisions that ferrodex makes, with no I/O: time, bytes and what the store knows all come in as arguments.

pub mod catalog;
pub mod config;
pub mod custody;
pub mod record;
pub mod routing;
pub mod target;
