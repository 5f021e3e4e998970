//! `ferrodex capture` asks the proxies to record some requests, and shows or replays what they recorded.

mod side_by_side;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use ferrodex_core::display::{self, counted};
use ferrodex_core::log::explain::explain;
use ferrodex_core::log::record::Outcome;
use ferrodex_server::capture::{Capture, CaptureFolder, CapturePlan, CapturedSend, MAX_CAPTURES};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::output::{OutputFormat, exit_code, or_dash};
use super::thread;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    /// How many requests to capture
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CAPTURES)))]
    next: u32,
    /// Only this thread and its sub-agents, by its id or the last 8 characters of that
    #[arg(long)]
    thread: Option<String>,
    /// Capture the requests of this client key in place of your own
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// End after this long at the latest
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(i64).range(1..=1440))]
    minutes: i64,

    #[command(flatten)]
    format: OutputFormat,
    #[command(subcommand)]
    command: Option<CaptureCommand>,
}

#[derive(clap::Subcommand)]
enum CaptureCommand {
    /// List the captures
    List,
    /// Set the client's request beside each that went upstream, and show the replies
    Show {
        /// A request's id, or a capture's name or file [default: the newest]
        capture: Option<String>,
    },
    /// Run a captured request again with its captured replies, and no network. Exits with 1 if the turn fails
    Replay {
        /// A request's id, or a capture's name or file [default: the newest]
        capture: Option<String>,
    },
    /// Capture no more requests
    Stop,
    /// Stop, and delete every capture
    Clear,
}

#[derive(Serialize)]
struct CaptureRow {
    name: String,
    file: PathBuf,
    /// These are `None` while the turn is running.
    request: Option<String>,
    target: Option<String>,
    outcome: Option<Outcome>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let (folder, format) = (CaptureFolder::new(home.data_dir()), args.format);
    let cannot_change = || format!("cannot change {}", folder.path().display());
    folder.keep_newest(usize::MAX).with_context(cannot_change)?;
    match &args.command {
        None => start(&args, &folder, home).await,
        Some(CaptureCommand::List) => list(format, &folder),
        Some(CaptureCommand::Show { capture }) => show(format, &find(&folder, capture.as_deref())?),
        Some(CaptureCommand::Replay { capture }) => replay(format, &find(&folder, capture.as_deref())?).await,
        Some(CaptureCommand::Stop) => {
            folder.stop().with_context(cannot_change)?;
            format.print_done("No more requests are captured.", &[])
        }
        Some(CaptureCommand::Clear) => {
            folder.stop().and_then(|()| folder.keep_newest(0)).with_context(cannot_change)?;
            format.print_done("Deleted every capture.", &[])
        }
    }
}

async fn start(args: &Args, folder: &CaptureFolder, home: &Home) -> Result<ExitCode> {
    let now = Timestamp::now();
    let plan = CapturePlan {
        started_at: now,
        ends_at: now + SignedDuration::from_mins(args.minutes),
        count: args.next,
        thread: thread::whole_id(home, args.thread.as_deref(), Some(args.key.as_deref().unwrap_or_default())).await?,
        client_key: args.key.clone(),
    };
    folder.start(&plan)?;
    let message = format!(
        "Capturing the next {}, until {} at the latest. `ferrodex capture show` shows the newest.\n\
         The files in {} hold the conversation, so read one before you share it.",
        counted(plan.count.into(), "request"),
        display::local_time(plan.ends_at, now),
        folder.path().display()
    );
    args.format.print_done(&message, &[])
}

fn rows(folder: &CaptureFolder) -> impl DoubleEndedIterator<Item = CaptureRow> {
    folder.files().into_iter().map(|file| {
        let log = read(&file).ok().and_then(|capture| capture.log);
        CaptureRow {
            name: file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            request: log.as_ref().map(|log| log.id.clone()),
            target: log.as_ref().map(|log| log.target()),
            outcome: log.map(|log| log.outcome),
            file,
        }
    })
}

fn list(format: OutputFormat, folder: &CaptureFolder) -> Result<ExitCode> {
    if let Some(plan) = folder.plan() {
        terminal::eprint(format_args!(
            "Still capturing, until {}.",
            display::local_time(plan.ends_at, Timestamp::now())
        ));
    }
    let cells = |row: &CaptureRow| {
        let outcome = row.outcome.map_or("running", Outcome::name).to_owned();
        [row.name.clone(), or_dash(row.request.as_ref()), or_dash(row.target.as_ref()), outcome]
    };
    let header = ["CAPTURE", "REQUEST", "MODEL", "OUTCOME"];
    format.print_list(
        &rows(folder).collect::<Vec<_>>(),
        header,
        cells,
        "There is no capture. `ferrodex capture` starts one.",
    )
}

fn find(folder: &CaptureFolder, typed: Option<&str>) -> Result<Capture> {
    if let Some(file) = typed.map(Path::new).filter(|path| path.is_file()) {
        return read(file);
    }
    let is_wanted = |row: &CaptureRow| {
        row.request.as_ref().is_some_and(|id| typed.is_none_or(|typed| id.starts_with(typed) || row.name == typed))
    };
    let row = rows(folder).rfind(is_wanted).context("there is no such capture; `ferrodex capture list` shows them")?;
    read(&row.file)
}

fn read(file: &Path) -> Result<Capture> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not a capture", file.display()))
}

fn show(format: OutputFormat, capture: &Capture) -> Result<ExitCode> {
    if format.json {
        terminal::print_json(capture)?;
        return Ok(ExitCode::SUCCESS);
    }
    print_explanation(capture)?;
    if capture.sends.is_empty() {
        terminal::print(format_args!("\nThe client sent:\n{:#}", capture.request.body))?;
    }
    for (send, number) in capture.sends.iter().zip(1..) {
        let title = format!("Send {number}, to {}", send.url);
        side_by_side::print(("The client's request", &capture.request.body), (&title, &send.body))?;
        print_reply(send)?;
    }
    if capture.is_truncated {
        terminal::print("\nThe rest was too large to be captured.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_explanation(capture: &Capture) -> Result<()> {
    let sentences = capture.log.iter().flat_map(|log| explain(log).sentences);
    terminal::print(sentences.map(terminal::single_line).collect::<Vec<_>>().join("\n"))
}

fn print_reply(CapturedSend { reply, .. }: &CapturedSend) -> Result<()> {
    let status = reply.error_status.map(|status| format!(", with status {status}")).unwrap_or_default();
    let mut lines = vec![format!("\nThe reply{status}:")];
    lines.extend(reply.events.iter().map(|event| format!("  {event}")));
    lines.extend(reply.failure.iter().map(|failure| format!("  {}: {}", failure.title(), failure.message)));
    terminal::print(lines.join("\n"))
}

async fn replay(format: OutputFormat, capture: &Capture) -> Result<ExitCode> {
    let replayed =
        ferrodex_server::replay(capture).await.map_err(|cause| anyhow!("cannot replay this capture: {cause}"))?;
    let succeeded = replayed.log.as_ref().is_some_and(|log| log.outcome != Outcome::Failed);
    if format.json {
        terminal::print_json(&replayed)?;
        return Ok(exit_code(succeeded));
    }
    print_explanation(&replayed)?;
    for ((then, now), number) in capture.sends.iter().zip(&replayed.sends).zip(1..) {
        if then.body == now.body {
            terminal::print(format_args!("Send {number} is the same as in the capture."))?;
        } else {
            let title = format!("Send {number}, as version {} made it", capture.version);
            side_by_side::print((&title, &then.body), ("As it is made now", &now.body))?;
        }
    }
    Ok(exit_code(succeeded))
}
