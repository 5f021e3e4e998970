//! Dialogues to encode, and streams decoded into words that a test can compare.

use bytes::Bytes;
use serde_json::{Value, json};

use super::document;
use crate::framer::Framer;
use crate::model::conversation::{
    Block, Conversation, ConversationEntry, Function, FunctionCall, Positioned, ToolResult, UserContent,
};
use crate::model::event::{Event, Usage};
use crate::model::request::{Format, ItemPosition, Location, Media, MediaKind};
use crate::model::signature::ReasoningSignature;
use crate::profile::Profile;
use crate::schema::Schema;
use crate::{UpstreamProtocol, sse};

/// `quirks` are separated by spaces.
pub(crate) fn profile(model: &str, quirks: &str) -> Profile {
    let mut profile = Profile { model: model.into(), ..Profile::default() };
    quirks.split_whitespace().for_each(|quirk| profile.quirks.add(quirk).unwrap());
    profile
}

fn placed<T>(values: impl IntoIterator<Item = T>, item: usize) -> Vec<Positioned<T>> {
    values
        .into_iter()
        .zip(item..)
        .map(|(value, item)| Positioned { value, position: ItemPosition { item, part: None } })
        .collect()
}

pub(crate) fn words(text: &str) -> UserContent {
    UserContent::Text(text.into())
}

pub(crate) fn media(kind: MediaKind, url: &str) -> UserContent {
    UserContent::Media(Media { kind, location: Location::from_url(url.into()), label: None })
}

pub(crate) fn image() -> UserContent {
    media(MediaKind::Image, "data:image/png;base64,iVBO")
}

pub(crate) fn text(text: &str) -> Block {
    Block::Text { text: text.into(), signature: None }
}

pub(crate) fn thought(text: &str, seal: ReasoningSignature) -> Block {
    Block::Reasoning { text: text.into(), seal }
}

pub(crate) fn call(id: &str, signature: Option<ReasoningSignature>) -> Block {
    Block::Call(FunctionCall { id: id.into(), name: "shell".into(), arguments: r#"{"cmd":"ls"}"#.into(), signature })
}

pub(crate) fn function(name: &str, schema: Value) -> Function {
    let schema = Schema::read(document(&schema.to_string()).root()).unwrap();
    Function { name: name.into(), description: "Does it.".into(), schema }
}

pub(crate) fn schema_format(schema: Value) -> Option<Format> {
    Some(Format::Schema { name: None, schema: crate::json::Raw::of(&schema), strict: Some(true) })
}

impl Conversation {
    /// One tool, and one message of the user.
    pub(crate) fn opening() -> Self {
        let shell = function("shell", json!({"type": "object", "properties": {"cmd": {"type": "string"}}}));
        Self { functions: vec![shell], ..Self::default() }.user([words("Go.")])
    }

    /// The spots of entry N count up from item 100 N, and those of its results from 100 N + 50.
    pub(crate) fn user(mut self, parts: impl IntoIterator<Item = UserContent>) -> Self {
        self.entries.push(ConversationEntry::User(placed(parts, 100 * self.entries.len())));
        self
    }

    /// Answers each call with `content`.
    pub(crate) fn answered(
        mut self,
        blocks: impl IntoIterator<Item = Block>,
        content: &[UserContent],
        is_error: bool,
    ) -> Self {
        let item = 100 * self.entries.len();
        let blocks = placed(blocks, item);
        let result = |call: &FunctionCall| ToolResult {
            id: call.id.clone(),
            name: call.name.clone(),
            content: content.into(),
            is_error,
        };
        let results = placed(crate::protocols::encoding::calls(&blocks).map(result), item + 50);
        self.entries.push(ConversationEntry::Model { blocks, results });
        self
    }

    pub(crate) fn model(self, blocks: impl IntoIterator<Item = Block>) -> Self {
        self.answered(blocks, &[words("done")], false)
    }

    pub(crate) fn effort(mut self, effort: &str) -> Self {
        self.options.effort = Some(effort.into());
        self
    }

    pub(crate) fn body(&self, protocol: UpstreamProtocol, profile: &Profile) -> Value {
        serde_json::from_slice(&protocol.encode(self, profile).body.into_bytes()).unwrap()
    }
}

/// A string is a payload as it stands.
pub(crate) fn stream(payloads: &[Value]) -> Vec<u8> {
    let line = |payload: &Value| format!("data: {}\n\n", payload.as_str().map_or(payload.to_string(), str::to_owned));
    payloads.iter().map(line).collect::<String>().into()
}

pub(crate) fn decode<'a>(
    protocol: UpstreamProtocol,
    profile: &Profile,
    chunks: impl IntoIterator<Item = &'a [u8]>,
    clean: bool,
) -> Vec<Event> {
    let (mut reader, mut decoder, mut events) = (sse::Reader::new(usize::MAX), protocol.decoder(profile), Vec::new());
    for mut chunk in chunks.into_iter().map(Bytes::copy_from_slice) {
        while let Some(payload) = reader.next(&mut chunk).unwrap() {
            decoder.decode(payload, &mut events);
        }
    }
    if clean {
        for payload in reader.finish() {
            decoder.decode(payload, &mut events);
        }
    }
    decoder.end(clean, &mut events);
    events
}

/// What a stream that ends cleanly means.
pub(crate) fn meaning(protocol: UpstreamProtocol, profile: &Profile, payloads: &[Value]) -> String {
    transcript(&decode(protocol, profile, [&stream(payloads)[..]], true))
}

/// The events, with ` | ` between them and neighbouring deltas joined. Only the last usage is shown.
pub(crate) fn transcript(events: &[Event]) -> String {
    let sealed = |seal: &ReasoningSignature| {
        [Some(format!("{:?}", seal.form)), seal.value.clone(), seal.id.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut lines: Vec<(&str, String)> = Vec::new();
    for event in events {
        let (kind, said) = match event {
            Event::Reasoning(text) | Event::Text(text) if text.is_empty() => panic!("an empty delta"),
            Event::Reasoning(text) => ("thought", text.to_string()),
            Event::Text(text) => ("text", text.to_string()),
            Event::ReasoningEnd(seal) => ("sealed", sealed(seal)),
            Event::Signature(seal) => ("signed", sealed(seal)),
            Event::Call(call) => {
                let seal = call.signature.as_ref().map(|seal| format!(" {}", sealed(seal))).unwrap_or_default();
                ("call", format!("{}({}){seal}", call.name, call.arguments))
            }
            Event::Usage(Usage { input, cached, cache_write, output, reasoning, cost }) => {
                lines.retain(|(kind, _)| *kind != "usage");
                let cost = cost.map(|cost| format!(" ${cost}")).unwrap_or_default();
                ("usage", format!("{input}/{cached}/{cache_write} {output}/{reasoning}{cost}"))
            }
            Event::Finish(stop) => ("finish", format!("{stop:?}")),
            Event::Failure(failure) => ("failure", format!("{:?}", failure.kind)),
            Event::Progress | Event::Relayed(_) => continue,
        };
        match lines.last_mut() {
            Some((last, so_far)) if *last == kind && matches!(kind, "text" | "thought") => so_far.push_str(&said),
            _ => lines.push((kind, said)),
        }
    }
    lines.iter().map(|(kind, said)| format!("{kind} {said}")).collect::<Vec<_>>().join(" | ")
}
