//! Claude Code as it is installed on this machine, and how it is pointed at a proxy.
//!
//! - [`plan`] decides which variables it needs. `ferrodex claude` passes them for one run.
//! - [`wiring`] writes them to its `settings.json` for a team's gateway, and takes them out again.

pub(crate) mod plan;
pub(crate) mod wiring;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use serde_json::Value;

use crate::home::folder_from_env;

pub(crate) struct Claude {
    /// The `claude` on `PATH`. Users of an IDE may have none.
    pub(crate) program: Option<PathBuf>,
    /// `$CLAUDE_CONFIG_DIR`, else `~/.claude`. It may not exist.
    folder: PathBuf,
    /// Whether it has a credential that Anthropic takes.
    pub(crate) has_login: bool,
    /// Its settings files, the strongest first. One that cannot be read is null: Claude Code reports that best.
    settings: Vec<Value>,
}

impl Claude {
    pub(crate) fn locate() -> Result<Self> {
        let (moved, home) = (folder_from_env("CLAUDE_CONFIG_DIR")?, env::home_dir().unwrap_or_default());
        let folder = moved.clone().unwrap_or_else(|| home.join(".claude"));
        // On macOS the token is in the keychain, and only this file tells of it.
        let state = read(&moved.unwrap_or(home).join(".claude.json"));
        let mut claude = Self { program: which::which("claude").ok(), folder, has_login: false, settings: Vec::new() };
        claude.settings.push(read(&claude.settings_file()));
        let is_key = |name: &&str| {
            let values = [env::var(name).ok(), claude.variable(name)];
            values.iter().flatten().any(|key| key.starts_with("sk-ant-"))
        };
        claude.has_login = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"].iter().any(is_key)
            || read(&claude.folder.join(".credentials.json"))["claudeAiOauth"].is_object()
            || state["oauthAccount"].is_object()
            || state["primaryApiKey"].is_string();
        Ok(claude)
    }

    /// With the settings of the project in the working folder as well as the user's.
    pub(crate) fn in_project(mut self) -> Self {
        let files = [".claude/settings.local.json", ".claude/settings.json"];
        self.settings.splice(..0, files.map(|file| read(Path::new(file))));
        self
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.program.is_some() || self.folder.is_dir()
    }

    /// The user's settings, which hold in every project.
    pub(crate) fn settings_file(&self) -> PathBuf {
        self.folder.join("settings.json")
    }

    /// The value that Claude Code would see, from its settings or else from this shell.
    fn variable(&self, name: &str) -> Option<String> {
        let set = self.settings.iter().find_map(|settings| settings["env"][name].as_str());
        set.map(str::to_owned).or_else(|| env::var(name).ok())
    }

    /// The model that its settings name, which is where its picker saves a choice.
    fn saved_model(&self) -> Option<&str> {
        self.settings.iter().find_map(|settings| settings["model"].as_str())
    }

    /// Whether its settings give this variable a value, which beats that of the environment.
    fn overrides(&self, variable: &str) -> bool {
        self.settings.iter().any(|settings| !settings["env"][variable].is_null())
    }
}

fn read(file: &Path) -> Value {
    let text = fs::read_to_string(file).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}
