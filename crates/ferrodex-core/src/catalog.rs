//! The models that are available, and what is known about each.
//!
//! [`listing`] parses a provider's own list of models, and [`published`] parses the data of models.dev. Both give
//! [`ModelFacts`], which are collected in [`KnownModels`] and which routing reads.

pub mod balance;
mod facts;
mod fields;
pub mod listing;
pub mod llama_cpp;
pub mod ollama;
pub mod published;
#[cfg(test)]
pub(crate) mod tests;

pub use facts::{KnownModels, ModelFacts, Models};
pub(crate) use fields::sorted_efforts;
