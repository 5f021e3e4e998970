//! Has Codex take up a change of where it points: its daemon is restarted, and its threads are made to resume.
//!
//! A daemon that is busy is never restarted. A background process waits for it instead.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::clients::codex::daemon::{Activity, CodexDaemon, RESTART_COMMAND};
use crate::clients::codex::{CodexInstall, catalog};
use crate::home::Home;
use crate::process;
use crate::repair::envelopes;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the lines to print. A failure is one of them, since the caller has other work.
pub(super) async fn refresh(home: &Home) -> Vec<String> {
    let Ok(codex) = CodexInstall::locate() else { return Vec::new() };
    let busy_with = match daemon_activity(&codex).await {
        None => return update_files(home, &codex).await,
        Some((daemon, Activity::Idle)) => return restart(home, &codex, &daemon).await,
        Some((_, Activity::Turn)) => "a turn",
        Some((_, Activity::BackgroundCommand)) => "a background command",
    };
    let mut lines = update_files(home, &codex).await;
    let next_step = match spawn_waiter() {
        Ok(()) => "ferrodex restarts it once that has ended".to_owned(),
        Err(_) => format!("once that has ended, run `{RESTART_COMMAND}`"),
    };
    lines.push(format!("Codex's daemon is running {busy_with}, so it keeps its old models and address; {next_step}."));
    lines
}

/// Runs in the background process, and refreshes Codex once its daemon is idle.
pub(super) async fn refresh_when_idle(home: &Home) -> Result<()> {
    let lock = File::create(waiter_lock_file(home))?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let codex = CodexInstall::locate()?;
    while let Some((daemon, activity)) = daemon_activity(&codex).await {
        if activity == Activity::Idle {
            // A change from here on may come too late for this restart, so it needs a waiter of its own.
            drop(lock);
            restart(home, &codex, &daemon).await;
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Whether a background process is waiting to restart the daemon.
pub(super) fn is_waiting(home: &Home) -> bool {
    File::open(waiter_lock_file(home)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Returns `None` if no daemon answers.
pub(super) async fn daemon_activity(codex: &CodexInstall) -> Option<(CodexDaemon, Activity)> {
    let daemon = CodexDaemon::find(codex)?;
    let activity = daemon.activity().await.ok()?;
    Some((daemon, activity))
}

async fn restart(home: &Home, codex: &CodexInstall, daemon: &CodexDaemon) -> Vec<String> {
    let (mut lines, restarted) = daemon.restart_around(update_files(home, codex)).await;
    lines.push(match restarted {
        Ok(()) => "Restarted Codex's daemon, which was idle, so that it takes up the change.".to_owned(),
        Err(error) => format!("warning: Codex's daemon has not taken up the change: {error}; run `{RESTART_COMMAND}`"),
    });
    lines
}

async fn update_files(home: &Home, codex: &CodexInstall) -> Vec<String> {
    catalog::clear_cache(codex);
    envelopes::open(home).await
}

fn spawn_waiter() -> Result<()> {
    let mut command = process::ferrodex_command()?;
    command.args(["restore", "--when-idle"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    process::detach(&mut command);
    // Tokio collects the exit status of a child that is dropped.
    tokio::process::Command::from(command).spawn()?;
    Ok(())
}

fn waiter_lock_file(home: &Home) -> PathBuf {
    home.data_dir().join("codex-refresh.lock")
}
