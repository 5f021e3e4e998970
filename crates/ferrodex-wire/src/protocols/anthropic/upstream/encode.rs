//! A dialogue as a Messages request.

use serde_json::{Map, Value, json};

use super::messages::{self, Marker};
use super::model::{Model, Thinking};
use crate::EncodedRequest;
use crate::json::{Raw, Text, Writer};
use crate::model::conversation::{Block, Conversation, ConversationEntry, Function};
use crate::model::request::{Format, ToolChoice};
use crate::profile::{Body, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, Offer};
use crate::quirks::Quirks;
use crate::schema::each_schema;

pub(super) const VERSION: &str = "2023-06-01";
/// Lets a thinking block whose prefix has changed be dropped, where it would fail the request.
pub(super) const BINDING_CONTROLS: &str = "thinking-binding-controls-2026-08-01";

pub(crate) fn encode(dialogue: &Conversation, profile: &Profile) -> EncodedRequest {
    let (options, model) = (&dialogue.options, Model::new(profile));
    let mut trail = EncodeReport::default();
    let mut offer = Offer::new(dialogue, profile, &mut trail);
    let max_tokens = model.max_tokens(options.max_output_tokens);
    let mut thinking = model.thinking(options.effort.as_deref(), max_tokens);
    if model.binds_thinking() {
        offer.unforce(&mut trail);
    }
    let cannot_think = match thinking {
        Thinking::Budget(_) => offer.is_forced() || resumes_without_thinking(&dialogue.entries),
        Thinking::Adaptive(_) => offer.is_forced(),
        Thinking::Unset | Thinking::Off(_) => false,
    };
    if cannot_think {
        thinking = model.off();
        trail.lose("thinking turned off");
    }
    let schema = options.format.as_ref().and_then(|format| enforceable(format, &model, &profile.quirks));
    let system = encoding::system(dialogue, options.format.as_ref().filter(|_| schema.is_none()), &mut trail);
    let marker = Marker(profile.cache_retention);
    let body = profile.body(|body| {
        body.field("model", &profile.model);
        body.field("max_tokens", &max_tokens);
        if !offer.functions.is_empty() {
            body.member("tools", |writer| tools(&offer.functions, &profile.quirks, marker, writer));
            tool_choice(&offer, options.parallel_tool_calls, body);
        }
        if !system.is_empty() {
            body.member("system", |writer| system_blocks(&system, marker, writer));
        }
        body.member("messages", |writer| messages::write(&dialogue.entries, &model, marker, writer, &mut trail));
        body.field("stream", &true);
        body.optional("thinking", &thinking_member(thinking, &model));
        let effort = if let Thinking::Adaptive(effort) = thinking { effort } else { None };
        if effort.is_some() || schema.is_some() {
            body.member("output_config", |writer| output_config(effort, schema, writer));
        }
        if matches!(thinking, Thinking::Unset | Thinking::Off(_)) && !model.is_from(4, 7) && !profile.quirks.no_sampling
        {
            // The range is half of OpenAI's, and some models refuse both together.
            body.optional("temperature", &options.temperature.map(|temperature| temperature.min(1.0)));
            body.optional("top_p", &options.top_p.filter(|_| options.temperature.is_none()));
        }
        let stops: Vec<&Text> = options.stop.iter().filter(|stop| !stop.is_blank()).collect();
        if !stops.is_empty() {
            body.field("stop_sequences", &stops[..]);
        }
    });
    let mut encoded = trail.finish("/v1/messages", body);
    encoded.headers.push(("anthropic-version", VERSION.into()));
    if model.binds_thinking() {
        encoded.headers.push(("anthropic-beta", BINDING_CONTROLS.into()));
    }
    encoded
}

/// Whether the request continues a tool loop that has no thinking block, as one that another model began has not.
/// A model that thinks on a budget cannot start to in mid-loop.
fn resumes_without_thinking(entries: &[ConversationEntry]) -> bool {
    let open_loop = entries.iter().rev().map_while(|entry| match entry {
        ConversationEntry::Model { blocks, .. } => Some(blocks),
        ConversationEntry::User(_) => None,
    });
    let has_thinking = |block: &Block| matches!(block, Block::Reasoning { seal, .. } if messages::is_thinking(seal));
    matches!(entries.last(), Some(ConversationEntry::Model { .. }))
        && !open_loop.flatten().any(|block| has_thinking(&block.value))
}

pub(super) fn thinking_member(thinking: Thinking, model: &Model<'_>) -> Option<Value> {
    let mut member = match thinking {
        Thinking::Unset => return None,
        Thinking::Off(kind) => json!({"type": kind}),
        Thinking::Budget(budget) => json!({"type": "enabled", "budget_tokens": budget}),
        // These hide the text unless asked.
        Thinking::Adaptive(_) if model.is_from(4, 7) => json!({"type": "adaptive", "display": "summarized"}),
        Thinking::Adaptive(_) => json!({"type": "adaptive"}),
    };
    if model.binds_thinking() {
        member["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
    }
    Some(member)
}

fn output_config(effort: Option<&str>, schema: Option<&Raw>, writer: &mut Writer) {
    writer.object(|writer| {
        writer.optional("effort", &effort);
        if let Some(schema) = schema {
            writer.key("format").object(|writer| {
                writer.field("type", "json_schema");
                writer.field("schema", schema);
            });
        }
    });
}

/// The format's schema, if Anthropic can enforce it: it takes only closed objects, and no bounds.
fn enforceable<'a>(format: &'a Format, model: &Model<'_>, quirks: &Quirks) -> Option<&'a Raw> {
    const REFUSED: [&str; 11] = [
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "minItems",
        "maxItems",
        "oneOf",
        "$ref",
    ];
    let Format::Schema { schema, .. } = format else { return None };
    let mut fits = model.is_from(4, 5) && !quirks.no_json_schema;
    each_schema(&mut serde_json::from_slice(schema.as_bytes()).ok()?, &mut |schema| {
        let is_object = schema.contains_key("properties") || schema.get("type").is_some_and(|kind| kind == "object");
        fits &= !REFUSED.iter().any(|keyword| schema.contains_key(*keyword))
            && (!is_object || schema.get("additionalProperties") == Some(&Value::Bool(false)));
    });
    fits.then_some(schema)
}

fn system_blocks(system: &[Text], marker: Marker, writer: &mut Writer) {
    writer.array(|writer| {
        for (index, text) in system.iter().enumerate() {
            writer.object(|writer| {
                writer.field("type", "text");
                writer.field("text", text);
                marker.write_if(index + 1 == system.len(), writer);
            });
        }
    });
}

fn tools(functions: &[&Function], quirks: &Quirks, marker: Marker, writer: &mut Writer) {
    writer.array(|writer| {
        for (index, function) in functions.iter().enumerate() {
            writer.object(|writer| {
                writer.field("name", &function.name);
                writer.field("description", &function.description);
                writer.field("input_schema", &input_schema(function, quirks));
                marker.write_if(index + 1 == functions.len(), writer);
            });
        }
    });
}

/// A property whose name Anthropic refuses moves into the description, so the model can still pass it by that name.
fn input_schema(function: &Function, quirks: &Quirks) -> Raw {
    let is_taken = |name: &str| {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let schema = function.schema.portable(quirks);
    if schema.reopen().root().get("properties").fields().all(|(name, _)| name.str().is_some_and(|name| is_taken(&name)))
    {
        return schema;
    }
    let Value::Object(mut schema) = function.schema.portable_value(quirks) else { return schema };
    let properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let (kept, moved): (Map<_, _>, Map<_, _>) = properties.into_iter().partition(|(name, _)| is_taken(name));
    let said = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{said} It also takes these properties: {}", Value::Object(moved));
    schema.insert("description".into(), description.trim_start().into());
    schema.insert("properties".into(), kept.into());
    schema.shift_remove("additionalProperties");
    Raw::of(&Value::Object(schema))
}

fn tool_choice(offer: &Offer<'_>, parallel: Option<bool>, body: &mut Body<'_>) {
    let mut choice = match offer.choice {
        ToolChoice::Auto if parallel != Some(false) => return,
        ToolChoice::Auto => json!({"type": "auto"}),
        ToolChoice::None => return body.field("tool_choice", &json!({"type": "none"})),
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Named(name) => json!({"type": "tool", "name": name.decode()}),
    };
    if parallel == Some(false) {
        choice["disable_parallel_tool_use"] = true.into();
    }
    body.field("tool_choice", &choice);
}

#[cfg(test)]
mod tests;
