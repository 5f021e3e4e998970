//! The table of threads. It shows families: a thread together with its sub-agents.

use std::collections::HashSet;

use askama::Template;
use ferrodex_core::display;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::thread::short_id;
use ferrodex_store::log::{LogFilter, LogRow};
use ferrodex_store::threads::StoredThread;
use ferrodex_store::totals::{UsageDimension, UsageFilter, UsageGroup};
use ferrodex_store::{Database, Error};
use jiff::Timestamp;

/// Repairs are looked for in this many of a thread's latest requests that were sent again.
const MAX_RESENT_REQUESTS: u32 = 30;

/// One line of the table of threads.
struct ThreadRow {
    thread: StoredThread,
    /// 0 for the root of a family, 1 for its sub-agents, and so on.
    depth: usize,
    /// The models that the thread used, in the order of their first use.
    models: Vec<String>,
    totals: Totals,
    was_repaired: bool,
}

/// The rows of one family. The root comes first, and each sub-agent comes after its parent.
struct ThreadFamily {
    rows: Vec<ThreadRow>,
}

#[derive(Template)]
#[template(path = "thread_table.html")]
pub(super) struct ThreadTable {
    families: Vec<ThreadFamily>,
    now: Timestamp,
}

impl askama::filters::HtmlSafe for ThreadTable {}

impl ThreadTable {
    /// Reads the usage of `threads` and arranges them in families. The threads must be sorted with the latest first,
    /// and the families then are too.
    pub(super) async fn load(threads: &[StoredThread], database: &mut Database) -> Result<Self, Error> {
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
        // A repair follows a failed send, so the other threads need no query.
        for row in families.iter_mut().flat_map(|family| &mut family.rows).filter(|row| row.totals.failed_sends > 0) {
            row.was_repaired = !repaired_requests(&row.thread, database).await?.is_empty();
        }
        Ok(Self { families, now: Timestamp::now() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.families.is_empty()
    }

    /// The usage of `thread` alone, and its usage together with all the sub-agents below it.
    pub(super) fn totals_of(&self, thread: &StoredThread) -> (Totals, Totals) {
        let mut rows =
            self.families.iter().flat_map(|family| &family.rows).skip_while(|row| row.thread.id != thread.id);
        let Some(own) = rows.next() else { return Default::default() };
        let below = rows.take_while(|row| row.depth > own.depth);
        (own.totals, below.chain([own]).map(|row| &row.totals).sum())
    }
}

pub(super) fn is_parent_of(parent: &StoredThread, child: &StoredThread) -> bool {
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
            {
                totals += &group.totals;
                if !model.is_empty() && group.totals.requests > 0 {
                    models.push(model.clone());
                }
            }
        }
        Self { thread: thread.clone(), depth, models, totals, was_repaired: false }
    }

    /// The name of the project's folder and the program, as in `shop · codex`.
    fn origin(&self) -> Option<String> {
        let client = self.thread.client.as_deref()?;
        let folder = self.thread.project.as_deref().and_then(|path| path.rsplit(['/', '\\']).next());
        Some(folder.map_or_else(|| client.to_owned(), |folder| format!("{folder} · {client}")))
    }
}

/// Returns the agent's name for a sub-agent, and the shortened id for any other thread.
pub(super) fn thread_name(thread: &StoredThread) -> String {
    match &thread.agent {
        Some(agent) if thread.parent.is_some() => agent.clone(),
        _ => short_id(&thread.id).to_owned(),
    }
}

pub(super) fn requests_of(thread: &StoredThread) -> LogFilter {
    LogFilter { thread: Some(thread.id.clone()), key: Some(thread.key.clone()), ..LogFilter::default() }
}

/// The thread's latest requests in which a send left out something that the upstream had rejected.
pub(super) async fn repaired_requests(thread: &StoredThread, database: &mut Database) -> Result<Vec<LogRow>, Error> {
    let resent = LogFilter { resent: true, ..requests_of(thread) };
    let mut rows = database.requests(&resent, MAX_RESENT_REQUESTS).await?;
    rows.retain(|row| row.record.recovery_kinds.iter().any(|reason| reason.is_repair()));
    Ok(rows)
}
