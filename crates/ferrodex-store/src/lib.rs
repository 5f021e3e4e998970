//! What ferrodex remembers: the custody ledger and the request log.
//!
//! - [`Store`] serves turns. It answers from memory where it can, writes from one background task, and never fails.
//! - [`Database`] is one plain connection, for commands and pages. It has no cache, and reports its errors.
//! - [`ledger`] and [`log`] hold the SQL of their tables. [`totals`], [`threads`] and [`latest`] sum the log up.
//!
//! Nothing here decides what a fact means: that is `ferrodex_core::custody`.

mod backlog;
mod beacon;
mod cache;
mod database;
pub mod latest;
pub mod ledger;
pub mod log;
mod store;
#[cfg(test)]
mod testing;
pub mod threads;
pub mod totals;
mod writer;

pub use database::{Database, Error, OpenError};
pub use store::{Health, Settings, Store};
