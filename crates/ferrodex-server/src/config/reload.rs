//! Reloads the config file when it changes. If the new contents are invalid, the last valid config stays in use.
//!
//! The file is polled and not watched, because polling also works for a rename, a symlink and a network mount.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::config::file;
use crate::discovery::Occasion;
use crate::state::State;

const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Never returns.
pub(crate) async fn follow(state: &Arc<State>) {
    let mut last_error = None;
    let mut reported_error = None;
    loop {
        sleep(POLL_INTERVAL).await;
        catch_up(state).await;
        let error = state.config_error.load_full();
        // An error is reported one poll late, because an editor may have been halfway through saving.
        if error == last_error && error != reported_error {
            if let Some(error) = &error {
                tracing::warn!("{error}. The last good config keeps serving.");
            }
            reported_error.clone_from(&error);
        }
        last_error = error;
    }
}

fn validate(state: &State, bytes: &[u8]) -> Result<ResolvedConfig, String> {
    let file = &state.options.config_file;
    if bytes.trim_ascii().is_empty() {
        return Err(format!("{} is empty or gone; write {{}} in it for the defaults", file.display()));
    }
    let config = file::parse(file, bytes).map_err(|error| error.to_string())?;
    file::keep_keys_private(file).map_err(|error| error.to_string())?;
    let may_have_keys = state.store.location().is_shared() || state.store.has_keys() == Some(true);
    if config.client_keys.is_empty() && !may_have_keys && !state.address.ip().is_loopback() {
        return Err(format!("{}: other machines can reach this proxy; keep a key in `apiKeys`", file.display()));
    }
    Ok(config)
}

/// Takes up the file as it is now, if it has changed. A command that has just edited it cannot wait for the next poll.
pub(crate) async fn catch_up(state: &Arc<State>) {
    let mut last_read = state.last_config_read.lock().await;
    let path = state.options.config_file.clone();
    let Ok(read) = spawn_blocking(move || file::bytes(&path).map_err(|error| error.to_string())).await else { return };
    if read == *last_read {
        return;
    }
    match read.clone().and_then(|bytes| validate(state, &bytes)) {
        Ok(config) => apply(state, config),
        Err(error) => state.config_error.store(Some(Arc::new(error))),
    }
    *last_read = read;
}

/// Makes `config` the one that new requests get.
pub(crate) fn apply(state: &State, config: ResolvedConfig) {
    let config = Arc::new(config);
    let before = state.config.swap(Arc::clone(&config));
    state.config_error.store(None);
    state.provider_changes.on_reload(&before, &config, &state.health);
    state.discovery.refresh_for(Occasion::ConfigLoaded);
    tracing::info!("the config was reloaded");
    for warning in config.warnings.iter().filter(|warning| !before.warnings.contains(warning)) {
        tracing::warn!("{warning}");
    }
    for key in before.listen_settings().changed_keys(&config) {
        tracing::warn!("the change to `{key}` takes effect after `ferrodex restart`");
    }
}
