//! The list of threads, and the page of one thread. Both show families: a thread together with its sub-agents.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::display;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::ledger::StoredMark;
use ferrodex_store::log::{LogFilter, LogRow};
use ferrodex_store::threads::StoredThread;
use ferrodex_store::totals::{UsageDimension, UsageFilter, UsageGroup};
use ferrodex_store::{Database, Error};
use jiff::Timestamp;
use serde::Deserialize;

use super::StateExtractor;
use super::page::{ErrorPage, PageResult, Tone, local_time, render};
use super::requests::RequestTable;
use ferrodex_core::thread::short_id;

/// The list shows the families of this many threads.
const RECENT_THREADS: u32 = 30;
/// A thread's page looks for custody events in this many threads of its family.
const MAX_THREADS_SEARCHED: usize = 40;
const MAX_EVENTS: u32 = 30;
const MAX_REQUESTS: u32 = 15;

/// One line of the table of threads.
struct ThreadRow {
    thread: StoredThread,
    /// 0 for the root of a family, 1 for its sub-agents, and so on.
    depth: usize,
    /// The models that the thread used, in the order of their first use.
    models: Vec<String>,
    totals: Totals,
}

/// The rows of one family. The root comes first, and each sub-agent comes after its parent.
struct ThreadFamily {
    rows: Vec<ThreadRow>,
}

#[derive(Template)]
#[template(path = "thread_table.html")]
struct ThreadTable {
    families: Vec<ThreadFamily>,
    now: Timestamp,
}

impl askama::filters::HtmlSafe for ThreadTable {}

/// A refusal, a repair or a loss in a thread.
struct CustodyEvent {
    time: Timestamp,
    tone: Tone,
    thread_name: String,
    message: String,
    /// The log row of the request in which it happened, if that is known.
    seq: Option<i64>,
}

#[derive(Template)]
#[template(path = "threads.html")]
struct ThreadListPage {
    table: ThreadTable,
}

#[derive(Template)]
#[template(path = "thread.html")]
struct ThreadPage {
    thread: StoredThread,
    table: ThreadTable,
    /// The usage of the whole family.
    totals: Totals,
    events: Vec<CustodyEvent>,
    requests: RequestTable,
}

/// The query string of a thread's page. A client may choose any text as a thread's id, so the id is not in the path.
#[derive(Deserialize)]
pub(super) struct ThreadQuery {
    id: String,
    /// The name of the client key, which is empty for a caller with no key. If it is absent, the page shows the thread
    /// that had the id first.
    key: Option<String>,
}

pub(super) async fn list(extract::State(state): StateExtractor) -> PageResult {
    let mut database = state.store.database().await?;
    let threads = database.recent_threads(RECENT_THREADS).await?;
    render(&ThreadListPage { table: ThreadTable::load(&threads, &mut database).await? })
}

pub(super) async fn one(extract::State(state): StateExtractor, Query(query): Query<ThreadQuery>) -> PageResult {
    let mut database = state.store.database().await?;
    let thread = database.find_thread(&query.id, query.key.as_deref()).await?;
    let thread = thread.ok_or_else(|| ErrorPage::not_found("thread"))?;
    let family = database.family(&thread).await?;
    let mut events = Vec::new();
    for relative in family.iter().take(MAX_THREADS_SEARCHED) {
        events.extend(mark_events(relative, &mut database).await?);
        events.extend(change_events(relative, &mut database).await?);
        events.extend(repair_events(relative, &mut database).await?);
        events.extend(latest_loss_event(relative, &mut database).await?);
    }
    events.sort_by_key(|event| Reverse(event.time));
    events.truncate(MAX_EVENTS as usize);
    let table = ThreadTable::load(&family, &mut database).await?;
    let totals = table.families.iter().flat_map(|family| &family.rows).map(|row| &row.totals).sum();
    let requests = RequestTable { rows: database.requests(&requests_of(&thread), MAX_REQUESTS).await? };
    render(&ThreadPage { thread, table, totals, events, requests })
}

fn requests_of(thread: &StoredThread) -> LogFilter {
    LogFilter { thread: Some(thread.id.clone()), key: Some(thread.key.clone()), ..LogFilter::default() }
}

/// Returns one event for each group of values that an upstream refused together.
async fn mark_events(thread: &StoredThread, database: &mut Database) -> Result<Vec<CustodyEvent>, Error> {
    let marks = database.marks_of_thread(thread).await?;
    let were_made_together = |left: &StoredMark, right: &StoredMark| {
        left.recorded_at == right.recorded_at && left.slot == right.slot && left.mark == right.mark
    };
    let now = Timestamp::now();
    let mut events = Vec::new();
    for group in marks.chunk_by(were_made_together) {
        let first = &group[0];
        let values = display::counted(group.len() as u64, first.slot.noun());
        events.push(CustodyEvent {
            time: first.recorded_at,
            tone: Tone::Warn,
            thread_name: thread_name(thread),
            message: format!("{} refused {values}: {}.", first.provider, first.mark.description(now)),
            seq: None,
        });
    }
    Ok(events)
}

/// Returns one event for each group of changes that the thread's requests get since a refusal.
async fn change_events(thread: &StoredThread, database: &mut Database) -> Result<Vec<CustodyEvent>, Error> {
    let memories = database.thread_changes(Some(&thread.id)).await?;
    let mut events = Vec::new();
    for memory in memories.iter().filter(|memory| memory.client_key == thread.key) {
        let refusal = memory.document.refusal.as_ref();
        let reason = refusal.map(|refusal| format!(" It said: “{}”", refusal.message)).unwrap_or_default();
        for description in memory.document.descriptions(Timestamp::now()) {
            let undo = format!("To undo it now: ferrodex custody forget {}", short_id(&thread.id));
            events.push(CustodyEvent {
                time: refusal.map_or(memory.recorded_at, |refusal| refusal.at),
                tone: Tone::Warn,
                thread_name: thread_name(thread),
                message: format!("Since a refusal by {}: {description}.{reason} {undo}", memory.provider),
                seq: None,
            });
        }
    }
    Ok(events)
}

/// Returns one event for each recent send that left out something which the upstream had rejected.
async fn repair_events(thread: &StoredThread, database: &mut Database) -> Result<Vec<CustodyEvent>, Error> {
    let resent = LogFilter { resent: true, ..requests_of(thread) };
    let mut events = Vec::new();
    for LogRow { seq, record } in database.requests(&resent, MAX_EVENTS).await? {
        for send in record.sends.iter().filter(|send| send.reason.is_repair()) {
            let (tone, outcome) = match send.error {
                None => (Tone::Good, "it went through"),
                Some(_) => (Tone::Bad, "it failed"),
            };
            events.push(CustodyEvent {
                time: record.started_at + Duration::from_millis(send.at_ms),
                tone,
                thread_name: thread_name(thread),
                message: format!("{}, and {outcome}.", send.reason.description()),
                seq: Some(seq),
            });
        }
    }
    Ok(events)
}

/// Returns an event if something was dropped or changed in the thread's latest turn.
async fn latest_loss_event(thread: &StoredThread, database: &mut Database) -> Result<Option<CustodyEvent>, Error> {
    let Some(LogRow { seq, record }) = database.requests(&requests_of(thread), 1).await?.pop() else { return Ok(None) };
    if record.losses.is_empty() {
        return Ok(None);
    }
    Ok(Some(CustodyEvent {
        time: record.started_at,
        tone: Tone::Idle,
        thread_name: thread_name(thread),
        message: format!("In the latest turn, for {}: {}.", record.target(), record.loss_descriptions().join("; ")),
        seq: Some(seq),
    }))
}

impl ThreadTable {
    /// Reads the usage of `threads` and arranges them in families. The threads must be sorted with the latest first,
    /// and the families then are too.
    async fn load(threads: &[StoredThread], database: &mut Database) -> Result<Self, Error> {
        let ids = threads.iter().map(|thread| thread.id.clone()).collect();
        let selection = UsageFilter { threads: Some(ids), ..UsageFilter::default() };
        let mut usage =
            database.usage(&selection, &[UsageDimension::Key, UsageDimension::Thread, UsageDimension::Model]).await?;
        usage.sort_by_key(|group| group.first_at);

        let mut families = Vec::new();
        let mut placed = HashSet::new();
        for latest in threads {
            let mut rows = Vec::new();
            let mut stack = vec![(root_of(latest, threads), 0)];
            while let Some((thread, depth)) = stack.pop() {
                let is_new = placed.insert((&thread.key, &thread.id));
                if is_new {
                    rows.push(ThreadRow::new(thread, depth, &usage));
                    let children = threads.iter().filter(|child| is_parent_of(thread, child));
                    stack.extend(children.map(|child| (child, depth + 1)));
                }
            }
            if !rows.is_empty() {
                families.push(ThreadFamily { rows });
            }
        }
        Ok(Self { families, now: Timestamp::now() })
    }
}

fn is_parent_of(parent: &StoredThread, child: &StoredThread) -> bool {
    child.key == parent.key && child.parent.as_ref() == Some(&parent.id)
}

/// Returns the topmost ancestor of `thread` among `threads`.
fn root_of<'a>(thread: &'a StoredThread, threads: &'a [StoredThread]) -> &'a StoredThread {
    let mut root = thread;
    // The number of steps is limited because a client may have named a cycle of parents.
    for _ in 1..threads.len() {
        let Some(parent) = threads.iter().find(|parent| is_parent_of(parent, root)) else { break };
        root = parent;
    }
    root
}

impl ThreadRow {
    /// `usage` is grouped by client key, thread and model, and sorted by the time of first use.
    fn new(thread: &StoredThread, depth: usize, usage: &[UsageGroup]) -> Self {
        let mut models = Vec::new();
        let mut totals = Totals::default();
        for group in usage {
            if let [key, id, model] = &group.labels[..]
                && *key == thread.key
                && *id == thread.id
                && group.totals.requests > 0
            {
                totals += &group.totals;
                if !model.is_empty() {
                    models.push(model.clone());
                }
            }
        }
        Self { thread: thread.clone(), depth, models, totals }
    }

    /// The name of the project's folder and the program, as in `shop · codex`.
    fn origin(&self) -> Option<String> {
        let client = self.thread.client.as_deref()?;
        let folder = self.thread.project.as_deref().and_then(|path| path.rsplit(['/', '\\']).next());
        Some(folder.map_or_else(|| client.to_owned(), |folder| format!("{folder} · {client}")))
    }
}

/// Returns the agent's name for a sub-agent, and the shortened id for any other thread.
fn thread_name(thread: &StoredThread) -> String {
    match &thread.agent {
        Some(agent) if thread.parent.is_some() => agent.clone(),
        _ => short_id(&thread.id).to_owned(),
    }
}
