//! The request log: its rows, their sums, and how both are shown to people.

pub mod display;
pub mod record;
pub mod usage;
