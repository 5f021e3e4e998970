//! `ferrodex logs` shows the request log. It reads the database directly, so it needs no running proxy.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrodex_core::display;
use ferrodex_core::display::NONE;
use ferrodex_core::log::record::{LogRecord, SendRecord};
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{LogFilter, LogRow};

use super::time::TimeRange;
use super::{thread, time};
use crate::home::Home;
use crate::terminal::{self, single_line};

const FOLLOW_POLL_INTERVAL: Duration = Duration::from_millis(300);
const DEFAULT_LIMIT: u32 = 30;
const DEFAULT_JSON_LIMIT: u32 = 1000;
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

    /// Only this thread, by its id or the last 8 characters of that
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
    #[arg(long, value_name = "TIME", value_parser = TimeRange::parse)]
    since: Option<TimeRange>,

    /// Up to this time, or through this day
    #[arg(long, value_name = "TIME", value_parser = TimeRange::parse)]
    until: Option<TimeRange>,
}

pub(crate) async fn run(mut args: Args, home: &Home) -> Result<ExitCode> {
    args.thread = thread::whole_id(home, args.thread.as_deref(), args.key.as_deref()).await?;
    if args.id.is_some() {
        show_request(&args, home).await?;
    } else if args.follow {
        follow(&args, home).await?;
    } else {
        list(&args, home).await?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn filter(&self) -> LogFilter {
        LogFilter {
            id: self.id.clone(),
            thread: self.thread.clone(),
            key: self.key.clone(),
            provider: self.provider.clone(),
            model: self.model.clone(),
            failed: self.failed,
            resent: self.resent,
            since: self.since.as_ref().map(|since| since.start.timestamp()),
            until: self.until.as_ref().map(|until| until.end.timestamp()),
            ..LogFilter::default()
        }
    }
}

async fn show_request(args: &Args, home: &Home) -> Result<()> {
    let record = find_request(home, &args.filter()).await?;
    if args.json { terminal::print_json(&record) } else { terminal::print(details(&record)) }
}

/// The one request whose id starts with that of `filter`.
pub(super) async fn find_request(home: &Home, filter: &LogFilter) -> Result<LogRecord> {
    let id = filter.id.as_deref().unwrap_or_default();
    // Two rows are enough to tell whether the id is ambiguous.
    match &read_latest(home, filter, 2).await?[..] {
        [row] => Ok(row.record.clone()),
        [] => bail!("no request has the id {id}; `ferrodex logs` lists the latest"),
        _ => bail!("several ids start with {id}; give more of it"),
    }
}

async fn list(args: &Args, home: &Home) -> Result<()> {
    let limit = args.limit.unwrap_or(if args.json { DEFAULT_JSON_LIMIT } else { DEFAULT_LIMIT });
    let rows = read_latest(home, &args.filter(), limit).await?;
    let mut records: Vec<LogRecord> = rows.into_iter().map(|row| row.record).collect();
    records.sort_by_key(|record| record.started_at);
    if args.json {
        terminal::print_json(&records)?;
    } else if records.is_empty() {
        terminal::print("No requests to show.")?;
    } else {
        terminal::print_table(&HEADER, records.iter().map(cells))?;
    }
    if args.limit.is_none() && records.len() == limit as usize {
        terminal::eprint(format_args!("These are the latest {limit}. Use --limit for more."));
    }
    Ok(())
}

/// Prints the latest requests, and then each new one, until the user interrupts it.
async fn follow(args: &Args, home: &Home) -> Result<()> {
    if !args.json {
        terminal::print(fixed_width_row(HEADER.map(str::to_owned)))?;
    }
    let mut filter = args.filter();
    let mut limit = args.limit.unwrap_or(DEFAULT_LIMIT);
    loop {
        // Each round stops at the row that is the newest when it begins, and the next round starts after that row. So
        // a row that arrives in between is printed exactly once.
        let newest_seq = read_latest(home, &LogFilter::default(), 1).await?.first().map_or(0, |row| row.seq);
        filter.before = Some(newest_seq + 1);
        for LogRow { record, .. } in read_latest(home, &filter, limit).await? {
            if args.json {
                terminal::print_json_line(&record)?;
            } else {
                terminal::print(fixed_width_row(cells(&record)))?;
            }
        }
        filter.after = Some(newest_seq);
        // The limit applies only to the requests that had ended before the command began.
        limit = u32::MAX;
        tokio::time::sleep(FOLLOW_POLL_INTERVAL).await;
    }
}

/// Reads the last `limit` requests that match, in the order in which they ended.
async fn read_latest(home: &Home, filter: &LogFilter, limit: u32) -> Result<Vec<LogRow>> {
    let mut rows = home.with_database(async |database| database.requests(filter, limit).await).await?;
    rows.reverse();
    Ok(rows)
}

fn cells(record: &LogRecord) -> [String; HEADER.len()] {
    let tokens = |count: Option<u64>| count.map_or_else(|| NONE.to_owned(), display::brief);
    [
        time::format_local(record.started_at),
        record.id.chars().take(16).collect(),
        record
            .combo
            .as_ref()
            .filter(|_| record.provider.is_some())
            .map_or_else(|| record.target(), |combo| format!("combo/{combo} → {}", record.target())),
        // The client may have got another status than the provider gave, such as a 403 in place of a 401.
        record
            .error
            .as_ref()
            .and_then(|error| error.status)
            .filter(|status| *status >= 400)
            .unwrap_or(record.status)
            .to_string(),
        display::millis(record.duration_ms),
        tokens(record.usage.map(|usage| usage.input)),
        tokens(record.usage.map(|usage| usage.output)),
        Totals::of(record).cost_text(),
        record.summary(),
    ]
}

/// Formats a row for `--follow`. The widths are fixed, because the later rows are not known yet.
fn fixed_width_row(cells: [String; HEADER.len()]) -> String {
    let widths = [19, 16, 32, 6, 8, 6, 6, 8, 0];
    let cells: Vec<String> =
        cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}", single_line(cell))).collect();
    cells.join("  ").trim_end().to_owned()
}

/// Describes one request in full, with each of its sends.
fn details(record: &LogRecord) -> String {
    let totals = Totals::of(record);
    let first_output = record.first_output_ms.map(|millis| format!(", first output after {}", display::millis(millis)));
    let fields = [
        ("Request", Some(record.id.clone())),
        ("Started", Some(time::format_local(record.started_at))),
        ("Thread", Some(record.thread.clone()).filter(|thread| !thread.is_empty())),
        ("Client", record.client.clone()),
        ("Project", record.project.clone()),
        ("Key", record.client_key.clone()),
        ("Parent", record.parent_thread.clone()),
        ("Agent", record.agent.clone()),
        ("Asked for", Some(format!("{} over {}", record.requested_model, record.transport.name()))),
        ("Rules", Some(record.rules.join(", ")).filter(|rules| !rules.is_empty())),
        ("Outcome", Some(format!("{} ({})", record.outcome.name(), record.status))),
        ("Error", record.error.as_ref().map(|error| format!("{}: {}", error.title(), error.message))),
        ("Took", Some(display::millis(record.duration_ms) + &first_output.unwrap_or_default())),
        ("Tokens", record.usage.map(|_| totals.tokens_text())),
        ("Cost", Some(totals.cost_text())),
        ("Cache miss", record.cache_miss.as_ref().map(|miss| miss.detail.clone())),
    ];
    let mut lines = Vec::new();
    for (name, value) in fields {
        if let Some(value) = value {
            lines.push(format!("{name:10} {value}"));
        }
    }
    for (index, send) in record.sends.iter().enumerate() {
        lines.push(String::new());
        lines.extend(send_details(index + 1, send));
    }
    lines.extend(record.loss_descriptions().iter().map(|loss| format!("  Changed: {loss}")));
    if let Some(no_retry_reason) = record.withheld {
        lines.push(format!("  {}", no_retry_reason.description()));
    }
    lines.iter().map(single_line).collect::<Vec<_>>().join("\n")
}

fn send_details(number: usize, send: &SendRecord) -> Vec<String> {
    let started = display::millis(send.at_ms);
    let transport = send.transport.name();
    let key = send.key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
    let outcome = match &send.error {
        Some(error) => format!("{}: {}", error.title(), error.message),
        None => send.outcome.name().to_owned(),
    };
    let mut lines = vec![
        format!("Send {number} at {started}: {}/{} over {transport}{key}", send.provider, send.model),
        format!("  {}", send.reason.description()),
        format!("  {outcome}"),
    ];
    if send.marked > 0 {
        lines.push(format!("  {} marked as refused", display::counted(send.marked as u64, "value")));
    }
    lines
}
