//! The list of threads.

use askama::Template;
use axum::extract::{self, Query};
use serde::Deserialize;

use super::StateExtractor;
use super::banners::Banners;
use super::page::{PageQuery, PageResult, link, render};
use super::thread_table::ThreadTable;

/// A page shows the families of this many threads.
const PAGE_THREADS: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ThreadListQuery {
    /// Any part of a thread's id, agent or project.
    find: String,
    /// How many of the latest threads are on earlier pages.
    skip: u32,
}

#[derive(Template)]
#[template(path = "threads.html")]
struct ThreadListPage {
    banners: Banners,
    find: String,
    table: ThreadTable,
    latest_url: Option<String>,
    older_url: Option<String>,
}

pub(super) async fn list(extract::State(state): StateExtractor, query: PageQuery<ThreadListQuery>) -> PageResult {
    let Query(ThreadListQuery { find, skip }) = query?;
    let mut database = state.store.database().await?;
    // One extra thread shows whether there is a next page.
    let mut threads = database.search_threads(find.trim(), None, skip, PAGE_THREADS + 1).await?;
    let next_skip = skip.saturating_add(PAGE_THREADS).to_string();
    let older_url =
        (threads.len() > PAGE_THREADS as usize).then(|| link("/threads", &[("find", &find), ("skip", &next_skip)]));
    let latest_url = (skip > 0).then(|| link("/threads", &[("find", &find)]));
    threads.truncate(PAGE_THREADS as usize);
    let families = database.families(&threads).await?;
    let table = ThreadTable::load(&families, &mut database).await?;
    render(&ThreadListPage { banners: Banners::of(&state), find, table, latest_url, older_url })
}
