//! The list of models that ferrodex offers to clients.
//!
//! [`entries()`] builds the list from the config and from what discovery has found. It asks the router what each combo
//! and alias leads to. `picker` applies the settings for the order of models and for hiding them, and [`shapes`] writes
//! the list in each client's format.

mod entries;
mod picker;
pub mod shapes;
#[cfg(test)]
mod tests;

pub use entries::{CatalogEntry, Visibility, entries};
