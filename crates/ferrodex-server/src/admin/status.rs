//! `/api/status`, through which a command learns what only the running proxy knows.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::{Json, extract};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::config::{file, reload};
use crate::open_turns::OpenTurn;
use crate::state::State;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxyStatus {
    pub open_turns: Vec<OpenTurn>,
    /// Why the config file, as it is now, is not in use.
    pub config_error: Option<String>,
    /// The keys of the config whose change waits for a restart.
    pub needs_restart: Vec<String>,
    /// The providers that lack something in the proxy's environment, each with the reason.
    pub unusable_providers: BTreeMap<String, String>,
    /// The proxy's [`file::variable_fingerprints`].
    pub variables: BTreeMap<String, String>,
}

pub(crate) async fn report(extract::State(state): extract::State<Arc<State>>) -> Json<ProxyStatus> {
    reload::catch_up(&state).await;
    let config = state.config.load_full();
    let config_file = state.options.config_file.clone();
    let token = state.owner_token.clone().unwrap_or_default();
    let variables = spawn_blocking(move || file::variable_fingerprints(&config_file, &token)).await;
    let providers = config.providers.iter().chain(&config.presets);
    let without_access = providers.filter_map(|(name, provider)| Some((name.clone(), provider.access.clone().err()?)));
    Json(ProxyStatus {
        open_turns: state.open_turns.list(),
        config_error: state.config_error.load().as_deref().cloned(),
        needs_restart: state.listen_settings.changed_keys(&config).into_iter().map(str::to_owned).collect(),
        unusable_providers: without_access.chain(config.disabled.clone()).collect(),
        variables: variables.unwrap_or_default(),
    })
}
