//! The request log.
//!
//! [`record`] defines the row that each request leaves, and [`cache_miss`] a part of it. [`usage`] has the tokens and
//! costs of requests, and their sums. `display` turns both into text for people, and [`explain`] tells a row's story.

pub mod cache_miss;
mod display;
pub mod explain;
pub mod record;
pub mod usage;
