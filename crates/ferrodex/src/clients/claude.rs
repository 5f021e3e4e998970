//! Finds Claude Code on this machine, and points it at a proxy.
//!
//! - [`plan`] decides which variables Claude Code needs. `ferrodex claude` passes them for one run.
//! - [`wiring`] lets the editor write them to its `settings.json`, and undo them.

pub(crate) mod plan;
pub(crate) mod wiring;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::formats::json::JsonFile;
use crate::home::folder_from_env;

/// Claude Code's `settings.json`.
pub(crate) type ClaudeSettings = JsonFile;

/// The start of every key and token that Anthropic issues.
const ANTHROPIC_KEY_PREFIX: &str = "sk-ant-";

/// Claude Code on this machine, whether or not it is installed.
pub(crate) struct ClaudeInstall {
    /// The `claude` on `PATH`. Users of an IDE may have none.
    pub(crate) program: Option<PathBuf>,
    /// `$CLAUDE_CONFIG_DIR`, else `~/.claude`. It may not exist.
    folder: PathBuf,
    /// Whether it has a credential that Anthropic accepts.
    pub(crate) has_login: bool,
    /// Its settings files, highest precedence first. One that cannot be read is null, and Claude Code reports it.
    settings: Vec<Value>,
    /// What the `--settings` flag of this run gives.
    flag_settings: Map<String, Value>,
}

impl ClaudeInstall {
    pub(crate) fn locate() -> Result<Self> {
        let custom_folder = folder_from_env("CLAUDE_CONFIG_DIR")?;
        let user_home = env::home_dir().unwrap_or_default();
        let state_file = custom_folder.as_ref().unwrap_or(&user_home).join(".claude.json");
        let folder = custom_folder.unwrap_or_else(|| user_home.join(".claude"));
        let mut claude = Self {
            program: which::which("claude").ok(),
            folder,
            has_login: false,
            settings: Vec::new(),
            flag_settings: Map::new(),
        };
        claude.settings.push(read_json(&claude.settings_file()));
        claude.has_login =
            claude.has_key_in_variable() || claude.has_key_helper() || claude.has_saved_login(&state_file);
        Ok(claude)
    }

    /// Whether the shell or the settings give Claude Code a key or token that Anthropic issued.
    fn has_key_in_variable(&self) -> bool {
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"].iter().any(|name| {
            let values = [env::var(name).ok(), self.variable(name)];
            values.iter().flatten().any(|key| key.starts_with(ANTHROPIC_KEY_PREFIX))
        })
    }

    fn has_key_helper(&self) -> bool {
        self.settings.iter().any(|settings| settings["apiKeyHelper"].is_string())
    }

    fn has_saved_login(&self, state_file: &Path) -> bool {
        let credentials = read_json(&self.folder.join(".credentials.json"));
        // On macOS the token is in the keychain, so only the state file shows that there is one.
        let state = read_json(state_file);
        credentials["claudeAiOauth"].is_object()
            || state["oauthAccount"].is_object()
            || state["primaryApiKey"].is_string()
    }

    /// Takes `text` for the contents of the user's settings file.
    pub(crate) fn with_user_settings(self, text: &str) -> Self {
        Self { settings: vec![parse_json(text)], ..self }
    }

    /// Adds the settings of the project in the working folder, which take precedence over the user's.
    pub(crate) fn with_project_settings(mut self) -> Self {
        let files = [".claude/settings.local.json", ".claude/settings.json"];
        self.settings.splice(..0, files.map(|file| read_json(Path::new(file))));
        self
    }

    /// Adds the value of a `--settings` flag, which is JSON or the name of a file, and takes precedence over all files.
    pub(crate) fn with_flag_settings(mut self, flag: Option<&str>) -> Result<Self> {
        let Some(flag) = flag else { return Ok(self) };
        let settings = if flag.trim_start().starts_with('{') { parse_json(flag) } else { read_json(Path::new(flag)) };
        let object = settings.as_object().context("`--settings` needs a JSON object, or a file that holds one")?;
        self.flag_settings = object.clone();
        self.settings.insert(0, settings);
        self.has_login |= self.has_key_in_variable() || self.has_key_helper();
        Ok(self)
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.program.is_some() || self.folder.is_dir()
    }

    /// The user's settings, which apply in every project.
    pub(crate) fn settings_file(&self) -> PathBuf {
        self.folder.join("settings.json")
    }

    /// The value that Claude Code would see, from its settings or else from this shell.
    fn variable(&self, name: &str) -> Option<String> {
        let from_settings = self.settings.iter().find_map(|settings| settings["env"][name].as_str());
        from_settings.map(str::to_owned).or_else(|| env::var(name).ok())
    }

    /// The model in its settings, where its picker saves the user's choice.
    pub(crate) fn saved_model(&self) -> Option<&str> {
        self.settings.iter().find_map(|settings| settings["model"].as_str())
    }

    /// Whether the user has arranged `/model` themselves.
    fn has_users_picker(&self) -> bool {
        self.settings.iter().any(|settings| !settings[plan::PICKER].is_null())
    }

    /// Whether its settings give this variable a value, which then overrides the environment.
    fn settings_define(&self, variable: &str) -> bool {
        self.settings.iter().any(|settings| !settings["env"][variable].is_null())
    }
}

/// Returns null if the file is missing or is not JSON.
fn read_json(file: &Path) -> Value {
    parse_json(&fs::read_to_string(file).unwrap_or_default())
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}
