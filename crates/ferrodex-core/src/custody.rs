//! Custody of opaque values: where each came from, where it may go, and what follows when it is refused.
//!
//! A turn takes a [`LedgerKeys`] of its history to ask the [`ledger`], then has the history [`cleared`] for its
//! [`Destination`] by the one [`rule`]. What the reply shows is written down by [`witness`], and a rejection goes to
//! [`recovery`]. [`heal`] applies the same rule to a history on disk.

pub mod envelope;
mod filter;
pub mod ledger;
pub(crate) mod observe;
pub(crate) mod recovery;
pub mod repair;
pub(crate) mod rule;
mod slots;
mod stored_reasoning;
pub mod token;

pub(crate) use filter::{FilteredHistory, filter_history};
pub(crate) use rule::Destination;
pub(crate) use slots::LedgerKeys;
pub(crate) use stored_reasoning::fingerprint;
