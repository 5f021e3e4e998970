//! Formats the contents of the log and the ledger for people, so that the terminal and the dashboard use the same text.
//!
//! `numbers` and `times` have the general functions. Each other file adds methods to the types that it is named for.

mod custody;
mod health;
mod numbers;
mod record;
mod spending;
mod times;
mod usage;

pub(crate) use numbers::known_cost;
pub use numbers::{NONE, brief, counted, dollars, number, percent};
pub use times::{millis, relative};
