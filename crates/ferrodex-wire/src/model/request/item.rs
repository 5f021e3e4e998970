//! The items that make up the history in a client's request.

use std::ops::Range;

use super::{Media, Tool, ToolKind, ToolName};
use crate::id;
use crate::json::{Raw, Text};
use crate::model::search::SEARCH_ITEM;
use crate::model::signature::ReasoningSignature;

/// One message as the client wrote it.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub role: Role,
    /// The positions of the items that it holds.
    pub items: Range<usize>,
    pub source: Raw,
}

/// The position of an item in the request's history, or of one part of that item.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ItemPosition {
    pub item: usize,
    pub part: Option<usize>,
}

/// How a piece of the request relates to the bytes that the client sent.
#[derive(Debug, Clone, Default)]
pub enum ItemSource {
    /// The piece is unchanged, so these bytes can be forwarded as they are.
    Intact(Raw),
    /// The piece was changed. The original is kept for the fields that the neutral model does not have.
    Edited(Raw),
    /// ferrodex created the piece.
    #[default]
    Made,
}

/// One element of the history, such as a message, a call or a call's output.
#[derive(Debug, Clone)]
pub struct Item {
    pub id: Option<Text>,
    pub kind: ItemKind,
    pub source: ItemSource,
    /// The index in the request's history of this item, or of the item that this one replaces.
    pub position: usize,
    /// The source has `internal_chat_message_metadata_passthrough`, which only the ChatGPT backend accepts.
    pub has_passthrough: bool,
}

impl Item {
    /// Creates an item that has no source bytes.
    pub fn made(kind: ItemKind, position: usize) -> Self {
        Self { id: None, kind, source: ItemSource::Made, position, has_passthrough: false }
    }

    /// Creates a message from ferrodex. It has the user's role, because every protocol accepts that anywhere.
    pub fn note(parts: Vec<Part>, position: usize) -> Self {
        Self::made(ItemKind::Message { role: Role::User, parts }, position)
    }

    /// Marks the item as edited, and gives access to its content. A change that is made without this does not reach a
    /// spliced body, which would use the source bytes.
    pub fn edit(&mut self) -> &mut ItemKind {
        if let ItemSource::Intact(raw) = &self.source {
            self.source = ItemSource::Edited(raw.clone());
        }
        &mut self.kind
    }

    pub fn is_intact(&self) -> bool {
        matches!(self.source, ItemSource::Intact(_))
    }

    /// The number of bytes that the client sent for this item.
    pub fn size(&self) -> usize {
        match &self.source {
            ItemSource::Intact(raw) | ItemSource::Edited(raw) => raw.as_bytes().len(),
            ItemSource::Made => 0,
        }
    }

    /// Creates the record of a search that ferrodex has run, as a client will replay it.
    pub fn search(id: Text, query: Text, position: usize) -> Self {
        let kind = ItemKind::Other { kind: SEARCH_ITEM.to_owned(), readable: Some(query) };
        Self { id: Some(id), ..Self::made(kind, position) }
    }

    /// The id of the search that this item records, if ferrodex may have run it.
    pub fn own_search_id(&self) -> Option<&Text> {
        let is_search = matches!(&self.kind, ItemKind::Other { kind, .. } if kind == SEARCH_ITEM);
        self.id.as_ref().filter(|id| is_search && id::looks_minted(id))
    }

    pub fn item_position(&self) -> ItemPosition {
        ItemPosition { item: self.position, part: None }
    }
}

/// The content of an item.
#[derive(Debug, Clone)]
pub enum ItemKind {
    Message {
        role: Role,
        parts: Vec<Part>,
    },
    /// A message from another agent of the same Codex session.
    AgentMessage(Vec<Part>),
    Reasoning(Reasoning),
    Call(Call),
    Output(Output),
    /// Tools declared in the history.
    Tools(Vec<Tool>),
    /// An opaque value that replaces the history before it.
    Compaction(Text),
    /// Asks for a compaction in place of an answer.
    CompactionTrigger,
    /// A change of reasoning effort in the middle of a thread.
    Effort(String),
    /// An item that the neutral model cannot represent, such as a hosted web search. `readable` is any text found in
    /// it.
    Other {
        kind: String,
        readable: Option<Text>,
    },
    /// The signature that a model attached to the next message or call. Custody restores it from the store.
    Signature(ReasoningSignature),
}

impl ItemKind {
    /// Whether this is a message or a call from the model, which is what must follow the model's reasoning.
    pub fn is_model_output(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Message { role: Role::Assistant, .. })
    }

    /// The parts of a message or an output. Other items have none.
    pub fn parts(&self) -> &[Part] {
        match self {
            Self::Message { parts, .. } | Self::AgentMessage(parts) | Self::Output(Output { parts, .. }) => parts,
            _ => &[],
        }
    }

    pub fn parts_mut(&mut self) -> Option<&mut Vec<Part>> {
        match self {
            Self::Message { parts, .. } | Self::AgentMessage(parts) | Self::Output(Output { parts, .. }) => Some(parts),
            _ => None,
        }
    }
}

/// Who wrote a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
}

/// One part of a message or of a call's output.
#[derive(Debug, Clone)]
pub struct Part {
    pub content: Content,
    /// The part as the client wrote it, if it is unchanged.
    pub source: Option<Raw>,
    /// Its index among the parts of the client's item.
    pub position: usize,
}

impl Part {
    /// Creates a part that has no source bytes.
    pub fn made(content: Content, position: usize) -> Self {
        Self { content, source: None, position }
    }

    pub fn text(text: impl Into<Text>, position: usize) -> Self {
        Self::made(Content::Text(text.into()), position)
    }
}

/// The content of a part.
#[derive(Debug, Clone)]
pub enum Content {
    Text(Text),
    Media(Media),
    /// An `encrypted_content` part. Custody decides whether it really is ciphertext.
    Opaque(Text),
    /// A kind of part that the neutral model cannot represent. This holds its type name.
    Other(String),
}

/// A model's earlier reasoning, as the client sent it back.
#[derive(Debug, Clone, Default)]
pub struct Reasoning {
    pub summary: Vec<Text>,
    /// The opaque value that the client holds with it: `encrypted_content`, or a thinking signature.
    pub blob: Option<Text>,
    /// The item has `status`, or text in `content`. Servers write those fields, but OpenAI refuses them as input.
    pub has_output_only_fields: bool,
    /// Custody sets this when the reasoning is going back to the endpoint that wrote it.
    pub signature: Option<ReasoningSignature>,
}

/// A call of a tool, in the form that the client knows.
#[derive(Debug, Clone)]
pub struct Call {
    pub call_id: Text,
    pub kind: ToolKind,
    pub tool: ToolName,
    /// The arguments as JSON source, which may be invalid, or the input of a freeform tool.
    pub input: Text,
    /// The call has `"encrypted_function_args":[]`, which tells Codex to deliver its message as text.
    pub marked_plain: bool,
}

/// The result of a call.
#[derive(Debug, Clone)]
pub struct Output {
    pub call_id: Text,
    pub kind: ToolKind,
    pub parts: Vec<Part>,
    pub is_error: bool,
    /// The tools that were found, if the call was a tool search.
    pub tools: Vec<Tool>,
}
