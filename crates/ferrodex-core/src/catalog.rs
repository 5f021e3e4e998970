//! The models on offer, and what is known of each.
//!
//! [`listing`] and [`published`] read what providers and models.dev say into [`ModelFacts`]. [`entries()`] joins that with
//! the config, and [`shapes`] writes the result for each kind of client.

mod entries;
mod facts;
pub mod listing;
pub mod published;
pub mod shapes;
#[cfg(test)]
mod tests;

pub use entries::{CatalogEntry, Visibility, entries};
pub use facts::{KnownModels, ModelFacts, Models};
