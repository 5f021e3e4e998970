//! Codex as it is installed on this machine, and how it is pointed at the proxy.
//!
//! - [`plan`] decides which settings Codex needs. `ferrodex codex` passes them as flags.
//! - [`wiring`] writes them to Codex's `config.toml` and takes them out again, for a proxy on this machine and for a
//!   team's gateway alike. For the first, [`watcher`] makes sure that it does.
//! - [`settings`] edits that file without disturbing the rest of it.

pub(crate) mod catalog;
pub(crate) mod plan;
pub(crate) mod settings;
pub(crate) mod watcher;
pub(crate) mod wiring;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::settings::Settings;
use crate::home::folder_from_env;

pub(crate) const HOW_TO_INSTALL: &str = "install it with `npm install -g @openai/codex`";

/// How the user is logged in to Codex, which decides what Codex asks of the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Login {
    ChatGpt,
    ApiKey,
    None,
}

pub(crate) struct Codex {
    /// `$CODEX_HOME`, else `~/.codex`. It may not exist.
    pub(crate) home: PathBuf,
    /// The `codex` on `PATH`. Users of the app or an IDE may have none.
    pub(crate) program: Option<PathBuf>,
}

/// Which fields of Codex's `auth.json` are present. Their values are never read.
#[derive(Deserialize)]
struct AuthFile {
    auth_mode: Option<String>,
    tokens: Option<IgnoredAny>,
    #[serde(rename = "OPENAI_API_KEY")]
    api_key: Option<IgnoredAny>,
}

impl Codex {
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

    /// The login that Codex has stored.
    pub(crate) fn login(&self, settings: &Settings) -> Login {
        if matches!(settings.text(&["cli_auth_credentials_store"]), Some("keyring" | "auto")) {
            // Only Codex may open its keyring entry. With no program to ask, assume the common case.
            return self.program.as_deref().and_then(ask_for_login).unwrap_or(Login::ChatGpt);
        }
        let file = fs::read(self.home.join("auth.json")).ok();
        match file.and_then(|bytes| serde_json::from_slice::<AuthFile>(&bytes).ok()) {
            Some(AuthFile { auth_mode: Some(mode), .. }) if mode == "apikey" => Login::ApiKey,
            Some(AuthFile { auth_mode: Some(_), .. } | AuthFile { tokens: Some(_), .. }) => Login::ChatGpt,
            Some(AuthFile { api_key: Some(_), .. }) => Login::ApiKey,
            _ => Login::None,
        }
    }
}

fn ask_for_login(program: &Path) -> Option<Login> {
    let answer = Command::new(program).args(["login", "status"]).stdin(Stdio::null()).output().ok()?;
    let words = String::from_utf8_lossy(&[answer.stdout, answer.stderr].concat()).into_owned();
    Some(match answer.status.success() {
        false => Login::None,
        true if words.contains("API key") => Login::ApiKey,
        true => Login::ChatGpt,
    })
}
