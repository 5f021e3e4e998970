//! The list of requests, and one request as a timeline of its sends.

use std::time::Duration;

use askama::Template;
use axum::extract::{self, Path, Query};
use ferrodex_core::log::display;
use ferrodex_core::log::record::{LogRecord, LoggedError, Outcome};
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{Filter, Logged};
use ferrodex_store::totals::{Dimension, Selection};
use jiff::Timestamp;
use serde::Deserialize;

use super::{Page, Shared, Tone, Trouble, clock, short, show};

const PAGE_ROWS: u32 = 50;
/// The filter offers what was used within this time.
const OFFERED: Duration = Duration::from_hours(7 * 24);

/// An empty member is one that the form left open.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    /// A provider, or `provider/model`.
    target: String,
    /// `failed` or `resent`.
    only: String,
    thread: String,
    /// The name of a client key.
    key: String,
    before: Option<i64>,
}

impl Asked {
    fn filter(&self) -> Filter {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let (provider, model) = self.target.split_once('/').unwrap_or((&self.target, ""));
        Filter {
            provider: given(provider),
            model: given(model),
            thread: given(&self.thread),
            key: given(&self.key),
            failed: self.only == "failed",
            resent: self.only == "resent",
            before: self.before,
            ..Filter::default()
        }
    }

    /// The first page with the same filters.
    fn link(&self) -> String {
        let pairs = [("target", &self.target), ("only", &self.only), ("thread", &self.thread), ("key", &self.key)];
        format!("/requests?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    fn is_filtered(&self) -> bool {
        !(self.target.is_empty() && self.only.is_empty() && self.thread.is_empty() && self.key.is_empty())
    }
}

/// A table of requests, for any page.
#[derive(Template)]
#[template(path = "request_table.html")]
pub(super) struct Table(pub(super) Vec<Logged>);

impl askama::filters::HtmlSafe for Table {}

#[derive(Template)]
#[template(path = "requests.html")]
struct List {
    asked: Asked,
    targets: Vec<String>,
    table: Table,
    /// Where the next page starts, if there is one.
    older: Option<i64>,
    in_flight: u64,
}

#[derive(Template)]
#[template(path = "request.html")]
struct One {
    record: LogRecord,
    totals: Totals,
}

pub(super) async fn list(extract::State(state): Shared, Query(asked): Query<Asked>) -> Page {
    let mut database = state.store.database().await?;
    let mut filter = asked.filter();
    // The pages show only the end of a thread's id, so that is what people type.
    if let Some(typed) = &filter.thread {
        filter.thread = database.complete_thread_id(typed).await?.or(filter.thread);
    }
    let mut rows = database.requests(&filter, PAGE_ROWS + 1).await?;
    let older = rows.drain(rows.len().min(PAGE_ROWS as usize)..).next().map(|next| next.seq + 1);
    let lately = Selection { since: Some(Timestamp::now() - OFFERED), ..Selection::default() };
    let used = database.usage(&lately, &[Dimension::Provider, Dimension::Model]).await?;
    let mut targets: Vec<String> = used.into_iter().flat_map(|group| group.labels).collect();
    targets.push(asked.target.clone());
    targets.retain(|target| !target.is_empty());
    targets.sort();
    targets.dedup();
    show(&List { asked, targets, table: Table(rows), older, in_flight: state.metrics.in_flight() })
}

pub(super) async fn one(extract::State(state): Shared, Path(seq): Path<i64>) -> Page {
    let filter =
        Filter { after: Some(seq.saturating_sub(1)), before: Some(seq.saturating_add(1)), ..Filter::default() };
    let found = state.store.database().await?.requests(&filter, 1).await?.pop();
    let Logged { record, .. } = found.ok_or_else(|| Trouble::missing("request"))?;
    show(&One { totals: Totals::of(&record), record })
}

impl One {
    fn cost_source(&self) -> &'static str {
        match (self.record.cost, self.record.usage.and_then(|usage| usage.cost)) {
            (Some(cost), stated) if Some(cost) == stated => "as the provider stated",
            (Some(_), _) => "at the model's price",
            _ if self.totals.on_plan > 0 => "part of your ChatGPT plan",
            _ if self.record.usage.is_some() => "set a price in modelCosts",
            _ => "no tokens to price",
        }
    }

    /// Whether the client was told something other than the last send's own words.
    fn is_news(&self, told: &LoggedError) -> bool {
        self.record.sends.last().and_then(|send| send.error.as_ref()).is_none_or(|fault| fault.message != told.message)
    }

    /// When the send at `index` began and how long it took, in percent of the request, and then in words.
    fn span(&self, index: usize) -> (f64, f64, String) {
        let at = |index: usize| self.record.sends.get(index).map_or(self.record.duration_ms, |send| send.at_ms);
        let percent = |millis: u64| millis as f64 * 100.0 / self.record.duration_ms.max(1) as f64;
        let took = at(index + 1).saturating_sub(at(index));
        (percent(at(index)).min(99.0), percent(took).max(1.0), display::millis(took))
    }
}

fn tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Completed => Tone::Good,
        Outcome::Incomplete => Tone::Warn,
        Outcome::Failed => Tone::Bad,
        Outcome::Cancelled => Tone::Idle,
    }
}

fn counted(count: usize, noun: &str) -> String {
    display::counted(count as u64, noun)
}
