//! Writes a client's request for OpenAI, keeping every byte that need not change.

use memchr::memmem;

use super::item::write_item;
use super::plaintext;
use crate::Encoded;
use crate::dialogue::Positions;
use crate::json::{Json, Raw, Text, Writer};
use crate::profile::{Body, Dialect, Profile};
use crate::request::{Item, ItemKind, Request, Source, Spot, ToolKind};

/// Parameters that the ChatGPT backend refuses.
const NOT_FOR_CHATGPT: [&str; 9] = [
    "max_output_tokens",
    "metadata",
    "temperature",
    "top_p",
    "stop",
    "user",
    "truncation",
    "prompt_cache_options",
    "prompt_cache_retention",
];

/// A member of Codex's items that only the ChatGPT backend knows.
const PASSTHROUGH: &str = "internal_chat_message_metadata_passthrough";

/// How a request travels to the upstream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Carrier {
    Http,
    /// A `response.create` message, which may continue the socket's last response.
    Socket {
        previous_response_id: Option<String>,
    },
}

pub struct Splice<'a> {
    pub request: &'a Request,
    /// What goes as `input`.
    pub items: &'a [Item],
    pub profile: &'a Profile,
    pub carrier: &'a Carrier,
    /// Has the model write its messages to other agents as text.
    pub plaintext_messages: bool,
}

impl Splice<'_> {
    pub fn encode(&self) -> Encoded {
        let mut losses = Vec::new();
        let body = self.profile.body(|body| {
            if let Carrier::Socket { previous_response_id } = self.carrier {
                body.field("type", "response.create");
                body.optional("previous_response_id", previous_response_id);
            }
            body.field("model", &self.profile.model);
            for (key, value) in &self.request.members {
                self.member(&key.decode(), value, body, &mut losses);
            }
            body.member("input", |writer| self.input(writer));
            self.reasoning(body);
            if !self.request.compact_route && *self.carrier == Carrier::Http {
                body.field("stream", &true);
            }
            if !self.request.compact_route && self.is_chatgpt() {
                body.field("store", &false);
            }
        });
        let has_agent_message = || self.items.iter().any(|item| matches!(item.kind, ItemKind::AgentMessage(_)));
        let beta =
            (!self.is_chatgpt() && has_agent_message()).then(|| ("openai-beta", "responses_multi_agent=v1".into()));
        Encoded {
            path: if self.request.compact_route { "/responses/compact" } else { "/responses" }.to_owned(),
            headers: beta.into_iter().collect(),
            body,
            positions: positions(self.items),
            losses,
        }
    }

    fn is_chatgpt(&self) -> bool {
        self.profile.dialect == Dialect::ChatGpt
    }

    fn member(&self, key: &str, value: &Raw, body: &mut Body<'_>, losses: &mut Vec<&'static str>) {
        match key {
            "type" | "previous_response_id" | "model" | "input" | "reasoning" => {}
            "stream" | "generate" if *self.carrier == Carrier::Http => {}
            "store" if self.is_chatgpt() => {}
            _ if self.is_chatgpt() && NOT_FOR_CHATGPT.contains(&key) => losses.push("unsupported parameter left out"),
            "tools" if self.rewrites_tools() => body.member(key, |writer| self.tools(value.reopen().root(), writer)),
            _ => body.field(key, value),
        }
    }

    fn reasoning(&self, body: &mut Body<'_>) {
        let (written, asked) = (self.request.member("reasoning"), self.request.options.effort.as_deref());
        let effort = self.profile.effort(asked).map(|it| if it == "ultra" && !self.is_chatgpt() { "max" } else { it });
        if effort == asked {
            return body.optional("reasoning", &written);
        }
        body.member("reasoning", |writer| {
            writer.object(|writer| {
                written.iter().for_each(|raw| writer.members_except(raw.reopen().root(), &["effort"]));
                writer.optional("effort", &effort);
            });
        });
    }

    fn input(&self, writer: &mut Writer) {
        let passthrough = (!self.is_chatgpt()).then(|| memmem::Finder::new(PASSTHROUGH));
        let has_passthrough = |raw: &Raw| passthrough.as_ref().is_some_and(|it| it.find(raw.as_bytes()).is_some());
        let own = self.request.continued..self.request.items.len();
        let is_as_written = self.items.iter().map(|item| item.position).eq(own)
            && self.items.iter().all(|item| item.is_intact() && !self.rewrites(item));
        let written = self.request.member("input").filter(|written| written.as_bytes().starts_with(b"["));
        if let Some(written) = written.filter(|written| is_as_written && !has_passthrough(written)) {
            return writer.value(written);
        }
        writer.array(|writer| {
            for item in self.items {
                let renamed = self.plaintext_messages.then(|| plaintext::renamed_call(item)).flatten();
                let item = renamed.as_ref().unwrap_or(item);
                match &item.source {
                    Source::Intact(raw) if self.rewrites(item) || has_passthrough(raw) => self.rewrite(raw, writer),
                    Source::Edited(_) => self.rewrite(&Raw::written(|writer| write_item(item, writer)), writer),
                    _ => write_item(item, writer),
                }
            }
        });
    }

    fn rewrites_tools(&self) -> bool {
        self.plaintext_messages || self.profile.dialect == Dialect::Azure
    }

    fn rewrites(&self, item: &Item) -> bool {
        match &item.kind {
            ItemKind::Tools(_) => self.rewrites_tools(),
            ItemKind::Output(output) => output.kind == ToolKind::Search && self.rewrites_tools(),
            _ => self.plaintext_messages && plaintext::renamed_call(item).is_some(),
        }
    }

    fn rewrite(&self, item: &Raw, writer: &mut Writer) {
        let item = item.reopen();
        let tools = item.root().get("tools");
        writer.object(|writer| {
            writer.members_except(item.root(), if self.is_chatgpt() { &["tools"] } else { &["tools", PASSTHROUGH] });
            if tools.exists() {
                self.tools(tools, writer.key("tools"));
            }
        });
    }

    /// Azure has an `image_gen` namespace of its own, and refuses an empty description.
    fn tools(&self, list: Json<'_>, writer: &mut Writer) {
        let is_azure = self.profile.dialect == Dialect::Azure;
        writer.array(|writer| {
            for tool in list.elements() {
                let (is_namespace, name) = (tool.get("type").is("namespace"), tool.get("name"));
                if is_namespace && self.plaintext_messages && name.is(plaintext::RESERVED) {
                    plaintext::write_namespace(tool, writer);
                } else if is_azure && tool.get("description").is("") {
                    writer.object(|writer| {
                        writer.members_except(tool, &["description"]);
                        writer.field("description", &name.text().unwrap_or_else(|| Text::from("Tools.")));
                    });
                } else if !(is_azure && is_namespace && name.is("image_gen")) {
                    writer.value(&tool);
                }
            }
        });
    }
}

fn positions(items: &[Item]) -> Positions {
    let mut positions = Positions::default();
    for item in items {
        positions.next_entry();
        match item.kind.parts() {
            [] => positions.push(item.spot()),
            parts => parts.iter().for_each(|part| positions.push(Spot { part: Some(part.position), ..item.spot() })),
        }
    }
    positions
}

/// A fingerprint of how `items` differ from the first `covered` items of the client's history.
///
/// An upstream's response can be continued only while the history that it holds would still be written the same.
pub fn edits(items: &[Item], covered: usize) -> [u8; 32] {
    let (mut hasher, mut expected) = (blake3::Hasher::new(), 0);
    for item in items.iter().filter(|item| item.position < covered) {
        for dropped in expected..item.position {
            hasher.update(&dropped.to_le_bytes());
        }
        if !item.is_intact() {
            hasher.update(&item.position.to_le_bytes());
            hasher.update(Raw::written(|writer| write_item(item, writer)).as_bytes());
        }
        expected = item.position + 1;
    }
    for dropped in expected..covered {
        hasher.update(&dropped.to_le_bytes());
    }
    *hasher.finalize().as_bytes()
}
