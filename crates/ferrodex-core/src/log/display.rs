//! Formats the contents of the log and the ledger for people, so that the terminal and the dashboard use the same text.
//!
//! Each file adds methods to the types that it is named for.

mod custody;
mod record;
mod spending;
mod usage;
