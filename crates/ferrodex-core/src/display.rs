//! Formats numbers and times for people, so that errors, the terminal and the dashboard write them alike.

mod numbers;
mod times;

pub(crate) use numbers::known_cost;
pub use numbers::{NONE, brief, counted, dollars, number, percent};
pub use times::{local_time, millis, relative};
