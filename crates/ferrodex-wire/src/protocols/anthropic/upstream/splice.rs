//! Writes a client's request for a Claude model, keeping every byte that need not change.
//!
//! A client that names the model as Anthropic does is taken to know what that model accepts. One that reaches it under
//! another name has guessed, so its system messages and its thinking are fitted to the model.

use super::encode::{BINDING_CONTROLS, VERSION, thinking_member};
use super::model::{Model, Thinking};
use crate::json::{Raw, Writer};
use crate::model::conversation::Positions;
use crate::model::request::{Content, Envelope, Item, ItemKind, ItemPosition, Part, Request, Role};
use crate::profile::{Body, Profile};
use crate::protocols::anthropic::HEADERS;
use crate::protocols::anthropic::blocks::write_blocks;
use crate::protocols::splice::Splice;
use crate::{EncodedRequest, id};

/// Anthropic states no limit. This is far above any id that a client makes.
const MAX_ID: usize = 256;

pub(crate) fn is_claude(profile: &Profile) -> bool {
    Model::new(profile).is_claude()
}

/// Mends what other models leave in a history, and Anthropic refuses. A valid item is left as it is.
pub(crate) fn conform(request: &Request, items: &mut Vec<Item>, profile: &Profile) {
    let takes_system = request.model == profile.model || Model::new(profile).takes_system_messages();
    let is_blank = |part: &Part| matches!(&part.content, Content::Text(text) if text.is_blank());
    for item in &mut *items {
        let is_refused = match &item.kind {
            ItemKind::Message { role, parts } => (*role == Role::System && !takes_system) || parts.iter().any(is_blank),
            ItemKind::Call(call) => !id::is_plain(&call.call_id, MAX_ID),
            ItemKind::Output(output) => !id::is_plain(&output.call_id, MAX_ID),
            _ => false,
        };
        match is_refused.then(|| item.edit()) {
            Some(ItemKind::Message { role, parts }) => {
                *role = if *role == Role::System && !takes_system { Role::User } else { *role };
                parts.retain(|part| !is_blank(part));
            }
            Some(ItemKind::Call(call)) => call.call_id = id::fit(&call.call_id, MAX_ID),
            Some(ItemKind::Output(output)) => output.call_id = id::fit(&output.call_id, MAX_ID),
            _ => {}
        }
    }
    items.retain(|it| it.is_intact() || !matches!(&it.kind, ItemKind::Message { parts, .. } if parts.is_empty()));
}

pub(crate) fn splice(splice: &Splice<'_>) -> EncodedRequest {
    let Splice { request, items, profile, max_output_tokens, .. } = *splice;
    let model = Model::new(profile);
    let max_tokens = model.max_tokens(max_output_tokens);
    let thinking = other_thinking(request, profile, max_tokens);
    let mut positions = Positions::default();
    let body = profile.body(|body| {
        body.field("model", &profile.model);
        body.field("max_tokens", &max_tokens);
        for (key, value) in &request.fields {
            match (&*key.decode(), thinking) {
                ("model" | "max_tokens" | "stream", _) | ("thinking" | "output_config", Some(_)) => {}
                // Its edits of thinking are refused where there is none.
                ("context_management", Some(Thinking::Unset | Thinking::Off(_))) => {}
                ("messages", _) => body.member("messages", |it| write_messages(request, items, it, &mut positions)),
                (key, _) => body.field(key, value),
            }
        }
        thinking.into_iter().for_each(|thinking| write_thinking(thinking, request, &model, body));
        body.field("stream", &true);
    });
    let [version, beta] = HEADERS.map(|name| request.metadata(name).map(ToString::to_string));
    let binding = (thinking.is_some() && model.binds_thinking()).then(|| BINDING_CONTROLS.to_owned());
    let beta = beta.into_iter().chain(binding).reduce(|theirs, ours| format!("{theirs},{ours}"));
    let headers = HEADERS.into_iter().zip([version.or(Some(VERSION.into())), beta]);
    EncodedRequest {
        path: "/v1/messages".into(),
        headers: headers.filter_map(|(name, value)| Some((name, value?))).collect(),
        body,
        positions,
        losses: thinking.map(|_| "thinking fitted to the model").into_iter().collect(),
    }
}

/// What takes the place of the client's `thinking`, if the model or the config does not allow that.
fn other_thinking(request: &Request, profile: &Profile, max_tokens: u64) -> Option<Thinking> {
    let (model, asked) = (Model::new(profile), request.options.effort.as_deref());
    let written = request.field("thinking")?.reopen();
    let kind = written.root().get("type").str()?;
    let is_refused = request.model != profile.model && !model.takes(&kind);
    let is_overruled = asked.is_some() && profile.wanted_effort(asked) != asked;
    let is_over_limit = request.field("max_tokens") != Some(&Raw::of(&max_tokens))
        && written.root().get("budget_tokens").u64() >= Some(max_tokens);
    (is_refused || is_overruled || is_over_limit).then(|| model.thinking(asked.or(Some("high")), max_tokens))
}

fn write_thinking(thinking: Thinking, request: &Request, model: &Model<'_>, body: &mut Body<'_>) {
    body.optional("thinking", &thinking_member(thinking, model));
    let config = Raw::written(|writer| {
        writer.object(|writer| {
            let written = request.field("output_config");
            written.iter().for_each(|raw| writer.fields_except(raw.reopen().root(), &["effort"]));
            if let Thinking::Adaptive(effort) = thinking {
                writer.optional("effort", &effort);
            }
        });
    });
    body.optional("output_config", &Some(config).filter(|config| config.as_bytes() != "{}"));
}

/// One message of the request that is being written.
struct Message<'a> {
    role: Role,
    items: Vec<&'a Item>,
    /// The client's message that it starts with.
    envelope: &'a Envelope,
}

impl Message<'_> {
    fn is_as_written(&self) -> bool {
        self.items.iter().all(|item| item.is_intact())
            && self.items.iter().map(|item| item.position).eq(self.envelope.items.clone())
    }
}

/// Puts the items back in their messages. What stands in for an item of the model follows the model's message.
fn regroup<'a>(envelopes: &'a [Envelope], mut items: &'a [Item]) -> Vec<Message<'a>> {
    let role_of = |item: &Item| match item.kind {
        ItemKind::Message { role, .. } => role,
        ItemKind::Output(_) => Role::User,
        _ => Role::Assistant,
    };
    let mut messages: Vec<Message<'a>> = Vec::with_capacity(envelopes.len());
    for envelope in envelopes {
        let own;
        (own, items) = items.split_at(items.partition_point(|item| item.position < envelope.items.end));
        for role in [Role::Assistant, Role::System, Role::User] {
            let mut next = Message { role, items: own.iter().filter(|item| role_of(item) == role).collect(), envelope };
            if !next.is_as_written() {
                while next.items.pop_if(|item| matches!(item.kind, ItemKind::Reasoning(_))).is_some() {}
            }
            match messages.last_mut().filter(|last| last.role == role && role != Role::System) {
                _ if next.items.is_empty() => {}
                Some(last) if !(last.is_as_written() && next.is_as_written()) => {
                    last.items.append(&mut next.items);
                    // Results come first in their message.
                    last.items.sort_by_key(|item| !matches!(item.kind, ItemKind::Output(_)));
                }
                _ => messages.push(next),
            }
        }
    }
    messages
}

fn write_messages(request: &Request, items: &[Item], writer: &mut Writer, positions: &mut Positions) {
    writer.array(|writer| {
        for message in regroup(&request.envelopes, items) {
            positions.next_entry();
            for item in &message.items {
                match &item.kind {
                    ItemKind::Message { parts, .. } => {
                        parts.iter().for_each(|part| {
                            positions.push(ItemPosition { part: Some(part.position), ..item.item_position() })
                        });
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
                    writer.field("role", "user");
                }
                writer.key("content").array(|writer| message.items.iter().for_each(|item| write_blocks(item, writer)));
            });
        }
    });
}
