//! `ferrodex logs`: the request log, read straight from the database.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrodex_core::log::display;
use ferrodex_core::log::display::NONE;
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{Filter, Logged};

use crate::commands::time;
use crate::commands::time::Moment;
use crate::home::Home;
use crate::terminal::{self, one_line};

const FOLLOW_POLL: Duration = Duration::from_millis(300);
const HEADER: [&str; 9] = ["STARTED", "ID", "MODEL", "STATUS", "TOOK", "IN", "OUT", "COST", "NOTES"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show this one request in full. The start of its id is enough
    #[arg(conflicts_with = "follow")]
    id: Option<String>,

    /// How many of the latest requests to show [default: 30, or 1000 in a JSON array]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<u32>,

    /// Keep printing requests as they end
    #[arg(short, long)]
    follow: bool,

    /// Print a JSON array, oldest first; with --follow, one object on each line
    #[arg(long)]
    json: bool,

    /// Only this thread
    #[arg(long)]
    thread: Option<String>,

    /// Only the client key with this name
    #[arg(long, value_name = "NAME")]
    key: Option<String>,

    /// Only requests whose last send went to this provider
    #[arg(long)]
    provider: Option<String>,

    /// Only this model, with or without its provider
    #[arg(long)]
    model: Option<String>,

    /// Only requests that failed
    #[arg(long)]
    failed: bool,

    /// Only requests that were repaired, failed over or otherwise sent again
    #[arg(long)]
    resent: bool,

    /// From this time: today, yesterday, 90m, 7d or 2026-03-31
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    since: Option<Moment>,

    /// Up to this time, or through this day
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let Args { id, limit, follow, json, thread, key, provider, model, failed, resent, since, until } = args;
    let (since, until) = (since.map(|since| since.start.timestamp()), until.map(|until| until.end.timestamp()));
    let filter = Filter { id, thread, key, provider, model, failed, resent, since, until, ..Filter::default() };
    let shown = limit.unwrap_or(if json && !follow { 1000 } else { 30 });
    if let Some(id) = &filter.id {
        match &read(home, &filter, 2).await?[..] {
            [one] if json => terminal::json(&one.record)?,
            [one] => terminal::say(story(&one.record))?,
            [] => bail!("no request has the id {id}; `ferrodex logs` lists the latest"),
            _ => bail!("several ids start with {id}; give more of it"),
        }
    } else if follow {
        follow_log(home, filter, shown, json).await?;
    } else {
        let mut records: Vec<LogRecord> = read(home, &filter, shown).await?.into_iter().map(|row| row.record).collect();
        records.sort_by_key(|record| record.started_at);
        match &records[..] {
            _ if json => terminal::json(&records)?,
            [] => terminal::say("No requests to show.")?,
            _ => terminal::table(&HEADER, records.iter().map(cells))?,
        }
        if limit.is_none() && records.len() == shown as usize {
            terminal::note(format_args!("These are the latest {shown}. Use --limit for more."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The last `limit` requests, in the order that they ended.
async fn read(home: &Home, filter: &Filter, limit: u32) -> Result<Vec<Logged>> {
    let mut rows = home.with_database(async |database| database.requests(filter, limit).await).await?;
    rows.reverse();
    Ok(rows)
}

async fn follow_log(home: &Home, mut filter: Filter, mut limit: u32, json: bool) -> Result<()> {
    if !json {
        terminal::say(line(HEADER.map(str::to_owned)))?;
    }
    loop {
        let last = read(home, &Filter::default(), 1).await?.first().map_or(0, |row| row.seq);
        filter.before = Some(last + 1);
        for Logged { record, .. } in read(home, &filter, limit).await? {
            if json { terminal::json_line(&record)? } else { terminal::say(line(cells(&record)))? }
        }
        (filter.after, limit) = (Some(last), u32::MAX);
        tokio::time::sleep(FOLLOW_POLL).await;
    }
}

fn cells(record: &LogRecord) -> [String; HEADER.len()] {
    let (input, output) = record.usage.map(|usage| (usage.input, usage.output)).unzip();
    let tokens = |count: Option<u64>| count.map_or_else(|| NONE.to_owned(), display::brief);
    [
        time::local(record.started_at),
        record.id.chars().take(16).collect(),
        record.target(),
        record.status.to_string(),
        display::millis(record.duration_ms),
        tokens(input),
        tokens(output),
        Totals::of(record).cost_words(),
        record.summary(),
    ]
}

/// A row in fixed widths, since the rows to come are not known.
fn line(cells: [String; HEADER.len()]) -> String {
    let widths = [19, 16, 32, 6, 8, 6, 6, 8, 0];
    let cells: Vec<String> =
        cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}", one_line(cell))).collect();
    cells.join("  ").trim_end().to_owned()
}

/// All that is known of one request, send by send.
fn story(record: &LogRecord) -> String {
    let totals = Totals::of(record);
    let first_output = record.first_output_ms.map(|ms| format!(", first output after {}", display::millis(ms)));
    let facts = [
        ("Request", Some(record.id.clone())),
        ("Started", Some(time::local(record.started_at))),
        ("Thread", Some(record.thread.clone()).filter(|thread| !thread.is_empty())),
        ("Key", record.client_key.clone()),
        ("Parent", record.parent_thread.clone()),
        ("Agent", record.agent.clone()),
        ("Asked for", Some(format!("{} over {}", record.requested_model, record.transport.name()))),
        ("Outcome", Some(format!("{} ({})", record.outcome.name(), record.status))),
        ("Error", record.error.as_ref().map(|fault| format!("{}: {}", fault.title(), fault.message))),
        ("Took", Some(display::millis(record.duration_ms) + &first_output.unwrap_or_default())),
        ("Tokens", record.usage.map(|_| totals.token_words())),
        ("Cost", Some(totals.cost_words())),
    ];
    let mut lines: Vec<String> =
        facts.into_iter().filter_map(|(name, fact)| Some(format!("{name:10} {}", fact?))).collect();
    for (send, number) in record.sends.iter().zip(1..) {
        let key = send.key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
        let (at, transport) = (display::millis(send.at_ms), send.transport.name());
        lines.push(String::new());
        lines.push(format!("Send {number} at {at}: {}/{} over {transport}{key}", send.provider, send.model));
        lines.push(format!("  {}", send.reason.words()));
        lines.push(match &send.error {
            Some(fault) => format!("  {}: {}", fault.title(), fault.message),
            None => format!("  {}", send.outcome.name()),
        });
        if send.marked > 0 {
            lines.push(format!("  {} marked as refused", display::counted(send.marked as u64, "value")));
        }
    }
    lines.extend(record.loss_words().iter().map(|loss| format!("  Changed: {loss}")));
    lines.extend(record.withheld.map(|withheld| format!("  {}", withheld.words())));
    lines.iter().map(one_line).collect::<Vec<_>>().join("\n")
}
