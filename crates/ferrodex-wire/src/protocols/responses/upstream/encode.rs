//! Encodes a conversation as a Responses request. It uses only what every server accepts: messages, reasoning, and
//! functions with no namespace.

use serde_json::json;

use super::input;
use crate::EncodedRequest;
use crate::json::{Joined, Writer};
use crate::model::conversation::Conversation;
use crate::model::request::{OutputFormat, RequestOptions, ToolChoice};
use crate::profile::{BodyWriter, Dialect, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{COMMON_EFFORTS, EncodeReport, ToolSelection};

/// The smallest `max_output_tokens` that OpenAI accepts.
const MIN_OUTPUT: u64 = 16;
const MAX_CACHE_KEY: usize = 64;

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let quirks = &profile.quirks;
    let mut report = EncodeReport::default();
    let selection = ToolSelection::new(conversation, profile, &mut report);
    // OpenAI refuses `json_object` unless the input happens to say "JSON".
    let is_enforced = |format: &&OutputFormat| matches!(format, OutputFormat::Schema { .. }) && !quirks.no_json_schema;
    let unenforced = options.format.as_ref().filter(|format| !is_enforced(format));
    let mut system = encoding::system_prompt(conversation, unenforced, &mut report);
    // The ChatGPT backend requires instructions.
    if system.is_empty() && profile.dialect == Dialect::ChatGpt {
        system.push("Help the user.".into());
    }
    let body = profile.body(|body| {
        body.field("model", &profile.model);
        if !system.is_empty() {
            body.field("instructions", &Joined(&system, "\n\n"));
        }
        body.field_with("input", |writer| input::write(conversation, profile, writer, &mut report));
        if !selection.functions.is_empty() {
            write_tools(&selection, profile, body);
            body.optional("parallel_tool_calls", &encoding::parallel_calls(options, quirks));
        }
        body.field("stream", &true);
        body.field("store", &false);
        write_reasoning(options, profile, body);
        write_limits(options, profile, body);
        if let Some(OutputFormat::Schema { name, schema, strict }) = options.format.as_ref().filter(is_enforced) {
            let format = |writer: &mut Writer| {
                writer.field("type", "json_schema");
                encoding::write_named_schema(name.as_ref(), schema, *strict, writer);
            };
            body.field_with("text", |writer| writer.object(|writer| writer.key("format").object(format)));
        }
        if profile.dialect.is_openai() || quirks.cache_key {
            let cache_key = options.cache_key.as_ref().filter(|key| key.escaped().len() <= MAX_CACHE_KEY);
            body.optional("prompt_cache_key", &cache_key);
        }
    });
    report.finish("/responses", body)
}

fn write_tools(selection: &ToolSelection<'_>, profile: &Profile, body: &mut BodyWriter<'_>) {
    body.field_with("tools", |writer| {
        writer.array(|writer| {
            for function in &selection.functions {
                writer.object(|writer| {
                    writer.field("type", "function");
                    writer.field("name", &function.name);
                    // Azure refuses an empty description.
                    let description =
                        if function.description.is_empty() { &function.name } else { &function.description };
                    writer.field("description", description);
                    writer.field("parameters", &function.schema.portable(&profile.quirks));
                    // This is always written, because strict mode is the default in this protocol.
                    writer.field("strict", &function.is_strict);
                });
            }
        });
    });
    match selection.choice {
        ToolChoice::Auto => {}
        ToolChoice::None => body.field("tool_choice", "none"),
        ToolChoice::Required => body.field("tool_choice", "required"),
        ToolChoice::Named(name) => body.field("tool_choice", &json!({"type": "function", "name": name.decode()})),
    }
}

fn write_reasoning(options: &RequestOptions, profile: &Profile, body: &mut BodyWriter<'_>) {
    if profile.no_reasoning {
        return;
    }
    body.field("include", &["reasoning.encrypted_content"][..]);
    // Not every OpenAI model can stop reasoning.
    let likely = if profile.dialect.is_openai() { &["low", "medium", "high"] } else { COMMON_EFFORTS };
    match profile.effort_among(options.effort.as_deref(), likely) {
        // OpenAI's API refuses a summary to an organisation that is not verified.
        Some(effort) if profile.dialect == Dialect::ChatGpt => {
            body.field("reasoning", &json!({"effort": effort, "summary": "auto"}));
        }
        Some(effort) => body.field("reasoning", &json!({"effort": effort})),
        None => {}
    }
}

/// This protocol has no stop sequences. The turn applies them to the reply itself.
fn write_limits(options: &RequestOptions, profile: &Profile, body: &mut BodyWriter<'_>) {
    if profile.dialect == Dialect::ChatGpt {
        return;
    }
    let limit = profile.max_output(options.max_output_tokens).map(|limit| limit.max(MIN_OUTPUT));
    body.optional("max_output_tokens", &limit);
    // OpenAI's reasoning models refuse these.
    if !profile.quirks.no_sampling && (profile.no_reasoning || !profile.dialect.is_openai()) {
        body.optional("temperature", &options.temperature);
        body.optional("top_p", &options.top_p);
    }
}

#[cfg(test)]
mod tests;
