//! What was refused, repaired and left out in the threads of one family.

use std::cmp::Reverse;
use std::time::Duration;

use ferrodex_core::custody::ledger::Slot;
use ferrodex_store::ledger::StoredMark;
use ferrodex_store::log::LogRow;
use ferrodex_store::losses::ThreadLoss;
use ferrodex_store::threads::StoredThread;
use ferrodex_store::{Database, Error};
use jiff::Timestamp;

use crate::admin::dashboard::learned::{change_sentences, mark_groups};
use crate::admin::dashboard::page::Tone;
use crate::admin::dashboard::thread_table::{is_parent_of, repaired_requests, thread_name};

/// Only this many of a family's threads are searched, the latest first.
const MAX_THREADS_SEARCHED: usize = 40;
const MAX_EVENTS: usize = 100;
const MAX_NAMED_SENDERS: usize = 3;

#[derive(Default)]
pub(super) struct FamilyEvents {
    /// The latest first.
    pub(super) events: Vec<ThreadEvent>,
    /// Whether there may be more than these.
    pub(super) is_truncated: bool,
    /// The threads that have a mark or a change to forget.
    pub(super) with_refusals: Vec<StoredThread>,
}

pub(super) struct ThreadEvent {
    pub(super) time: Timestamp,
    pub(super) tone: Tone,
    pub(super) thread_name: String,
    pub(super) message: String,
    /// What it means for the user, and whether to act.
    pub(super) advice: Option<String>,
    pub(super) losses: Vec<ThreadLoss>,
    /// The log row of the request in which it happened, if that is known.
    pub(super) seq: Option<i64>,
}

impl ThreadEvent {
    fn new(thread: &StoredThread, time: Timestamp, tone: Tone, message: String) -> Self {
        Self { time, tone, thread_name: thread_name(thread), message, advice: None, losses: Vec::new(), seq: None }
    }
}

impl FamilyEvents {
    pub(super) async fn load(family: &[StoredThread], database: &mut Database) -> Result<Self, Error> {
        let mut found = Self::default();
        for thread in family.iter().take(MAX_THREADS_SEARCHED) {
            let mut refusals = mark_events(thread, family, &database.marks_of_thread(thread).await?);
            refusals.extend(change_events(thread, database).await?);
            if !refusals.is_empty() {
                found.with_refusals.push(thread.clone());
            }
            found.events.extend(refusals);
            found.events.extend(repair_events(thread, &repaired_requests(thread, database).await?));
            found.events.extend(loss_event(thread, database.thread_losses(thread).await?));
        }
        found.is_truncated = family.len() > MAX_THREADS_SEARCHED || found.events.len() > MAX_EVENTS;
        found.events.sort_by_key(|event| Reverse(event.time));
        found.events.truncate(MAX_EVENTS);
        Ok(found)
    }
}

/// Returns one event for each group of values that an upstream refused together.
fn mark_events(thread: &StoredThread, family: &[StoredThread], marks: &[StoredMark]) -> Vec<ThreadEvent> {
    let now = Timestamp::now();
    let event = |(first, message): (&StoredMark, String)| {
        let is_in_force = first.mark.expires_at.is_none_or(|expiry| expiry > now);
        let advice = is_in_force.then(|| advice_for(first.slot, thread, family));
        ThreadEvent { advice, ..ThreadEvent::new(thread, first.recorded_at, Tone::Warn, message) }
    };
    mark_groups(marks, now).map(event).collect()
}

fn advice_for(slot: Slot, thread: &StoredThread, family: &[StoredThread]) -> String {
    let name = thread_name(thread);
    match slot {
        Slot::Part | Slot::Argument => format!(
            "The model of {name} reads a note in place of an encrypted message from {}. If the work depends on that \
             message, ask the sender to repeat it.",
            possible_senders(thread, family)
        ),
        Slot::Compaction => format!(
            "The model of {name} lacks the summary of the thread's earlier part. Tell it again what it needs to know."
        ),
        Slot::Item => format!("The model of {name} reads this item as plain text. You need not do anything."),
        Slot::Reasoning | Slot::Signature => {
            format!("The model of {name} lacks only its own earlier reasoning. You need not do anything.")
        }
    }
}

/// The ledger holds no sender, so this names the agents that the thread exchanges messages with.
fn possible_senders(thread: &StoredThread, family: &[StoredThread]) -> String {
    let relatives = family.iter().filter(|other| is_parent_of(other, thread) || is_parent_of(thread, other));
    let names: Vec<String> = relatives.map(thread_name).collect();
    match names.len() {
        1..=MAX_NAMED_SENDERS => format!("another agent, probably {}", names.join(" or ")),
        _ => "another agent or a tool".to_owned(),
    }
}

/// Returns one event for each group of changes that the thread's requests get since a refusal.
async fn change_events(thread: &StoredThread, database: &mut Database) -> Result<Vec<ThreadEvent>, Error> {
    let memories = database.thread_changes(Some(&thread.id)).await?;
    let mut events = Vec::new();
    for memory in memories.iter().filter(|memory| memory.client_key == thread.key) {
        let time = memory.document.refusal.as_ref().map_or(memory.recorded_at, |refusal| refusal.at);
        for message in change_sentences(memory, Timestamp::now()) {
            events.push(ThreadEvent::new(thread, time, Tone::Warn, message));
        }
    }
    Ok(events)
}

/// Returns one event for each send that left out something which the upstream had rejected.
fn repair_events(thread: &StoredThread, requests: &[LogRow]) -> Vec<ThreadEvent> {
    let mut events = Vec::new();
    for LogRow { seq, record } in requests {
        for send in record.sends.iter().filter(|send| send.reason.is_repair()) {
            let (tone, outcome) = match send.error {
                None => (Tone::Good, "it went through"),
                Some(_) => (Tone::Bad, "it failed"),
            };
            let time = record.started_at + Duration::from_millis(send.at_ms);
            let message = format!("{}, and {outcome}.", send.reason.description());
            events.push(ThreadEvent { seq: Some(*seq), ..ThreadEvent::new(thread, time, tone, message) });
        }
    }
    events
}

/// Returns one event that lists all that any turn of the thread dropped or changed. `losses` has the latest first.
fn loss_event(thread: &StoredThread, losses: Vec<ThreadLoss>) -> Option<ThreadEvent> {
    let time = losses.first()?.last_at;
    let message = "Changed or left out on the way to the provider:".to_owned();
    Some(ThreadEvent { losses, ..ThreadEvent::new(thread, time, Tone::Idle, message) })
}
