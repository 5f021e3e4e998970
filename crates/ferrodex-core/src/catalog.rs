//! The models on offer, and what is known of each.

mod facts;

pub use facts::{Facts, KnownModels, Models};
