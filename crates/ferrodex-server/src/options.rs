//! What the binary tells a server, apart from the config.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use ferrodex_core::config::ResolvedConfig;
use ferrodex_store::{DatabaseLocation, StoreSettings};
use ferrodex_wire::ClientKind;

#[derive(Debug, Clone)]
pub struct Options {
    /// The file need not exist.
    pub config_file: PathBuf,
    pub data_dir: PathBuf,
    /// Overrides the config's port. With 0, the system picks a free one.
    pub port: Option<u16>,
    /// Lets the dashboard show whether the clients are pointed at this proxy.
    pub wiring: WiringProbe,
    /// Counts the lines of the log that were dropped because nobody was reading it.
    pub dropped_log_lines: fn() -> u64,
    /// Has the program's allocator return its free memory to the system.
    pub release_memory: fn(),
}

impl Options {
    pub fn store_settings(&self, config: &ResolvedConfig) -> StoreSettings {
        let location = match &config.database_url {
            Some(url) => DatabaseLocation::Postgres(url.clone()),
            None => DatabaseLocation::File(self.data_dir.join("ferrodex.db")),
        };
        StoreSettings::new(location, config)
    }
}

/// Whether a client's config points at a proxy that uses this ferrodex home.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wiring {
    /// It does not point at ferrodex.
    Unwired,
    /// It points at a running proxy.
    Wired,
    /// It points at a proxy that has stopped.
    Stale,
    /// A running proxy has wired it, but the file has been replaced since.
    Lost,
    /// It points at a team's gateway instead.
    Connected,
}

/// A function that returns the [`Wiring`] of a client, or `None` if it cannot tell. It may block on reading files.
#[derive(Clone)]
pub struct WiringProbe(pub Arc<dyn Fn(ClientKind) -> Option<Wiring> + Send + Sync>);

impl fmt::Debug for WiringProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WiringProbe")
    }
}
