//! What a person meets in daily use.

mod checks;
mod edits;
mod interactive;
mod steering;
