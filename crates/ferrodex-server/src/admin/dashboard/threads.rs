//! Threads as families: a parent with its sub-agents.

use std::cmp::Reverse;
use std::collections::HashSet;

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::log::display;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{Filter, Logged};
use ferrodex_store::threads::StoredThread;
use ferrodex_store::totals::{Dimension, Group, Selection};
use ferrodex_store::{Database, Error};
use jiff::Timestamp;
use serde::Deserialize;

use super::requests::Table;
use super::{Page, Shared, Tone, Trouble, clock, short, show};

const RECENT_THREADS: u32 = 30;
/// For one family: how many of its threads are searched for events, and how many events and requests are shown.
const MAX_SEARCHED: usize = 40;
const MAX_EVENTS: u32 = 30;
const MAX_REQUESTS: u32 = 15;

struct Member {
    thread: StoredThread,
    /// 0 for the head of a family.
    depth: usize,
    /// In the order of their first use.
    models: Vec<String>,
    totals: Totals,
}

/// Its head first, and each sub-agent after its parent.
struct Family(Vec<Member>);

#[derive(Template)]
#[template(path = "thread_table.html")]
struct Families {
    families: Vec<Family>,
    now: Timestamp,
}

impl askama::filters::HtmlSafe for Families {}

/// Something that custody did, in plain words.
struct Event {
    at: Timestamp,
    tone: Tone,
    who: String,
    words: String,
    /// The request that it happened in, if the log still has it.
    seq: Option<i64>,
}

#[derive(Template)]
#[template(path = "threads.html")]
struct List {
    table: Families,
}

#[derive(Template)]
#[template(path = "thread.html")]
struct One {
    id: String,
    table: Families,
    totals: Totals,
    events: Vec<Event>,
    requests: Table,
}

/// A thread's id is any text that a client chose, so it travels in the query and not in the path.
#[derive(Deserialize)]
pub(super) struct Asked {
    id: String,
}

pub(super) async fn list(extract::State(state): Shared) -> Page {
    let mut database = state.store.database().await?;
    let threads = database.recent_threads(RECENT_THREADS).await?;
    show(&List { table: Families::of(threads, &mut database).await? })
}

pub(super) async fn one(extract::State(state): Shared, Query(Asked { id }): Query<Asked>) -> Page {
    let mut database = state.store.database().await?;
    let threads = database.family(&id).await?;
    if threads.is_empty() {
        return Err(Trouble::missing("thread"));
    }
    let mut events = Vec::new();
    for thread in threads.iter().take(MAX_SEARCHED) {
        events.extend(events_of(thread, &mut database).await?);
    }
    events.sort_by_key(|event| Reverse(event.at));
    events.truncate(MAX_EVENTS as usize);
    let table = Families::of(threads, &mut database).await?;
    let totals = table.families.iter().flat_map(|family| &family.0).map(|member| &member.totals).sum();
    let own = Filter { thread: Some(id.clone()), ..Filter::default() };
    let requests = Table(database.requests(&own, MAX_REQUESTS).await?);
    show(&One { id, table, totals, events, requests })
}

async fn events_of(thread: &StoredThread, database: &mut Database) -> Result<Vec<Event>, Error> {
    let (now, mut events) = (Timestamp::now(), Vec::new());
    let mut add = |at, tone, words, seq| events.push(Event { at, tone, who: name(thread), words, seq });
    let refusals = database.refusals(Some(&thread.id)).await?;
    for alike in refusals.chunk_by(|a, b| (a.recorded_at, a.slot, &a.mark) == (b.recorded_at, b.slot, &b.mark)) {
        let (first, count) = (&alike[0], alike.len() as u64);
        let values = display::counted(count, first.slot.noun());
        add(
            first.recorded_at,
            Tone::Warn,
            format!("{} refused {values}: {}.", first.provider, first.mark.words(now)),
            None,
        );
    }
    let own = Filter { thread: Some(thread.id.clone()), ..Filter::default() };
    for Logged { seq, record } in database.requests(&Filter { resent: true, ..own.clone() }, MAX_EVENTS).await? {
        for send in record.sends.iter().filter(|send| send.reason.is_repair()) {
            let (tone, outcome) =
                if send.error.is_none() { (Tone::Good, "it went through") } else { (Tone::Bad, "it failed") };
            let at = record.started_at + std::time::Duration::from_millis(send.at_ms);
            add(at, tone, format!("{}, and {outcome}.", send.reason.words()), Some(seq));
        }
    }
    if let Some(Logged { seq, record }) =
        database.requests(&own, 1).await?.pop().filter(|it| !it.record.losses.is_empty())
    {
        let words = format!("In the latest turn, for {}: {}.", record.target(), record.loss_words().join("; "));
        add(record.started_at, Tone::Idle, words, Some(seq));
    }
    Ok(events)
}

impl Families {
    /// `threads` has the latest first, and so have the families.
    async fn of(threads: Vec<StoredThread>, database: &mut Database) -> Result<Self, Error> {
        let ids = threads.iter().map(|thread| thread.id.clone()).collect();
        let selection = Selection { threads: Some(ids), ..Selection::default() };
        let mut usage = database.usage(&selection, &[Dimension::Thread, Dimension::Model]).await?;
        usage.sort_by_key(|group| group.first_at);

        let (mut families, mut placed) = (Vec::new(), HashSet::new());
        for latest in &threads {
            let parent =
                |child: &&StoredThread| threads.iter().find(|thread| Some(&thread.id) == child.parent.as_ref());
            // The bound ends a circle of parents.
            let head = std::iter::successors(Some(latest), parent).take(threads.len()).last().unwrap_or(latest);
            let (mut members, mut due) = (Vec::new(), vec![(head, 0)]);
            while let Some((thread, depth)) = due.pop() {
                if placed.insert(&thread.id) {
                    members.push(Member::new(thread, depth, &usage));
                    let children = threads.iter().filter(|child| child.parent.as_ref() == Some(&thread.id));
                    due.extend(children.map(|child| (child, depth + 1)));
                }
            }
            families.extend((!members.is_empty()).then_some(Family(members)));
        }
        Ok(Self { families, now: Timestamp::now() })
    }
}

impl Member {
    fn new(thread: &StoredThread, depth: usize, usage: &[Group]) -> Self {
        let own = || usage.iter().filter(|group| group.labels.first() == Some(&thread.id) && group.totals.requests > 0);
        let models = own().filter_map(|group| group.labels.last()).filter(|model| !model.is_empty()).cloned().collect();
        Self { thread: thread.clone(), depth, models, totals: own().map(|group| &group.totals).sum() }
    }
}

/// A sub-agent's name, or else the end of the id.
fn name(thread: &StoredThread) -> String {
    thread.agent.clone().filter(|_| thread.parent.is_some()).unwrap_or_else(|| short(&thread.id).to_owned())
}
