//! Builds a history in which some items go as plain text, and alternate between the user and the model.

use std::collections::{HashMap, HashSet};

use ferrodex_wire::model::request::{Content, Item, ItemKind, Part, Role};

use crate::custody::FilteredHistory;
use crate::notes::{self, OWN_PART};

pub(super) struct HistoryWriter {
    items: Vec<Item>,
    /// The last item has to be joined by the next one, if that is of the same side.
    ends_with_text: bool,
    /// For each call, the position of its last output.
    last_outputs: HashMap<usize, usize>,
    /// The position of the last output of the calls that have kept their form.
    awaited_output: Option<usize>,
    /// Nothing may come between a call and its output, so these messages wait for `awaited_output`.
    waiting: Vec<Item>,
    /// The positions of the items whose id is valid only together with their ciphertext.
    with_ciphertext: HashSet<usize>,
    /// The reasoning that led to the model's current response has been left out.
    has_lost_reasoning: bool,
}

impl HistoryWriter {
    /// `call_positions` has the position of each output's call.
    pub(super) fn new(call_positions: &[Option<usize>], filtered: &FilteredHistory) -> Self {
        let calls_and_outputs = call_positions.iter().enumerate().filter_map(|(output, call)| Some(((*call)?, output)));
        Self {
            items: Vec::with_capacity(filtered.items.len()),
            ends_with_text: false,
            last_outputs: calls_and_outputs.collect(),
            awaited_output: None,
            waiting: Vec::new(),
            with_ciphertext: filtered.sent_values.iter().map(|sent| sent.position.item).collect(),
            has_lost_reasoning: false,
        }
    }

    /// Adds an item that keeps its form.
    pub(super) fn push(&mut self, mut item: Item) {
        let position = item.position;
        self.has_lost_reasoning &= item.kind.is_model_output();
        // OpenAI recognises a message or a call by its id, and refuses it if its reasoning is missing.
        if self.has_lost_reasoning && item.id.is_some() && !self.with_ciphertext.contains(&position) {
            item.id = None;
            item.edit();
        }
        self.awaited_output = self.awaited_output.max(self.last_outputs.get(&position).copied());
        if !(self.ends_with_text && self.join_last(&item)) {
            self.ends_with_text = false;
            self.items.push(item);
        }
        if self.awaited_output <= Some(position) {
            for message in std::mem::take(&mut self.waiting) {
                self.push_message(Item { position, ..message });
            }
        }
    }

    pub(super) fn push_as_text(&mut self, item: Item) {
        self.drop_reasoning_for(&item);
        match as_message(item) {
            Some(message) if self.awaited_output > Some(message.position) => self.waiting.push(message),
            Some(message) => self.push_message(message),
            None => {}
        }
    }

    pub(super) fn leave_out(&mut self, item: &Item) {
        self.drop_reasoning_for(item);
        self.ends_with_text = true;
    }

    pub(super) fn finish(mut self) -> Vec<Item> {
        self.items.append(&mut self.waiting);
        self.items
    }

    /// Reasoning is valid only before the message or the call that it led to.
    fn drop_reasoning_for(&mut self, item: &Item) {
        let is_reasoning = |item: &mut Item| matches!(item.kind, ItemKind::Reasoning(_) | ItemKind::Signature(_));
        self.has_lost_reasoning |= matches!(item.kind, ItemKind::Reasoning(_));
        while item.kind.is_model_output() && self.items.pop_if(is_reasoning).is_some() {
            self.has_lost_reasoning = true;
        }
    }

    fn push_message(&mut self, message: Item) {
        let follows_results = self.items.last().is_some_and(|last| matches!(last.kind, ItemKind::Output(_)));
        if follows_results && !message.kind.is_model_output() {
            let parts = vec![Part::text(notes::RESULTS_READ, OWN_PART)];
            self.items.push(Item::made(ItemKind::Message { role: Role::Assistant, parts }, message.position));
        }
        if !self.join_last(&message) {
            self.items.push(message);
        }
        self.ends_with_text = true;
    }

    /// Adds the parts of `item` to the last one, if both are messages of the same side. Returns whether it did.
    fn join_last(&mut self, item: &Item) -> bool {
        let side = |item: &Item| match item.kind {
            ItemKind::Message { role: role @ (Role::User | Role::Assistant), .. } => Some(role),
            _ => None,
        };
        let is_same_side = |last: &&mut Item| side(item).is_some() && side(last) == side(item);
        let Some(parts) = self.items.last_mut().filter(is_same_side).and_then(|last| last.edit().parts_mut()) else {
            return false;
        };
        parts.extend(item.kind.parts().iter().map(plain_part));
        true
    }
}

/// The item as a message of the user or of the model. Returns `None` if it says nothing that the model needs.
fn as_message(item: Item) -> Option<Item> {
    let ItemKind::Message { role, parts } = &item.kind else { return notes::replacement_for(&item) };
    let mut parts: Vec<Part> = parts.iter().map(plain_part).collect();
    let is_instruction = matches!(role, Role::System | Role::Developer);
    for part in parts.iter_mut().filter(|_| is_instruction) {
        if let Content::Text(text) = &mut part.content {
            *text = notes::as_system_message(text);
        }
    }
    let role = if is_instruction { Role::User } else { *role };
    Some(Item::made(ItemKind::Message { role, parts }, item.position))
}

/// The part with nothing but its content. It has no position, since it may move into another item.
fn plain_part(part: &Part) -> Part {
    match &part.content {
        Content::Text(text) if part.position == OWN_PART => Part::text(text.clone(), OWN_PART),
        Content::Text(text) => Part::text(notes::escape_tags(text), OWN_PART),
        Content::Media(_) => Part { position: OWN_PART, ..part.clone() },
        Content::Opaque(_) => Part::text(notes::PART_WITHHELD, OWN_PART),
        Content::Other(_) => Part::text(notes::PART_UNSUPPORTED, OWN_PART),
    }
}
