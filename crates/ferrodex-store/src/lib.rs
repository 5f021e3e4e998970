//! The storage of ferrodex: the custody ledger, the request log and client keys, in SQLite or PostgreSQL.
//!
//! This crate is a part of the ferrodex binary, and has no stable interface.
//!
//! There are two ways in:
//!
//! - [`Store`] serves turns. It answers from memory where it can, writes from a background task, and never fails.
//! - [`Database`] is one plain connection, for commands and dashboard pages. It has no cache, and returns its errors.
//!
//! The compiler copies an `async fn` into each crate that awaits it. So a few functions that reach much code return a
//! boxed future, which keeps the binary small.
//!
//! | Module | Job |
//! |---|---|
//! | `db` | Connections, migrations, and the differences between SQLite and PostgreSQL |
//! | `tables` | The SQL of each table, as methods of [`Database`] |
//! | `cache` | What is kept in memory: ledger entries, client keys, and writes that are waiting |
//! | `tasks` | The background tasks: one writes, and one picks up changes by other processes |
//! | `state` | What the handles of a [`Store`] share with those tasks |
//! | `lookup` | Answers a ledger query from the cache, the database and the backlog |
//! | `revision` | Tells a replica whether the facts that it has cached are still complete |
//! | `namespace` | Keeps the ledger entries of different client keys apart |
//!
//! Nothing here decides what a ledger fact means. That is the job of `ferrodex_core::custody`.

mod cache;
mod db;
mod lookup;
mod namespace;
mod revision;
mod settings;
mod state;
mod store;
mod tables;
mod tasks;
#[cfg(test)]
mod testing;

pub use db::{Database, DatabaseLocation, Error, OpenError};
pub use settings::StoreSettings;
pub use store::{Store, StoreHealth};
pub use tables::{latest, ledger, log, losses, rescue, threads, totals};
