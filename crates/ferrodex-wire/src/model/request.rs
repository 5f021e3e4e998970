//! A client's request in protocol-neutral form. It holds everything that the client sent, in order, even if damaged.
//!
//! Each piece keeps its source bytes, so a request that is forwarded in its own protocol can be spliced.

mod error;
mod item;
mod media;
mod options;
mod tool;

use bytes::Bytes;

use crate::json::{Json, Raw, Text};
pub use error::RequestError;
pub use item::{Call, Content, Envelope, Item, ItemKind, ItemPosition, ItemSource, Output, Part, Reasoning, Role};
pub use media::{Media, MediaKind, MediaLocation};
pub use options::{OutputFormat, RequestOptions, ToolChoice};
pub use tool::{Tool, ToolKind, ToolName};

/// A protocol in which a client can call ferrodex. The `protocols` module implements its methods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientProtocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
}

/// One request from a client.
#[derive(Debug, Clone)]
pub struct Request {
    /// The protocol that the client spoke.
    pub protocol: ClientProtocol,
    pub model: String,
    pub stream: bool,
    /// The system prompt, where the protocol keeps it apart from the history.
    pub instructions: Vec<Text>,
    pub items: Vec<Item>,
    /// The client's messages, for a protocol in which one message holds several of `items`.
    pub envelopes: Vec<Envelope>,
    /// How many of the first `items` were not in the body, but came from the response that this request continues.
    pub continued: usize,
    /// `None` if the request has no list of tools, so that those declared in its history apply.
    pub tools: Option<Vec<Tool>>,
    pub options: RequestOptions,
    /// The request asks for no output, only for a response that the next request can continue.
    pub warm_up: bool,
    /// The request came to `/responses/compact`, so it asks for a shorter history in place of an answer.
    pub compact_route: bool,
    /// The response that this request continues, if `items` is not the complete history.
    pub previous_response_id: Option<String>,
    /// What the client reports about itself and the turn: Codex's `client_metadata`, or Anthropic's own headers.
    pub metadata: Vec<(Text, Text)>,
    /// The body, exactly as it was received.
    pub body: Bytes,
    /// The top-level fields of the body, in order.
    pub fields: Vec<(Text, Raw)>,
}

impl Request {
    /// Reads what all protocols have in common. The caller fills in the history, tools and options.
    pub(crate) fn read_common(protocol: ClientProtocol, body: Json<'_>) -> Result<Self, RequestError> {
        if !body.is_object() {
            return Err(RequestError::new("body", "must be a JSON object"));
        }
        let model = match body.get("model").string() {
            Some(model) => model,
            None if protocol == ClientProtocol::Gemini => String::new(),
            None => return Err(RequestError::new("model", "must be a string")),
        };
        Ok(Self {
            body: body.raw().map(Raw::into_bytes).unwrap_or_default(),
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
            options: RequestOptions::default(),
            warm_up: false,
            compact_route: false,
            previous_response_id: None,
            metadata: Vec::new(),
            body: Bytes::new(),
            fields: Vec::new(),
        }
    }

    /// Completes the history by putting `earlier`, the items that `previous_response_id` covers, in front of it.
    pub fn prepend_history(&mut self, mut earlier: Vec<Item>) {
        self.continued = earlier.len();
        earlier.append(&mut self.items);
        for (position, item) in earlier.iter_mut().enumerate() {
            item.position = position;
        }
        self.items = earlier;
    }

    /// Adds one response of the model to the end of the history.
    pub fn append_response(&mut self, items: impl IntoIterator<Item = Item>) {
        let start = self.items.len();
        self.items.extend(items.into_iter().zip(start..).map(|(item, position)| Item { position, ..item }));
        if !self.envelopes.is_empty() {
            let source = Raw::object([("role", Raw::of("assistant"))]);
            self.envelopes.push(Envelope { role: Role::Assistant, items: start..self.items.len(), source });
        }
    }

    /// Returns only what is needed to read a reply: the model, and the names and kinds of the tools. The result has no
    /// history and shares no bytes with the body, so the body can be freed.
    pub fn outline(&self) -> Self {
        let detached = |name: &ToolName| ToolName {
            namespace: name.namespace.as_ref().map(Text::detached),
            name: name.name.detached(),
        };
        let allowed_tools = self.options.allowed_tools.as_ref().map(|names| names.iter().map(detached).collect());
        let outline_tool = |Tool { name, kind, encrypted_parameters, .. }: &Tool| Tool {
            name: detached(name),
            encrypted_parameters: encrypted_parameters.clone(),
            ..Tool::named(Text::default(), *kind)
        };
        Self {
            tools: Some(self.callable_tools().map(outline_tool).collect()),
            options: RequestOptions { allowed_tools, ..RequestOptions::default() },
            warm_up: self.warm_up,
            compact_route: self.compact_route,
            ..Self::empty(self.protocol, self.model.clone(), self.stream)
        }
    }

    /// Whether the client asks for a shorter history, by the route or with a trigger item.
    pub fn asks_for_compaction(&self) -> bool {
        self.compact_route || self.items.last().is_some_and(|item| matches!(item.kind, ItemKind::CompactionTrigger))
    }

    pub fn metadata(&self, key: &str) -> Option<&Text> {
        self.metadata.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The value of the first top-level field named `key`.
    pub fn field(&self, key: &str) -> Option<&Raw> {
        self.fields.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The values of all top-level fields named `key`. A client can write a key twice, and an upstream may then read a
    /// different value than ferrodex did.
    pub(crate) fn fields_named<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Raw> {
        self.fields.iter().filter(move |(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Every tool that the model may call, in the order declared.
    ///
    /// If there is a top-level list, `additional_tools` items are ignored: they belong to an earlier model of the
    /// thread.
    pub fn callable_tools(&self) -> impl Iterator<Item = &Tool> {
        let in_history = self.items.iter().flat_map(|item| match &item.kind {
            ItemKind::Tools(tools) if self.tools.is_none() => &tools[..],
            ItemKind::Output(output) => &output.tools[..],
            _ => &[],
        });
        self.tools.iter().flatten().chain(in_history)
    }
}
