//! A request in a form that any provider accepts. This is the input of the upstream encoders.
//!
//! `ferrodex-core` builds it from the client's request, and guarantees that each call has exactly one result, that
//! names and ids are valid in every protocol, that no text is blank, and that the first and the last message come from
//! the user's side.

use std::collections::HashMap;

use crate::json::Text;
use crate::model::request::{ItemPosition, Media, RequestOptions, ToolChoice};
use crate::model::signature::ReasoningSignature;
use crate::schema::Schema;

/// The prompt, history, tools and settings to send to a model.
#[derive(Debug, Clone, Default)]
pub struct Conversation {
    pub system: Vec<Text>,
    pub entries: Vec<ConversationEntry>,
    /// Compaction blobs that a Responses server may have issued, each with the index of the entry that follows it.
    pub compactions: Vec<(usize, Positioned<Text>)>,
    pub functions: Vec<Function>,
    /// Replaces `options.tool_choice`. It names a function by the name that the upstream sees.
    pub choice: ToolChoice<Text>,
    pub options: RequestOptions,
}

/// One step of the history. Entries need not alternate: two of the user may follow each other, and so may two of the
/// model if the first has results.
#[derive(Debug, Clone)]
pub enum ConversationEntry {
    /// A message from the user. It has at least one part.
    User(Vec<Positioned<UserContent>>),
    /// One response of the model, with at least one text or call, and a result for each call in the calls' order.
    Model { blocks: Vec<Positioned<Block>>, results: Vec<Positioned<ToolResult>> },
}

/// A value, and where in the client's request it came from.
#[derive(Debug, Clone)]
pub struct Positioned<T> {
    pub value: T,
    pub position: ItemPosition,
}

/// A part of a user's message or of a tool result. Media here is of a kind that the target accepts, and its location is
/// never `Invalid`.
#[derive(Debug, Clone)]
pub enum UserContent {
    Text(Text),
    Media(Media),
}

/// A part of a model's response. It has a signature only if custody allows that signature to go to this target.
#[derive(Debug, Clone)]
pub enum Block {
    /// The target's own earlier reasoning. The text may be empty.
    Reasoning {
        text: Text,
        signature: ReasoningSignature,
    },
    Text {
        text: Text,
        signature: Option<ReasoningSignature>,
    },
    Call(FunctionCall),
}

/// A call that the model made earlier in the conversation.
#[derive(Debug, Clone)]
pub struct FunctionCall {
    pub id: Text,
    pub name: Text,
    /// The source of a valid JSON object.
    pub arguments: Text,
    pub signature: Option<ReasoningSignature>,
}

/// What a tool returned. `id` and `name` are those of its call.
#[derive(Debug, Clone)]
pub struct ToolResult {
    pub id: Text,
    pub name: Text,
    /// The result has at least one part.
    pub content: Vec<UserContent>,
    pub is_error: bool,
}

impl ToolResult {
    pub fn texts(&self) -> impl Iterator<Item = &Text> + Clone {
        self.content.iter().filter_map(|part| if let UserContent::Text(text) = part { Some(text) } else { None })
    }

    pub fn media(&self) -> impl Iterator<Item = &Media> + Clone {
        self.content.iter().filter_map(|part| if let UserContent::Media(media) = part { Some(media) } else { None })
    }
}

/// A tool that the model may call, declared as a function with JSON arguments.
#[derive(Debug, Clone)]
pub struct Function {
    pub name: Text,
    pub description: Text,
    pub schema: Schema,
    /// The client relies on every call matching the schema.
    pub is_strict: bool,
}

/// Maps the positions that an upstream's error may name back to the client's request.
#[derive(Debug, Clone, Default)]
pub struct Positions {
    /// For each message or item sent upstream, the index in `origins` of its first block.
    starts: Vec<usize>,
    /// For each block sent upstream, where it came from in the client's request.
    origins: Vec<ItemPosition>,
}

impl Positions {
    /// Call once for each element of the upstream's history array, as it is written.
    pub fn next_entry(&mut self) {
        self.starts.push(self.origins.len());
    }

    /// Call once for each block or part of the current element, in order.
    pub fn push(&mut self, position: ItemPosition) {
        self.origins.push(position);
    }

    /// Returns the client's positions for element `entry` of the upstream's history. If `block` is in range, only the
    /// position of that block is returned.
    pub fn resolve(&self, entry: usize, block: Option<usize>) -> &[ItemPosition] {
        let Some(&start) = self.starts.get(entry) else { return &[] };
        let end = self.starts.get(entry + 1).copied().unwrap_or(self.origins.len());
        let origins = self.origins.get(start..end).unwrap_or_default();
        match block.and_then(|block| origins.get(block)) {
            Some(origin) => std::slice::from_ref(origin),
            None => origins,
        }
    }
}

impl Conversation {
    /// Calls `visit` with the system prompt and with each text of the history except reasoning, which a model may skip.
    pub fn for_each_text(&self, mut visit: impl FnMut(&Text)) {
        self.system.iter().for_each(&mut visit);
        for entry in &self.entries {
            match entry {
                ConversationEntry::User(contents) => {
                    for content in contents {
                        if let UserContent::Text(text) = &content.value {
                            visit(text);
                        }
                    }
                }
                ConversationEntry::Model { blocks, results } => {
                    for block in blocks {
                        match &block.value {
                            Block::Text { text, .. } => visit(text),
                            Block::Call(call) => visit(&call.arguments),
                            Block::Reasoning { .. } => {}
                        }
                    }
                    results.iter().flat_map(|result| result.value.texts()).for_each(&mut visit);
                }
            }
        }
    }

    /// Maps each call id that goes upstream to the client's item for that call.
    pub fn calls(&self) -> HashMap<Text, ItemPosition> {
        let mut calls = HashMap::new();
        for entry in &self.entries {
            let ConversationEntry::Model { blocks, .. } = entry else { continue };
            for block in blocks {
                if let Block::Call(call) = &block.value {
                    calls.insert(call.id.clone(), block.position);
                }
            }
        }
        calls
    }
}
