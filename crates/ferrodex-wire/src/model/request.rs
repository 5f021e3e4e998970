//! A client's request in neutral form: everything that it said, however damaged, in the order that it said it.
//!
//! Each piece remembers its source bytes, so a request that goes on in its own protocol is spliced, not rebuilt.

mod media;
mod tool;

use std::ops::Range;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::ClientProtocol;
use crate::json::{Json, Raw, Text};
use crate::model::signature::ReasoningSignature;
pub use media::{Location, Media, MediaKind};
pub use tool::{Tool, ToolKind, ToolName};

#[derive(Debug, Clone)]
pub struct Request {
    /// The protocol that the client spoke.
    pub protocol: ClientProtocol,
    pub model: String,
    pub stream: bool,
    /// The system prompt, where the protocol keeps it apart from the history.
    pub instructions: Vec<Text>,
    pub items: Vec<Item>,
    /// The messages that hold `items`, where the protocol puts several in one.
    pub envelopes: Vec<Envelope>,
    /// How many of `items` are not in the body, but came from the response that it continues.
    pub continued: usize,
    /// `None` if the request has no list of tools, so that those declared in its history apply.
    pub tools: Option<Vec<Tool>>,
    pub options: Options,
    /// Asks for no output, only for a response that the next request can continue.
    pub warm_up: bool,
    /// Came to `/responses/compact`, so it asks for a shorter history in place of an answer.
    pub compact_route: bool,
    /// The response that `items` follows, if they are not the whole history.
    pub previous_response_id: Option<String>,
    /// What the client says of itself and the turn: Codex's `client_metadata`, or Anthropic's own headers.
    pub metadata: Vec<(Text, Text)>,
    /// The body as it came, and its top-level members.
    pub body: Bytes,
    pub fields: Vec<(Text, Raw)>,
}

impl Request {
    /// What every protocol says alike, with no history yet.
    pub(crate) fn bare(protocol: ClientProtocol, body: Json<'_>) -> Result<Self, RequestError> {
        if !body.is_object() {
            return Err(RequestError::new("body", "must be a JSON object"));
        }
        let model = body.get("model").string().ok_or(RequestError::new("model", "must be a string"))?;
        Ok(Self {
            body: body.raw().map(|raw| raw.as_bytes().clone()).unwrap_or_default(),
            fields: body.fields().filter_map(|(key, value)| Some((key.text()?, value.raw()?))).collect(),
            ..Self::empty(protocol, model, body.get("stream").bool().unwrap_or(false))
        })
    }

    fn empty(protocol: ClientProtocol, model: String, stream: bool) -> Self {
        Self {
            protocol,
            model,
            stream,
            instructions: Vec::new(),
            items: Vec::new(),
            envelopes: Vec::new(),
            continued: 0,
            tools: None,
            options: Options::default(),
            warm_up: false,
            compact_route: false,
            previous_response_id: None,
            metadata: Vec::new(),
            body: Bytes::new(),
            fields: Vec::new(),
        }
    }

    /// Makes the history whole, given the items that `previous_response_id` covers.
    pub fn follow(&mut self, mut earlier: Vec<Item>) {
        self.continued = earlier.len();
        earlier.append(&mut self.items);
        earlier.iter_mut().enumerate().for_each(|(position, item)| item.position = position);
        self.items = earlier;
    }

    /// As much as it takes to read a reply: the model, and the names and kinds of the tools. It has no history, and
    /// shares no bytes with the body.
    pub fn outline(&self) -> Self {
        let outlined = |Tool { name, kind, encrypted_parameters, .. }: &Tool| Tool {
            name: ToolName { namespace: name.namespace.as_ref().map(Text::detached), name: name.name.detached() },
            encrypted_parameters: encrypted_parameters.clone(),
            ..Tool::named(Text::default(), *kind)
        };
        Self {
            tools: Some(self.callable_tools().map(outlined).collect()),
            warm_up: self.warm_up,
            compact_route: self.compact_route,
            ..Self::empty(self.protocol, self.model.clone(), self.stream)
        }
    }

    pub fn asks_for_compaction(&self) -> bool {
        self.compact_route || self.items.last().is_some_and(|item| matches!(item.kind, ItemKind::CompactionTrigger))
    }

    pub fn metadata(&self, key: &str) -> Option<&Text> {
        self.metadata.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn field(&self, key: &str) -> Option<&Raw> {
        self.fields.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// A key may be written twice, and an upstream may read the one that ferrodex did not.
    pub(crate) fn members_named<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Raw> {
        self.fields.iter().filter(move |(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Every tool that the model may call, in the order declared.
    ///
    /// `additional_tools` items are stale once a top-level list exists: they belong to an earlier model of the thread.
    pub fn callable_tools(&self) -> impl Iterator<Item = &Tool> {
        let in_history = self.items.iter().flat_map(|item| match &item.kind {
            ItemKind::Tools(tools) if self.tools.is_none() => &tools[..],
            ItemKind::Output(output) => &output.tools[..],
            _ => &[],
        });
        self.tools.iter().flatten().chain(in_history)
    }
}

/// Why a request could not be read. The message names the field.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {problem}")]
pub struct RequestError {
    pub field: String,
    pub problem: &'static str,
}

impl RequestError {
    pub fn new(field: impl Into<String>, problem: &'static str) -> Self {
        Self { field: field.into(), problem }
    }

    /// The member `field` of `body`, which must be a list if it is set.
    pub(crate) fn list<'a>(body: Json<'a>, field: &str) -> Result<Json<'a>, Self> {
        Some(body.get(field)).filter(|it| it.is_array() || !it.is_set()).ok_or(Self::new(field, "must be a list"))
    }

    pub(crate) fn messages(body: Json<'_>) -> Result<Json<'_>, Self> {
        let messages = Some(body.get("messages")).filter(|messages| messages.first().exists());
        messages.ok_or(Self::new("messages", "must be a list of at least one message"))
    }
}

/// One message as the client wrote it.
#[derive(Debug, Clone)]
pub struct Envelope {
    pub role: Role,
    /// The positions of the items that it holds.
    pub items: Range<usize>,
    pub source: Raw,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub tool_choice: ToolChoice<ToolName>,
    pub parallel_tool_calls: Option<bool>,
    /// A rung of `none minimal low medium high xhigh max ultra`.
    pub effort: Option<String>,
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<Text>,
    pub format: Option<Format>,
    pub cache_key: Option<Text>,
    /// The other members of a Chat request, such as `seed`, which only a Chat server may know.
    pub chat_members: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum ToolChoice<Name> {
    #[default]
    Auto,
    None,
    Required,
    Named(Name),
}

/// Structured output.
#[derive(Debug, Clone)]
pub enum Format {
    AnyJson,
    Schema { name: Option<Text>, schema: Raw, strict: Option<bool> },
}

impl Format {
    /// As OpenAI writes it: `format` has the type, and `details` the schema.
    pub(crate) fn read(format: Json<'_>, details: Json<'_>) -> Option<Self> {
        match &*format.get("type").str()? {
            "json_object" => Some(Self::AnyJson),
            "json_schema" => Some(Self::Schema {
                name: details.get("name").text(),
                schema: details.get("schema").portable()?,
                strict: details.get("strict").bool(),
            }),
            _ => None,
        }
    }
}

/// A place in [`Request::items`]: an item, or one part of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ItemPosition {
    pub item: usize,
    pub part: Option<usize>,
}

/// How a piece of the request relates to the bytes that the client sent.
#[derive(Debug, Clone, Default)]
pub enum Source {
    /// It can go on byte for byte.
    Intact(Raw),
    /// It was changed; members of the original that the neutral model lacks still belong to it.
    Edited(Raw),
    /// ferrodex made it.
    #[default]
    Made,
}

#[derive(Debug, Clone)]
pub struct Item {
    pub id: Option<Text>,
    pub kind: ItemKind,
    pub source: Source,
    /// The index in [`Request::items`] of the item that this is, or stands in for.
    pub position: usize,
    /// Its source has the member that Codex writes for the ChatGPT backend alone.
    pub has_passthrough: bool,
}

impl Item {
    pub fn made(kind: ItemKind, position: usize) -> Self {
        Self { id: None, kind, source: Source::Made, position, has_passthrough: false }
    }

    /// A message of ferrodex's own, in the user's voice, which every protocol takes anywhere.
    pub fn note(parts: Vec<Part>, position: usize) -> Self {
        Self::made(ItemKind::Message { role: Role::User, parts }, position)
    }

    /// Must be called with every change that is to reach a spliced body.
    pub fn edit(&mut self) -> &mut ItemKind {
        if let Source::Intact(raw) = &self.source {
            self.source = Source::Edited(raw.clone());
        }
        &mut self.kind
    }

    pub fn is_intact(&self) -> bool {
        matches!(self.source, Source::Intact(_))
    }

    /// The bytes that the client wrote for it.
    pub fn size(&self) -> usize {
        match &self.source {
            Source::Intact(raw) | Source::Edited(raw) => raw.as_bytes().len(),
            Source::Made => 0,
        }
    }

    pub fn item_position(&self) -> ItemPosition {
        ItemPosition { item: self.position, part: None }
    }
}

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
    /// Stands for the history before it; opaque.
    Compaction(Text),
    /// Asks for a compaction in place of an answer.
    CompactionTrigger,
    /// A change of effort in mid-thread.
    Effort(String),
    /// An item that the neutral model has no form for, such as a hosted web search, with what can be read of it.
    Other {
        kind: String,
        readable: Option<Text>,
    },
    /// What a model attached to the message or call that follows. Custody restores it from the store.
    Signature(ReasoningSignature),
}

impl ItemKind {
    /// Whether it is what a model's reasoning leads to: its message, or its call.
    pub fn is_models(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Message { role: Role::Assistant, .. })
    }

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
}

#[derive(Debug, Clone)]
pub struct Part {
    pub content: Content,
    /// The part as the client wrote it, if it is unchanged.
    pub source: Option<Raw>,
    /// Its index among the parts of the client's item.
    pub position: usize,
}

impl Part {
    pub fn made(content: Content, position: usize) -> Self {
        Self { content, source: None, position }
    }

    pub fn text(text: impl Into<Text>, position: usize) -> Self {
        Self::made(Content::Text(text.into()), position)
    }
}

#[derive(Debug, Clone)]
pub enum Content {
    Text(Text),
    Media(Media),
    /// An `encrypted_content` part. Whether it is ciphertext is for custody to say.
    Opaque(Text),
    /// A kind of part that the neutral model lacks, by its type name.
    Other(String),
}

#[derive(Debug, Clone, Default)]
pub struct Reasoning {
    pub summary: Vec<Text>,
    /// The opaque value that the client holds with it: `encrypted_content`, or a thinking signature.
    pub blob: Option<Text>,
    /// Has members that a server writes and OpenAI refuses as input: `status`, or text in `content`.
    pub has_output_members: bool,
    /// Set by custody when this reasoning is going back to the endpoint that wrote it.
    pub seal: Option<ReasoningSignature>,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub call_id: Text,
    pub kind: ToolKind,
    pub tool: ToolName,
    /// JSON source, possibly invalid, or a freeform tool's input.
    pub input: Text,
    /// Has `"encrypted_function_args":[]`, which tells Codex to deliver its message as text.
    pub marked_plain: bool,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub call_id: Text,
    pub kind: ToolKind,
    pub parts: Vec<Part>,
    pub is_error: bool,
    /// The tools that a search found.
    pub tools: Vec<Tool>,
}
