//! `ferrodex usage`: tokens and cost, summed by the groups that were asked for.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use ferrodex_core::log::display;
use ferrodex_core::log::display::NONE;
use ferrodex_core::log::usage::{Plan, Totals};
use ferrodex_store::latest::Seen;
use ferrodex_store::totals::{Dimension, Group, Selection};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::commands::time::Moment;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to group by; give several with commas
    #[arg(long, value_enum, value_name = "GROUP", value_delimiter = ',', default_value = "model", ignore_case = true)]
    by: Vec<By>,

    /// From this time: today, yesterday, 12h, 7d or 2026-03-31
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, default_value = "30d")]
    since: Moment,

    /// Up to this time, or through this day
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,

    /// All usage, however old
    #[arg(long, conflicts_with_all = ["since", "until"])]
    all: bool,

    /// Only this thread
    #[arg(long)]
    thread: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Hour,
    Day,
    Month,
    Provider,
    Model,
    /// The client key
    Key,
    /// The key of a provider's pool
    ProviderKey,
    Thread,
}

impl By {
    fn describe(&self) -> (&'static str, Dimension) {
        match self {
            Self::Hour => ("hour", Dimension::Hour),
            Self::Day => ("day", Dimension::Day),
            Self::Month => ("month", Dimension::Month),
            Self::Provider => ("provider", Dimension::Provider),
            Self::Model => ("model", Dimension::Model),
            Self::Key => ("key", Dimension::Key),
            Self::ProviderKey => ("providerKey", Dimension::ProviderKey),
            Self::Thread => ("thread", Dimension::Thread),
        }
    }
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let (names, by): (Vec<&str>, Vec<Dimension>) = args.by.iter().map(By::describe).unzip();
    let selection = Selection {
        since: (!args.all).then(|| args.since.start.timestamp()),
        until: args.until.as_ref().map(|until| until.end.timestamp()),
        threads: args.thread.map(|thread| vec![thread]),
    };
    if let Some((since, until)) = selection.since.zip(selection.until) {
        anyhow::ensure!(since < until, "the range ends before it starts; give an earlier --since (the default is 30d)");
    }
    let (groups, plans): (Vec<Group>, Vec<Seen<Plan>>) =
        home.with_database(async |store| Ok((store.usage(&selection, &by).await?, store.plans().await?))).await?;
    let total: Totals = groups.iter().map(|group| &group.totals).sum();
    if args.json {
        let row = |group: &Group| -> Map<String, Value> {
            let labels = names.iter().zip(&group.labels).map(|(name, label)| (*name, json!(label)));
            labels.chain(figures(&group.totals)).map(|(name, value)| (name.to_owned(), value)).collect()
        };
        terminal::json(&json!({
            "since": selection.since, "until": selection.until, "groups": groups.iter().map(row).collect::<Vec<_>>(),
            "total": Value::from_iter(figures(&total)), "plans": plans,
        }))?;
    } else if args.csv {
        print_csv(&names, &groups)?;
    } else {
        let range = match (args.all, args.until) {
            (true, _) => "so far".to_owned(),
            (_, None) => format!("since {}", args.since.start.strftime("%F %H:00")),
            (_, Some(until)) => {
                format!("from {} to {}", args.since.start.strftime("%F %H:00"), until.end.strftime("%F %R"))
            }
        };
        print_table(&names, &groups, &total, &range)?;
        print_plans(&plans)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The members of a JSON row, which are also the columns of the CSV.
fn figures(totals: &Totals) -> [(&'static str, Value); 13] {
    let rounded = |figure: Option<f64>| json!(figure.map(|figure| (figure * 1e9).round() / 1e9));
    [
        ("requests", json!(totals.requests)),
        ("failed", json!(totals.failed)),
        ("sends", json!(totals.sends)),
        ("failedSends", json!(totals.failed_sends)),
        ("input", json!(totals.input)),
        ("cached", json!(totals.cached)),
        ("cacheWrite", json!(totals.cache_write)),
        ("output", json!(totals.output)),
        ("reasoning", json!(totals.reasoning)),
        ("cacheHitRate", rounded(totals.cache_hit_rate())),
        ("cost", rounded(totals.cost())),
        ("unpricedRequests", json!(totals.unpriced)),
        ("planRequests", json!(totals.on_plan)),
    ]
}

fn print_csv(names: &[&str], groups: &[Group]) -> Result<()> {
    terminal::say([names, &figures(&Totals::default()).map(|(name, _)| name)].concat().join(","))?;
    for Group { labels, totals, .. } in groups {
        let figures = figures(totals).map(|(name, figure)| match figure {
            // A spreadsheet would take an empty cell for 0.
            Value::Null if name == "cost" => totals.cost_words(),
            Value::Null => String::new(),
            figure => figure.to_string(),
        });
        terminal::say(labels.iter().map(|label| csv_text(label)).chain(figures).collect::<Vec<_>>().join(","))?;
    }
    Ok(())
}

/// A field that a spreadsheet shows as text, and never runs as a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", terminal::one_line(text).replace('"', "\"\""))
}

fn print_table(names: &[&str], groups: &[Group], total: &Totals, range: &str) -> Result<()> {
    if groups.is_empty() {
        return terminal::say(format_args!("No usage {range}."));
    }
    let names: Vec<String> = names.iter().map(|name| name.replace("Key", " key").to_uppercase()).collect();
    let figures = ["REQUESTS", "FAILED", "INPUT", "CACHED", "HITS", "OUTPUT", "REASONING", "COST"];
    let header: Vec<&str> = names.iter().map(String::as_str).chain(figures).collect();
    let row = |labels: Vec<&str>, totals: &Totals| -> Vec<String> {
        let Totals { requests, failed, input, cached, output, reasoning, .. } = *totals;
        (labels.into_iter().map(str::to_owned))
            .chain([requests, failed].map(display::number))
            .chain([display::brief(input), display::brief(cached), display::percent(totals.cache_hit_rate())])
            .chain([display::brief(output), display::brief(reasoning), totals.cost_words()])
            .collect()
    };
    let rows = groups.iter().map(|Group { labels, totals, .. }| {
        row(labels.iter().map(|label| if label.is_empty() { NONE } else { label }).collect(), totals)
    });
    let last = row((0..names.len()).map(|at| if at == 0 { "Total" } else { "" }).collect(), total);
    terminal::say(format_args!("Usage {range}\n"))?;
    terminal::table(&header, rows.chain([last]))?;
    if total.unpriced > 0 {
        let requests = display::counted(total.unpriced, "request");
        terminal::say(format_args!("\nThe cost of {requests} is unknown. A provider's `modelCosts` sets its prices."))?;
    }
    Ok(())
}

fn print_plans(plans: &[Seen<Plan>]) -> Result<()> {
    let now = Timestamp::now();
    for Seen { seen_at, what: plan } in plans {
        let account = if plans.len() > 1 { format!(" of account {}", plan.account) } else { String::new() };
        terminal::say(format_args!("\nChatGPT plan{account}, as seen {}", display::relative(*seen_at, now)))?;
        for window in &plan.windows {
            terminal::say(format_args!("  {}: {}", window.name(), window.words(now)))?;
        }
    }
    Ok(())
}
