//! The list of requests.

use std::time::Duration;

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::display;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::thread::short_id;
use ferrodex_store::log::{LogFilter, LogRow};
use ferrodex_store::threads::StoredThread;
use ferrodex_store::totals::{UsageDimension, UsageFilter};
use jiff::Timestamp;
use serde::Deserialize;

use super::StateExtractor;
use super::banners::Banners;
use super::page::{PageQuery, PageResult, Tone, link, local_time, render};
use super::waiting::WaitingTurns;

const PAGE_ROWS: u32 = 50;
/// If what was typed matches several threads, this many are offered.
const MAX_THREAD_CHOICES: u32 = 20;
/// The filter form offers the providers and models that were used within this time.
const RECENT_TARGETS_AGE: Duration = Duration::from_hours(7 * 24);

/// The query string of the list. An empty field does not filter.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct RequestListQuery {
    /// A provider, or `provider/model`.
    target: String,
    /// `failed` or `resent`.
    only: String,
    /// Any part of a thread's id, agent or project.
    thread: String,
    /// The name of a client key.
    key: String,
    /// Shows only requests that had no client key, unless `key` names one.
    keyless: bool,
    /// Shows only log rows whose `seq` is less than this, for paging.
    pub(super) before: Option<i64>,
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

    /// Returns a link to `path` with the same filters, and with `before` in place of this page's.
    pub(super) fn link(&self, path: &str, before: Option<i64>) -> String {
        let before = before.map(|seq| seq.to_string()).unwrap_or_default();
        let keyless = if self.keyless { "true" } else { "" };
        link(
            path,
            &[
                ("target", &self.target),
                ("only", &self.only),
                ("thread", &self.thread),
                ("key", &self.key),
                ("keyless", keyless),
                ("before", &before),
            ],
        )
    }

    fn link_to_thread(&self, thread: &StoredThread) -> String {
        Self { thread: thread.id.clone(), ..self.clone() }.link("/requests", None)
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
    /// The query string that each request's link carries, so that its page can lead back to the same list.
    pub(super) list_query: String,
}

impl askama::filters::HtmlSafe for RequestTable {}

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestListPage {
    banners: Banners,
    waiting: WaitingTurns,
    query: RequestListQuery,
    /// The providers and models that the filter form offers.
    targets: Vec<String>,
    /// The threads to choose from, if the filter matches several.
    threads: Vec<StoredThread>,
    table: RequestTable,
    latest_url: String,
    older_url: Option<String>,
    in_flight: u64,
}

pub(super) async fn list(extract::State(state): StateExtractor, query: PageQuery<RequestListQuery>) -> PageResult {
    let Query(query) = query?;
    let mut database = state.store.database().await?;
    let mut filter = query.filter();
    let mut threads = Vec::new();
    if let Some(typed) = &filter.thread
        && database.find_thread(typed, filter.key.as_deref()).await?.is_none()
    {
        threads = database.search_threads(typed, filter.key.as_deref(), 0, MAX_THREAD_CHOICES).await?;
    }
    if let [only] = &threads[..] {
        filter.thread = Some(only.id.clone());
        threads.clear();
    }
    // One extra row shows whether there is a next page.
    let mut rows = database.requests_by_any_send(&filter, PAGE_ROWS + 1).await?;
    let older_url = rows.get(PAGE_ROWS as usize).map(|next| query.link("/requests", Some(next.seq + 1)));
    rows.truncate(PAGE_ROWS as usize);

    let recent = UsageFilter { since: Some(Timestamp::now() - RECENT_TARGETS_AGE), ..UsageFilter::default() };
    let used = database.usage(&recent, &[UsageDimension::Provider, UsageDimension::Model]).await?;
    let mut targets: Vec<String> = used.into_iter().flat_map(|group| group.labels).collect();
    targets.push(query.target.clone());
    targets.retain(|target| !target.is_empty());
    targets.sort();
    targets.dedup();
    render(&RequestListPage {
        banners: Banners::of(&state),
        waiting: WaitingTurns::of(&state),
        targets,
        threads,
        table: RequestTable { rows, list_query: query.link("", query.before) },
        latest_url: query.link("/requests", None),
        older_url,
        in_flight: state.metrics.in_flight(),
        query,
    })
}
