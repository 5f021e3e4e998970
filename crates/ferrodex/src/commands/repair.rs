//! `ferrodex repair`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::custody::repair::Damage;
use serde::Serialize;
use serde_json::json;

use crate::home::Home;
use crate::repair::threads::Thread;
use crate::repair::{self, Clinic, backup};
use crate::terminal::{self, Progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A thread's id, the start of it, or its file. Its sub-agents and what it was forked from are included
    #[arg(group = "which")]
    thread: Option<String>,

    /// Every thread, archived ones too
    #[arg(long, group = "which")]
    all: bool,

    /// Back up and change the files. Without this, nothing changes
    #[arg(long, requires = "which")]
    write: bool,

    /// Take back the latest repair, and keep the turns that came after it
    #[arg(long, requires = "which")]
    undo: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum State {
    NeedsRepair,
    Repaired,
    Undone,
    Skipped,
}

#[derive(Serialize)]
struct Outcome {
    id: String,
    file: String,
    state: State,
    faults: BTreeMap<Damage, usize>,
    /// Why it was skipped.
    error: Option<String>,
}

impl Outcome {
    fn new(thread: &Thread, state: State, faults: BTreeMap<Damage, usize>) -> Self {
        Self { id: thread.id.clone(), file: thread.file.to_string_lossy().into(), state, faults, error: None }
    }

    fn settle(&mut self, attempt: Result<()>) {
        if let Err(error) = attempt {
            (self.state, self.error) = (State::Skipped, Some(format!("{error:#}")));
        }
    }
}

/// Exits with 1 if a thread was skipped.
pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    repair::with_clinic(home, move |clinic| {
        let chosen = match &args.thread {
            Some(wanted) => clinic.threads.named(wanted)?,
            None if args.undo => clinic.threads.all().iter().collect(),
            None => clinic.threads.ours().collect(),
        };
        let outcomes = if args.undo { undo(clinic, &chosen) } else { heal(clinic, &chosen, args.write) };
        if args.json {
            terminal::json(&json!({"checked": chosen.len(), "threads": outcomes}))?;
        } else {
            let lines = outcomes.iter().map(describe).chain(summary(&args, clinic, chosen.len(), &outcomes));
            terminal::say(lines.collect::<Vec<_>>().join("\n"))?;
        }
        Ok(ExitCode::from(u8::from(outcomes.iter().any(|outcome| outcome.state == State::Skipped))))
    })
    .await
}

fn heal(clinic: &Clinic, chosen: &[&Thread], write: bool) -> Vec<Outcome> {
    let mut progress = Progress::new("Reading threads", chosen.iter().map(|thread| thread.size).sum());
    let mut found = Vec::new();
    for &thread in chosen {
        let mut outcome = Outcome::new(thread, State::NeedsRepair, BTreeMap::new());
        let examined = clinic.examine(thread, &mut progress).map(|findings| outcome.faults = findings.faults);
        outcome.settle(examined);
        found.extend((outcome.error.is_some() || !outcome.faults.is_empty()).then_some((thread, outcome)));
    }
    drop(progress);
    let mut progress = Progress::new("Repairing", found.iter().map(|(thread, _)| thread.size).sum());
    for (thread, outcome) in found.iter_mut().filter(|(_, outcome)| write && outcome.state == State::NeedsRepair) {
        outcome.state = State::Repaired;
        outcome.settle(clinic.treat(thread, &mut progress));
    }
    found.into_iter().map(|(_, outcome)| outcome).collect()
}

fn undo(clinic: &Clinic, chosen: &[&Thread]) -> Vec<Outcome> {
    let repaired: Vec<_> = chosen.iter().filter(|thread| backup::exists(&clinic.home, thread)).collect();
    let mut progress = Progress::new("Undoing", repaired.iter().map(|thread| thread.size).sum());
    let undo = |thread: &&Thread| {
        let mut outcome = Outcome::new(thread, State::Undone, BTreeMap::new());
        outcome.settle(backup::undo(&clinic.home, &clinic.threads, thread, |bytes| progress.advance(bytes)));
        outcome
    };
    repaired.into_iter().map(undo).collect()
}

fn describe(outcome: &Outcome) -> String {
    let state = match (outcome.state, &outcome.error) {
        (_, Some(error)) => format!("was skipped: {error}"),
        (State::Repaired, _) => "is repaired".to_owned(),
        (State::Undone, _) => "is as it was before its repair".to_owned(),
        _ => "needs repair".to_owned(),
    };
    let fault = |(fault, count): (&Damage, &usize)| {
        let words = match fault {
            Damage::Text => "text stored as ciphertext",
            Damage::Ciphertext => "ciphertext that OpenAI cannot read (a note takes its place)",
            Damage::Reasoning => "reasoning that OpenAI refuses",
            Damage::Summary => "compaction summary in a proxy's own form",
            Damage::Compaction => "compaction that OpenAI cannot read (a note takes its place)",
            Damage::Id => "id or name that OpenAI refuses",
        };
        format!("\n  {count} × {words}")
    };
    format!("{} {state}{}", outcome.id, outcome.faults.iter().map(fault).collect::<String>())
}

fn summary(args: &Args, clinic: &Clinic, checked: usize, outcomes: &[Outcome]) -> Vec<String> {
    let count = |state| outcomes.iter().filter(|outcome| outcome.state == state).count();
    let (which, checked) = (args.thread.as_deref().unwrap_or("--all"), threads(checked));
    let mut lines = vec![match (count(State::NeedsRepair), count(State::Repaired)) {
        _ if args.undo && outcomes.is_empty() => "There is no repair to undo.".to_owned(),
        _ if args.undo => format!("Undid the repair of {}.", threads(count(State::Undone))),
        _ if outcomes.is_empty() => format!("Checked {checked}. Nothing needs repair."),
        (0, 0) => format!("Checked {checked}. Nothing was changed."),
        (0, repaired) => format!(
            "Repaired {repaired} of {checked}. Backups are in {}, and `ferrodex repair {which} --undo` uses them.",
            backup::folder(&clinic.home).display()
        ),
        (sick, _) => {
            format!("{sick} of {checked} to repair. Nothing was changed: run `ferrodex repair {which} --write`.")
        }
    }];
    let others = clinic.threads.all().len() - clinic.threads.ours().count();
    if others > 0 && args.thread.is_none() && !args.undo {
        lines.push(format!("Left out {} of other providers. To repair one, give its id.", threads(others)));
    }
    lines
}

fn threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}
