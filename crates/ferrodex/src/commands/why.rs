//! `ferrodex why` explains one request. It reads the database directly, so it needs no running proxy.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::log::explain::{Explanation, explain};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::thread::short_id;
use ferrodex_store::log::LogFilter;
use serde_json::json;

use super::output::OutputFormat;
use super::{logs, thread, time};
use crate::home::Home;
use crate::terminal::{self, single_line};

/// The last turn is looked for among this many requests, which include titles and side calls.
const MAX_SEARCHED_REQUESTS: u32 = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A request's id, or a thread's for its last turn [default: the last turn]
    #[arg(value_name = "REQUEST|THREAD")]
    id: Option<String>,

    #[command(flatten)]
    format: OutputFormat,
}

pub(crate) async fn run(Args { id, format }: Args, home: &Home) -> Result<ExitCode> {
    let record = match id.as_deref().map(str::trim) {
        Some(id) if id.starts_with("req_") => {
            logs::find_request(home, &LogFilter { id: Some(id.to_owned()), ..LogFilter::default() }).await?
        }
        thread => last_turn(home, thread).await?,
    };
    let explanation = explain(&record);
    if format.json {
        let Explanation { sentences, command } = explanation;
        terminal::print_json(&json!({"sentences": sentences, "command": command, "request": record}))?;
    } else {
        print(&record, &explanation)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn last_turn(home: &Home, thread: Option<&str>) -> Result<LogRecord> {
    let filter = LogFilter { thread: thread::whole_id(home, thread, None).await?, ..LogFilter::default() };
    let rows = home.with_database(async |database| database.requests(&filter, MAX_SEARCHED_REQUESTS).await).await?;
    let turn = rows.iter().find(|row| row.record.side_call.is_none() && !row.record.is_title);
    let row = turn.or(rows.first());
    let row =
        row.context("the log has no such turn; `ferrodex doctor` checks that your client goes through ferrodex")?;
    Ok(row.record.clone())
}

fn print(record: &LogRecord, explanation: &Explanation) -> Result<()> {
    let thread =
        if record.thread.is_empty() { String::new() } else { format!(" in thread {}", short_id(&record.thread)) };
    let mut lines = vec![format!("{}{thread}, at {}", record.id, time::format_local(record.started_at)), String::new()];
    lines.extend(explanation.sentences.iter().cloned());
    if let Some(command) = &explanation.command {
        lines.extend([String::new(), format!("Next: {command}")]);
    }
    terminal::print(lines.iter().map(single_line).collect::<Vec<_>>().join("\n"))
}
