//! Writes a model list to disk, for a Codex that does not fetch the proxy's list.
//!
//! Such a file replaces the list that is built into Codex, so it holds the built-in models as well as the routed ones.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CodexInstall, run_for_stdout, version};
use crate::clients::endpoint::ProxyEndpoint;
use crate::daemon::api;
use crate::home::Home;
use crate::terminal;

/// A model list in Codex's own format.
#[derive(Serialize, Deserialize)]
struct CodexCatalog {
    models: Vec<Value>,
}

/// Asks the proxy about `model` before Codex fetches the model list, so that the list includes it even if its provider
/// is a preset that is not in the config.
///
/// The result is ignored. If the model cannot be routed, the first turn reports that.
pub(crate) async fn announce_model(proxy_url: &str, model: &str) {
    if model.contains('/') {
        api::describe_model(proxy_url, model).await;
    }
}

/// Removes Codex's copy of the last model list that it fetched, which it would use for minutes after a change.
pub(crate) fn clear_cache(codex: &CodexInstall) {
    let _ = fs::remove_file(codex.home.join("models_cache.json"));
}

/// Writes the models that Codex and the proxy currently know, and returns the file.
///
/// Turns work without the list, so a failure only prints a warning.
pub(crate) async fn write_or_warn(home: &Home, codex: &CodexInstall, endpoint: ProxyEndpoint<'_>) -> Option<PathBuf> {
    match write(home, codex, endpoint).await {
        Ok(file) => Some(file),
        Err(error) => {
            terminal::eprint(format_args!("warning: Codex will not list routed models: {error:#}"));
            None
        }
    }
}

async fn write(home: &Home, codex: &CodexInstall, endpoint: ProxyEndpoint<'_>) -> Result<PathBuf> {
    let program = codex.program.as_deref().context("`codex` is not on your PATH")?;
    let (version, bundled) =
        tokio::try_join!(version(program), run_for_stdout(program, &["debug", "models", "--bundled"]))?;
    let mut catalog: CodexCatalog = serde_json::from_str(&bundled).context("cannot read Codex's own model list")?;

    let (served, file_name) = match endpoint {
        ProxyEndpoint::OneRun(proxy_url) | ProxyEndpoint::Wired(proxy_url) => {
            let url = format!("{proxy_url}/v1/models?client_version={version}");
            let served = api::get_json(url.parse()?).await.context("ferrodex did not list its models")?;
            (served, "codex-models.json")
        }
        ProxyEndpoint::Gateway(gateway) => (gateway.list_codex_models(&version).await?, "codex-gateway-models.json"),
    };
    let served: CodexCatalog = serde_json::from_value(served)?;
    for model in served.models {
        if !catalog.models.iter().any(|known| known.get("slug") == model.get("slug")) {
            catalog.models.push(model);
        }
    }

    let file = home.data_dir().join(file_name);
    atomic::write(&file, &serde_json::to_vec(&catalog)?, Mode::Private)?;
    Ok(file)
}
