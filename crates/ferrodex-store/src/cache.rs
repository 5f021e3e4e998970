//! What the store keeps in memory, so that turns run little SQL and continue while the database is unavailable.

pub(crate) mod backlog;
pub(crate) mod keys;
pub(crate) mod ledger;
