//! `ferrodex custody` shows what the ledger holds, and lifts its marks on refused values and items.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::custody::ledger::{MarkScope, Slot};
use ferrodex_core::display;
use ferrodex_core::rescue::{Remembered, ThreadMemory};
use ferrodex_store::ledger::{LedgerCount, StoredMark};
use ferrodex_store::rescue::Learned;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{thread, time};
use crate::home::Home;
use crate::terminal;

#[derive(clap::Subcommand)]
pub(crate) enum CustodyCommand {
    /// Show where encrypted values came from, and which were refused
    Show(Args),
    /// Lift the marks on refused values, so that they are tried again
    Forget(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only what happened in this thread, by its id or the last 8 characters of that
    thread: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(command: CustodyCommand, home: &Home) -> Result<ExitCode> {
    match command {
        CustodyCommand::Show(args) => show(&args, home).await?,
        CustodyCommand::Forget(args) => forget(&args, home).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The ledger can outlive the log, so an id that it knows is taken as it is.
async fn whole_thread_id(args: &Args, home: &Home) -> Result<Option<String>> {
    let typed = args.thread.as_deref();
    let is_in_ledger = home.with_database(async |database| {
        Ok(typed.is_some()
            && !(database.marks(typed).await?.is_empty() && database.ledger_counts(typed).await?.is_empty()))
    });
    if is_in_ledger.await? { Ok(args.thread.clone()) } else { thread::whole_id(home, typed, None).await }
}

async fn show(args: &Args, home: &Home) -> Result<()> {
    let thread = whole_thread_id(args, home).await?;
    let thread = thread.as_deref();
    let now = Timestamp::now();
    let (counts, marks, memories): (Vec<LedgerCount>, Vec<StoredMark>, Vec<Learned<ThreadMemory>>) = home
        .with_database(async |database| {
            Ok((
                database.ledger_counts(thread).await?,
                database.marks(thread).await?,
                database.thread_changes(thread).await?,
            ))
        })
        .await?;
    if args.json {
        let mut marks: Vec<Value> = marks.iter().map(|mark| mark_json(mark, now)).collect();
        for memory in &memories {
            marks.extend(memory.document.changes.iter().map(|entry| change_json(memory, entry)));
        }
        return terminal::print_json(&json!({"entries": counts, "marks": marks}));
    }
    if counts.is_empty() && marks.is_empty() && memories.is_empty() {
        return terminal::print(match thread {
            Some(thread) => format!("The ledger has nothing of the thread {thread}."),
            None => "The ledger is empty.".to_owned(),
        });
    }
    if !counts.is_empty() {
        terminal::print_table(&["PROVIDER", "FACT", "VALUES"], counts.iter().map(count_cells))?;
        terminal::print("")?;
    }
    if marks.is_empty() && memories.is_empty() {
        return terminal::print("Nothing is marked as refused.");
    }
    if !marks.is_empty() {
        let rows = marks.iter().map(|mark| mark_cells(mark, now));
        terminal::print_table(&["REFUSED", "BY", "VALUE", "THREAD", "NOW"], rows)?;
        terminal::print("")?;
    }
    if !memories.is_empty() {
        let rows = memories.iter().flat_map(|memory| change_rows(memory, now));
        terminal::print_table(&["THREAD", "PROVIDER", "CHANGE", "REFUSAL"], rows)?;
        terminal::print("")?;
    }
    terminal::print("To try them again, run `ferrodex custody forget`.")
}

fn change_rows(memory: &Learned<ThreadMemory>, now: Timestamp) -> Vec<[String; 4]> {
    let refusal = memory.document.refusal.as_ref().map(|refusal| refusal.message.clone()).unwrap_or_default();
    let row = |description| [memory.thread.clone(), memory.provider.clone(), description, refusal.clone()];
    memory.document.descriptions(now).into_iter().map(row).collect()
}

/// A change in the form of a mark, with more fields. It applies until a test shows that it is not needed.
fn change_json(memory: &Learned<ThreadMemory>, entry: &Remembered) -> Value {
    let refusal = memory.document.refusal.as_ref();
    json!({
        "hash": format!("{:016x}", entry.change.subject().unwrap_or_default()),
        "slot": Slot::Item,
        "provider": memory.provider,
        "thread": memory.thread,
        "scope": "thread",
        "refusedAt": refusal.map_or(memory.recorded_at, |refusal| refusal.at),
        "lapsesAt": entry.expires_at,
        "stands": true,
        "description": entry.change.description(1),
        "cause": entry.cause,
        "evidence": entry.evidence,
        "refusal": refusal.map(|refusal| &refusal.message),
    })
}

fn count_cells(row: &LedgerCount) -> [String; 3] {
    [row.provider.clone(), row.fact.clone(), display::counted(row.count.unsigned_abs(), row.slot.noun())]
}

fn mark_cells(stored: &StoredMark, now: Timestamp) -> [String; 5] {
    [
        time::format_local(stored.recorded_at),
        stored.provider.clone(),
        format!("{} {:.8}", stored.slot.noun(), stored.key.to_string()),
        stored.thread.clone(),
        stored.mark.description(now),
    ]
}

fn mark_json(stored: &StoredMark, now: Timestamp) -> Value {
    let StoredMark { key, mark, slot, thread, provider, recorded_at } = stored;
    let scope = match mark.scope {
        MarkScope::Everywhere => "everywhere",
        MarkScope::Thread(_) | MarkScope::Content(_) => "thread",
    };
    let is_active = mark.expires_at.is_none_or(|expiry| expiry > now);
    json!({
        "hash": key.to_string(),
        "slot": slot,
        "provider": provider,
        "thread": thread,
        "scope": scope,
        "refusedAt": recorded_at,
        "lapsesAt": mark.expires_at,
        "stands": is_active,
    })
}

async fn forget(args: &Args, home: &Home) -> Result<()> {
    let thread = whole_thread_id(args, home).await?;
    let thread = thread.as_deref();
    let lifted = home.with_database(async |database| database.forget_refusals(thread).await).await?;
    if args.json {
        terminal::print_json(&json!({"lifted": lifted}))
    } else if lifted == 0 {
        terminal::print("There were no marks to lift.")
    } else {
        terminal::print(format_args!("Lifted {}.", display::counted(lifted, "mark")))
    }
}
