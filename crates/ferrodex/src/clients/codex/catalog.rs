//! A model list on disk, for a Codex that will not fetch the proxy's.
//!
//! Such a file replaces the list that is built into Codex, so it holds those models as well as the routed ones.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

use super::Codex;
use crate::atomic::{self, Mode};
use crate::daemon::instance::local_client;
use crate::daemon::proxy;
use crate::daemon::proxy::FETCH_TIMEOUT;
use crate::home::Home;
use crate::terminal;

#[derive(Serialize, Deserialize)]
struct Catalog {
    models: Vec<Value>,
}

/// Names a model to the proxy before Codex asks for the list, which then describes it even if its provider is only a
/// preset. A model that leads nowhere is left for the turn to report.
pub(crate) async fn announce(proxy_url: &str, model: &str) {
    if model.contains('/') {
        proxy::describe(proxy_url, Some(model)).await;
    }
}

/// Writes the models that Codex and the proxy know now, and returns the file. Turns work without it, so a failure is
/// only a warning.
pub(crate) async fn snapshot(home: &Home, codex: &Codex, proxy_url: &str) -> Option<PathBuf> {
    let warn = |error: &_| terminal::note(format_args!("warning: Codex will not list routed models: {error:#}"));
    write(home, codex, proxy_url).await.inspect_err(warn).ok()
}

async fn write(home: &Home, codex: &Codex, proxy_url: &str) -> Result<PathBuf> {
    let program = codex.program.as_deref().context("`codex` is not on your PATH")?;
    let (version, bundled) = tokio::try_join!(version(program), ask(program, &["debug", "models", "--bundled"]))?;
    let mut catalog: Catalog = serde_json::from_str(&bundled).context("cannot read Codex's own model list")?;

    let request = local_client()?.get(format!("{proxy_url}/v1/models?client_version={version}")).timeout(FETCH_TIMEOUT);
    let served: Catalog = serde_json::from_slice(&request.send().await?.error_for_status()?.bytes().await?)?;
    for model in served.models {
        if !catalog.models.iter().any(|known| known.get("slug") == model.get("slug")) {
            catalog.models.push(model);
        }
    }

    let file = home.data_dir().join("codex-models.json");
    atomic::write(&file, &serde_json::to_vec(&catalog)?, Mode::Private)?;
    Ok(file)
}

/// The version of Codex, such as `0.177.3`.
pub(crate) async fn version(program: &Path) -> Result<String> {
    Ok(ask(program, &["--version"]).await?.split_whitespace().last().unwrap_or_default().to_owned())
}

async fn ask(program: &Path, args: &[&str]) -> Result<String> {
    let answer = Command::new(program).args(args).stdin(Stdio::null()).output().await?;
    ensure!(answer.status.success(), "`codex {}` failed", args.join(" "));
    Ok(String::from_utf8(answer.stdout)?)
}
