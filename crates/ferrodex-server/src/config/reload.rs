//! Follows edits to the config file. The last good config serves until there is a better one.
//!
//! The file is read again and again, not watched: that holds for a rename, a symlink and a network mount alike.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::config::file;
use crate::state::State;

const PERIOD: Duration = Duration::from_millis(400);

/// Never returns. `written` is what the running config was read from.
pub(crate) async fn follow(state: &Arc<State>, written: Vec<u8>) {
    let (mut seen, mut unreported) = (Ok(written), None);
    loop {
        sleep(PERIOD).await;
        let file = state.options.config_file.clone();
        let Ok(now) = spawn_blocking(move || file::bytes(&file).map_err(|error| error.to_string())).await else {
            continue;
        };
        if now != seen {
            unreported = now.clone().and_then(|written| judge(state, &written)).map(|new| adopt(state, new)).err();
            seen = now;
        } else if let Some(fault) = unreported.take() {
            // Only now, since an editor may have been halfway through saving.
            tracing::warn!("{fault}. The last good config keeps serving.");
        }
    }
}

fn judge(state: &State, written: &[u8]) -> Result<ResolvedConfig, String> {
    let file = &state.options.config_file;
    if written.trim_ascii().is_empty() {
        return Err(format!("{} is empty or gone; write {{}} in it for the defaults", file.display()));
    }
    let config = file::parse(file, written).map_err(|error| error.to_string())?;
    let may_have_keys = state.store.location().is_shared() || state.store.has_keys() == Some(true);
    if config.client_keys.is_empty() && !may_have_keys && !state.address.ip().is_loopback() {
        return Err(format!("{}: other machines can reach this proxy; keep a key in `apiKeys`", file.display()));
    }
    Ok(config)
}

pub(crate) fn adopt(state: &State, config: ResolvedConfig) {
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
