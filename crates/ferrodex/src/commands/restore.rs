//! `ferrodex restore` removes what a local proxy left in the clients' settings. The watcher process also runs it.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use ferrodex_server::Wiring;
use jiff::Timestamp;

use super::codex_refresh;
use super::output::OutputFormat;
use crate::clients::claude::ClaudeSettings;
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::{CodexInstall, opencodex};
use crate::clients::editor::{Editor, Restored};
use crate::clients::settings::{ClientName, EditKind};
use crate::clients::{watcher, wiring};
use crate::daemon::background;
use crate::daemon::last_exit::LastExit;
use crate::home::Home;
use crate::repair::envelopes;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also permanently remove the settings that OpenCodex left in Codex's config
    #[arg(long)]
    opencodex: bool,

    #[command(flatten)]
    format: OutputFormat,

    /// Act as the watcher of this instance: wait until stdin closes, then undo its wiring
    #[arg(long, hide = true, value_name = "INSTANCE")]
    after: Option<String>,

    /// Act as the watcher of a launcher of this client
    #[arg(long, hide = true, value_name = "CLIENT")]
    after_launch: Option<ClientName>,

    /// Wait until Codex's daemon is idle, and restart it
    #[arg(long, hide = true)]
    when_idle: bool,
}

pub(crate) async fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    if let Some(owner) = &args.after {
        watch_proxy(home, owner).await?;
    } else if let Some(client) = args.after_launch {
        watch_launcher(home, client).await?;
    } else if args.when_idle {
        codex_refresh::refresh_when_idle(home).await?;
    } else {
        return restore(args, home).await;
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes Codex's threads resume without a proxy, and if its config is among the `restored`, has it take that up.
pub(super) async fn tidy_codex(home: &Home, restored: &[Restored]) {
    if restored.iter().any(|restored| restored.client == ClientName::Codex) {
        codex_refresh::refresh(home).await.into_iter().for_each(terminal::eprint);
    } else {
        envelopes::open_and_report(home).await;
    }
}

async fn restore(args: &Args, home: &Home) -> Result<ExitCode> {
    let editor = Editor::lock(home)?;
    let mut restored = Vec::new();
    let mut notes = Vec::new();
    for client in ClientName::ALL {
        let file = client.settings_file()?;
        restored.extend(editor.undo_all(client, EditKind::LocalProxy, &file)?);
        restored.extend(editor.undo(client, EditKind::Launch)?);
        if let Some(model) = wiring::stray_model(home, client) {
            match client {
                ClientName::Codex => editor.take_back_pick::<CodexConfig>(&file)?,
                ClientName::Claude => editor.take_back_pick::<ClaudeSettings>(&file)?,
            }
            notes.push(format!("Took {model} out of {}, and kept it for the next start.", file.display()));
        }
    }
    let codex = CodexInstall::locate()?;
    if args.opencodex {
        let keys = opencodex::remove_settings(&codex, &editor)?;
        if !keys.is_empty() {
            notes.push(format!("Removed OpenCodex's {} from {}.", keys.join(", "), codex.config_file().display()));
        }
    }
    drop(editor);
    let mut lines: Vec<String> = restored.iter().map(Restored::message).chain(notes).collect();
    if lines.is_empty() {
        lines.push(format!("Nothing to restore in {}, or in Claude Code's settings.", codex.config_file().display()));
    }
    for client in ClientName::ALL.into_iter().filter(|client| wiring::is_connected(home, *client)) {
        lines.push(format!("{client} stays connected to a gateway; `ferrodex disconnect` undoes that."));
    }
    tidy_codex(home, &restored).await;
    args.format.print_done(&lines.join("\n"), &[])
}

async fn watch_proxy(home: &Home, owner: &str) -> Result<()> {
    watcher::wait_for_exit()?;
    let now = Timestamp::now();
    let has_died = LastExit::record_end(home, owner, Some(now));
    let restored = Editor::lock(home).and_then(|editor| editor.undo_wiring(|id| id == owner));
    if has_died && let Ok(mut log) = background::open_log(home) {
        let outcome = match &restored {
            Ok(restored) => restored.iter().map(|restored| format!(" {}", restored.message())).collect(),
            Err(error) => format!(" {error:#}"),
        };
        let _ = writeln!(log, "{now} ERROR ferrodex died: it crashed or was killed.{outcome}");
    }
    tidy_codex(home, &restored?).await;
    Ok(())
}

async fn watch_launcher(home: &Home, client: ClientName) -> Result<()> {
    watcher::wait_for_exit()?;
    Editor::lock(home)?.undo(client, EditKind::Launch)?;
    let is_wired = wiring::status(home, client).is_ok_and(|status| status.state == Wiring::Wired);
    if client == ClientName::Codex && !is_wired {
        envelopes::open_and_report(home).await;
    }
    Ok(())
}
