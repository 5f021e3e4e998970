//! `ferrodex stop`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::restore;
use super::status::Target;
use crate::clients::codex::wiring::Wiring;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::terminal;

pub(crate) async fn run(target: Target, home: &Home) -> Result<ExitCode> {
    let running = Instance::on(home, target.port)?;
    let mut lines = Vec::new();
    for instance in &running {
        instance.stop(home).await?;
        lines.push(format!("Stopped ferrodex at {} (pid {}).", instance.url(), instance.pid));
    }
    if running.is_empty() {
        lines.push(target.not_running());
    }
    // Whoever asks for a stop wants plain Codex back, even if the proxy and its watcher died earlier.
    let journal = Wiring::lock(home)?.journal();
    if let Some(stale) = journal.filter(|journal| !Instance::is_alive(home, &journal.owner)) {
        lines.extend(restore::undo_for(home, &stale.owner)?.as_deref().map(restore::restored));
    }
    if target.json {
        let stopped = running.iter().map(|instance| json!({"pid": instance.pid, "port": instance.address.port()}));
        terminal::json_line(&json!({"ok": true, "stopped": stopped.collect::<Vec<_>>()}))?;
    } else {
        terminal::say(lines.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
