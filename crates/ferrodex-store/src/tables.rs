//! The SQL of each table.

pub(crate) mod health;
pub(crate) mod inbox;
pub(crate) mod key_usage;
pub(crate) mod keys;
pub mod latest;
pub mod ledger;
pub mod log;
pub mod threads;
pub mod totals;
