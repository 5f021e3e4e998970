//! Gemini CLI.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use ferrodex_wire::ClientKind;

use super::launch::{AgentRun, Launcher};
use super::offer::Offer;
use super::{Agent, folder, json_file};
use crate::clients::editor::{ExportFile, ExportedSetting, Syntax};
use crate::clients::files;

/// Names the settings that outrank the user's.
const SYSTEM_SETTINGS: &str = "GEMINI_CLI_SYSTEM_SETTINGS_PATH";
/// Without this variable, the system's defaults are looked for beside those settings.
const SYSTEM_DEFAULTS: &str = "GEMINI_CLI_SYSTEM_DEFAULTS_PATH";
/// Gemini CLI takes this for the window of any model, and by default compresses the history at half of it.
const ASSUMED_WINDOW: f64 = 1_048_576.0;
const DEFAULT_THRESHOLD: f64 = 0.5;
/// The part of a model's real window at which the history is to be compressed.
const USABLE_PART: f64 = 0.7;

pub(super) const GEMINI: Agent = Agent {
    id: "gemini",
    title: "Gemini CLI",
    kind: Some(ClientKind::GeminiCli),
    files: || {
        let folder = folder("GEMINI_CLI_HOME", "")?.join(".gemini");
        Ok(vec![json_file(folder.join("settings.json")), ExportFile { path: folder.join(".env"), syntax: Syntax::Env }])
    },
    settings: |offer| {
        let variables = variables(offer).map(|(name, value)| ExportedSetting::set(&[name], value));
        vec![settings(offer), variables.into()]
    },
    next_step: "Gemini CLI reads that `.env` only in a trusted folder that has no `.env` of its own or above it.",
    launcher: Some(Launcher {
        install: "npm install -g @google/gemini-cli",
        model_flags: &["-m", "--model"],
        model_prefix: "",
        model_suffixes: &[],
        prepare,
    }),
};

fn settings(offer: &Offer) -> Vec<ExportedSetting> {
    let model = offer.first_model();
    let threshold = (model.window as f64 * USABLE_PART / ASSUMED_WINDOW).min(DEFAULT_THRESHOLD);
    vec![
        ExportedSetting::set(&["security", "auth", "selectedType"], "gemini-api-key"),
        ExportedSetting::set(&["model", "name"], &*model.id),
        ExportedSetting::set(&["model", "compressionThreshold"], (threshold * 1e4).ceil() / 1e4),
    ]
}

fn variables(offer: &Offer) -> [(&'static str, &str); 2] {
    [("GOOGLE_GEMINI_BASE_URL", &offer.url), ("GEMINI_API_KEY", &offer.key)]
}

fn system_settings_file() -> PathBuf {
    let usual = if cfg!(target_os = "macos") {
        "/Library/Application Support/GeminiCli/settings.json"
    } else if cfg!(windows) {
        r"C:\ProgramData\gemini-cli\settings.json"
    } else {
        "/etc/gemini-cli/settings.json"
    };
    env::var_os(SYSTEM_SETTINGS).filter(|path| !path.is_empty()).map_or_else(|| usual.into(), PathBuf::from)
}

/// The run gets a copy of the system's settings, so that an administrator's policy still holds.
fn prepare(run: &AgentRun<'_>, command: &mut Command) -> Result<()> {
    let system_file = system_settings_file();
    let merged = Syntax::Json.merged(&files::read_if_exists(&system_file)?.unwrap_or_default(), &settings(run.offer));
    let copy = run.folder.join("settings.json");
    fs::write(&copy, merged.with_context(|| format!("cannot use {}", system_file.display()))?)?;
    if env::var_os(SYSTEM_DEFAULTS).is_none() {
        command.env(SYSTEM_DEFAULTS, system_file.with_file_name("system-defaults.json"));
    }
    command.env(SYSTEM_SETTINGS, copy).env("GEMINI_MODEL", &run.offer.first_model().id);
    command.envs(variables(run.offer)).args(run.args);
    Ok(())
}
