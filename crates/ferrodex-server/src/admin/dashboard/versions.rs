//! Versions of the config's entries. A form sends back the one that it showed, so that a stale page overwrites nothing.

use std::sync::Arc;

use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::{ResolvedConfig, redact};
use serde_json::json;

use crate::config::file;
use crate::discovery::digest;
use crate::state::State;

/// The version of what the config has at `path`. Secrets are left out, because a hash on the page would let a short one
/// be guessed.
pub(super) fn of(draft: &Draft, path: &[&str]) -> String {
    let mut entry = json!(draft.get(path));
    redact(&mut entry);
    digest([entry.to_string().as_str()])
}

/// The config as the file has it now. A form and its version must come from one reading of the file, which a reload may
/// not have seen yet.
pub(super) struct VersionedConfig {
    pub(super) config: Arc<ResolvedConfig>,
    /// `None` if the file cannot be used. `config` is then the last good one.
    draft: Option<Draft>,
}

impl VersionedConfig {
    pub(super) async fn read(state: &State) -> Self {
        let config_file = state.options.config_file.clone();
        match tokio::task::spawn_blocking(move || file::draft_and_config(&config_file)).await {
            Ok(Ok((draft, config))) => Self { config: Arc::new(config), draft: Some(draft) },
            _ => Self { config: state.config.load_full(), draft: None },
        }
    }

    pub(super) fn version(&self, path: &[&str]) -> String {
        self.draft.as_ref().map(|draft| of(draft, path)).unwrap_or_default()
    }

    /// The text at `path`, as it is written.
    pub(super) fn text(&self, path: &[&str]) -> Option<&str> {
        self.draft.as_ref()?.get(path)?.as_str()
    }
}
