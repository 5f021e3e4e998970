//! The models that are available, and what is known about each.
//!
//! [`listing`] parses a provider's own list of models, and [`published`] parses the data of models.dev. Both give
//! [`ModelFacts`], which are collected in [`KnownModels`] and which routing reads.
//!
//! `model_list` builds on those and on routing. Its [`entries()`] lists the models that a client may ask for, and
//! [`shapes`] writes that list in each client's format.

mod facts;
mod fields;
pub mod listing;
mod model_list;
pub mod published;
#[cfg(test)]
pub(crate) mod tests;

pub use facts::{KnownModels, ModelFacts, Models};
pub(crate) use fields::sorted_efforts;
pub use model_list::{CatalogEntry, Visibility, entries, shapes};
