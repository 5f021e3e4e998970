//! Saves a change to the config file, and finds out what the user should know about it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::{ConfigError, ResolvedConfig};
use ferrodex_server::config::file;
use tokio::time::timeout;

use super::provider_check::ProviderChecker;
use crate::daemon::instance::Instance;
use crate::home::Home;

/// The change has been saved, so a slow provider is not worth a long wait.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns what `change` returns, and the warnings that the config did not have before.
pub(super) async fn save<T>(
    home: &Home,
    change: impl FnOnce(&mut Draft) -> Result<T, ConfigError>,
) -> Result<(T, Vec<String>)> {
    let old = home.read_config().unwrap_or_default();
    let (outcome, new) = file::edit(&home.config_file(), change)?;
    Ok((outcome, new_warnings(home, &old, &Arc::new(new)).await))
}

pub(super) async fn new_warnings(home: &Home, old: &ResolvedConfig, new: &Arc<ResolvedConfig>) -> Vec<String> {
    let old_warnings = [old.warnings.clone(), old.lost_models()].concat();
    let mut warnings = [new.warnings.clone(), new.lost_models()].concat();
    warnings.retain(|warning| !old_warnings.contains(warning));

    let old_references = old.model_references();
    let mut references = new.model_references();
    references.retain(|reference| !old_references.contains(reference));
    if !references.is_empty() {
        let checker = ProviderChecker::new(home, new).await;
        let _ = timeout(
            LIST_TIMEOUT,
            checker.fetch_lists(references.iter().filter_map(|reference| new.provider_of(reference))),
        )
        .await;
        warnings.extend(checker.check_references(new, &references));
    }
    if Instance::all(home).is_ok_and(|running| !running.is_empty()) {
        let pending = old.listen_settings().changed_keys(new).into_iter();
        warnings.extend(pending.map(|key| format!("the change to `{key}` takes effect after `ferrodex restart`")));
    }
    warnings
}
