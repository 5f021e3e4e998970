//! The SQL of each table, as methods of [`Database`](crate::Database).
//!
//! Nearly every statement runs unchanged on SQLite and on PostgreSQL. The files in `migrations/` define the tables.
//!
//! A query that returns several rows skips those that it cannot read, with the help of `db::unreadable`.
//!
//! An insert that selects from `json_each` ends in `WHERE true`, because SQLite would otherwise read the `ON CONFLICT`
//! that follows as the `ON` of a join.

mod cache_misses;
mod clock;
mod health;
mod inbox;
pub(crate) mod journal;
pub(crate) mod key_usage;
pub(crate) mod keys;
mod late_prices;
pub mod latest;
pub mod ledger;
pub mod log;
pub mod losses;
pub mod rescue;
mod spend;
pub mod threads;
pub mod totals;
