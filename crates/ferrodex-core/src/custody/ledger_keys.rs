//! Works out which ledger keys a turn has to look up before its history can be filtered.

use ferrodex_wire::model::request::{Item, ItemKind, Request};

use super::ledger::LedgerQuery;
use super::slots::{self, ArgumentSlots};
use super::{envelope, stored_reasoning, token};
use crate::digest::Digest;

/// The ledger keys of one history.
#[derive(Default)]
pub(crate) struct LedgerKeys {
    /// Everything to ask the ledger.
    pub(crate) query: LedgerQuery,
    /// For each item, the key of its blob or of the reasoning that is stored for it, if it has either. Blobs are most
    /// of the bytes to hash, so the filter reuses these keys on every send.
    pub(super) item_keys: Vec<Option<Digest>>,
}

impl LedgerKeys {
    /// Collects the keys of `request`. `models` has the model of every target that the request may go to.
    pub(crate) fn of<'a>(request: &Request, thread: &str, models: impl Iterator<Item = &'a str>) -> Self {
        let query =
            LedgerQuery { marks: models.map(|model| marks_key(thread, model)).collect(), ..LedgerQuery::default() };
        let mut keys = Self { query, item_keys: Vec::with_capacity(request.items.len()) };
        keys.add_new_items(request);
        keys
    }

    /// Adds the keys of the items that have been appended to `request`.
    pub(crate) fn add_new_items(&mut self, request: &Request) {
        let argument_slots = ArgumentSlots::of(request);
        for item in &request.items[self.item_keys.len()..] {
            add_part_keys(item, &mut self.query);
            add_argument_keys(item, &argument_slots, &mut self.query);
            self.item_keys.push(add_item_key(item, &mut self.query));
        }
    }
}

/// The ledger key of the notices and the marks on ordinary items, for one thread and model.
pub(crate) fn marks_key(thread: &str, model: &str) -> Digest {
    Digest::derive("items", [thread.as_bytes(), model.as_bytes()])
}

/// Asks about each `encrypted_content` part as a whole, and about each token that is embedded in its text.
fn add_part_keys(item: &Item, query: &mut LedgerQuery) {
    for value in slots::part_values(item.kind.parts()) {
        let text = value.text.decoded_bytes();
        for range in token::find_candidates(&text) {
            if range.len() < text.len() {
                query.values.push(Digest::of(&text[range]));
            }
        }
        query.values.push(Digest::of(&text));
    }
}

fn add_argument_keys(item: &Item, argument_slots: &ArgumentSlots<'_>, query: &mut LedgerQuery) {
    if let ItemKind::Call(call) = &item.kind {
        let arguments = argument_slots.declared_or_inferred(call);
        query.values.extend(arguments.iter().map(|argument| Digest::of_text(&argument.value)));
    }
}

/// Asks about the item's stored reasoning or its blob, and returns that key. Returns `None` if it can have neither.
fn add_item_key(item: &Item, query: &mut LedgerQuery) -> Option<Digest> {
    if let Some(key) = stored_reasoning::key_of_item(item) {
        query.reasoning.push(key);
        query.marks.push(key);
        return Some(key);
    }
    let blob = slots::blob(item)?.decoded_bytes();
    // Envelopes do not nest, because the model that writes a summary gets a history whose envelopes are all opened.
    if let Some(contents) = envelope::open(&blob) {
        query.values.extend(contents.carried.iter().filter_map(slots::blob).map(Digest::of_text));
    }
    let key = Digest::of(&blob);
    query.values.push(key);
    Some(key)
}
