//! The settings that a store is opened with.

use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;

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
    /// How long a search's results or an image's description are kept after their last use.
    pub sidecar_retention: Duration,
    pub sidecar_max_rows: u64,
}

impl StoreSettings {
    pub fn new(location: DatabaseLocation, config: &ResolvedConfig) -> Self {
        let ResolvedConfig {
            ledger_retention, log_retention, log_max_rows, sidecar_retention, sidecar_max_rows, ..
        } = *config;
        Self { location, ledger_retention, log_retention, log_max_rows, sidecar_retention, sidecar_max_rows }
    }
}
