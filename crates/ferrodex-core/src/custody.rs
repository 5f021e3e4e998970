//! Custody of opaque values: where each came from, where it may go, and what follows its rejection.

pub mod ledger;
