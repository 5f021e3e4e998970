//! Translates a filtered history into a [`Conversation`], the neutral form that every upstream encoder takes.
//!
//! A history is a flat list of items in any order. A conversation is stricter, as most providers are: it starts and
//! ends with the user's side, and every call of the model is followed at once by exactly one result.

use std::collections::HashSet;

use ferrodex_wire::id;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::conversation::{
    Block, Conversation, ConversationEntry, FunctionCall, Positioned, ToolResult, UserContent,
};
use ferrodex_wire::model::request::{
    Call, Content, Item, ItemKind, ItemPosition, Output, Part, Request, Role, ToolChoice, ToolKind,
};
use ferrodex_wire::model::signature::ReasoningSignature;
use ferrodex_wire::profile::Profile;

use super::media::{self, PartReplacement};
use super::pairs;
use crate::notes;
use crate::notes::losses::{self, Losses};
use crate::tools::{ToolMap, arguments};

/// The longest call id that every provider accepts.
const MAX_CALL_ID_LENGTH: usize = 40;

/// Replaces a part of a kind that a conversation cannot hold.
const UNKNOWN_PART: PartReplacement =
    PartReplacement { note: notes::PART_UNSUPPORTED, loss: "part of another kind left out" };

/// Translates `items`, the filtered history of `request`. Whatever is dropped or changed is counted in `losses`.
pub(crate) fn conversation(
    request: &Request,
    items: &[Item],
    tools: &ToolMap,
    profile: &Profile,
    losses: &mut Losses,
) -> Conversation {
    let choice = match &request.options.tool_choice {
        ToolChoice::Named(name) if tools.declares(name) => ToolChoice::Named(tools.wire_name(name)),
        ToolChoice::Auto | ToolChoice::Named(_) => ToolChoice::Auto,
        ToolChoice::None => ToolChoice::None,
        ToolChoice::Required => ToolChoice::Required,
    };
    let declared = tools.declare(request, profile, losses);
    let conversation = Conversation {
        system: request.instructions.iter().filter(|text| !text.is_blank()).cloned().collect(),
        entries: Vec::with_capacity(items.len() / 2),
        functions: declared.functions,
        choice,
        options: request.options.clone(),
        ..Conversation::default()
    };
    let mut translator = HistoryTranslator {
        conversation,
        tools,
        profile,
        losses,
        pending: PendingResponse::default(),
        used_call_ids: HashSet::with_capacity(items.len() / 2),
    };
    for item in items {
        translator.add_item(item);
    }
    let mut conversation = translator.finish(items.last().map(Item::item_position).unwrap_or_default());
    if !declared.missing.is_empty() {
        conversation.system.push(notes::missing_tools(&declared.missing));
    }
    conversation
}

/// The state of one translation.
struct HistoryTranslator<'a> {
    /// The result so far, without what is still in `pending`.
    conversation: Conversation,
    tools: &'a ToolMap,
    profile: &'a Profile,
    losses: &'a mut Losses,
    pending: PendingResponse,
    used_call_ids: HashSet<Text>,
}

/// The model's latest response. It is held back until the model's next one starts, because until then more results
/// of its calls may come.
#[derive(Default)]
struct PendingResponse {
    blocks: Vec<Positioned<Block>>,
    /// One entry for each call in `blocks`, in the same order.
    results: Vec<PendingResult>,
    /// The user's messages since the response. They have to come after its results, wherever the client put them.
    later_entries: Vec<ConversationEntry>,
    /// A result or a user's message has followed, so the model's next output starts a new response.
    has_ended: bool,
    /// The signature that belongs to the next message or call.
    next_signature: Option<ReasoningSignature>,
}

/// The result of one call. Its content is empty until the call's output is found.
struct PendingResult {
    /// The call id in the client's history, which may differ from the one that the upstream gets.
    client_call_id: Text,
    result: Positioned<ToolResult>,
}

impl PendingResult {
    fn has_output(&self) -> bool {
        !self.result.value.content.is_empty()
    }
}

impl PendingResponse {
    /// Returns the index in `results` of a call that has this id and no output yet.
    fn find_unanswered_call(&self, client_call_id: &Text) -> Option<usize> {
        // Outputs usually come in the order of their calls, so the search starts at the first unanswered call.
        let start = self.results.partition_point(PendingResult::has_output);
        (start..self.results.len()).chain(0..start).find(|&index| {
            let pending = &self.results[index];
            pending.client_call_id == *client_call_id && !pending.has_output()
        })
    }
}

impl HistoryTranslator<'_> {
    fn add_item(&mut self, item: &Item) {
        match &item.kind {
            ItemKind::Message { role: Role::System | Role::Developer, parts } => self.add_instruction(item, parts),
            ItemKind::Message { role: Role::User, parts } | ItemKind::AgentMessage(parts) => {
                let contents = self.translate_parts(item, parts);
                self.add_user_message(contents);
            }
            // The model did not write it, and some providers refuse text before the thinking that follows it.
            ItemKind::Message { role: Role::Assistant, parts } => self.add_assistant_message(item, parts),
            ItemKind::Reasoning(reasoning) => match &reasoning.signature {
                Some(signature) => {
                    let value =
                        Block::Reasoning { text: Text::join(&reasoning.summary, ""), signature: signature.clone() };
                    self.open_response().blocks.push(Positioned { value, position: item.item_position() });
                }
                // Custody gives a signature only to reasoning that may go back to this endpoint.
                None => self.losses.add(losses::REASONING_LEFT_OUT),
            },
            ItemKind::Signature(signature) => self.open_response().next_signature = Some(signature.clone()),
            ItemKind::Call(call) => self.add_call(call, item.item_position()),
            ItemKind::Output(output) => self.add_output(item, output),
            ItemKind::Compaction(blob) => {
                self.flush_response();
                let compaction = Positioned { value: blob.clone(), position: item.item_position() };
                self.conversation.compactions.push((self.conversation.entries.len(), compaction));
            }
            ItemKind::Effort(effort) => self.conversation.options.effort = Some(effort.clone()),
            ItemKind::Other { .. } => self.add_as_note(item, losses::UNKNOWN_ITEM),
            ItemKind::Tools(_) | ItemKind::CompactionTrigger => {}
        }
    }

    /// Returns the content of `part`, or a note if the target cannot take it. Returns `None` for blank text.
    fn translate_part(&mut self, part: &Part) -> Option<UserContent> {
        let replacement = match &part.content {
            Content::Text(text) if text.is_blank() => return None,
            Content::Text(text) if part.position == notes::OWN_PART => return Some(UserContent::Text(text.clone())),
            Content::Text(text) => return Some(UserContent::Text(notes::escape_tags(text))),
            Content::Media(attachment) => match media::replacement_for(part, self.profile) {
                Some(replacement) => replacement,
                None => return Some(UserContent::Media(attachment.clone())),
            },
            Content::Opaque(_) | Content::Other(_) => UNKNOWN_PART,
        };
        self.losses.add(replacement.loss);
        Some(UserContent::Text(replacement.note.into()))
    }

    /// Translates the parts of `item`. Each keeps its position, so that an upstream's error can be traced back to it.
    fn translate_parts(&mut self, item: &Item, parts: &[Part]) -> Vec<Positioned<UserContent>> {
        let mut contents = Vec::with_capacity(parts.len());
        for part in parts {
            if let Some(value) = self.translate_part(part) {
                let position = ItemPosition { item: item.position, part: Some(part.position) };
                contents.push(Positioned { value, position });
            }
        }
        contents
    }

    fn add_user_message(&mut self, contents: Vec<Positioned<UserContent>>) {
        if !contents.is_empty() {
            self.pending.has_ended = true;
            self.pending.later_entries.push(ConversationEntry::User(contents));
        }
    }

    fn add_as_note(&mut self, item: &Item, loss: &'static str) {
        self.losses.add(loss);
        if let Some(note) = notes::replacement_for(item) {
            self.add_item(&note);
        }
    }

    /// Adds a system or developer message.
    ///
    /// Many servers accept a system prompt only at the start, so only a message there becomes a part of it. A later
    /// one becomes a user message in `<system_message>` tags. Moving it to the start would invalidate the prompt cache.
    fn add_instruction(&mut self, item: &Item, parts: &[Part]) {
        let is_at_start = self.conversation.entries.is_empty()
            && self.pending.blocks.is_empty()
            && self.pending.later_entries.is_empty();
        let mut user_contents = Vec::new();
        for Positioned { value, position } in self.translate_parts(item, parts) {
            match value {
                UserContent::Text(text) if is_at_start => self.conversation.system.push(text),
                UserContent::Text(text) => {
                    let tagged = notes::as_system_message(&text);
                    user_contents.push(Positioned { value: UserContent::Text(tagged), position });
                }
                UserContent::Media(_) => user_contents.push(Positioned { value, position }),
            }
        }
        self.add_user_message(user_contents);
    }

    fn add_assistant_message(&mut self, item: &Item, parts: &[Part]) {
        for Positioned { value, position } in self.translate_parts(item, parts) {
            match value {
                UserContent::Text(text) => {
                    let response = self.open_response();
                    let signature = response.next_signature.take();
                    response.blocks.push(Positioned { value: Block::Text { text, signature }, position });
                }
                UserContent::Media(_) => self.losses.add("the model's own attachment left out"),
            }
        }
        // If the message had no text, its signature must not pass to the next item.
        self.pending.next_signature = None;
    }

    fn add_call(&mut self, call: &Call, position: ItemPosition) {
        let id = self.reserve_call_id(&call.call_id);
        let name = self.tools.wire_name(&call.tool);
        let arguments = arguments::for_provider(call);
        let result = ToolResult { id: id.clone(), name: name.clone(), content: Vec::new(), is_error: false };

        let response = self.open_response();
        let signature = response.next_signature.take();
        response
            .blocks
            .push(Positioned { value: Block::Call(FunctionCall { id, name, arguments, signature }), position });
        response.results.push(PendingResult {
            client_call_id: call.call_id.clone(),
            result: Positioned { value: result, position },
        });
    }

    /// Returns the id under which the upstream gets a call: one that every provider accepts and no earlier call has.
    fn reserve_call_id(&mut self, client_call_id: &Text) -> Text {
        let mut id = id::fit(client_call_id, MAX_CALL_ID_LENGTH);
        while !self.used_call_ids.insert(id.clone()) {
            id = id::tagged(&id, &self.used_call_ids.len().to_le_bytes(), MAX_CALL_ID_LENGTH);
        }
        id
    }

    /// Fills in the result of a call of the pending response. An output that answers none of them gets a call of
    /// its own, so that it stays a tool's result and does not gain the user's authority.
    fn add_output(&mut self, item: &Item, output: &Output) {
        let index = self.pending.find_unanswered_call(&output.call_id).unwrap_or_else(|| {
            self.losses.add(losses::OUTPUT_WITHOUT_CALL);
            self.add_call(&pairs::stand_in_call(output), item.item_position());
            self.pending.results.len() - 1
        });
        let mut content = Vec::with_capacity(output.parts.len());
        for part in &output.parts {
            content.extend(self.translate_part(part));
        }
        if output.kind == ToolKind::Search || !output.tools.is_empty() {
            let names: Vec<Text> = output.tools.iter().map(|tool| self.tools.wire_name(&tool.name)).collect();
            content.push(UserContent::Text(notes::found_tools(&names)));
        }
        if content.is_empty() {
            content.push(UserContent::Text(notes::EMPTY_OUTPUT.into()));
        }
        self.pending.has_ended = true;
        let result = &mut self.pending.results[index].result;
        result.value.content = content;
        result.value.is_error = output.is_error;
        result.position = item.item_position();
    }

    /// Returns the response to which the model's next output belongs. It starts a new one if the last one has ended.
    fn open_response(&mut self) -> &mut PendingResponse {
        if self.pending.has_ended {
            self.flush_response();
        }
        &mut self.pending
    }

    /// Moves the pending response, and the messages after it, into the conversation. A response that has nothing but
    /// reasoning is dropped.
    fn flush_response(&mut self) {
        let pending = &mut self.pending;
        let entries = &mut self.conversation.entries;
        let first_output = pending.blocks.iter().find(|block| !matches!(block.value, Block::Reasoning { .. }));
        if let Some(first_output) = first_output {
            if entries.is_empty() {
                entries.push(user_note(notes::CONVERSATION_START, first_output.position));
            }
            // The entry gets lists of exactly its size, and the pending lists keep their capacity for reuse.
            let mut results = Vec::with_capacity(pending.results.len());
            for mut call in pending.results.drain(..) {
                if !call.has_output() {
                    self.losses.add(losses::CALL_WITHOUT_OUTPUT);
                    call.result.value.content = vec![UserContent::Text(notes::NO_OUTPUT.into())];
                    call.result.value.is_error = true;
                }
                results.push(call.result);
            }
            entries.push(ConversationEntry::Model { results, blocks: pending.blocks.split_off(0) });
        }
        pending.blocks.clear();
        entries.append(&mut pending.later_entries);
        pending.has_ended = false;
        pending.next_signature = None;
    }

    /// Completes the conversation, and makes sure that it ends with something for the model to answer.
    fn finish(mut self, last_position: ItemPosition) -> Conversation {
        self.flush_response();
        let mut conversation = self.conversation;
        let has_something_to_answer = match conversation.entries.last() {
            Some(ConversationEntry::User(_)) => true,
            Some(ConversationEntry::Model { results, .. }) => !results.is_empty(),
            None => false,
        };
        let ends_with_compaction =
            conversation.compactions.last().is_some_and(|(index, _)| *index == conversation.entries.len());
        if !has_something_to_answer || ends_with_compaction {
            conversation.entries.push(user_note(notes::CONTINUE, last_position));
        }
        conversation
    }
}

fn user_note(note: &'static str, position: ItemPosition) -> ConversationEntry {
    ConversationEntry::User(vec![Positioned { value: UserContent::Text(note.into()), position }])
}
