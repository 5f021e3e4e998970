//! Makes the changes to the items of a history that custody has filtered.

use std::collections::{HashMap, HashSet};

use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Conversation, ConversationEntry, Positioned, UserContent};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part, Role};

use super::change::{Change, Changes};
use super::content_ids::ContentId;
use super::question::{History, is_users_text};
use crate::custody::FilteredHistory;
use crate::history::pairs;
use crate::notes::{self, OWN_PART};

/// Of a run of items that say nothing but that they were left out, this many are sent. A note can be longer than what
/// it replaces, so a note for each could make a long history larger.
const MAX_BLANKS_IN_A_ROW: usize = 2;

/// Returns the positions of the items that were changed.
pub(crate) fn apply_to_history(changes: &Changes, history: &History<'_>, filtered: &mut FilteredHistory) -> Vec<usize> {
    if !changes.touches_items() {
        return Vec::new();
    }
    let has = |change: fn(i64) -> Change, id: Option<ContentId>| {
        id.is_some_and(|id| id.both().into_iter().any(|id| changes.contains(&change(id))))
    };
    let ids = history.ids();
    // A call and its outputs are valid only together. They form a group, which is identified by the call's position.
    let call_positions = pairs::calls_of_outputs(history.items());
    let group_of = |position: usize| call_positions.get(position).copied().flatten().unwrap_or(position);
    let is_text = |position: &usize| has(Change::AsText, ids.item(*position)) || has(Change::Item, ids.item(*position));
    let text_groups: HashSet<usize> = (0..history.items().len()).filter(is_text).map(group_of).collect();
    filtered.sent_values.retain(|sent| !text_groups.contains(&group_of(sent.position.item)));

    let says_something = |item: &&Item| match &item.kind {
        ItemKind::Call(_) | ItemKind::Other { .. } => !has(Change::Item, ids.item(item.position)),
        kind => !kind.parts().iter().all(|part| has(Change::Part, ids.part(item.position, part.position))),
    };
    let groups_with_content: HashSet<usize> =
        history.items().iter().filter(says_something).map(|item| group_of(item.position)).collect();
    let mut blanks_in_a_row = 0;

    let question = history.question().map(|question| question.position);
    let mut changed = Vec::new();
    let mut writer = HistoryWriter::new(&call_positions, filtered);
    for mut item in std::mem::take(&mut filtered.items) {
        let position = item.position;
        let is_refused = |part: &Part| has(Change::Part, ids.part(position, part.position));
        let replaced_count = replace_parts(&mut item, is_refused, Some(position) == question);
        for _ in 0..replaced_count {
            filtered.losses.add("refused part sent as a note");
        }
        let goes_as_text = text_groups.contains(&group_of(position));
        if replaced_count > 0 || goes_as_text {
            changed.push(position);
            let is_blank = !groups_with_content.contains(&group_of(position)) && Some(position) != question;
            blanks_in_a_row = if is_blank { blanks_in_a_row + 1 } else { 0 };
        } else {
            blanks_in_a_row = 0;
        }
        if blanks_in_a_row > MAX_BLANKS_IN_A_ROW {
            filtered.losses.add("refused item left out");
            writer.skip();
            continue;
        }
        if !goes_as_text {
            writer.push(item);
            continue;
        }
        if has(Change::Item, ids.item(position)) {
            filtered.losses.add("refused item sent as a note");
            replace_content(&mut item);
        } else {
            filtered.losses.add("refused item sent as plain text");
        }
        writer.push_as_text(item);
    }
    filtered.items = writer.items;
    changed
}

/// Returns how many parts it replaced. The question loses a text only if the user has added another after it.
fn replace_parts(item: &mut Item, is_refused: impl Fn(&Part) -> bool, is_question: bool) -> usize {
    let parts = item.kind.parts();
    let last_kept_text = parts.iter().rposition(|part| is_users_text(part) && !is_refused(part));
    let is_protected = |index: usize| is_question && is_users_text(&parts[index]) && Some(index) > last_kept_text;
    let refused: Vec<usize> =
        (0..parts.len()).filter(|&index| is_refused(&parts[index]) && !is_protected(index)).collect();
    // An item that is edited cannot be sent byte for byte, so it is checked first.
    if !refused.is_empty()
        && let Some(parts) = item.edit().parts_mut()
    {
        for &index in &refused {
            parts[index] = Part::text(notes::PART_REFUSED, parts[index].position);
        }
    }
    refused.len()
}

fn replace_content(item: &mut Item) {
    match item.edit() {
        ItemKind::Call(call) => call.input = notes::PART_REFUSED.into(),
        ItemKind::Other { readable, .. } => *readable = Some(notes::PART_REFUSED.into()),
        _ => {}
    }
}

/// Builds a history in which the items that go as text alternate between the user and the model.
struct HistoryWriter {
    items: Vec<Item>,
    /// The last item is, or has been joined by, one that goes as text.
    ends_with_text: bool,
    /// For each call, the position of its last output.
    last_outputs: HashMap<usize, usize>,
    /// The position up to which the calls that were pushed have outputs.
    awaited_output: Option<usize>,
    /// The positions of the items whose id is valid only together with their ciphertext.
    with_ciphertext: HashSet<usize>,
    /// The reasoning that led to the model's current response has been left out.
    has_lost_reasoning: bool,
}

impl HistoryWriter {
    fn new(call_positions: &[Option<usize>], filtered: &FilteredHistory) -> Self {
        Self {
            items: Vec::with_capacity(filtered.items.len()),
            ends_with_text: false,
            last_outputs: call_positions
                .iter()
                .enumerate()
                .filter_map(|(output, call)| Some(((*call)?, output)))
                .collect(),
            awaited_output: None,
            with_ciphertext: filtered.sent_values.iter().map(|sent| sent.position.item).collect(),
            has_lost_reasoning: false,
        }
    }

    /// Adds an item that keeps its form.
    fn push(&mut self, mut item: Item) {
        self.has_lost_reasoning &= item.kind.is_model_output();
        // OpenAI recognises a message or a call by its id, and refuses it if its reasoning is missing.
        if self.has_lost_reasoning && item.id.is_some() && !self.with_ciphertext.contains(&item.position) {
            item.id = None;
            item.edit();
        }
        self.awaited_output = self.awaited_output.max(self.last_outputs.get(&item.position).copied());
        if !(self.ends_with_text && self.join_last(&item)) {
            self.ends_with_text = false;
            self.items.push(item);
        }
    }

    /// Notes that an item is left out, so that those on either side of it may have to be joined.
    fn skip(&mut self) {
        self.ends_with_text = true;
    }

    fn push_as_text(&mut self, item: Item) {
        let is_reasoning = |item: &mut Item| matches!(item.kind, ItemKind::Reasoning(_) | ItemKind::Signature(_));
        self.has_lost_reasoning |= matches!(item.kind, ItemKind::Reasoning(_));
        // Reasoning is valid only before the message or the call that it led to.
        while item.kind.is_model_output() && self.items.pop_if(is_reasoning).is_some() {
            self.has_lost_reasoning = true;
        }
        let Some(message) = as_message(item) else { return };
        let follows_results = self.items.last().is_some_and(|last| matches!(last.kind, ItemKind::Output(_)))
            && self.awaited_output < Some(message.position);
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

/// Moves the system prompt to the start of the first message, which is always the user's.
pub(crate) fn system_as_text(conversation: &mut Conversation) {
    let Some(ConversationEntry::User(first)) = conversation.entries.first_mut() else { return };
    let position = ItemPosition { item: usize::MAX, part: None };
    let tagged = |text: Text| Positioned { value: UserContent::Text(notes::as_system_message(&text)), position };
    first.splice(0..0, conversation.system.drain(..).map(tagged));
}
