//! `ferrodex disconnect` restores the settings that `ferrodex connect` changed.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::display::counted;

use super::codex_refresh;
use crate::clients::claude::{self, ClaudeInstall};
use crate::clients::codex::CodexInstall;
use crate::clients::codex::config::CodexConfig;
use crate::clients::editor::{Editor, Restored};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::settings::{ClientName, EditKind};
use crate::clients::wiring;
use crate::home::Home;
use crate::{repair, terminal};

pub(crate) async fn run(home: &Home) -> Result<ExitCode> {
    let editor = Editor::lock(home)?;
    let was_codex_connected = wiring::is_connected(home, ClientName::Codex);
    let connection = GatewayConnection::load(home);
    let codex = CodexInstall::locate()?;

    // Both clients are tried, so that an error in one client's file does not keep the other connected.
    let mut lines = Vec::new();
    let mut first_error = None;
    for outcome in [disconnect_codex(&codex, &editor), disconnect_claude(&editor)] {
        match outcome {
            Ok(client_lines) => lines.extend(client_lines),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if let Some(error) = first_error {
        for line in lines {
            terminal::eprint(line);
        }
        return Err(error);
    }

    GatewayConnection::remove(home)?;
    drop(editor);
    if was_codex_connected {
        lines.extend(codex_refresh::refresh(home).await);
    }
    if let Some(connection) = connection {
        lines.push(format!("Disconnected from {}.", connection.gateway.url));
    }
    if lines.is_empty() {
        lines.push("ferrodex is not connected to a gateway.".into());
    }
    lines.extend(leftover_key_warnings(&codex)?);
    terminal::print(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// Disconnects Codex, and returns the lines to print.
pub(super) fn disconnect_codex(codex: &CodexInstall, editor: &Editor) -> Result<Vec<String>> {
    let read_provider = || Some(CodexConfig::load(&codex.config_file()).ok()?.provider().to_owned());
    let old_provider = read_provider();
    let restored = editor.undo_all(ClientName::Codex, EditKind::Gateway, &codex.config_file());
    let mut lines: Vec<_> = restored.context(still_connected_message("Codex"))?.iter().map(Restored::message).collect();
    if let Some(old_provider) = old_provider
        && read_provider().is_some_and(|new_provider| new_provider != old_provider)
        && let Some(hidden) = repair::threads::pinned_to(codex, &old_provider)
    {
        lines.push(format!(
            "Codex lists your {} with the gateway when you connect again. To continue one now: codex fork {}",
            counted(hidden.count, "thread"),
            hidden.latest_id
        ));
    }
    Ok(lines)
}

/// Disconnects Claude Code, and returns the lines to print.
pub(super) fn disconnect_claude(editor: &Editor) -> Result<Vec<String>> {
    let restored =
        editor.undo(ClientName::Claude, EditKind::Gateway).context(still_connected_message("Claude Code"))?;
    Ok(restored.iter().map(Restored::message).collect())
}

/// Points out any client key that is still in a client's file, as when the user wrote it by hand or its record is lost.
fn leftover_key_warnings(codex: &CodexInstall) -> Result<Vec<String>> {
    let warning = |file: &Path, url: &str, section: &str| {
        format!("{} still names {url} and a key, which ferrodex has no record of; see its `{section}`.", file.display())
    };
    let mut warnings = Vec::new();
    let codex_file = codex.config_file();
    if let Ok(config) = CodexConfig::load(&codex_file)
        && let Some(url) = config.gateway_url()
    {
        warnings.push(warning(&codex_file, url, "model_providers"));
    }
    let claude_file = ClaudeInstall::locate()?.settings_file();
    if let Some(url) = claude::wiring::gateway_url(&claude_file) {
        warnings.push(warning(&claude_file, &url, "env"));
    }
    Ok(warnings)
}

fn still_connected_message(client: &str) -> String {
    format!("{client} is still connected; correct the cause and run `ferrodex disconnect`")
}
