//! Splices a client's Responses request for OpenAI, keeping every byte that does not have to change.

use super::plaintext;
use crate::EncodedRequest;
use crate::json::{Json, Raw, Text, Writer};
use crate::model::conversation::Positions;
use crate::model::request::{Item, ItemKind, ItemPosition, ItemSource, ToolKind};
use crate::profile::Dialect;
use crate::protocols::responses::item::{PASSTHROUGH, write_item};
use crate::protocols::splicing::{Splice, SpliceTransport};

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

/// A top-level field that must have a certain value in the upstream's copy. `None` means that it must be absent.
type RequiredField = (&'static str, Option<Raw>);

impl Splice<'_> {
    /// Writes the upstream's copy of the request. The body is the client's own buffer if nothing in it has to change.
    pub(crate) fn for_openai(&self) -> EncodedRequest {
        let request = self.request;
        let profile = self.profile;
        let mut changes = self.required_fields();
        // A field is already right only if it occurs once with the required value, or is absent as required.
        changes.retain(|(key, value)| !request.fields_named(key).eq(value));
        let is_changed = |key: &str| changes.iter().any(|(changed, _)| *changed == key);
        let is_overridden =
            !profile.extra_body.is_empty() || profile.drop_params.iter().any(|key| request.field(key).is_some());
        let input = self.input_as_written();
        let body = if changes.is_empty() && input.is_some() && !is_overridden {
            request.body.clone().into()
        } else {
            profile.body(|body| {
                for (key, value) in &changes {
                    body.optional(key, value);
                }
                for (key, value) in &request.fields {
                    let key = key.decode();
                    if key != "input" && !is_changed(&key) {
                        body.field(&key, value);
                    }
                }
                body.field_with("input", |writer| match input {
                    Some(written) => writer.value(written),
                    None => self.write_input(writer),
                });
            })
        };
        let has_agent_message = || self.items.iter().any(|item| matches!(item.kind, ItemKind::AgentMessage(_)));
        let beta =
            (!self.is_chatgpt() && has_agent_message()).then(|| ("openai-beta", "responses_multi_agent=v1".into()));
        EncodedRequest {
            path: if request.compact_route { "/responses/compact" } else { "/responses" }.to_owned(),
            headers: beta.into_iter().collect(),
            body,
            positions: positions(self.items),
            losses: NOT_FOR_CHATGPT
                .iter()
                .filter(|key| is_changed(key))
                .map(|_| "unsupported parameter left out")
                .collect(),
        }
    }

    fn is_chatgpt(&self) -> bool {
        self.profile.dialect == Dialect::ChatGpt
    }

    /// Returns the fields whose value depends on the target or the transport.
    fn required_fields(&self) -> Vec<RequiredField> {
        let is_turn = !self.request.compact_route;
        let mut fields = vec![("model", Some(Raw::of(&self.profile.model))), ("reasoning", self.reasoning_field())];
        fields.extend(match self.transport {
            SpliceTransport::Http => {
                let stream = is_turn.then(|| Raw::of(&true));
                vec![("type", None), ("generate", None), ("previous_response_id", None), ("stream", stream)]
            }
            SpliceTransport::Socket { previous_response_id: id } => vec![
                ("type", Some(Raw::of("response.create"))),
                ("generate", self.request.field("generate").cloned()),
                ("previous_response_id", id.as_ref().map(Raw::of)),
            ],
        });
        if self.is_chatgpt() {
            fields.push(("store", is_turn.then(|| Raw::of(&false))));
            fields.extend(NOT_FOR_CHATGPT.map(|key| (key, None)));
        }
        if self.rewrites_tools()
            && let Some(tools) = self.request.field("tools")
        {
            fields.push(("tools", Some(Raw::written(|writer| self.write_tools(tools.reopen().root(), writer)))));
        }
        fields
    }

    /// Returns the client's `reasoning` field, with the effort that the profile resolves.
    fn reasoning_field(&self) -> Option<Raw> {
        let written = self.request.field("reasoning");
        let asked = self.request.options.effort.as_deref();
        let effort = match self.profile.effort(asked) {
            // Only the ChatGPT backend has this effort.
            Some("ultra") if !self.is_chatgpt() => Some("max"),
            effort => effort,
        };
        if effort == asked {
            return written.cloned();
        }
        Some(Raw::written(|writer| {
            writer.object(|writer| {
                if let Some(written) = written {
                    writer.fields_except(written.reopen().root(), &["effort"]);
                }
                writer.optional("effort", &effort);
            });
        }))
    }

    /// Returns the client's `input` if it can be sent as it is, which requires that `items` is exactly its content.
    fn input_as_written(&self) -> Option<&Raw> {
        let in_body = self.request.continued..self.request.items.len();
        let is_same = self.items.iter().map(|item| item.position).eq(in_body)
            && self.items.iter().all(|item| item.is_intact() && !self.needs_rewrite(item))
            && self.request.fields_named("input").count() == 1;
        self.request.field("input").filter(|input| is_same && input.as_bytes().starts_with(b"["))
    }

    fn write_input(&self, writer: &mut Writer) {
        writer.array(|writer| {
            for item in self.items {
                let renamed = if self.plaintext_messages { plaintext::renamed_call(item) } else { None };
                let item = renamed.as_ref().unwrap_or(item);
                match &item.source {
                    ItemSource::Intact(raw) if self.needs_rewrite(item) => self.write_adapted_item(raw, writer),
                    ItemSource::Edited(_) => {
                        self.write_adapted_item(&Raw::written(|writer| write_item(item, writer)), writer)
                    }
                    ItemSource::Intact(_) | ItemSource::Made => write_item(item, writer),
                }
            }
        });
    }

    fn rewrites_tools(&self) -> bool {
        self.plaintext_messages || self.profile.dialect == Dialect::Azure
    }

    /// Whether this target needs a change to `item`, even if the item is intact.
    fn needs_rewrite(&self, item: &Item) -> bool {
        match &item.kind {
            _ if item.has_passthrough && !self.is_chatgpt() => true,
            ItemKind::Tools(_) => self.rewrites_tools(),
            ItemKind::Output(output) => output.kind == ToolKind::Search && self.rewrites_tools(),
            _ => self.plaintext_messages && plaintext::renamed_call(item).is_some(),
        }
    }

    /// Writes an item with its tools adapted, and without the field that only the ChatGPT backend accepts.
    fn write_adapted_item(&self, item: &Raw, writer: &mut Writer) {
        let item = item.reopen();
        let tools = item.root().get("tools");
        writer.object(|writer| {
            writer.fields_except(item.root(), if self.is_chatgpt() { &["tools"] } else { &["tools", PASSTHROUGH] });
            if tools.exists() {
                self.write_tools(tools, writer.key("tools"));
            }
        });
    }

    /// Writes a list of tools, adapted to the target. Azure refuses an empty description, and has its own `image_gen`
    /// namespace, so the client's is left out.
    fn write_tools(&self, list: Json<'_>, writer: &mut Writer) {
        let is_azure = self.profile.dialect == Dialect::Azure;
        writer.array(|writer| {
            for tool in list.elements() {
                let is_namespace = tool.get("type").is("namespace");
                let name = tool.get("name");
                if is_namespace && self.plaintext_messages && name.is(plaintext::RESERVED) {
                    plaintext::write_namespace(tool, writer);
                } else if is_azure && tool.get("description").is("") {
                    writer.object(|writer| {
                        writer.fields_except(tool, &["description"]);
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
            [] => positions.push(item.item_position()),
            parts => {
                for part in parts {
                    positions.push(ItemPosition { part: Some(part.position), ..item.item_position() });
                }
            }
        }
    }
    positions
}

/// Returns a fingerprint of how `items` differs from the first `covered` items of the client's history.
///
/// A response on the upstream can be continued only while the history that it holds would still be written the same
/// way. The caller checks that by comparing fingerprints.
pub fn edit_fingerprint(items: &[Item], covered: usize) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    let mut expected = 0;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Profile;
    use crate::protocols::responses::read_request;
    use crate::testing::document;

    fn spliced(body: &str, transport: &SpliceTransport) -> String {
        let request = &read_request(document(body).root()).unwrap();
        let profile = &Profile { model: "m".into(), dialect: Dialect::ChatGpt, ..Profile::default() };
        let items = &request.items;
        let encoded = Splice { request, items, profile, transport, max_output_tokens: None, plaintext_messages: false }
            .for_openai();
        String::from_utf8(encoded.body.into_bytes().into()).unwrap()
    }

    #[test]
    fn a_request_that_needs_no_change_goes_byte_for_byte() {
        let rest = r#""input": [ {"role":"user", "content":"\ud83d\/"} ], "new":1.0, "model":"m", "store":false }"#;
        let over_http = format!(r#"{{ "stream":true, {rest}"#);
        assert_eq!(spliced(&over_http, &SpliceTransport::Http), over_http);
        let on_socket = format!(r#"{{ "type":"response.create", {rest}"#);
        assert_eq!(spliced(&on_socket, &SpliceTransport::Socket { previous_response_id: None }), on_socket);
    }

    #[test]
    fn a_duplicate_model_or_input_field_is_not_forwarded() {
        let body = r#"{"model":"m","model":"other","input":[],"input":[{"role":"user"}],"store":false,"stream":true}"#;
        assert_eq!(spliced(body, &SpliceTransport::Http), r#"{"model":"m","store":false,"stream":true,"input":[]}"#);
    }

    #[test]
    fn a_warm_up_cannot_ask_for_output_too() {
        let body = r#"{"model":"m","generate":false,"generate":true,"input":[]}"#;
        let sent = spliced(body, &SpliceTransport::Socket { previous_response_id: None });
        assert_eq!(sent, r#"{"type":"response.create","generate":false,"store":false,"model":"m","input":[]}"#);
    }
}
