//! The settings that a proxy reads only when it starts.

use std::num::NonZeroU8;

use super::{ResolvedConfig, Secret};

#[derive(Debug, Clone)]
pub struct ListenSettings {
    port: u16,
    hostname: Option<String>,
    database_url: Option<Secret>,
    workers: Option<NonZeroU8>,
}

impl ResolvedConfig {
    pub fn listen_settings(&self) -> ListenSettings {
        let settings = &self.settings;
        ListenSettings {
            port: self.port,
            hostname: settings.hostname.clone(),
            database_url: settings.database_url.clone(),
            workers: settings.workers,
        }
    }
}

impl ListenSettings {
    /// The keys to which `config` gives another value.
    pub fn changed_keys(&self, config: &ResolvedConfig) -> Vec<&'static str> {
        let new = config.listen_settings();
        let keys = [
            ("port", self.port != new.port),
            ("hostname", self.hostname != new.hostname),
            ("databaseUrl", self.database_url != new.database_url),
            ("workers", self.workers != new.workers),
        ];
        keys.into_iter().filter(|(_, is_changed)| *is_changed).map(|(key, _)| key).collect()
    }
}
