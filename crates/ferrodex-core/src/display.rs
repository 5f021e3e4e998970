//! Formats numbers, times and names for people, so that errors, the terminal and the dashboard write them alike.

mod controls;
mod numbers;
mod times;

pub use controls::{escape_controls, is_shell_word};
pub(crate) use numbers::known_cost;
pub use numbers::{NONE, brief, counted, dollars, number, percent};
pub use times::{local_time, millis, relative};
