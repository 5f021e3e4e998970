//! The list of requests, and the page of one request, which shows a timeline of its sends.

use std::time::Duration;

use askama::Template;
use axum::extract::{self, Path, Query};
use ferrodex_core::display;
use ferrodex_core::log::record::{LogRecord, LoggedError, Outcome};
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{LogFilter, LogRow};
use ferrodex_store::totals::{UsageDimension, UsageFilter};
use jiff::Timestamp;
use serde::Deserialize;

use super::StateExtractor;
use super::page::{ErrorPage, PageResult, Tone, local_time, render};
use ferrodex_core::thread::short_id;

const PAGE_ROWS: u32 = 50;
/// The filter form offers the providers and models that were used within this time.
const RECENT_TARGETS_AGE: Duration = Duration::from_hours(7 * 24);

/// The query string of the list. An empty field does not filter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RequestListQuery {
    /// A provider, or `provider/model`.
    target: String,
    /// `failed` or `resent`.
    only: String,
    thread: String,
    /// The name of a client key.
    key: String,
    /// Shows only requests that had no client key, unless `key` names one.
    keyless: bool,
    /// Shows only log rows whose `seq` is less than this, for paging.
    before: Option<i64>,
}

impl RequestListQuery {
    fn filter(&self) -> LogFilter {
        let non_empty = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let (provider, model) = self.target.split_once('/').unwrap_or((&self.target, ""));
        let key = if self.keyless && self.key.is_empty() { Some(String::new()) } else { non_empty(&self.key) };
        LogFilter {
            provider: non_empty(provider),
            model: non_empty(model),
            thread: non_empty(&self.thread),
            key,
            failed: self.only == "failed",
            resent: self.only == "resent",
            before: self.before,
            ..LogFilter::default()
        }
    }

    /// Returns the URL of the first page with the same filters.
    fn first_page_url(&self) -> String {
        let pairs = [("target", &self.target), ("only", &self.only), ("thread", &self.thread), ("key", &self.key)];
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs);
        if self.keyless {
            query.append_pair("keyless", "true");
        }
        format!("/requests?{}", query.finish())
    }

    fn is_filtered(&self) -> bool {
        self.keyless || [&self.target, &self.only, &self.thread, &self.key].iter().any(|field| !field.is_empty())
    }
}

/// A table of requests, which both the list and a thread's page embed.
#[derive(Template)]
#[template(path = "request_table.html")]
pub(super) struct RequestTable {
    pub(super) rows: Vec<LogRow>,
}

impl askama::filters::HtmlSafe for RequestTable {}

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestListPage {
    query: RequestListQuery,
    /// The providers and models that the filter form offers.
    targets: Vec<String>,
    table: RequestTable,
    /// The value of `before` for the next page, if there is one.
    older: Option<i64>,
    in_flight: u64,
}

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage {
    record: LogRecord,
    totals: Totals,
}

pub(super) async fn list(extract::State(state): StateExtractor, Query(query): Query<RequestListQuery>) -> PageResult {
    let mut database = state.store.database().await?;
    let mut filter = query.filter();
    // Pages show only the end of a thread's id, so that is what people type.
    if let Some(suffix) = &filter.thread
        && let Some(id) = database.complete_thread_id(suffix, filter.key.as_deref()).await?
    {
        filter.thread = Some(id);
    }
    // One extra row shows whether there is a next page.
    let mut rows = database.requests(&filter, PAGE_ROWS + 1).await?;
    let older = rows.get(PAGE_ROWS as usize).map(|next| next.seq + 1);
    rows.truncate(PAGE_ROWS as usize);

    let recent = UsageFilter { since: Some(Timestamp::now() - RECENT_TARGETS_AGE), ..UsageFilter::default() };
    let used = database.usage(&recent, &[UsageDimension::Provider, UsageDimension::Model]).await?;
    let mut targets: Vec<String> = used.into_iter().flat_map(|group| group.labels).collect();
    targets.push(query.target.clone());
    targets.retain(|target| !target.is_empty());
    targets.sort();
    targets.dedup();
    render(&RequestListPage {
        query,
        targets,
        table: RequestTable { rows },
        older,
        in_flight: state.metrics.in_flight(),
    })
}

pub(super) async fn one(extract::State(state): StateExtractor, Path(seq): Path<i64>) -> PageResult {
    let filter =
        LogFilter { after: Some(seq.saturating_sub(1)), before: Some(seq.saturating_add(1)), ..LogFilter::default() };
    let found = state.store.database().await?.requests(&filter, 1).await?.pop();
    let LogRow { record, .. } = found.ok_or_else(|| ErrorPage::not_found("request"))?;
    render(&RequestPage { totals: Totals::of(&record), record })
}

/// Where a send lies on the timeline of its request.
struct TimelineSpan {
    start_percent: f64,
    width_percent: f64,
    duration_ms: u64,
}

impl RequestPage {
    /// Explains where the request's cost comes from, or why it has none.
    fn cost_source(&self) -> &'static str {
        match (self.record.cost, self.record.usage.and_then(|usage| usage.cost)) {
            (Some(cost), stated) if Some(cost) == stated => "as the provider stated",
            (Some(_), _) => "at the model's price",
            _ if self.totals.on_plan > 0 => "part of your ChatGPT plan",
            _ if self.record.usage.is_some() => "set a price in modelCosts",
            _ => "no tokens to price",
        }
    }

    /// Whether the error that the client received differs from the last send's, and so must be quoted too.
    fn differs_from_last_send(&self, client_error: &LoggedError) -> bool {
        let last_error = self.record.sends.last().and_then(|send| send.error.as_ref());
        last_error.is_none_or(|error| error.message != client_error.message)
    }

    /// A send lasts until the next one begins or the request ends. Even the shortest is drawn wide enough to see.
    fn span_of_send(&self, index: usize) -> TimelineSpan {
        let start_of = |index: usize| self.record.sends.get(index).map_or(self.record.duration_ms, |send| send.at_ms);
        let percent = |millis: u64| millis as f64 * 100.0 / self.record.duration_ms.max(1) as f64;
        let duration_ms = start_of(index + 1).saturating_sub(start_of(index));
        TimelineSpan {
            start_percent: percent(start_of(index)).min(99.0),
            width_percent: percent(duration_ms).max(1.0),
            duration_ms,
        }
    }
}

fn outcome_tone(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Completed => Tone::Good,
        Outcome::Incomplete => Tone::Warn,
        Outcome::Failed => Tone::Bad,
        Outcome::Cancelled => Tone::Idle,
    }
}

/// [`display::counted`] for a `usize`, which a template cannot convert.
fn counted(count: usize, noun: &str) -> String {
    display::counted(count as u64, noun)
}
