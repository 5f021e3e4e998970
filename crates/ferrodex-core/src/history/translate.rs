//! From a cleared history to a [`Conversation`].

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

use super::repair::{NO_CALL_LOSS, NO_OUTPUT_LOSS, UNKNOWN_ITEM_LOSS, unusable};
use crate::log::record::Losses;
use crate::notes;
use crate::tools::{ToolMap, arguments};

/// The least that any provider allows.
const MAX_CALL_ID: usize = 40;

pub(crate) fn conversation(
    request: &Request,
    items: &[Item],
    toolbox: &ToolMap,
    profile: &Profile,
    losses: &mut Losses,
) -> Conversation {
    let choice = match &request.options.tool_choice {
        ToolChoice::Named(name) if toolbox.declares(name) => ToolChoice::Named(toolbox.wire_name(name)),
        ToolChoice::Auto | ToolChoice::Named(_) => ToolChoice::Auto,
        ToolChoice::None => ToolChoice::None,
        ToolChoice::Required => ToolChoice::Required,
    };
    let out = Conversation {
        system: request.instructions.iter().filter(|text| !text.is_blank()).cloned().collect(),
        entries: Vec::with_capacity(items.len() / 2),
        functions: toolbox.functions(),
        choice,
        options: request.options.clone(),
        ..Conversation::default()
    };
    let ids = HashSet::with_capacity(items.len() / 2);
    let mut translation = Translation { out, toolbox, profile, losses, response: Response::default(), ids };
    items.iter().for_each(|item| translation.item(item));
    translation.finish(items.last().map(Item::item_position).unwrap_or_default())
}

struct Translation<'a> {
    out: Conversation,
    toolbox: &'a ToolMap,
    profile: &'a Profile,
    losses: &'a mut Losses,
    response: Response,
    /// The call ids that are taken.
    ids: HashSet<Text>,
}

/// The model's latest response, which stays open for its results until the model speaks again.
#[derive(Default)]
struct Response {
    blocks: Vec<Positioned<Block>>,
    /// For each call, the client's id and the result, whose content is empty until an output comes.
    results: Vec<(Text, Positioned<ToolResult>)>,
    /// What the user's side said since, which must follow the results.
    after: Vec<ConversationEntry>,
    is_over: bool,
    signature: Option<ReasoningSignature>,
}

impl Translation<'_> {
    fn item(&mut self, item: &Item) {
        let is_leading =
            self.out.entries.is_empty() && self.response.blocks.is_empty() && self.response.after.is_empty();
        match &item.kind {
            ItemKind::Message { role: Role::System | Role::Developer, parts } => {
                self.instruction(item, parts, is_leading)
            }
            ItemKind::Message { role: Role::User, parts } | ItemKind::AgentMessage(parts) => {
                let said = self.placed(item, parts);
                self.user(said);
            }
            ItemKind::Message { role: Role::Assistant, parts } => self.answer(item, parts),
            ItemKind::Reasoning(reasoning) => match &reasoning.seal {
                Some(seal) => {
                    let value = Block::Reasoning { text: Text::join(&reasoning.summary, ""), seal: seal.clone() };
                    self.speaking().blocks.push(Positioned { value, position: item.item_position() });
                }
                None => self.losses.add(notes::REASONING_LOSS),
            },
            ItemKind::Signature(seal) => self.speaking().signature = Some(seal.clone()),
            ItemKind::Call(call) => self.call(call, item.item_position()),
            ItemKind::Output(output) => self.output(item, output),
            ItemKind::Compaction(blob) => {
                self.close_response();
                self.out
                    .compactions
                    .push((self.out.entries.len(), Positioned { value: blob.clone(), position: item.item_position() }));
            }
            ItemKind::Effort(effort) => self.out.options.effort = Some(effort.clone()),
            ItemKind::Other { .. } => self.note(item, UNKNOWN_ITEM_LOSS),
            ItemKind::Tools(_) | ItemKind::CompactionTrigger => {}
        }
    }

    /// `None` if the part is blank.
    fn said(&mut self, part: &Part) -> Option<UserContent> {
        match (&part.content, unusable(part, self.profile)) {
            (Content::Text(text), _) => (!text.is_blank()).then(|| UserContent::Text(text.clone())),
            (Content::Media(media), None) => Some(UserContent::Media(media.clone())),
            (_, unusable) => {
                let (note, loss) = unusable.unwrap_or((notes::PART_UNSUPPORTED, "part of another kind left out"));
                self.losses.add(loss);
                Some(UserContent::Text(note.into()))
            }
        }
    }

    fn placed(&mut self, item: &Item, parts: &[Part]) -> Vec<Positioned<UserContent>> {
        let spot = |part: &Part| ItemPosition { item: item.position, part: Some(part.position) };
        let mut placed = Vec::with_capacity(parts.len());
        placed
            .extend(parts.iter().filter_map(|part| Some(Positioned { value: self.said(part)?, position: spot(part) })));
        placed
    }

    fn user(&mut self, said: Vec<Positioned<UserContent>>) {
        if !said.is_empty() {
            self.response.is_over = true;
            self.response.after.push(ConversationEntry::User(said));
        }
    }

    fn note(&mut self, item: &Item, loss: &'static str) {
        self.losses.add(loss);
        notes::instead_of(item).iter().for_each(|note| self.item(note));
    }

    /// Many servers take one system message, at the start; and moving a later one there would spoil the prefix.
    fn instruction(&mut self, item: &Item, parts: &[Part], is_leading: bool) {
        let mut said = self.placed(item, parts);
        if is_leading {
            let texts = said.extract_if(.., |said| matches!(said.value, UserContent::Text(_)));
            self.out
                .system
                .extend(texts.filter_map(|it| if let UserContent::Text(text) = it.value { Some(text) } else { None }));
        }
        for said in &mut said {
            if let UserContent::Text(text) = &mut said.value {
                *text = Text::join([&"<system_message>".into(), &*text, &"</system_message>".into()], "\n");
            }
        }
        self.user(said);
    }

    fn answer(&mut self, item: &Item, parts: &[Part]) {
        for Positioned { value, position: spot } in self.placed(item, parts) {
            match value {
                UserContent::Text(text) => {
                    let response = self.speaking();
                    response.blocks.push(Positioned {
                        value: Block::Text { text, signature: response.signature.take() },
                        position: spot,
                    });
                }
                UserContent::Media(_) => self.losses.add("the model's own attachment left out"),
            }
        }
        self.response.signature = None;
    }

    fn call(&mut self, call: &Call, spot: ItemPosition) {
        let mut id = id::fit(&call.call_id, MAX_CALL_ID);
        while !self.ids.insert(id.clone()) {
            id = id::tagged(&id, &self.ids.len().to_le_bytes(), MAX_CALL_ID);
        }
        let (name, arguments) = (self.toolbox.wire_name(&call.tool), arguments::for_provider(call));
        let result = ToolResult { id: id.clone(), name: name.clone(), content: Vec::new(), is_error: false };
        let response = self.speaking();
        let value = Block::Call(FunctionCall { id, name, arguments, signature: response.signature.take() });
        response.blocks.push(Positioned { value, position: spot });
        response.results.push((call.call_id.clone(), Positioned { value: result, position: spot }));
    }

    fn output(&mut self, item: &Item, output: &Output) {
        // Outputs mostly come in the order of their calls, so the search starts at the first that is unanswered.
        let results = &self.response.results;
        let from = results.partition_point(|(_, result)| !result.value.content.is_empty());
        let awaits = |&at: &usize| results[at].0 == output.call_id && results[at].1.value.content.is_empty();
        let Some(at) = (from..results.len()).chain(0..from).find(awaits) else { return self.note(item, NO_CALL_LOSS) };

        let mut content = Vec::with_capacity(output.parts.len());
        content.extend(output.parts.iter().filter_map(|part| self.said(part)));
        if output.kind == ToolKind::Search || !output.tools.is_empty() {
            let names: Vec<Text> = output.tools.iter().map(|tool| self.toolbox.wire_name(&tool.name)).collect();
            content.push(UserContent::Text(notes::found_tools(&names)));
        }
        if content.is_empty() {
            content.push(UserContent::Text(notes::EMPTY_OUTPUT.into()));
        }
        self.response.is_over = true;
        let result = &mut self.response.results[at].1;
        (result.value.content, result.value.is_error, result.position) =
            (content, output.is_error, item.item_position());
    }

    /// The response that the model is writing, which is a new one if anyone else has spoken since its last block.
    fn speaking(&mut self) -> &mut Response {
        if self.response.is_over {
            self.close_response();
        }
        &mut self.response
    }

    /// The response's lists are emptied and used again, so that each entry gets lists of its own size.
    fn close_response(&mut self) {
        let Response { blocks, results, after, is_over, signature } = &mut self.response;
        if let Some(first) = blocks.iter().find(|block| !matches!(block.value, Block::Reasoning { .. })) {
            if self.out.entries.is_empty() {
                self.out.entries.push(ConversationEntry::User(vec![Positioned {
                    value: UserContent::Text(notes::START.into()),
                    position: first.position,
                }]));
            }
            let results = results.drain(..).map(|(_, mut result)| {
                if result.value.content.is_empty() {
                    self.losses.add(NO_OUTPUT_LOSS);
                    (result.value.content, result.value.is_error) =
                        (vec![UserContent::Text(notes::NO_OUTPUT.into())], true);
                }
                result
            });
            self.out.entries.push(ConversationEntry::Model { results: results.collect(), blocks: blocks.split_off(0) });
        }
        blocks.clear();
        self.out.entries.append(after);
        (*is_over, *signature) = (false, None);
    }

    fn finish(mut self, spot: ItemPosition) -> Conversation {
        self.close_response();
        let ends_with_model =
            |entry: &ConversationEntry| matches!(entry, ConversationEntry::Model { results, .. } if results.is_empty());
        let ends_with_compaction = self.out.compactions.last().is_some_and(|(at, _)| *at == self.out.entries.len());
        if self.out.entries.last().is_none_or(ends_with_model) || ends_with_compaction {
            self.out.entries.push(ConversationEntry::User(vec![Positioned {
                value: UserContent::Text(notes::GO_ON.into()),
                position: spot,
            }]));
        }
        self.out
    }
}
