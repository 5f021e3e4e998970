//! Makes any history, however damaged, valid for its destination.
//!
//! A spliced history is only [`mended`]; any other becomes a [`dialogue`], with its tools named by the [`Toolbox`].
//! Both are deterministic and append-only: a longer history keeps the upstream's prefix, and with it the prompt cache.

pub(crate) mod pairs;
mod repair;
mod translate;

pub(crate) use repair::repaired;
pub(crate) use translate::conversation;
