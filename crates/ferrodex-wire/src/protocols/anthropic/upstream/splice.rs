//! Splices a client's Messages request for a Claude model, keeping every byte that does not have to change.
//!
//! A client that uses Anthropic's own name for the model is assumed to know what that model accepts. A client that uses
//! another name cannot know, so its system messages and its thinking setting are adapted to the model.

use super::blocks::write_blocks;
use super::encode::thinking_field;
use super::envelope::RequestEnvelope;
use super::model::{ModelCapabilities, Thinking};
use crate::families::Feature;
use crate::json::{Raw, Writer};
use crate::model::conversation::Positions;
use crate::model::request::{Content, Envelope, Item, ItemKind, ItemPosition, Part, Request, Role};
use crate::profile::{BodyWriter, Profile};
use crate::protocols::anthropic::HEADERS;
use crate::protocols::splicing::Splice;
use crate::{EncodedRequest, id};

/// The longest call id that is passed on. Anthropic documents no limit, and this is far above any id that clients make.
const MAX_ID: usize = 256;

pub(crate) fn is_claude(profile: &Profile) -> bool {
    ModelCapabilities::new(profile).is_claude()
}

/// Fixes what other models leave in a history and Anthropic refuses: blank text, invalid call ids and, for some models,
/// system messages. A valid item is not changed.
pub(crate) fn conform(request: &Request, items: &mut Vec<Item>, profile: &Profile) {
    let takes_system = request.model == profile.model || ModelCapabilities::new(profile).has(Feature::SystemMessages);
    let is_blank = |part: &Part| matches!(&part.content, Content::Text(text) if text.is_blank());
    for item in &mut *items {
        let is_refused = match &item.kind {
            ItemKind::Message { role, parts } => (*role == Role::System && !takes_system) || parts.iter().any(is_blank),
            ItemKind::Call(call) => !id::is_plain(&call.call_id, MAX_ID),
            ItemKind::Output(output) => !id::is_plain(&output.call_id, MAX_ID),
            _ => false,
        };
        if !is_refused {
            continue;
        }
        match item.edit() {
            ItemKind::Message { role, parts } => {
                if *role == Role::System && !takes_system {
                    *role = Role::User;
                }
                parts.retain(|part| !is_blank(part));
            }
            ItemKind::Call(call) => call.call_id = id::fit(&call.call_id, MAX_ID),
            ItemKind::Output(output) => output.call_id = id::fit(&output.call_id, MAX_ID),
            _ => {}
        }
    }
    // Drop the messages that editing left with no parts.
    items.retain(|item| item.is_intact() || !matches!(&item.kind, ItemKind::Message { parts, .. } if parts.is_empty()));
}

/// Writes the upstream's copy of the request.
pub(crate) fn splice(splice: &Splice<'_>) -> EncodedRequest {
    let Splice { request, items, profile, max_output_tokens, .. } = *splice;
    let model = ModelCapabilities::new(profile);
    let max_tokens = model.max_tokens(max_output_tokens);
    let thinking = replacement_thinking(request, profile, max_tokens);
    let mut positions = Positions::default();
    let [version, betas] = HEADERS.map(|name| request.metadata(name).map(ToString::to_string));
    let binds_thinking = thinking.is_some() && model.takes_binding_controls();
    let envelope = RequestEnvelope::new(profile, version, betas.as_deref(), binds_thinking);
    let body = profile.body(|body| {
        envelope.write_start(body);
        body.field("max_tokens", &max_tokens);
        for (key, value) in &request.fields {
            match (&*key.decode(), thinking) {
                ("model" | "max_tokens" | "stream", _) | ("thinking" | "output_config", Some(_)) => {}
                // This field edits thinking blocks, which Anthropic refuses when thinking is off.
                ("context_management", Some(Thinking::Unset | Thinking::Off(_))) => {}
                (key, _) if envelope.refuses(key) => {}
                ("messages", _) => {
                    body.field_with("messages", |writer| write_messages(request, items, writer, &mut positions))
                }
                (key, _) => body.field(key, value),
            }
        }
        if let Some(thinking) = thinking {
            write_thinking(thinking, request, &model, body);
        }
        envelope.write_stream(body);
    });
    let losses = thinking.map(|_| "thinking fitted to the model").into_iter().collect();
    envelope.address(EncodedRequest { body, positions, losses, ..EncodedRequest::default() })
}

/// Returns a replacement for the client's `thinking` field, if the model, the config or the output limit rules it out.
fn replacement_thinking(request: &Request, profile: &Profile, max_tokens: u64) -> Option<Thinking> {
    let model = ModelCapabilities::new(profile);
    let asked = request.options.effort.as_deref();
    let written = request.field("thinking")?.reopen();
    let kind = written.root().get("type").str()?;
    let is_refused = request.model != profile.model && !model.accepts_thinking_type(&kind);
    let is_overruled = asked.is_some() && profile.wanted_effort(asked) != asked;
    let is_over_limit = request.field("max_tokens") != Some(&Raw::of(&max_tokens))
        && written.root().get("budget_tokens").u64() >= Some(max_tokens);
    (is_refused || is_overruled || is_over_limit).then(|| model.thinking(asked.or(Some("high")), max_tokens))
}

/// Writes the replacement `thinking` field, and the client's `output_config` with the matching effort.
fn write_thinking(thinking: Thinking, request: &Request, model: &ModelCapabilities<'_>, body: &mut BodyWriter<'_>) {
    body.optional("thinking", &thinking_field(thinking, model));
    let config = Raw::written(|writer| {
        writer.object(|writer| {
            if let Some(written) = request.field("output_config") {
                writer.fields_except(written.reopen().root(), &["effort"]);
            }
            if let Thinking::Adaptive(effort) = thinking {
                writer.optional("effort", &effort);
            }
        });
    });
    if config.as_bytes() != "{}" {
        body.field("output_config", &config);
    }
}

/// One message of the request that is being written.
struct SplicedMessage<'a> {
    role: Role,
    items: Vec<&'a Item>,
    /// The client's message from which the first item came.
    envelope: &'a Envelope,
}

impl SplicedMessage<'_> {
    /// Whether it has exactly the items of the client's message, unedited, so that the client's bytes can be sent.
    fn is_as_written(&self) -> bool {
        self.items.iter().all(|item| item.is_intact())
            && self.items.iter().map(|item| item.position).eq(self.envelope.items.clone())
    }
}

/// Groups the items into messages again. If an item of the model was replaced by one with another role, such as a note,
/// the replacement goes after the model's message.
fn regroup<'a>(envelopes: &'a [Envelope], mut items: &'a [Item]) -> Vec<SplicedMessage<'a>> {
    let role_of = |item: &Item| match item.kind {
        ItemKind::Message { role, .. } => role,
        ItemKind::Output(_) => Role::User,
        _ => Role::Assistant,
    };
    let mut messages: Vec<SplicedMessage<'a>> = Vec::with_capacity(envelopes.len());
    for envelope in envelopes {
        let count = items.partition_point(|item| item.position < envelope.items.end);
        let envelope_items = &items[..count];
        items = &items[count..];
        let roles = [Role::Assistant, Role::System, Role::User];
        let rounds = envelope_items.chunk_by(|item, next| !is_search_result(item) || is_search_result(next));
        for (round, role) in rounds.flat_map(|round| roles.map(|role| (round, role))) {
            let mut next =
                SplicedMessage { role, items: round.iter().filter(|item| role_of(item) == role).collect(), envelope };
            if !next.is_as_written() {
                // Anthropic refuses a message that ends in a thinking block.
                while next.items.last().is_some_and(|item| matches!(item.kind, ItemKind::Reasoning(_))) {
                    next.items.pop();
                }
            }
            if next.items.iter().any(|item| !item.is_intact()) {
                next.items.sort_by_key(|item| !matches!(item.kind, ItemKind::Output(_)));
            }
            if next.items.is_empty() {
                continue;
            }
            // Adjacent messages with the same role are merged, unless the client wrote both that way.
            match messages.last_mut().filter(|last| last.role == role && role != Role::System) {
                Some(last) if !(last.is_as_written() && next.is_as_written()) => {
                    last.items.append(&mut next.items);
                    // Anthropic requires tool results to come first in their message.
                    last.items.sort_by_key(|item| !matches!(item.kind, ItemKind::Output(_)));
                }
                _ => messages.push(next),
            }
        }
    }
    messages
}

/// The client has a search that ferrodex ran inside the model's message. As a tool's result, it ends that message.
fn is_search_result(item: &Item) -> bool {
    matches!(&item.kind, ItemKind::Output(output) if output.call_id.escaped().starts_with(b"srvtoolu_"))
}

fn write_messages(request: &Request, items: &[Item], writer: &mut Writer, positions: &mut Positions) {
    writer.array(|writer| {
        for message in regroup(&request.envelopes, items) {
            positions.next_entry();
            for item in &message.items {
                match &item.kind {
                    ItemKind::Message { parts, .. } => {
                        for part in parts {
                            positions.push(ItemPosition { part: Some(part.position), ..item.item_position() });
                        }
                    }
                    _ => positions.push(item.item_position()),
                }
            }
            if message.is_as_written() {
                writer.value(&message.envelope.source);
                continue;
            }
            writer.object(|writer| {
                if message.role == message.envelope.role {
                    writer.fields_except(message.envelope.source.reopen().root(), &["content"]);
                } else {
                    writer.field("role", if message.role == Role::Assistant { "assistant" } else { "user" });
                }
                writer.key("content").array(|writer| {
                    for item in &message.items {
                        write_blocks(item, writer);
                    }
                });
            });
        }
    });
}
