//! `ferrodex repair` checks and repairs Codex's threads on disk, or undoes a repair.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::custody::repair::Damage;
use serde::Serialize;
use serde_json::json;

use super::codex_refresh;
use super::output::exit_code;
use crate::clients::codex::CodexInstall;
use crate::clients::codex::daemon::Activity;
use crate::home::Home;
use crate::repair::threads::ThreadFile;
use crate::repair::{self, ThreadRepairer, backup};
use crate::terminal::{self, Progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A thread's id, a prefix of the id, or its file. Its sub-agents and the threads it was forked from are included
    #[arg(group = "which")]
    thread: Option<String>,

    /// Every thread, including archived ones
    #[arg(long, group = "which")]
    all: bool,

    /// Back up and change the files. Without this, nothing changes
    #[arg(long, requires = "which")]
    write: bool,

    /// Undo the latest repair, and keep the turns that came after it
    #[arg(long, requires = "which")]
    undo: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum RepairState {
    NeedsRepair,
    Repaired,
    Undone,
    Skipped,
}

/// What the command found or did in one thread.
#[derive(Serialize)]
struct ThreadOutcome {
    id: String,
    file: String,
    state: RepairState,
    /// The number of items with each kind of damage.
    #[serde(rename = "faults")]
    damage: BTreeMap<Damage, usize>,
    /// Why the thread was skipped.
    error: Option<String>,
}

impl ThreadOutcome {
    fn new(thread: &ThreadFile, state: RepairState) -> Self {
        let file = thread.path.to_string_lossy().into();
        Self { id: thread.id.clone(), file, state, damage: BTreeMap::new(), error: None }
    }

    fn skip(&mut self, error: &anyhow::Error) {
        self.state = RepairState::Skipped;
        self.error = Some(format!("{error:#}"));
    }
}

/// Exits with 1 if a thread was skipped, or if the check was partial.
pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    // Codex's daemon keeps a thread locked long after the user has closed it.
    if (args.write || args.undo)
        && let Some((daemon, Activity::Idle)) = codex_refresh::daemon_activity(&CodexInstall::locate()?).await
    {
        let (outcome, restarted) = daemon.restart_around(run_on_threads(args, home)).await;
        if let Err(error) = restarted {
            terminal::eprint(format_args!("warning: cannot restart Codex's daemon: {error}"));
        }
        return outcome;
    }
    run_on_threads(args, home).await
}

async fn run_on_threads(args: Args, home: &Home) -> Result<ExitCode> {
    repair::with_repairer(home, move |repairer| {
        let threads = match &args.thread {
            Some(query) => repairer.threads.needed_to_resume(query)?,
            None if args.undo => repairer.threads.all().iter().collect(),
            None => repairer.threads.openai_threads().collect(),
        };
        let outcomes = if args.undo { undo(repairer, &threads) } else { check_and_repair(repairer, &threads, &args) };
        let error = repairer.ensure_ledger_was_read().err().map(|error| error.to_string());
        if args.json {
            let mut report = json!({"checked": threads.len(), "threads": outcomes});
            if let Some(error) = &error {
                report["error"] = error.as_str().into();
            }
            terminal::print_json(&report)?;
        } else {
            let mut lines: Vec<String> = outcomes.iter().map(describe).collect();
            if error.is_none() || !outcomes.is_empty() {
                lines.push(summary(&args, &repairer.home, threads.len(), &outcomes));
            }
            lines.extend(other_providers_note(&args, repairer));
            lines.extend(error.as_ref().map(|error| format!("error: {error}")));
            terminal::print(lines.join("\n"))?;
        }
        Ok(exit_code(error.is_none() && outcomes.iter().all(|outcome| outcome.state != RepairState::Skipped)))
    })
    .await
}

/// Checks every thread, and with `--write` repairs the damaged ones. A thread that needs nothing has no outcome.
fn check_and_repair(repairer: &ThreadRepairer, threads: &[&ThreadFile], args: &Args) -> Vec<ThreadOutcome> {
    let mut progress = Progress::new("Reading threads", threads.iter().map(|thread| thread.size).sum());
    let mut found = Vec::new();
    for &thread in threads {
        let mut outcome = ThreadOutcome::new(thread, RepairState::NeedsRepair);
        match repairer.check(thread, &mut progress) {
            Ok(report) if report.counts.is_empty() => continue,
            Ok(report) => outcome.damage = report.counts,
            Err(error) => outcome.skip(&error),
        }
        found.push((thread, outcome));
    }
    drop(progress);

    let mut progress = Progress::new("Repairing", found.iter().map(|(thread, _)| thread.size).sum());
    let mut outcomes = Vec::new();
    for (thread, mut outcome) in found {
        if args.write && outcome.state == RepairState::NeedsRepair {
            match repairer.repair(thread, &mut progress) {
                Ok(()) => outcome.state = RepairState::Repaired,
                Err(error) => outcome.skip(&error),
            }
        }
        outcomes.push(outcome);
    }
    outcomes
}

/// Undoes the latest repair of each thread that has a backup.
fn undo(repairer: &ThreadRepairer, threads: &[&ThreadFile]) -> Vec<ThreadOutcome> {
    let repaired: Vec<_> = threads.iter().filter(|thread| backup::exists(&repairer.home, thread)).collect();
    let mut progress = Progress::new("Undoing", repaired.iter().map(|thread| thread.size).sum());
    let mut outcomes = Vec::new();
    for thread in repaired {
        let mut outcome = ThreadOutcome::new(thread, RepairState::Undone);
        match backup::undo(&repairer.home, &repairer.threads, thread, |bytes| progress.advance(bytes)) {
            Ok(true) => {}
            Ok(false) => continue,
            Err(error) => outcome.skip(&error),
        }
        outcomes.push(outcome);
    }
    outcomes
}

fn describe(outcome: &ThreadOutcome) -> String {
    let id = &outcome.id;
    let mut text = match outcome.state {
        RepairState::NeedsRepair => format!("{id} needs repair"),
        RepairState::Repaired => format!("{id} is repaired"),
        RepairState::Undone => format!("{id} is as it was before its repair"),
        RepairState::Skipped => format!("{id} was skipped: {}", outcome.error.as_deref().unwrap_or_default()),
    };
    for (damage, count) in &outcome.damage {
        text += &format!("\n  {count} × {}", damage_label(*damage));
    }
    text
}

fn damage_label(damage: Damage) -> &'static str {
    match damage {
        Damage::Text => "text stored as ciphertext",
        Damage::Ciphertext => "ciphertext that OpenAI cannot read (a note takes its place)",
        Damage::Reasoning => "reasoning that OpenAI refuses",
        Damage::Summary => "compaction summary in a proxy's own form",
        Damage::Compaction => "compaction that OpenAI cannot read (a note takes its place)",
        Damage::Id => "id or name that OpenAI refuses",
    }
}

fn summary(args: &Args, home: &Home, checked: usize, outcomes: &[ThreadOutcome]) -> String {
    let count = |state| outcomes.iter().filter(|outcome| outcome.state == state).count();
    if args.undo {
        if outcomes.is_empty() {
            return "There is no repair to undo.".to_owned();
        }
        return format!("Undid the repair of {}.", counted_threads(count(RepairState::Undone)));
    }
    let checked = counted_threads(checked);
    let selection = args.thread.as_deref().unwrap_or("--all");
    let damaged = count(RepairState::NeedsRepair);
    let repaired = count(RepairState::Repaired);
    if outcomes.is_empty() {
        format!("Checked {checked}. Nothing needs repair.")
    } else if damaged > 0 {
        format!("{damaged} of {checked} to repair. Nothing was changed: run `ferrodex repair {selection} --write`.")
    } else if repaired > 0 {
        format!(
            "Repaired {repaired} of {checked}. Backups are in {}, and `ferrodex repair {selection} --undo` uses them.",
            backup::folder(home).display()
        )
    } else {
        format!("Checked {checked}. Nothing was changed.")
    }
}

/// Tells the user if a check of all threads left some out, because they do not go to OpenAI.
fn other_providers_note(args: &Args, repairer: &ThreadRepairer) -> Option<String> {
    let left_out = repairer.threads.all().len() - repairer.threads.openai_threads().count();
    if left_out == 0 || args.thread.is_some() || args.undo {
        return None;
    }
    Some(format!("Left out {} of other providers. To repair one, give its id.", counted_threads(left_out)))
}

fn counted_threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}
