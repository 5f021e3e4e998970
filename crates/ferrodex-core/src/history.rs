//! Makes any history, however damaged, valid for its destination. This runs after custody has filtered it.
//!
//! A history that stays in the client's protocol gets the smallest possible repair from [`repaired`]. Any other is
//! translated by [`conversation`] into the neutral form that the upstream encoders take.
//!
//! Both are deterministic, and adding items to a history does not change the result for the earlier ones. Providers'
//! prompt caches depend on that.

pub(crate) mod images;
mod media;
pub(crate) mod pairs;
mod repair;
mod translate;

pub(crate) use repair::repaired;
pub(crate) use translate::conversation;
