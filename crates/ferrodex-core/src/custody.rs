//! Tracks where each opaque value came from, decides where it may be sent, and recovers when an upstream rejects it.
//!
//! An *opaque value* is data in a conversation that only its *issuer* (an endpoint and an account there) can check,
//! such as encrypted reasoning or a thinking signature. A client replays these values in every turn, and an upstream
//! rejects the whole request if one of them is not its own. The *ledger* records what happened to each value.
//!
//! A turn goes through these steps:
//!
//! 1. `slots` finds the opaque values in the history, and `ledger_keys` builds the query for the [`ledger`].
//! 2. `filter` applies the `rule` to each value, which leaves a history that the destination can accept.
//!    `stored_reasoning` adds the signatures that the store keeps.
//! 3. `observe` records which values the reply issued, and which ones the upstream accepted.
//! 4. If the upstream rejects the history, `recovery` picks the likely causes and marks them as refused, so that
//!    step 2 leaves them out of the next send.
//!
//! [`repair`] applies the same rule to a history on disk. [`token`] and [`envelope`] know the formats of the values.

pub mod envelope;
mod filter;
pub mod ledger;
mod ledger_keys;
pub(crate) mod observe;
pub(crate) mod recovery;
pub mod repair;
pub(crate) mod rule;
pub(crate) mod sealed;
mod slots;
mod stored_reasoning;
pub mod token;

pub(crate) use filter::{FilteredHistory, filter_history, is_task};
pub(crate) use ledger_keys::{LedgerKeys, marks_key};
pub(crate) use rule::Destination;
pub(crate) use stored_reasoning::{WrittenReasoning, key_of_id};
