//! Encodes a conversation as a ConverseStream request.

use serde_json::{Value, json};

use super::messages::{self, CachePoints};
use crate::EncodedRequest;
use crate::json::{Raw, Text, Writer};
use crate::model::conversation::{Conversation, ConversationEntry};
use crate::model::request::ToolChoice;
use crate::profile::Profile;
use crate::protocols::encoding::{self, EncodeReport, ToolSelection};

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let mut report = EncodeReport::default();
    let selection = ToolSelection::new(conversation, profile, &mut report);
    selection.report_strict_as_lost(&mut report);
    let mut system = encoding::system_prompt(conversation, options.format.as_ref(), &mut report);
    let has_calls = conversation
        .entries
        .iter()
        .any(|entry| matches!(entry, ConversationEntry::Model { results, .. } if !results.is_empty()));
    let may_call = !selection.functions.is_empty() && selection.choice != ToolChoice::None;
    if has_calls && !may_call {
        // Bedrock refuses a history with calls unless tools are declared, and has no choice that forbids them.
        system.push("Answer in text. Do not call any tool now.".into());
    }
    let cache_points = CachePoints::of(profile);
    let body = profile.body(|body| {
        if may_call || has_calls {
            body.field_with("toolConfig", |writer| write_tool_config(&selection, profile, writer));
        }
        if !system.is_empty() {
            body.field_with("system", |writer| write_system(&system, cache_points, writer));
        }
        body.field_with("messages", |writer| messages::write(&conversation.entries, profile, writer, &mut report));
        let is_sent =
            |name: &str| !profile.quirks.no_sampling && !profile.drop_params.iter().any(|dropped| dropped == name);
        let temperature = options.temperature.filter(|_| is_sent("temperature"));
        // The turn applies stop sequences itself. Many of these models refuse them.
        body.field_with("inferenceConfig", |writer| {
            writer.object(|writer| {
                writer.optional("maxTokens", &profile.max_output(options.max_output_tokens));
                writer.optional("temperature", &temperature.map(|temperature| temperature.min(1.0)));
                writer.optional("topP", &options.top_p.filter(|_| temperature.is_none() && is_sent("top_p")));
            });
        });
        body.optional("additionalModelRequestFields", &reasoning_fields(options.effort.as_deref(), profile));
    });
    report.finish(format!("/model/{}/converse-stream", encoding::in_path(&profile.model)), body)
}

/// Each vendor's models take their reasoning effort in a field of their own.
fn reasoning_fields(asked: Option<&str>, profile: &Profile) -> Option<Value> {
    let effort = profile.thinking_effort(asked, encoding::COMMON_EFFORTS).filter(|effort| *effort != "none")?;
    let is_of = |name: &str| profile.model.contains(name);
    if is_of("openai.") {
        Some(json!({"reasoning_effort": effort}))
    } else if is_of("qwen.") && profile.efforts.is_some() {
        Some(json!({"reasoning_config": effort}))
    } else if is_of("amazon.nova-2") {
        Some(json!({"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}))
    } else {
        None
    }
}

fn write_system(system: &[Text], cache_points: CachePoints, writer: &mut Writer) {
    writer.array(|writer| {
        for text in system {
            writer.object(|writer| writer.field("text", text));
        }
        cache_points.write(writer);
    });
}

fn write_tool_config(selection: &ToolSelection<'_>, profile: &Profile, writer: &mut Writer) {
    let declare = |name: &Text, description: &Text, schema: Raw, writer: &mut Writer| {
        writer.object(|writer| {
            writer.key("toolSpec").object(|writer| {
                writer.field("name", name);
                writer.optional("description", &(!description.is_blank()).then_some(description));
                writer.key("inputSchema").object(|writer| writer.field("json", &schema));
            });
        });
    };
    writer.object(|writer| {
        writer.key("tools").array(|writer| {
            for function in &selection.functions {
                declare(&function.name, &function.description, function.schema.portable(&profile.quirks), writer);
            }
            if selection.functions.is_empty() {
                let schema = Raw::of(&json!({"type": "object", "properties": {}}));
                declare(&"no_tool".into(), &"A placeholder. Never call it.".into(), schema, writer);
            }
        });
        match selection.choice {
            ToolChoice::Auto | ToolChoice::None => {}
            ToolChoice::Required => writer.field("toolChoice", &json!({"any": {}})),
            ToolChoice::Named(name) => writer.field("toolChoice", &json!({"tool": {"name": name.decode()}})),
        }
    });
}
