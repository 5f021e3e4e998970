//! `ferrodex disconnect` restores the settings that `ferrodex connect` changed.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::display::counted;

use crate::clients::claude::{self, ClaudeInstall};
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::wiring::ConfigEditor;
use crate::clients::codex::{CodexInstall, restore};
use crate::clients::gateway::connection::GatewayConnection;
use crate::home::Home;
use crate::{repair, terminal};

pub(crate) async fn run(home: &Home) -> Result<ExitCode> {
    let editor = ConfigEditor::lock(home)?.for_gateway();
    let connection = GatewayConnection::load(home);
    let codex = CodexInstall::locate()?;

    // Both clients are tried, so that an error in one client's file does not keep the other connected.
    let mut lines = Vec::new();
    let mut first_error = None;
    for outcome in [disconnect_codex(&codex, &editor), disconnect_claude(home)] {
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
    repair::envelopes::open_and_report(home).await;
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
pub(super) fn disconnect_codex(codex: &CodexInstall, editor: &ConfigEditor) -> Result<Vec<String>> {
    let read_provider = || Some(CodexConfig::load(&codex.config_file()).ok()?.provider().to_owned());
    let old_provider = read_provider();
    let changed_files = editor.disconnect(codex).context(still_connected_message("Codex"))?;
    let mut lines: Vec<_> = changed_files.iter().map(|file| restore::restored_message(file)).collect();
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
pub(super) fn disconnect_claude(home: &Home) -> Result<Vec<String>> {
    Ok(match claude::wiring::disconnect(home).context(still_connected_message("Claude Code"))? {
        Some(file) => vec![format!("Restored {}. Restart Claude Code if it is open.", file.display())],
        None => Vec::new(),
    })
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
