//! Reloads the config file when it changes. If the new contents are invalid, the last valid config stays in use.
//!
//! The file is polled and not watched, because polling also works for a rename, a symlink and a network mount.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::config::file;
use crate::state::State;

const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Never returns. `initial_bytes` is what the running config was read from.
pub(crate) async fn follow(state: &Arc<State>, initial_bytes: Vec<u8>) {
    let mut last_read = Ok(initial_bytes);
    let mut pending_error = None;
    loop {
        sleep(POLL_INTERVAL).await;
        let path = state.options.config_file.clone();
        let Ok(read) = spawn_blocking(move || file::bytes(&path).map_err(|error| error.to_string())).await else {
            continue;
        };
        if read == last_read {
            // An error is reported one poll late, because an editor may have been halfway through saving.
            if let Some(error) = pending_error.take() {
                tracing::warn!("{error}. The last good config keeps serving.");
            }
            continue;
        }
        pending_error = None;
        match read.clone().and_then(|bytes| validate(state, &bytes)) {
            Ok(config) => apply(state, config),
            Err(error) => pending_error = Some(error),
        }
        last_read = read;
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

/// Makes `config` the one that new requests get.
pub(crate) fn apply(state: &State, config: ResolvedConfig) {
    let config = Arc::new(config);
    let before = state.config.swap(Arc::clone(&config));
    state.discovery.refresh();
    tracing::info!("the config was reloaded");
    for warning in config.warnings.iter().filter(|warning| !before.warnings.contains(warning)) {
        tracing::warn!("{warning}");
    }
    let (new, old) = (&config.settings, &before.settings);
    if (config.port, &new.hostname, &new.database_url) != (before.port, &old.hostname, &old.database_url) {
        tracing::warn!("a change to `port`, `hostname` or `databaseUrl` takes effect after `ferrodex restart`");
    }
}
