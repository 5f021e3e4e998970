//! `ferrodex custody`: what the ledger knows, and lifting its marks.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::custody::ledger::Scope;
use ferrodex_core::log::display;
use ferrodex_store::ledger::{LedgerCount, StoredMark};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::commands::time;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show where encrypted values came from, and which were refused
    Show(Args),
    /// Lift the marks on refused values, so that they are tried again
    Forget(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only what happened in this thread
    thread: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(command: Command, home: &Home) -> Result<ExitCode> {
    match command {
        Command::Show(args) => show(&args, home).await?,
        Command::Forget(args) => forget(&args, home).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn show(args: &Args, home: &Home) -> Result<()> {
    let (thread, now) = (args.thread.as_deref(), Timestamp::now());
    let (holdings, refusals): (Vec<LedgerCount>, Vec<StoredMark>) =
        home.with_database(async |ledger| Ok((ledger.holdings(thread).await?, ledger.refusals(thread).await?))).await?;
    if args.json {
        let marks: Vec<Value> = refusals.iter().map(|refusal| mark_json(refusal, now)).collect();
        return terminal::json(&json!({"entries": holdings, "marks": marks}));
    }
    if holdings.is_empty() && refusals.is_empty() {
        return terminal::say(match thread {
            Some(thread) => format!("The ledger has nothing of the thread {thread}."),
            None => "The ledger is empty.".to_owned(),
        });
    }
    if !holdings.is_empty() {
        let row = |held: &LedgerCount| {
            [held.provider.clone(), held.fact.clone(), display::counted(held.count.unsigned_abs(), held.slot.noun())]
        };
        terminal::table(&["PROVIDER", "FACT", "VALUES"], holdings.iter().map(row))?;
        terminal::say("")?;
    }
    if refusals.is_empty() {
        return terminal::say("Nothing is marked as refused.");
    }
    let row = |StoredMark { key, mark, slot, thread, provider, recorded_at }: &StoredMark| {
        let value = format!("{} {:.8}", slot.noun(), key.to_string());
        [time::local(*recorded_at), provider.clone(), value, thread.clone(), mark.words(now)]
    };
    terminal::table(&["REFUSED", "BY", "VALUE", "THREAD", "NOW"], refusals.iter().map(row))?;
    terminal::say("\nTo try them again, run `ferrodex custody forget`.")
}

fn mark_json(refusal: &StoredMark, now: Timestamp) -> Value {
    let StoredMark { key, mark, slot, thread, provider, recorded_at } = refusal;
    let scope = match mark.scope {
        Scope::Everywhere => "everywhere",
        Scope::Thread(_) | Scope::Content(_) => "thread",
    };
    json!({
        "hash": key.to_string(), "slot": slot, "provider": provider, "thread": thread, "scope": scope,
        "refusedAt": recorded_at, "lapsesAt": mark.expires_at, "stands": mark.expires_at.is_none_or(|lapses| lapses > now),
    })
}

async fn forget(args: &Args, home: &Home) -> Result<()> {
    let lifted = home.with_database(async |ledger| ledger.forget(args.thread.as_deref()).await).await?;
    match lifted {
        _ if args.json => terminal::json(&json!({"lifted": lifted})),
        0 => terminal::say("There were no marks to lift."),
        _ => terminal::say(format_args!("Lifted {}.", display::counted(lifted, "mark"))),
    }
}
