//! The request log.
//!
//! [`record`] defines the row that each request leaves. [`usage`] has the tokens and costs of requests, and their
//! sums. [`display`] turns both into text for people.

mod display;
pub mod record;
pub mod usage;
