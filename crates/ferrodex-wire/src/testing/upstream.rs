//! Builds conversations for the encoders' tests, and turns decoded streams into text that a test can compare.

use bytes::Bytes;
use serde_json::{Value, json};

use super::document;
use crate::framer::Framer;
use crate::model::conversation::{
    Block, Conversation, ConversationEntry, Function, FunctionCall, Positioned, ToolResult, UserContent,
};
use crate::model::event::{Event, Usage};
use crate::model::request::{ItemPosition, Media, MediaKind, MediaLocation, OutputFormat};
use crate::model::signature::ReasoningSignature;
use crate::profile::Profile;
use crate::schema::Schema;
use crate::{UpstreamProtocol, sse};

/// Builds a profile. The quirks are separated by spaces.
pub(crate) fn profile(model: &str, quirks: &str) -> Profile {
    let mut profile = Profile { model: model.into(), ..Profile::default() };
    for quirk in quirks.split_whitespace() {
        profile.quirks.add(quirk).unwrap();
    }
    profile
}

/// Gives the values consecutive positions, starting at `item`.
fn positioned<T>(values: impl IntoIterator<Item = T>, item: usize) -> Vec<Positioned<T>> {
    values
        .into_iter()
        .zip(item..)
        .map(|(value, item)| Positioned { value, position: ItemPosition { item, part: None } })
        .collect()
}

pub(crate) fn user_text(text: &str) -> UserContent {
    UserContent::Text(text.into())
}

pub(crate) fn media(kind: MediaKind, url: &str) -> UserContent {
    UserContent::Media(Media { kind, location: MediaLocation::from_url(url.into()), label: None })
}

pub(crate) fn image() -> UserContent {
    media(MediaKind::Image, "data:image/png;base64,iVBO")
}

pub(crate) fn text(text: &str) -> Block {
    Block::Text { text: text.into(), signature: None }
}

pub(crate) fn reasoning_block(text: &str, signature: ReasoningSignature) -> Block {
    Block::Reasoning { text: text.into(), signature }
}

pub(crate) fn call(id: &str, signature: Option<ReasoningSignature>) -> Block {
    Block::Call(FunctionCall { id: id.into(), name: "shell".into(), arguments: r#"{"cmd":"ls"}"#.into(), signature })
}

pub(crate) fn function(name: &str, schema: Value) -> Function {
    let schema = Schema::read(document(&schema.to_string()).root()).unwrap();
    Function { name: name.into(), description: "Does it.".into(), schema, is_strict: false }
}

pub(crate) fn schema_format(schema: Value) -> Option<OutputFormat> {
    Some(OutputFormat::Schema { name: None, schema: crate::json::Raw::of(&schema), strict: Some(true) })
}

impl Conversation {
    /// A conversation with one tool and one user message.
    pub(crate) fn opening() -> Self {
        let shell = function("shell", json!({"type": "object", "properties": {"cmd": {"type": "string"}}}));
        Self { functions: vec![shell], ..Self::default() }.user([user_text("Go.")])
    }

    /// Adds a user message. The positions of entry N count up from item 100 N, and those of its results from 100 N +
    /// 50.
    pub(crate) fn user(mut self, parts: impl IntoIterator<Item = UserContent>) -> Self {
        self.entries.push(ConversationEntry::User(positioned(parts, 100 * self.entries.len())));
        self
    }

    /// Adds a response of the model, and answers each of its calls with `content`.
    pub(crate) fn answered(
        mut self,
        blocks: impl IntoIterator<Item = Block>,
        content: &[UserContent],
        is_error: bool,
    ) -> Self {
        let item = 100 * self.entries.len();
        let blocks = positioned(blocks, item);
        let result = |call: &FunctionCall| ToolResult {
            id: call.id.clone(),
            name: call.name.clone(),
            content: content.into(),
            is_error,
        };
        let results = positioned(crate::protocols::encoding::calls(&blocks).map(result), item + 50);
        self.entries.push(ConversationEntry::Model { blocks, results });
        self
    }

    pub(crate) fn model(self, blocks: impl IntoIterator<Item = Block>) -> Self {
        self.answered(blocks, &[user_text("done")], false)
    }

    pub(crate) fn effort(mut self, effort: &str) -> Self {
        self.options.effort = Some(effort.into());
        self
    }

    pub(crate) fn body(&self, protocol: UpstreamProtocol, profile: &Profile) -> Value {
        serde_json::from_slice(&protocol.encode(self, profile).body.into_bytes()).unwrap()
    }
}

/// Builds an SSE body. A string is used as the payload without quotes, and any other value as JSON.
pub(crate) fn stream(payloads: &[Value]) -> Vec<u8> {
    let line = |payload: &Value| format!("data: {}\n\n", payload.as_str().map_or(payload.to_string(), str::to_owned));
    payloads.iter().map(line).collect::<String>().into()
}

/// Frames and decodes a body. `clean` is false if the connection breaks after the last chunk.
pub(crate) fn decode<'a>(
    protocol: UpstreamProtocol,
    profile: &Profile,
    chunks: impl IntoIterator<Item = &'a [u8]>,
    clean: bool,
) -> Vec<Event> {
    let mut framer = sse::SseFramer::new(usize::MAX);
    let mut decoder = protocol.decoder(profile);
    let mut events = Vec::new();
    for mut chunk in chunks.into_iter().map(Bytes::copy_from_slice) {
        while let Some(payload) = framer.next(&mut chunk).unwrap() {
            decoder.decode(payload, &mut events);
        }
    }
    if clean {
        for payload in framer.finish() {
            decoder.decode(payload, &mut events);
        }
    }
    decoder.end(clean, &mut events);
    events
}

/// Decodes a stream that ends cleanly, and returns its [`transcript`].
pub(crate) fn decoded_transcript(protocol: UpstreamProtocol, profile: &Profile, payloads: &[Value]) -> String {
    transcript(&decode(protocol, profile, [&stream(payloads)[..]], true))
}

/// Describes the events, with ` | ` between them. Adjacent deltas are joined, and only the last usage is shown.
pub(crate) fn transcript(events: &[Event]) -> String {
    let describe = |signature: &ReasoningSignature| {
        [Some(format!("{:?}", signature.form)), signature.value.clone(), signature.id.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut lines: Vec<(&str, String)> = Vec::new();
    for event in events {
        let (kind, detail) = match event {
            Event::Reasoning(text) | Event::Text(text) if text.is_empty() => panic!("an empty delta"),
            Event::Reasoning(text) => ("reasoning", text.to_string()),
            Event::Text(text) => ("text", text.to_string()),
            Event::ReasoningEnd(signature) => ("reasoning-end", describe(signature)),
            Event::Signature(signature) => ("signed", describe(signature)),
            Event::Call(call) => {
                let signature =
                    call.signature.as_ref().map(|signature| format!(" {}", describe(signature))).unwrap_or_default();
                ("call", format!("{}({}){signature}", call.name, call.arguments))
            }
            Event::Usage(Usage { input, cached, cache_write, output, reasoning, cost, .. }) => {
                lines.retain(|(kind, _)| *kind != "usage");
                let cost = cost.map(|cost| format!(" ${cost}")).unwrap_or_default();
                ("usage", format!("{input}/{cached}/{cache_write} {output}/{reasoning}{cost}"))
            }
            Event::Finish(stop) => ("finish", format!("{stop:?}")),
            Event::Failure(failure) => ("failure", format!("{:?}", failure.kind)),
            Event::Progress | Event::Source(_) | Event::Relayed(_) => continue,
        };
        match lines.last_mut() {
            Some((last, so_far)) if *last == kind && matches!(kind, "text" | "reasoning") => so_far.push_str(&detail),
            _ => lines.push((kind, detail)),
        }
    }
    lines.iter().map(|(kind, detail)| format!("{kind} {detail}")).collect::<Vec<_>>().join(" | ")
}
