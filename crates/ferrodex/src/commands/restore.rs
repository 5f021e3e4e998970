//! `ferrodex restore` removes a local proxy's settings from Codex's config. The watcher process also runs it.

use std::process::ExitCode;

use anyhow::Result;

use crate::clients::codex::wiring::{self, ConfigEditor};
use crate::clients::codex::{CodexInstall, restore, watcher};
use crate::home::Home;
use crate::repair::envelopes;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also permanently remove the settings that OpenCodex left there
    #[arg(long)]
    opencodex: bool,

    /// Act as the watcher of this instance: wait until stdin closes, then undo its wiring
    #[arg(long, hide = true, value_name = "INSTANCE")]
    after: Option<String>,
}

pub(crate) async fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    if let Some(owner) = &args.after {
        watcher::wait_for_proxy_exit()?;
        restore::undo_for_owner(home, owner)?;
        envelopes::open_and_report(home).await;
        return Ok(ExitCode::SUCCESS);
    }
    let codex = CodexInstall::locate()?;
    let editor = ConfigEditor::lock(home)?;
    let config_file = codex.config_file();
    let changed_files = restore::undo_all(home, &codex, &editor)?;
    let mut lines: Vec<_> = changed_files.iter().map(|file| restore::restored_message(file)).collect();
    if args.opencodex {
        let keys = editor.remove_opencodex(&codex)?;
        if !keys.is_empty() {
            lines.push(format!("Removed OpenCodex's {} from {}.", keys.join(", "), config_file.display()));
        }
    }
    if lines.is_empty() {
        lines.push(format!("Nothing to restore in {}.", config_file.display()));
    }
    if wiring::is_connected(home, &codex) {
        lines.push("Codex stays connected to a gateway; `ferrodex disconnect` undoes that.".into());
    }
    drop(editor);
    envelopes::open_and_report(home).await;
    terminal::print(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}
