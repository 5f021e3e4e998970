//! Finds Codex on this machine, and points it at a proxy.
//!
//! - [`config`] edits Codex's `config.toml` without disturbing the rest of the file.
//! - [`plan`] decides which settings Codex needs. `ferrodex codex` passes them as flags.
//! - [`wiring`] lets the editor write those settings to the file, and undo them.
//! - [`daemon`] asks and restarts the background server that Codex leaves running.
//! - [`catalog`] writes a model list for a Codex that does not fetch one.
//! - [`opencodex`] recognizes the settings that OpenCodex left in the file.

pub(crate) mod catalog;
pub(crate) mod config;
pub(crate) mod daemon;
pub(crate) mod opencodex;
pub(crate) mod plan;
mod system;
pub(crate) mod wiring;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::config::CodexConfig;
use crate::home::folder_from_env;

pub(crate) const HOW_TO_INSTALL: &str = "install it with `npm install -g @openai/codex`";

/// How the user is logged in to Codex, which decides what Codex asks of the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CodexLogin {
    ChatGpt,
    ApiKey,
    None,
}

/// Codex on this machine, whether or not it is installed.
pub(crate) struct CodexInstall {
    /// `$CODEX_HOME`, else `~/.codex`. It may not exist.
    pub(crate) home: PathBuf,
    /// The `codex` on `PATH`. Users of the app or an IDE may have none.
    pub(crate) program: Option<PathBuf>,
}

/// The fields of Codex's `auth.json` that show the kind of login. The secrets in it are skipped, and never kept.
#[derive(Deserialize)]
struct CodexAuthFile {
    auth_mode: Option<String>,
    tokens: Option<IgnoredAny>,
    #[serde(rename = "OPENAI_API_KEY")]
    api_key: Option<IgnoredAny>,
}

impl CodexInstall {
    pub(crate) fn locate() -> Result<Self> {
        let home = match folder_from_env("CODEX_HOME")? {
            Some(home) => home,
            None => env::home_dir().context("cannot find your home folder; set CODEX_HOME")?.join(".codex"),
        };
        Ok(Self { home, program: which::which("codex").ok() })
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.program.is_some() || self.home.is_dir()
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.home.join("config.toml")
    }

    /// Finds out which kind of login Codex has stored.
    pub(crate) fn login(&self, config: &CodexConfig) -> CodexLogin {
        if matches!(config.text(&["cli_auth_credentials_store"]), Some("keyring" | "auto")) {
            // Only Codex may open its keyring entry. If there is no program to ask, assume the most common login.
            return self.program.as_deref().and_then(query_login).unwrap_or(CodexLogin::ChatGpt);
        }
        let file = fs::read(self.home.join("auth.json")).ok();
        match file.and_then(|bytes| serde_json::from_slice::<CodexAuthFile>(&bytes).ok()) {
            Some(CodexAuthFile { auth_mode: Some(mode), .. }) if mode == "apikey" => CodexLogin::ApiKey,
            Some(CodexAuthFile { auth_mode: Some(_), .. } | CodexAuthFile { tokens: Some(_), .. }) => {
                CodexLogin::ChatGpt
            }
            Some(CodexAuthFile { api_key: Some(_), .. }) => CodexLogin::ApiKey,
            _ => CodexLogin::None,
        }
    }
}

/// Runs `codex login status`. Returns `None` if the program cannot be run.
fn query_login(program: &Path) -> Option<CodexLogin> {
    let output = Command::new(program).args(["login", "status"]).stdin(Stdio::null()).output().ok()?;
    if !output.status.success() {
        return Some(CodexLogin::None);
    }
    let printed = [output.stdout, output.stderr].concat();
    let mentions_api_key = String::from_utf8_lossy(&printed).contains("API key");
    Some(if mentions_api_key { CodexLogin::ApiKey } else { CodexLogin::ChatGpt })
}

/// Asks Codex for its version, such as `0.177.3`.
pub(crate) async fn version(program: &Path) -> Result<String> {
    let printed = run_for_stdout(program, &["--version"]).await?;
    Ok(printed.split_whitespace().last().unwrap_or_default().to_owned())
}

async fn run_for_stdout(program: &Path, args: &[&str]) -> Result<String> {
    let output = tokio::process::Command::new(program).args(args).stdin(Stdio::null()).output().await?;
    ensure!(output.status.success(), "`codex {}` failed", args.join(" "));
    Ok(String::from_utf8(output.stdout)?)
}
