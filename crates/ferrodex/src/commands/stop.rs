//! `ferrodex stop` stops the running proxies, and makes sure that Codex's config is restored.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::input::InstanceArgs;
use crate::clients::codex::restore;
use crate::clients::codex::wiring::ConfigEditor;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::repair::envelopes;
use crate::terminal;

pub(crate) async fn run(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let running = Instance::on_port(home, args.port)?;
    let mut lines = Vec::new();
    for instance in &running {
        instance.stop(home).await?;
        lines.push(format!("Stopped ferrodex at {} (pid {}).", instance.url(), instance.pid));
    }
    if running.is_empty() {
        lines.push(args.not_running_message());
    }
    // The user expects plain Codex to work after a stop, even if the proxy and its watcher were both killed earlier.
    let record = ConfigEditor::lock(home)?.record();
    if let Some(record) = record
        && !Instance::is_alive(home, &record.owner)
        && let Some(file) = restore::undo_for_owner(home, &record.owner)?
    {
        lines.push(restore::restored_message(&file));
    }
    envelopes::open_and_report(home).await;
    if args.json {
        let stopped = running.iter().map(|instance| json!({"pid": instance.pid, "port": instance.address.port()}));
        terminal::print_json_line(&json!({"ok": true, "stopped": stopped.collect::<Vec<_>>()}))?;
    } else {
        terminal::print(lines.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
