//! Makes any history, however damaged, valid for its destination.
//!
//! A spliced history is only [`mended`]; any other becomes a [`dialogue`], with its tools named by the [`Toolbox`].
//! Both are deterministic and append-only: a longer history keeps the upstream's prefix, and with it the prompt cache.

mod arguments;
mod mend;
pub(crate) mod pairs;
mod toolbox;
mod translate;

pub(crate) use mend::mended;
pub(crate) use toolbox::Toolbox;
pub(crate) use translate::dialogue;
