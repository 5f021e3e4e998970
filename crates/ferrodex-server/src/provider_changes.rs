//! Notices when a provider gets another key or address, so that the failures of the old one are not held against it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::health::{HealthKey, HealthTable};
use ferrodex_core::routing::{self, Caller};
use jiff::Timestamp;

/// When each provider of the config was last added or changed while this process ran.
#[derive(Default)]
pub(crate) struct ProviderChanges(Mutex<BTreeMap<String, Timestamp>>);

impl ProviderChanges {
    /// Records what a reload has changed, and ends the cooldowns of the keys that are gone.
    pub(crate) fn on_reload(&self, before: &ResolvedConfig, after: &ResolvedConfig, health: &HealthTable) {
        let now = Timestamp::now();
        let mut changed_at = self.lock();
        for name in before.providers.keys().chain(after.providers.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (health_keys(before, name), health_keys(after, name));
            if old.is_empty() != new.is_empty() || !old.is_subset(&new) {
                changed_at.insert(name.clone(), now);
                health.end_cooldowns_of(old.difference(&new).copied(), now);
            }
        }
        changed_at.retain(|name, _| after.providers.contains_key(name));
    }

    pub(crate) fn changed_at(&self, provider: &str) -> Option<Timestamp> {
        self.lock().get(provider).copied()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Timestamp>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One for each key of the provider at its address. There are none if it cannot be used.
fn health_keys(config: &ResolvedConfig, name: &str) -> BTreeSet<HealthKey> {
    let target =
        config.provider(name).and_then(|provider| routing::endpoint(config, provider, &Caller::default()).ok());
    target.map(|target| target.health_keys().collect()).unwrap_or_default()
}
