//! `ferrodex usage` sums up tokens and cost by group, and prints them as a table, JSON or CSV.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use csv::{QuoteStyle, Terminator, WriterBuilder};
use ferrodex_core::display;
use ferrodex_core::display::NONE;
use ferrodex_core::log::cache_miss::CacheMissTotals;
use ferrodex_core::log::usage::{ChatGptPlan, Totals};
use ferrodex_core::thread::short_id;
use ferrodex_store::latest::Observed;
use ferrodex_store::totals::{UsageDimension, UsageFilter, UsageGroup};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::thread;
use super::time::TimeRange;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to group by; separate several with commas
    #[arg(long, value_enum, value_name = "GROUP", value_delimiter = ',', default_value = "model", ignore_case = true)]
    by: Vec<GroupBy>,

    /// From this time: today, yesterday, 12h, 7d or 2026-03-31
    #[arg(long, value_name = "TIME", value_parser = TimeRange::parse, default_value = "30d")]
    since: TimeRange,

    /// Up to this time, or through this day
    #[arg(long, value_name = "TIME", value_parser = TimeRange::parse)]
    until: Option<TimeRange>,

    /// All usage, however old
    #[arg(long, conflicts_with_all = ["since", "until"])]
    all: bool,

    /// Only this thread, by its id or the last 8 characters of that
    #[arg(long)]
    thread: Option<String>,

    /// Only this provider
    #[arg(long)]
    provider: Option<String>,

    /// Only this model, with or without its provider
    #[arg(long)]
    model: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum GroupBy {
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
    /// The folder that the client works in
    Project,
    /// The program: Codex, Claude Code or another
    Client,
}

impl GroupBy {
    /// The name of the JSON field and of the CSV column.
    fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::Provider => "provider",
            Self::Model => "model",
            Self::Key => "key",
            Self::ProviderKey => "providerKey",
            Self::Thread => "thread",
            Self::Project => "project",
            Self::Client => "client",
        }
    }

    fn dimension(self) -> UsageDimension {
        match self {
            Self::Hour => UsageDimension::Hour,
            Self::Day => UsageDimension::Day,
            Self::Month => UsageDimension::Month,
            Self::Provider => UsageDimension::Provider,
            Self::Model => UsageDimension::Model,
            Self::Key => UsageDimension::Key,
            Self::ProviderKey => UsageDimension::ProviderKey,
            Self::Thread => UsageDimension::Thread,
            Self::Project => UsageDimension::Project,
            Self::Client => UsageDimension::Client,
        }
    }
}

pub(crate) async fn run(mut args: Args, home: &Home) -> Result<ExitCode> {
    if args.by == [GroupBy::Thread] && !args.json && !args.csv {
        // Nobody knows a thread by its id alone.
        args.by.extend([GroupBy::Project, GroupBy::Client]);
    }
    let label_names: Vec<&str> = args.by.iter().map(|by| by.name()).collect();
    let dimensions: Vec<UsageDimension> = args.by.iter().map(|by| by.dimension()).collect();
    let selection = UsageFilter {
        since: (!args.all).then(|| args.since.start.timestamp()),
        until: args.until.as_ref().map(|until| until.end.timestamp()),
        threads: thread::whole_id(home, args.thread.as_deref(), None).await?.map(|thread| vec![thread]),
        provider: args.provider.clone(),
        model: args.model.clone(),
    };
    if let Some((since, until)) = selection.since.zip(selection.until) {
        ensure!(since < until, "the range ends before it starts; give an earlier --since (the default is 30d)");
    }
    let (groups, plans): (Vec<UsageGroup>, Vec<Observed<ChatGptPlan>>) = home
        .with_database(async |database| Ok((database.usage(&selection, &dimensions).await?, database.plans().await?)))
        .await?;
    let cache_misses = home.with_database(async |database| database.cache_misses(&selection).await).await?;
    let total: Totals = groups.iter().map(|group| &group.totals).sum();
    if args.json {
        terminal::print_json(&json!({
            "since": selection.since,
            "until": selection.until,
            "groups": groups.iter().map(|group| group_json(&label_names, group)).collect::<Vec<_>>(),
            "total": Value::from_iter(figures(&total)),
            "cacheMisses": cache_misses,
            "plans": plans,
        }))?;
    } else if args.csv {
        print_csv(&label_names, &groups)?;
    } else {
        print_table(&label_names, &groups, &total, &describe_range(&args))?;
        print_cache_misses(&cache_misses)?;
        if total.unpriced > 0 {
            let by_model =
                home.with_database(async |database| database.usage(&selection, &[UsageDimension::Model]).await);
            print_price_commands(&by_model.await?, total.unpriced)?;
        }
        print_plans(&plans)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Describes the selected time range. Its start is shown to the hour.
fn describe_range(args: &Args) -> String {
    if args.all {
        return "so far".to_owned();
    }
    let since = args.since.start.strftime("%F %H:00");
    match &args.until {
        Some(until) => format!("from {since} to {}", until.end.strftime("%F %R")),
        None => format!("since {since}"),
    }
}

fn group_json(label_names: &[&str], group: &UsageGroup) -> Value {
    let labels = label_names.iter().zip(&group.labels).map(|(name, label)| (*name, json!(label)));
    labels.chain(figures(&group.totals)).collect()
}

/// The numeric fields of a JSON row, which are also columns of the CSV.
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

fn print_csv(label_names: &[&str], groups: &[UsageGroup]) -> Result<()> {
    terminal::print_raw(&csv_header(label_names)?)?;
    for group in groups {
        terminal::print_raw(&csv_row(&group.labels, &group.totals)?)?;
    }
    Ok(())
}

fn csv_header(label_names: &[&str]) -> Result<Vec<u8>> {
    let figure_names = figures(&Totals::default()).map(|(name, _)| name);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(label_names.iter().chain(&figure_names))?;
    Ok(writer.into_inner()?)
}

/// Writes one line, in which every label is quoted and no figure is.
///
/// A CSV writer has a single quote style, so the labels get their own writer, which ends them with a comma.
fn csv_row(labels: &[String], totals: &Totals) -> Result<Vec<u8>> {
    let mut label_writer =
        WriterBuilder::new().quote_style(QuoteStyle::Always).terminator(Terminator::Any(b',')).from_writer(Vec::new());
    label_writer.write_record(labels.iter().map(|label| spreadsheet_safe(label)))?;

    let mut figure_writer = csv::Writer::from_writer(label_writer.into_inner()?);
    figure_writer.write_record(figures(totals).map(|(name, figure)| match figure {
        // A spreadsheet would count an empty cell as 0, so a cost that is not known says why.
        Value::Null if name == "cost" => totals.cost_text(),
        Value::Null => String::new(),
        figure => figure.to_string(),
    }))?;
    Ok(figure_writer.into_inner()?)
}

/// Escapes a label's control characters, and adds an apostrophe if a spreadsheet would run the label as a formula.
fn spreadsheet_safe(label: &str) -> String {
    let guard = if label.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", terminal::single_line(label))
}

fn print_table(label_names: &[&str], groups: &[UsageGroup], total: &Totals, range: &str) -> Result<()> {
    if groups.is_empty() {
        return terminal::print(format_args!("No usage {range}."));
    }
    // This turns `providerKey` into `PROVIDER KEY`.
    let label_titles: Vec<String> = label_names.iter().map(|name| name.replace("Key", " key").to_uppercase()).collect();
    let figure_titles = ["REQUESTS", "FAILED", "INPUT", "CACHED", "HITS", "OUTPUT", "REASONING", "COST"];
    let header: Vec<&str> = label_titles.iter().map(String::as_str).chain(figure_titles).collect();

    let mut rows = Vec::new();
    for group in groups {
        let labels = label_names.iter().zip(&group.labels).map(|(name, label)| match *name {
            _ if label.is_empty() => NONE,
            "thread" => short_id(label),
            _ => label,
        });
        rows.push(table_row(labels, &group.totals));
    }
    let total_labels = (0..label_names.len()).map(|index| if index == 0 { "Total" } else { "" });
    rows.push(table_row(total_labels, total));
    terminal::print(format_args!("Usage {range}\n"))?;
    terminal::print_table(&header, rows)
}

fn print_cache_misses(by_cause: &[CacheMissTotals]) -> Result<()> {
    if by_cause.is_empty() {
        return Ok(());
    }
    let cells = |misses: &CacheMissTotals| {
        let cause = misses.cause.description().to_owned();
        [cause, display::number(misses.requests), display::brief(misses.tokens), misses.cost_text()]
    };
    terminal::print("")?;
    terminal::print_table(&["WHY THE CACHE MISSED", "REQUESTS", "TOKENS", "EXTRA COST"], by_cause.iter().map(cells))
}

fn print_price_commands(by_model: &[UsageGroup], unpriced_count: u64) -> Result<()> {
    let requests = display::counted(unpriced_count, "request");
    terminal::print(format_args!("\nThe cost of {requests} is unknown. Give the prices of a million tokens:"))?;
    for model in by_model.iter().filter(|group| group.totals.unpriced > 0).flat_map(|group| &group.labels) {
        // A client chose the id, and the user will paste it into a shell.
        let model = if display::is_shell_word(model) { model } else { "PROVIDER/MODEL" };
        terminal::print(format_args!("  ferrodex models set-price {model} --input USD --output USD"))?;
    }
    Ok(())
}

fn table_row<'a>(labels: impl Iterator<Item = &'a str>, totals: &Totals) -> Vec<String> {
    let figures = [
        display::number(totals.requests),
        display::number(totals.failed),
        display::brief(totals.input),
        display::brief(totals.cached),
        display::percent(totals.cache_hit_rate()),
        display::brief(totals.output),
        display::brief(totals.reasoning),
        totals.cost_text(),
    ];
    labels.map(str::to_owned).chain(figures).collect()
}

/// Prints how much of each ChatGPT plan's limits was used when the plan was last seen.
fn print_plans(plans: &[Observed<ChatGptPlan>]) -> Result<()> {
    let now = Timestamp::now();
    for Observed { seen_at, value: plan } in plans {
        let account = if plans.len() > 1 { format!(" of account {}", plan.account) } else { String::new() };
        terminal::print(format_args!("\nChatGPT plan{account}, as seen {}", display::relative(*seen_at, now)))?;
        for window in &plan.windows {
            terminal::print(format_args!("  {}: {}", window.name(), window.description(now)))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_header_is_not_quoted() {
        let header = String::from_utf8(csv_header(&["day", "providerKey"]).unwrap()).unwrap();
        assert_eq!(
            header,
            "day,providerKey,requests,failed,sends,failedSends,input,cached,cacheWrite,output,reasoning,cacheHitRate,\
             cost,unpricedRequests,planRequests\n"
        );
    }

    #[test]
    fn csv_labels_are_always_quoted_and_never_formulas() {
        let totals = Totals { requests: 1, unpriced: 1, ..Totals::default() };
        for (label, field) in [
            ("", r#""""#),
            ("42", r#""42""#),
            (r#"a,"b""#, r#""a,""b""""#),
            ("a\n\u{1b}", r#""a\u000a\u001b""#),
            ("=1", r#""'=1""#),
            ("+1", r#""'+1""#),
            (" -1", r#""' -1""#),
            ("\t@a", r#""'\u0009@a""#),
        ] {
            let row = String::from_utf8(csv_row(&[label.to_owned()], &totals).unwrap()).unwrap();
            assert_eq!(row, format!("{field},1,0,0,0,0,0,0,0,0,,unknown,1,0\n"));
        }
    }
}
