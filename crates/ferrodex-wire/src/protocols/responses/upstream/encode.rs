//! A dialogue as a Responses request, in the subset that every server takes: messages, reasoning and flat functions.

use serde_json::json;

use super::input;
use crate::EncodedRequest;
use crate::json::{Joined, Writer};
use crate::model::conversation::Conversation;
use crate::model::request::{Format, Options, ToolChoice};
use crate::profile::{Body, Dialect, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, Offer, PLAIN_EFFORTS};

/// The least `max_output_tokens` that OpenAI takes.
const MIN_OUTPUT: u64 = 16;
const MAX_CACHE_KEY: usize = 64;

pub(crate) fn encode(dialogue: &Conversation, profile: &Profile) -> EncodedRequest {
    let (options, quirks) = (&dialogue.options, &profile.quirks);
    let mut trail = EncodeReport::default();
    let offer = Offer::new(dialogue, profile, &mut trail);
    // OpenAI refuses `json_object` unless the input happens to say "JSON".
    let is_enforced = |format: &&Format| matches!(format, Format::Schema { .. }) && !quirks.no_json_schema;
    let mut system = encoding::system(dialogue, options.format.as_ref().filter(|f| !is_enforced(f)), &mut trail);
    if system.is_empty() && profile.dialect == Dialect::ChatGpt {
        system.push("Help the user.".into());
    }
    let body = profile.body(|body| {
        body.field("model", &profile.model);
        if !system.is_empty() {
            body.field("instructions", &Joined(&system, "\n\n"));
        }
        body.member("input", |writer| input::write(dialogue, profile, writer, &mut trail));
        if !offer.functions.is_empty() {
            tools(&offer, profile, body);
            body.optional("parallel_tool_calls", &encoding::parallel_calls(options, quirks));
        }
        body.field("stream", &true);
        body.field("store", &false);
        reasoning(options, profile, body);
        limits(options, profile, body, &mut trail);
        if let Some(Format::Schema { name, schema, strict }) = options.format.as_ref().filter(is_enforced) {
            let format = |writer: &mut Writer| {
                writer.field("type", "json_schema");
                encoding::named_schema(name.as_ref(), schema, *strict, writer);
            };
            body.member("text", |writer| writer.object(|writer| writer.key("format").object(format)));
        }
        if profile.dialect.is_openai() || quirks.cache_key {
            body.optional(
                "prompt_cache_key",
                &options.cache_key.as_ref().filter(|key| key.escaped().len() <= MAX_CACHE_KEY),
            );
        }
    });
    trail.finish("/responses", body)
}

fn tools(offer: &Offer<'_>, profile: &Profile, body: &mut Body<'_>) {
    body.member("tools", |writer| {
        writer.array(|writer| {
            for function in &offer.functions {
                writer.object(|writer| {
                    writer.field("type", "function");
                    writer.field("name", &function.name);
                    // Azure refuses an empty description.
                    let description = Some(&function.description).filter(|description| !description.is_empty());
                    writer.field("description", description.unwrap_or(&function.name));
                    writer.field("parameters", &function.schema.portable(&profile.quirks));
                    // Strict is the default here, and makes every optional property required.
                    writer.field("strict", &false);
                });
            }
        });
    });
    match offer.choice {
        ToolChoice::Auto => {}
        ToolChoice::None => body.field("tool_choice", "none"),
        ToolChoice::Required => body.field("tool_choice", "required"),
        ToolChoice::Named(name) => body.field("tool_choice", &json!({"type": "function", "name": name.decode()})),
    }
}

fn reasoning(options: &Options, profile: &Profile, body: &mut Body<'_>) {
    if profile.no_reasoning {
        return;
    }
    body.field("include", &["reasoning.encrypted_content"][..]);
    // Not every OpenAI model can stop reasoning.
    let likely = if profile.dialect.is_openai() { &["low", "medium", "high"] } else { PLAIN_EFFORTS };
    match profile.effort_among(options.effort.as_deref(), likely) {
        // OpenAI's API refuses a summary to an organisation that is not verified.
        Some(effort) if profile.dialect == Dialect::ChatGpt => {
            body.field("reasoning", &json!({"effort": effort, "summary": "auto"}));
        }
        Some(effort) => body.field("reasoning", &json!({"effort": effort})),
        None => {}
    }
}

fn limits(options: &Options, profile: &Profile, body: &mut Body<'_>, trail: &mut EncodeReport) {
    if !options.stop.is_empty() {
        trail.lose("stop sequences left out");
    }
    if profile.dialect == Dialect::ChatGpt {
        return;
    }
    body.optional(
        "max_output_tokens",
        &profile.max_output(options.max_output_tokens).map(|limit| limit.max(MIN_OUTPUT)),
    );
    // OpenAI's reasoning models refuse these.
    if !profile.quirks.no_sampling && (profile.no_reasoning || !profile.dialect.is_openai()) {
        body.optional("temperature", &options.temperature);
        body.optional("top_p", &options.top_p);
    }
}

#[cfg(test)]
mod tests;
