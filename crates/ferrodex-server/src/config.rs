//! The config file on disk.

pub mod file;
pub(crate) mod reload;
