//! The page of what the proxy has learned from failures and refusals, each with a button that undoes it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use axum::extract;
use ferrodex_core::display;
use ferrodex_core::rescue::{EndpointQuirks, ThreadMemory};
use ferrodex_core::thread::short_id;
use ferrodex_store::ledger::StoredMark;
use ferrodex_store::rescue::Learned;
use jiff::Timestamp;
use serde_json::json;

use super::StateExtractor;
use super::banners::Banners;
use super::page::{PageResult, link, render};

const MAX_THREADS: usize = 50;

#[derive(Template)]
#[template(path = "learned.html")]
struct LearnedPage {
    banners: Banners,
    /// A sentence for each cooldown, by provider.
    cooldowns: BTreeMap<String, Vec<String>>,
    models: Vec<ModelQuirks>,
    /// Those with the latest refusal first.
    threads: Vec<ThreadRefusals>,
    /// How many more threads have refusals.
    unlisted_threads: u64,
}

struct ModelQuirks {
    id: String,
    sentences: Vec<String>,
    forget_body: String,
}

struct ThreadRefusals {
    id: String,
    link: String,
    latest_at: Timestamp,
    sentences: Vec<String>,
    forget_body: String,
}

pub(super) async fn page(extract::State(state): StateExtractor) -> PageResult {
    let now = Timestamp::now();
    let mut database = state.store.database().await?;
    // Other replicas may have started cooldowns that no turn of this one has looked up yet.
    state.health.adopt(database.latest_cooldowns().await?);
    let mut cooldowns: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for peer in state.health.health(now) {
        for cooldown in &peer.cooldowns {
            cooldowns.entry(peer.provider.clone()).or_default().push(cooldown.description(peer.key.as_deref(), now));
        }
    }
    let models = by_model(&database.quirks().await?, now);
    let mut threads = by_thread(database.marks(None).await?, &database.thread_changes(None).await?, now);
    let unlisted_threads = threads.len().saturating_sub(MAX_THREADS) as u64;
    threads.truncate(MAX_THREADS);
    render(&LearnedPage { banners: Banners::of(&state), cooldowns, models, threads, unlisted_threads })
}

fn by_model(endpoints: &[Learned<EndpointQuirks>], now: Timestamp) -> Vec<ModelQuirks> {
    let mut models: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for endpoint in endpoints {
        let scope = match endpoint.client_key.as_str() {
            "" => "In every thread".to_owned(),
            key => format!("In the threads of the key {key}"),
        };
        for quirk in &endpoint.document.quirks {
            let (change, next_try) = (quirk.change.description(1), quirk.next_try(now));
            let sentence = format!("{scope}, {change}; tried again {next_try}. It said: “{}”", quirk.refusal.message);
            models.entry(endpoint.model_id()).or_default().push(sentence);
        }
    }
    let model = |(id, sentences)| ModelQuirks { forget_body: json!({"model": id}).to_string(), id, sentences };
    models.into_iter().map(model).collect()
}

fn by_thread(mut marks: Vec<StoredMark>, memories: &[Learned<ThreadMemory>], now: Timestamp) -> Vec<ThreadRefusals> {
    marks.retain(|stored| stored.mark.expires_at.is_none_or(|expiry| expiry > now));
    let mut threads: BTreeMap<String, ThreadRefusals> = BTreeMap::new();
    let mut add = |id: &str, time: Timestamp, sentence: String| {
        let thread = threads.entry(id.to_owned()).or_insert_with(|| ThreadRefusals {
            id: id.to_owned(),
            link: link("/threads/one", &[("id", id)]),
            latest_at: time,
            sentences: Vec::new(),
            forget_body: json!({"thread": id}).to_string(),
        });
        thread.latest_at = thread.latest_at.max(time);
        thread.sentences.push(sentence);
    };
    for (first, sentence) in mark_groups(&marks, now) {
        add(&first.thread, first.recorded_at, sentence);
    }
    for memory in memories {
        for sentence in change_sentences(memory, now) {
            add(&memory.thread, memory.recorded_at, sentence);
        }
    }
    let mut threads: Vec<ThreadRefusals> = threads.into_values().collect();
    threads.sort_by_key(|thread| Reverse(thread.latest_at));
    threads
}

/// The first mark of each group that an upstream refused together, with a sentence about the group.
pub(super) fn mark_groups(marks: &[StoredMark], now: Timestamp) -> impl Iterator<Item = (&StoredMark, String)> {
    let were_made_together = |left: &StoredMark, right: &StoredMark| {
        (left.recorded_at, left.slot, &left.mark, &left.thread)
            == (right.recorded_at, right.slot, &right.mark, &right.thread)
    };
    marks.chunk_by(were_made_together).map(move |group| {
        let first = &group[0];
        let values = display::counted(group.len() as u64, first.slot.noun());
        (first, format!("{} refused {values}: {}.", first.provider, first.mark.description(now)))
    })
}

/// A sentence for each group of changes that a thread's requests get since a refusal.
pub(super) fn change_sentences(memory: &Learned<ThreadMemory>, now: Timestamp) -> Vec<String> {
    let refusal = memory.document.refusal.as_ref();
    let reason = refusal.map(|refusal| format!(" It said: “{}”", refusal.message)).unwrap_or_default();
    let sentence = |change| format!("Since a refusal by {}: {change}.{reason}", memory.provider);
    memory.document.descriptions(now).into_iter().map(sentence).collect()
}
