//! The coding agents other than Codex and Claude Code.
//!
//! Each is one [`Agent`]: where its files are, and a function from an [`Offer`] of models to its settings.
//! `ferrodex export` prints those or has the editor write them. An agent with a [`Launcher`] can also be given them for
//! one run, by [`launch`].

mod aider;
mod claude_desktop;
mod cline;
mod continue_dev;
mod gemini;
mod grok;
pub(crate) mod launch;
pub(crate) mod offer;
mod opencode;
mod pi;
mod zed;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrodex_wire::ClientKind;

use super::editor::{ExportFile, ExportedSetting, Syntax};
use crate::home::folder_from_env;
use launch::Launcher;
use offer::Offer;

/// The name of ferrodex as a provider in an agent's settings.
const PROVIDER: &str = "ferrodex";

pub(crate) struct Agent {
    /// Its name in commands.
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    /// What its base URL tells the proxy that it is. `None` if its own requests say more.
    kind: Option<ClientKind>,
    /// The user's files, which may not exist.
    pub(crate) files: fn() -> Result<Vec<ExportFile>>,
    /// The settings for each of those files, in the same order.
    pub(crate) settings: fn(&Offer) -> Vec<Vec<ExportedSetting>>,
    /// What the user does after an export.
    pub(crate) next_step: &'static str,
    launcher: Option<Launcher>,
}

pub(crate) const ALL: [&Agent; 10] = [
    &opencode::OPENCODE,
    &gemini::GEMINI,
    &pi::PI,
    &aider::AIDER,
    &cline::CLINE,
    &opencode::KILO,
    &zed::ZED,
    &continue_dev::CONTINUE,
    &grok::GROK,
    &claude_desktop::CLAUDE_DESKTOP,
];

pub(crate) fn named(id: &str) -> Result<&'static Agent> {
    ALL.into_iter().find(|agent| agent.id == id).with_context(|| format!("there is no client `{id}`"))
}

fn user_home() -> Result<PathBuf> {
    env::home_dir().context("cannot find your home folder; set HOME")
}

/// The folder that `variable` names, or else `default` in the user's home.
fn folder(variable: &str, default: &str) -> Result<PathBuf> {
    match folder_from_env(variable)? {
        Some(folder) => Ok(folder),
        None => Ok(user_home()?.join(default)),
    }
}

fn json_file(path: PathBuf) -> ExportFile {
    ExportFile { path, syntax: Syntax::Json }
}
