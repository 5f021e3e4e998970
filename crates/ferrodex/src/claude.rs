//! Claude Code as it is installed on this machine. Its files are only ever read.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::home::folder_from_env;

pub(crate) struct Claude {
    pub(crate) program: PathBuf,
    /// Whether it has a credential that Anthropic takes.
    pub(crate) has_login: bool,
    /// Its settings files, the strongest first. One that cannot be read is null: Claude Code reports that best.
    settings: [Value; 3],
}

impl Claude {
    pub(crate) fn locate() -> Result<Self> {
        let missing = "`claude` is not on your PATH; install it with `npm install -g @anthropic-ai/claude-code`";
        let program = which::which("claude").ok().context(missing)?;
        let (moved, home) = (folder_from_env("CLAUDE_CONFIG_DIR")?, env::home_dir().unwrap_or_default());
        let folder = moved.clone().unwrap_or_else(|| home.join(".claude"));
        // On macOS the token is in the keychain, and only this file tells of it.
        let state = read(&moved.unwrap_or(home).join(".claude.json"));
        let is_key = |name: &&str| env::var(name).is_ok_and(|key| key.starts_with("sk-ant-"));
        let has_login = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"].iter().any(is_key)
            || read(&folder.join(".credentials.json"))["claudeAiOauth"].is_object()
            || state["oauthAccount"].is_object()
            || state["primaryApiKey"].is_string();
        let files =
            [".claude/settings.local.json".into(), ".claude/settings.json".into(), folder.join("settings.json")];
        Ok(Self { program, has_login, settings: files.map(|file| read(&file)) })
    }

    /// The model that its settings name, which is where its picker saves a choice.
    pub(crate) fn saved_model(&self) -> Option<&str> {
        self.settings.iter().find_map(|settings| settings["model"].as_str())
    }

    /// Whether its settings give this variable a value, which beats that of the environment.
    pub(crate) fn overrides(&self, variable: &str) -> bool {
        self.settings.iter().any(|settings| !settings["env"][variable].is_null())
    }
}

fn read(file: &Path) -> Value {
    let text = fs::read_to_string(file).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}
