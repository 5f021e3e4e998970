//! What ferrodex remembers: the custody ledger, the request log and client keys, in SQLite or PostgreSQL.
//!
//! - [`Store`] serves turns. It answers from memory where it can, writes from one background task, and never fails.
//! - [`Database`] is one plain connection, for commands and pages. It has no cache, and reports its errors.
//! - [`ledger`] and [`log`] hold the SQL of their tables. [`totals`], [`threads`] and [`latest`] sum the log up.
//! - `keys` and `meters` hold that of client keys, and `inbox` and `roster` that of what replicas leave for each other.
//!
//! Nothing here decides what a fact means: that is `ferrodex_core::custody`.

mod cache;
mod db;
mod namespace;
mod state;
mod store;
mod tables;
mod tasks;
#[cfg(test)]
mod testing;

pub use db::{Database, Error, Location, OpenError};
pub use store::{Store, StoreHealth, StoreSettings};
pub use tables::{latest, ledger, log, threads, totals};
