//! The settings that a store is opened with.

use std::time::Duration;

use crate::db::DatabaseLocation;

/// Where a store keeps its data, and for how long.
#[derive(Debug, Clone)]
pub struct StoreSettings {
    pub location: DatabaseLocation,
    /// How long a ledger entry or a thread is kept after its last use.
    pub ledger_retention: Duration,
    /// How long a row of the request log is kept after its request started.
    pub log_retention: Duration,
    /// The request log is pruned to about this many rows.
    pub log_max_rows: u64,
}
