//! The page of one thread.

mod charts;
mod events;

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::display;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::thread::short_id;
use ferrodex_store::threads::StoredThread;
use serde::Deserialize;
use serde_json::json;

use super::StateExtractor;
use super::banners::Banners;
use super::chart::Chart;
use super::page::{ErrorPage, PageQuery, PageResult, local_time, render};
use super::requests::RequestTable;
use super::thread_table::{ThreadTable, requests_of, thread_name};
use events::FamilyEvents;

const MAX_LISTED_REQUESTS: usize = 15;
const MAX_PLOTTED_REQUESTS: u32 = 120;

#[derive(Template)]
#[template(path = "thread.html")]
struct ThreadPage {
    banners: Banners,
    thread: StoredThread,
    title: String,
    table: ThreadTable,
    totals: Totals,
    /// The usage of the thread together with the sub-agents below it.
    with_sub_agents: Totals,
    charts: Vec<Chart>,
    history: FamilyEvents,
    requests: RequestTable,
    /// Whether its latest turn went through a combo, which keeps it on one target.
    uses_combo: bool,
}

/// The query string of a thread's page. A client may choose any text as a thread's id, so the id is not in the path.
#[derive(Deserialize)]
pub(super) struct ThreadQuery {
    id: String,
    /// The name of the client key, which is empty for a caller with no key. If it is absent, the page shows the thread
    /// that had the id first.
    key: Option<String>,
}

pub(super) async fn page(extract::State(state): StateExtractor, query: PageQuery<ThreadQuery>) -> PageResult {
    let Query(query) = query?;
    let mut database = state.store.database().await?;
    let thread = database.find_thread(&query.id, query.key.as_deref()).await?;
    let thread = thread.ok_or_else(|| ErrorPage::not_found("thread"))?;
    let family = database.family(&thread).await?;
    let table = ThreadTable::load(&family, &mut database).await?;
    let (totals, with_sub_agents) = table.totals_of(&thread);
    let mut rows = database.requests(&requests_of(&thread), MAX_PLOTTED_REQUESTS).await?;
    let charts = charts::of_turns(&rows, &state).await;
    rows.truncate(MAX_LISTED_REQUESTS);
    let noun = if thread.parent.is_some() && thread.agent.is_some() { "Sub-agent" } else { "Thread" };
    render(&ThreadPage {
        banners: Banners::of(&state),
        title: format!("{noun} {}", thread_name(&thread)),
        history: FamilyEvents::load(&family, &mut database).await?,
        uses_combo: rows.first().is_some_and(|latest| latest.record.combo.is_some()),
        requests: RequestTable { rows, list_query: String::new() },
        thread,
        table,
        totals,
        with_sub_agents,
        charts,
    })
}

/// The body of the call that forgets what was refused in `thread`.
fn forget_body(thread: &StoredThread) -> String {
    json!({"thread": thread.id}).to_string()
}
