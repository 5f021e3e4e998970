//! `ferrodex restore`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::config::NATIVE;
use ferrodex_core::routing::{self, Caller, KnownModels, Route};

use crate::clients::codex::wiring::Wiring;
use crate::clients::codex::{Codex, watcher, wiring};
use crate::clients::edit_record::Journal;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also remove, for good, the settings that OpenCodex left there
    #[arg(long)]
    opencodex: bool,

    /// Act as the watcher of this instance: wait until stdin closes, then undo its wiring
    #[arg(long, hide = true, value_name = "INSTANCE")]
    after: Option<String>,
}

pub(crate) fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    if let Some(owner) = &args.after {
        watcher::outlive_proxy()?;
        undo_for(home, owner)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (codex, wiring) = (Codex::locate()?, Wiring::lock(home)?);
    let file = codex.config_file();
    let mut lines: Vec<_> = undo_all(home, &codex, &wiring)?.iter().map(|file| restored(file)).collect();
    if args.opencodex {
        let keys = wiring.remove_opencodex(&codex)?;
        lines.extend(
            (!keys.is_empty()).then(|| format!("Removed OpenCodex's {} from {}.", keys.join(", "), file.display())),
        );
    }
    if lines.is_empty() {
        lines.push(format!("Nothing to restore in {}.", file.display()));
    }
    if wiring::is_connected(home, &codex) {
        lines.push("Codex stays connected to a gateway; `ferrodex disconnect` undoes that.".into());
    }
    terminal::say(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn restored(file: &std::path::Path) -> String {
    format!("Restored {}. Restart Codex if it is open.", file.display())
}

/// Undoes the wiring that the instance `owner` made, if it still stands, and returns the file.
pub(super) fn undo_for(home: &Home, owner: &str) -> Result<Option<PathBuf>> {
    let wiring = Wiring::lock(home)?;
    wiring.journal().filter(|journal| journal.owner == owner).map(|journal| undo(home, &wiring, journal)).transpose()
}

/// Undoes any wiring, with or without a journal, and returns the files that changed.
pub(super) fn undo_all(home: &Home, codex: &Codex, wiring: &Wiring) -> Result<Vec<PathBuf>> {
    let mut files = Vec::from_iter(wiring.journal().map(|journal| undo(home, wiring, journal)).transpose()?);
    if wiring.remove_marked_lines(&codex.config_file())? {
        files.push(codex.config_file());
    }
    Ok(files)
}

fn undo(home: &Home, wiring: &Wiring, journal: Journal) -> Result<PathBuf> {
    wiring
        .undo(&journal, &|model| is_routed(home, model))
        .context("Codex is still wired to ferrodex; correct the cause and run `ferrodex restore`")?;
    Ok(journal.file)
}

/// Whether plain Codex would fail on `model`. An alias has no slash, so only the config can tell it from a native id.
fn is_routed(home: &Home, model: &str) -> bool {
    let config = ferrodex_server::config::file::read(&home.config_file()).unwrap_or_default();
    let route = routing::route(&config, &KnownModels::default(), model, &Caller::default());
    let is_native = |route: Route| route.targets.iter().all(|it| it.provider == NATIVE && it.profile.model == model);
    model.contains('/') || !(routing::is_native_id(model) || route.is_ok_and(is_native))
}
