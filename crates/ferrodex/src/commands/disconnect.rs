//! `ferrodex disconnect`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::log::display::counted;

use super::restore::restored;
use crate::clients::claude;
use crate::clients::claude::Claude;
use crate::clients::codex::settings::Settings;
use crate::clients::codex::wiring::Wiring;
use crate::clients::codex::{Codex, plan};
use crate::clients::gateway::Connection;
use crate::home::Home;
use crate::{repair, terminal};

pub(crate) fn run(home: &Home) -> Result<ExitCode> {
    let (wiring, connection) = (Wiring::lock(home)?.of_connection(), Connection::load(home));
    let located = Codex::locate()?;
    // A fault in one client's file must not keep the other connected.
    let outcomes = [codex(&located, &wiring), claude(home)];
    let mut lines: Vec<String> = outcomes.iter().flatten().flatten().cloned().collect();
    if let Some(error) = outcomes.into_iter().find_map(Result::err) {
        lines.iter().for_each(terminal::note);
        return Err(error);
    }
    Connection::forget(home)?;
    lines.extend(connection.map(|connection| format!("Disconnected from {}.", connection.gateway.url)));
    if lines.is_empty() {
        lines.push("ferrodex is not connected to a gateway.".into());
    }
    let (config, settings) = (located.config_file(), Claude::locate()?.settings_file());
    let in_config = Settings::load(&config).ok().and_then(|it| plan::gateway(&it).map(str::to_owned));
    for (url, file, place) in
        [(in_config, &config, "model_providers"), (claude::wiring::gateway(&settings), &settings, "env")]
    {
        if let Some(url) = url {
            lines.push(format!(
                "{} names {url} and a key, by no edit that is on record; see its `{place}`.",
                file.display()
            ));
        }
    }
    terminal::say(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// Disconnects Codex, and returns the lines that tell the user so.
pub(super) fn codex(codex: &Codex, wiring: &Wiring) -> Result<Vec<String>> {
    let provider = || Some(plan::provider_of(&Settings::load(&codex.config_file()).ok()?).to_owned());
    let before = provider();
    let files = wiring.disconnect(codex).context(still_connected("Codex"))?;
    let mut lines: Vec<_> = files.iter().map(|file| restored(file)).collect();
    if let Some((before, _)) = before.zip(provider()).filter(|(before, now)| before != now)
        && let Some((count, latest)) = repair::threads::made_with(codex, &before)
    {
        lines.push(format!(
            "Codex lists your {} with the gateway when you connect again. To go on with one now: codex fork {latest}",
            counted(count, "thread")
        ));
    }
    Ok(lines)
}

/// The same for Claude Code.
pub(super) fn claude(home: &Home) -> Result<Vec<String>> {
    let file = claude::wiring::disconnect(home).context(still_connected("Claude Code"))?;
    Ok(Vec::from_iter(file.map(|file| format!("Restored {}. Restart Claude Code if it is open.", file.display()))))
}

fn still_connected(client: &str) -> String {
    format!("{client} is still connected; correct the cause and run `ferrodex disconnect`")
}
