//! Makes the changes to the items of a history that custody has filtered.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{Conversation, ConversationEntry, Positioned, UserContent};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Output, Part, ToolKind};
use serde_json::json;

use super::change::{Change, Changes};
use super::content_ids::ContentId;
use super::plain_text::HistoryWriter;
use super::question::{History, is_users_text};
use crate::custody::FilteredHistory;
use crate::history::pairs;
use crate::notes;

/// How many items of a run [`Change::FewerNotes`] keeps.
const NOTES_IN_A_ROW: usize = 2;

pub(crate) fn apply_to_history(changes: &Changes, history: &History<'_>, filtered: &mut FilteredHistory) {
    if !changes.touches_items() {
        return;
    }
    let plan = ItemChanges::new(changes, history);
    let forms = plan.forms();
    let keeps_values =
        |position: usize| forms.get(position).is_none_or(|form| *form == Form::Own) && !plan.replaces_item(position);
    filtered.sent_values.retain(|sent| keeps_values(sent.position.item));

    let mut writer = HistoryWriter::new(&plan.call_positions, filtered);
    for mut item in std::mem::take(&mut filtered.items) {
        let position = item.position;
        let form = forms.get(position).copied().unwrap_or(Form::Own);
        let part_count =
            replace_parts(&mut item, |part| plan.replaces_part(position, part), Some(position) == plan.question);
        let is_replaced = plan.replaces_item(position) && replace_content(&mut item);
        let losses = [
            ("refused part sent as a note", part_count),
            ("refused item sent as a note", usize::from(is_replaced)),
            ("refused item sent as plain text", usize::from(form == Form::Text)),
        ];
        for (loss, count) in losses {
            (0..count).for_each(|_| filtered.losses.add(loss));
        }
        match form {
            Form::Own => writer.push(item),
            // Only a summary has a plain form. An encrypted compaction is left out by a `Change::Value`.
            Form::Text if matches!(item.kind, ItemKind::Compaction(_)) => writer.push(item),
            Form::Text => writer.push_as_text(item),
            Form::LeftOut => writer.leave_out(&item),
        }
    }
    filtered.items = writer.finish();
}

/// How an item is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Own,
    Text,
    LeftOut,
}

/// Looks up the changes to each item of a history.
struct ItemChanges<'a> {
    changes: &'a Changes,
    history: History<'a>,
    /// For each output, the position of its call.
    call_positions: Vec<Option<usize>>,
    question: Option<usize>,
}

impl<'a> ItemChanges<'a> {
    fn new(changes: &'a Changes, history: &History<'a>) -> Self {
        let question = history.question().map(|question| question.position);
        Self { changes, history: *history, call_positions: pairs::calls_of_outputs(history.items()), question }
    }

    fn has(&self, change: fn(i64) -> Change, id: Option<ContentId>) -> bool {
        id.is_some_and(|id| id.both().into_iter().any(|id| self.changes.contains(&change(id))))
    }

    fn replaces_item(&self, position: usize) -> bool {
        self.has(Change::Item, self.history.ids().item(position))
    }

    fn replaces_part(&self, position: usize, part: &Part) -> bool {
        self.has(Change::Part, self.history.ids().part(position, part.position))
    }

    /// A call and its outputs are valid only together. They form a group, which is identified by the call's position.
    fn group_of(&self, position: usize) -> usize {
        self.call_positions[position].unwrap_or(position)
    }

    /// The form of each item. All the items of a group have the same.
    fn forms(&self) -> Vec<Form> {
        let items = self.history.items();
        let mut forms = vec![Form::Own; items.len()];
        let mut has_content = vec![false; items.len()];
        for (position, item) in items.iter().enumerate() {
            let is_replaced = self.replaces_item(position);
            // Only the arguments of an ordinary call can be replaced in place.
            let has_place_for_note = matches!(&item.kind, ItemKind::Call(call) if matches!(call.kind, ToolKind::Function | ToolKind::Freeform));
            if self.has(Change::AsText, self.history.ids().item(position)) || (is_replaced && !has_place_for_note) {
                forms[self.group_of(position)] = Form::Text;
            }
            let is_readable =
                |part: &Part| !matches!(part.content, Content::Opaque(_)) && !self.replaces_part(position, part);
            has_content[self.group_of(position)] |= match &item.kind {
                ItemKind::Message { parts, .. }
                | ItemKind::AgentMessage(parts)
                | ItemKind::Output(Output { parts, .. }) => {
                    Some(position) == self.question || parts.iter().any(is_readable)
                }
                ItemKind::Reasoning(_) => false,
                _ => !is_replaced,
            };
        }
        let mut run_length = 0;
        for position in 0..items.len() {
            if self.group_of(position) != position {
                forms[position] = forms[self.group_of(position)];
                continue;
            }
            run_length = if has_content[position] { 0 } else { run_length + 1 };
            if run_length > NOTES_IN_A_ROW && self.changes.contains(&Change::FewerNotes) {
                forms[position] = Form::LeftOut;
            }
        }
        forms
    }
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

/// Returns whether the item is of a kind that has such content.
fn replace_content(item: &mut Item) -> bool {
    if !matches!(item.kind, ItemKind::Call(_) | ItemKind::Output(_) | ItemKind::Other { .. }) {
        return false;
    }
    match item.edit() {
        ItemKind::Call(call) if call.kind == ToolKind::Function => {
            call.input = json!({"note": notes::PART_REFUSED}).to_string().into()
        }
        ItemKind::Call(call) => call.input = notes::PART_REFUSED.into(),
        // The results of a search that ferrodex ran, which have the position of the client's item for it.
        ItemKind::Output(output) => output.parts = vec![Part::text(notes::PART_REFUSED, notes::OWN_PART)],
        ItemKind::Other { readable, .. } => *readable = Some(notes::PART_REFUSED.into()),
        _ => {}
    }
    true
}

/// Moves the system prompt to the start of the first message, which is always the user's.
pub(crate) fn system_as_text(conversation: &mut Conversation) {
    let Some(ConversationEntry::User(first)) = conversation.entries.first_mut() else { return };
    let position = ItemPosition { item: usize::MAX, part: None };
    let tagged = |text: Text| Positioned { value: UserContent::Text(notes::as_system_message(&text)), position };
    first.splice(0..0, conversation.system.drain(..).map(tagged));
}
