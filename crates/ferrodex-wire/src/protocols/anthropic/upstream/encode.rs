//! Encodes a conversation as a Messages request.

use serde_json::{Map, Value, json};

use super::envelope::RequestEnvelope;
use super::messages::{self, CacheMarker};
use super::model::{ModelCapabilities, Thinking};
use crate::EncodedRequest;
use crate::families::Feature;
use crate::json::{Raw, Text, Writer};
use crate::model::conversation::{Block, Conversation, ConversationEntry, Function};
use crate::model::request::{OutputFormat, ToolChoice};
use crate::profile::{BodyWriter, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, ToolSelection};
use crate::quirks::Quirks;
use crate::schema::visit_schemas;

/// The `anthropic-version` to send, unless a spliced request has its own.
pub(super) const VERSION: &str = "2023-06-01";
/// The beta that makes Anthropic drop a thinking block whose preceding history has changed. Without it, such a block
/// fails the request.
pub(super) const BINDING_CONTROLS: &str = "thinking-binding-controls-2026-08-01";

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let model = ModelCapabilities::new(profile);
    let mut report = EncodeReport::default();
    let mut selection = ToolSelection::new(conversation, profile, &mut report);
    let max_tokens = model.max_tokens(options.max_output_tokens);
    if model.has(Feature::BindsThinking) {
        selection.stop_forcing(&mut report);
    }
    let thinking = choose_thinking(conversation, &model, &selection, max_tokens, &mut report);
    let schema = options.format.as_ref().and_then(|format| enforceable_schema(format, &model, &profile.quirks));
    let system =
        encoding::system_prompt(conversation, options.format.as_ref().filter(|_| schema.is_none()), &mut report);
    let marker = CacheMarker(profile.cache_retention);
    let envelope = RequestEnvelope::new(profile, None, None, model.takes_binding_controls());
    let body = profile.body(|body| {
        envelope.write_start(body);
        body.field("max_tokens", &max_tokens);
        if !selection.functions.is_empty() {
            body.field_with("tools", |writer| write_tools(&selection.functions, &model, profile, writer, &mut report));
            write_tool_choice(&selection, options.parallel_tool_calls, body);
        }
        if !system.is_empty() {
            body.field_with("system", |writer| write_system(&system, marker, writer));
        }
        body.field_with("messages", |writer| {
            messages::write(&conversation.entries, &model, marker, writer, &mut report)
        });
        envelope.write_stream(body);
        body.optional("thinking", &thinking_field(thinking, &model));
        let effort = if let Thinking::Adaptive(effort) = thinking { effort } else { None };
        if effort.is_some() || schema.is_some() {
            body.field_with("output_config", |writer| write_output_config(effort, schema, writer));
        }
        let is_thinking = !matches!(thinking, Thinking::Unset | Thinking::Off(_));
        if !is_thinking && !model.has(Feature::NoSampling) && !profile.quirks.no_sampling {
            // Temperature goes up to 1 here and to 2 at OpenAI, and some models refuse it together with `top_p`.
            body.optional("temperature", &options.temperature.map(|temperature| temperature.min(1.0)));
            body.optional("top_p", &options.top_p.filter(|_| options.temperature.is_none()));
        }
        let stops: Vec<&Text> = options.stop.iter().filter(|stop| !stop.is_blank()).collect();
        if !stops.is_empty() {
            body.field("stop_sequences", &stops[..]);
        }
    });
    envelope.address(report.finish("", body))
}

/// Returns the thinking setting for the requested effort, or turns thinking off if Anthropic would refuse it for this
/// request.
fn choose_thinking(
    conversation: &Conversation,
    model: &ModelCapabilities<'_>,
    selection: &ToolSelection<'_>,
    max_tokens: u64,
    report: &mut EncodeReport,
) -> Thinking {
    let thinking = model.thinking(conversation.options.effort.as_deref(), max_tokens);
    let is_refused = match thinking {
        Thinking::Budget(_) => selection.is_forced() || resumes_without_thinking(&conversation.entries),
        Thinking::Adaptive(_) => selection.is_forced(),
        Thinking::Unset | Thinking::Off(_) => false,
    };
    if is_refused {
        report.record_loss("thinking turned off");
        return model.least_thinking();
    }
    thinking
}

/// Whether the request continues a tool loop that has no thinking block, for example because another model began it. A
/// model with a thinking budget cannot start to think in the middle of a loop.
fn resumes_without_thinking(entries: &[ConversationEntry]) -> bool {
    let open_loop = entries.iter().rev().map_while(|entry| match entry {
        ConversationEntry::Model { blocks, .. } => Some(blocks),
        ConversationEntry::User(_) => None,
    });
    let has_thinking =
        |block: &Block| matches!(block, Block::Reasoning { signature, .. } if messages::is_thinking(signature));
    matches!(entries.last(), Some(ConversationEntry::Model { .. }))
        && !open_loop.flatten().any(|block| has_thinking(&block.value))
}

/// Builds the value of the request's `thinking` field.
pub(super) fn thinking_field(thinking: Thinking, model: &ModelCapabilities<'_>) -> Option<Value> {
    let mut field = match thinking {
        Thinking::Unset => return None,
        // These types take no other member.
        Thinking::Off(kind) => return Some(json!({"type": kind})),
        Thinking::Budget(budget) => json!({"type": "enabled", "budget_tokens": budget}),
        // These models hide the text of their thinking unless it is asked for.
        Thinking::Adaptive(_) if model.has(Feature::HidesThinking) => {
            json!({"type": "adaptive", "display": "summarized"})
        }
        Thinking::Adaptive(_) => json!({"type": "adaptive"}),
    };
    if model.takes_binding_controls() {
        field["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
    }
    Some(field)
}

fn write_output_config(effort: Option<&str>, schema: Option<&Raw>, writer: &mut Writer) {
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

/// Returns the format's schema if Anthropic can enforce it.
fn enforceable_schema<'a>(format: &'a OutputFormat, model: &ModelCapabilities<'_>, quirks: &Quirks) -> Option<&'a Raw> {
    let OutputFormat::Schema { schema, .. } = format else { return None };
    is_enforceable(schema, model, quirks).then_some(schema)
}

/// Every object must forbid additional properties, and there must be no bounds, `oneOf` or `$ref`.
fn is_enforceable(schema: &Raw, model: &ModelCapabilities<'_>, quirks: &Quirks) -> bool {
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
    let Ok(mut schema) = serde_json::from_slice(schema.as_bytes()) else { return false };
    let mut is_enforceable = model.has(Feature::Schemas) && !quirks.no_json_schema;
    visit_schemas(&mut schema, &mut |schema| {
        let is_object = schema.contains_key("properties") || schema.get("type").is_some_and(|kind| kind == "object");
        is_enforceable &= !REFUSED.iter().any(|keyword| schema.contains_key(*keyword))
            && (!is_object || schema.get("additionalProperties") == Some(&Value::Bool(false)));
    });
    is_enforceable
}

fn write_system(system: &[Text], marker: CacheMarker, writer: &mut Writer) {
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

fn write_tools(
    functions: &[&Function],
    model: &ModelCapabilities<'_>,
    profile: &Profile,
    writer: &mut Writer,
    report: &mut EncodeReport,
) {
    let quirks = &profile.quirks;
    let marker = CacheMarker(profile.cache_retention);
    writer.array(|writer| {
        for (index, function) in functions.iter().enumerate() {
            writer.object(|writer| {
                writer.field("name", &function.name);
                writer.field("description", &function.description);
                let schema = input_schema(function, quirks);
                writer.field("input_schema", &schema);
                if function.is_strict && is_enforceable(&schema, model, quirks) {
                    writer.field("strict", &true);
                } else if function.is_strict {
                    report.record_loss(encoding::STRICT_NOT_ENFORCED);
                }
                marker.write_if(index + 1 == functions.len(), writer);
            });
        }
    });
}

/// Returns the function's schema in a form that Anthropic accepts. A property whose name Anthropic refuses is moved
/// into the description, so the model can still pass it by that name.
fn input_schema(function: &Function, quirks: &Quirks) -> Raw {
    let is_accepted = |name: &str| {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let schema = function.schema.portable(quirks);
    let document = schema.reopen();
    let mut properties = document.root().get("properties").fields();
    if properties.all(|(name, _)| name.str().is_some_and(|name| is_accepted(&name))) {
        return schema;
    }
    let Some(Value::Object(mut schema)) = function.schema.portable_value(quirks) else { return schema };
    let properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let (kept, moved): (Map<_, _>, Map<_, _>) = properties.into_iter().partition(|(name, _)| is_accepted(name));
    let original = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{original} It also takes these properties: {}", Value::Object(moved));
    schema.insert("description".into(), description.trim_start().into());
    schema.insert("properties".into(), kept.into());
    schema.shift_remove("additionalProperties");
    Raw::of(&Value::Object(schema))
}

fn write_tool_choice(selection: &ToolSelection<'_>, parallel: Option<bool>, body: &mut BodyWriter<'_>) {
    let mut choice = match selection.choice {
        ToolChoice::Auto if parallel != Some(false) => return,
        ToolChoice::Auto => json!({"type": "auto"}),
        ToolChoice::None => {
            body.field("tool_choice", &json!({"type": "none"}));
            return;
        }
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
