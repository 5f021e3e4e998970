//! A request that any provider will take: what the upstream encoders translate.
//!
//! Its shape makes it valid. Each call has its one result beside it, names and ids fit every protocol, there is no
//! blank text, and it starts and ends on the user's side.

use std::collections::HashMap;

use crate::json::Text;
use crate::model::request::{ItemPosition, Media, Options, ToolChoice};
use crate::model::signature::ReasoningSignature;
use crate::schema::Schema;

#[derive(Debug, Clone, Default)]
pub struct Conversation {
    pub system: Vec<Text>,
    pub entries: Vec<ConversationEntry>,
    /// Compaction blobs that a Responses server may have issued, each with the index of the entry that follows it.
    pub compactions: Vec<(usize, Positioned<Text>)>,
    pub functions: Vec<Function>,
    /// Takes the place of `options.tool_choice`, with the function's wire name.
    pub choice: ToolChoice<Text>,
    pub options: Options,
}

/// Two entries of the user may follow each other, and so may two of the model if the first has results.
#[derive(Debug, Clone)]
pub enum ConversationEntry {
    /// Never empty.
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

/// Media here is of a kind that the target takes, and never `Location::Invalid`.
#[derive(Debug, Clone)]
pub enum UserContent {
    Text(Text),
    Media(Media),
}

/// A seal is present only if custody has cleared it for this target.
#[derive(Debug, Clone)]
pub enum Block {
    /// The target's own earlier reasoning. The text may be empty.
    Reasoning {
        text: Text,
        seal: ReasoningSignature,
    },
    Text {
        text: Text,
        signature: Option<ReasoningSignature>,
    },
    Call(FunctionCall),
}

#[derive(Debug, Clone)]
pub struct FunctionCall {
    pub id: Text,
    pub name: Text,
    /// The source of a valid JSON object.
    pub arguments: Text,
    pub signature: Option<ReasoningSignature>,
}

#[derive(Debug, Clone)]
pub struct ToolResult {
    pub id: Text,
    pub name: Text,
    /// Never empty.
    pub content: Vec<UserContent>,
    pub is_error: bool,
}

impl ToolResult {
    pub fn texts(&self) -> impl Iterator<Item = &Text> + Clone {
        self.content.iter().filter_map(|said| if let UserContent::Text(text) = said { Some(text) } else { None })
    }

    pub fn media(&self) -> impl Iterator<Item = &Media> + Clone {
        self.content.iter().filter_map(|said| if let UserContent::Media(media) = said { Some(media) } else { None })
    }
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: Text,
    pub description: Text,
    pub schema: Schema,
}

/// Maps the positions that an upstream's error may name back to the client's request.
#[derive(Debug, Clone, Default)]
pub struct Positions {
    /// For each upstream message or item, where its spots start in `spots`.
    starts: Vec<usize>,
    spots: Vec<ItemPosition>,
}

impl Positions {
    /// Call once for each element of the upstream's history array, as it is written.
    pub fn next_entry(&mut self) {
        self.starts.push(self.spots.len());
    }

    /// Call once for each block or part of the current element, in order.
    pub fn push(&mut self, spot: ItemPosition) {
        self.spots.push(spot);
    }

    /// What the upstream's element `entry` was made of; only the one block if `block` is in range.
    pub fn resolve(&self, entry: usize, block: Option<usize>) -> &[ItemPosition] {
        let Some(&start) = self.starts.get(entry) else { return &[] };
        let end = self.starts.get(entry + 1).copied().unwrap_or(self.spots.len());
        let spots = self.spots.get(start..end).unwrap_or_default();
        block.and_then(|block| spots.get(block)).map_or(spots, std::slice::from_ref)
    }
}

impl Conversation {
    /// The client's item behind each call id that goes upstream.
    pub fn calls(&self) -> HashMap<Text, ItemPosition> {
        let results = self.entries.iter().flat_map(|entry| match entry {
            ConversationEntry::Model { blocks, .. } => &blocks[..],
            ConversationEntry::User(_) => &[],
        });
        results
            .filter_map(|block| match &block.value {
                Block::Call(call) => Some((call.id.clone(), block.position)),
                _ => None,
            })
            .collect()
    }
}
