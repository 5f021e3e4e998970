//! Custody of opaque values: where each came from, where it may go, and what follows when it is refused.
//!
//! A turn takes a [`Survey`] of its history to ask the [`ledger`], then has the history [`cleared`] for its
//! [`Destination`] by the one [`rule`]. What the reply shows is written down by [`witness`], and a rejection goes to
//! [`recovery`]. [`heal`] applies the same rule to a history on disk.

mod clear;
pub mod envelope;
pub mod heal;
pub mod ledger;
pub(crate) mod recovery;
pub(crate) mod rule;
mod slots;
pub mod token;
mod trail;
pub(crate) mod witness;

pub(crate) use clear::{Cleared, cleared};
pub(crate) use rule::Destination;
pub(crate) use slots::Survey;
pub(crate) use trail::fingerprint;
