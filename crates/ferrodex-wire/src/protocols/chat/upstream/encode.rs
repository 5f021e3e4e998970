//! Encodes a conversation as a Chat Completions request.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::messages;
use crate::EncodedRequest;
use crate::families::{self, Feature, Traits};
use crate::json::Writer;
use crate::model::conversation::Conversation;
use crate::model::request::{OutputFormat, ToolChoice};
use crate::profile::{BodyWriter, CacheRetention, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{COMMON_EFFORTS, EncodeReport, ToolSelection};
use crate::quirks::{Quirks, ThinkSwitch};

/// OpenAI refuses more. The turn applies all of them to the reply itself.
const MAX_STOP_SEQUENCES: usize = 4;
/// The output limit for the quirk `needs-output-limit`.
const REQUIRED_LIMIT: u64 = 32_000;

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let quirks = &profile.quirks;
    let mut report = EncodeReport::default();
    let selection = ToolSelection::new(conversation, profile, &mut report);
    let unenforced =
        options.format.as_ref().filter(|format| quirks.no_json_schema && matches!(format, OutputFormat::Schema { .. }));
    let system = encoding::system_prompt(conversation, unenforced, &mut report);
    let body = with_client_fields(profile, &options.chat_fields).body(|body| {
        body.field("model", &profile.model);
        body.field_with("messages", |writer| {
            messages::write(&system, &conversation.entries, profile, writer, &mut report)
        });
        if !selection.functions.is_empty() {
            write_tools(&selection, quirks, body);
            body.optional("parallel_tool_calls", &encoding::parallel_calls(options, quirks));
        }
        body.field("stream", &true);
        if !quirks.no_stream_options {
            body.field("stream_options", &json!({"include_usage": true}));
        }
        let limit = if quirks.max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
        let required_limit = || quirks.needs_output_limit.then(|| profile.fitting_output_limit(REQUIRED_LIMIT));
        body.optional(limit, &profile.max_output(options.max_output_tokens).or_else(required_limit));
        if !quirks.no_sampling {
            body.optional("temperature", &options.temperature);
            body.optional("top_p", &options.top_p);
        }
        body.optional("stop", &options.stop.chunks(MAX_STOP_SEQUENCES).next());
        if let Some(format) = &options.format {
            // If the schema is only in the prompt, the server can still be made to write JSON.
            let format = if unenforced.is_some() { &OutputFormat::AnyJson } else { format };
            body.field_with("response_format", |writer| write_response_format(format, writer));
        }
        if quirks.cache_key {
            body.optional("prompt_cache_key", &options.cache_key);
        }
        if quirks.cache_control && families::family_of(&profile.model) == Some("claude") {
            // At the top level, this marks the last block of the history.
            match profile.cache_retention {
                CacheRetention::None => {}
                CacheRetention::Short => body.field("cache_control", &json!({"type": "ephemeral"})),
                CacheRetention::Long => body.field("cache_control", &json!({"type": "ephemeral", "ttl": "1h"})),
            }
        }
        if quirks.reasoning_split {
            body.field("reasoning_split", &true);
        }
        let refuses_effort =
            quirks.max_completion_tokens && Traits::of(&profile.model).has(Feature::NoEffortWithChatTools);
        if refuses_effort && !selection.functions.is_empty() {
            if profile.efforts.iter().flatten().any(|effort| effort == "none") {
                body.field("reasoning_effort", "none");
            }
            if profile.effort(options.effort.as_deref()).is_some_and(|effort| effort != "none") {
                report.record_loss("reasoning effort left out");
            }
        } else {
            write_thinking(options.effort.as_deref(), profile, body);
        }
    });
    report.finish("/chat/completions", body)
}

/// Adds a Chat client's extra fields to the profile's `extra_body`. The config's `extraBody` and `dropParams` win.
fn with_client_fields<'a>(profile: &'a Profile, fields: &Map<String, Value>) -> Cow<'a, Profile> {
    let mut extended = Cow::Borrowed(profile);
    for (key, value) in fields.iter().filter(|(key, _)| !profile.drop_params.contains(key)) {
        extended.to_mut().extra_body.entry(key).or_insert_with(|| value.clone());
    }
    extended
}

fn write_tools(selection: &ToolSelection<'_>, quirks: &Quirks, body: &mut BodyWriter<'_>) {
    body.field_with("tools", |writer| {
        writer.array(|writer| {
            for function in &selection.functions {
                writer.object(|writer| {
                    writer.field("type", "function");
                    writer.key("function").object(|writer| {
                        writer.field("name", &function.name);
                        writer.field("description", &function.description);
                        writer.field("parameters", &function.schema.portable(quirks));
                        if function.is_strict {
                            writer.field("strict", &true);
                        }
                    });
                });
            }
        });
    });
    match selection.choice {
        ToolChoice::Auto => {}
        ToolChoice::None => body.field("tool_choice", "none"),
        ToolChoice::Required => body.field("tool_choice", "required"),
        ToolChoice::Named(name) => {
            body.field("tool_choice", &json!({"type": "function", "function": {"name": name.decode()}}));
        }
    }
}

fn write_response_format(format: &OutputFormat, writer: &mut Writer) {
    writer.object(|writer| match format {
        OutputFormat::AnyJson => writer.field("type", "json_object"),
        OutputFormat::Schema { name, schema, strict } => {
            writer.field("type", "json_schema");
            writer
                .key("json_schema")
                .object(|writer| encoding::write_named_schema(name.as_ref(), schema, *strict, writer));
        }
    });
}

/// Writes each field with which this provider controls reasoning. If there is no effort to send, nothing is written,
/// and the provider's default applies.
fn write_thinking(asked: Option<&str>, profile: &Profile, body: &mut BodyWriter<'_>) {
    let switches = &profile.quirks.think;
    let has_toggle = switches.iter().any(|switch| !matches!(switch, ThinkSwitch::Effort | ThinkSwitch::Object));
    let level = profile.effort_among(asked, COMMON_EFFORTS);
    let Some(effort) = profile.thinking_effort(asked, COMMON_EFFORTS) else { return };
    // A config may map an effort to one of a switch's own values, such as `disabled`. Those are not levels.
    let is_on = !matches!(effort, "none" | "disabled");
    let level = level.filter(|level| !matches!(*level, "enabled" | "disabled" | "adaptive"));
    for switch in switches {
        match switch {
            ThinkSwitch::Effort => body.optional("reasoning_effort", &level.filter(|_| is_on || !has_toggle)),
            ThinkSwitch::Type | ThinkSwitch::Adaptive => {
                let on = if *switch == ThinkSwitch::Adaptive || effort == "adaptive" { "adaptive" } else { "enabled" };
                body.field("thinking", &json!({"type": if is_on { on } else { "disabled" }}));
            }
            ThinkSwitch::Enable => body.field("enable_thinking", &is_on),
            ThinkSwitch::Budget if !is_on && switches.contains(&ThinkSwitch::Enable) => {}
            ThinkSwitch::Budget => body.field("thinking_budget", &encoding::thinking_budget(effort)),
            ThinkSwitch::Object => match level.filter(|_| is_on) {
                Some(level) => body.field("reasoning", &json!({"effort": level})),
                None => body.field("reasoning", &json!({"enabled": is_on})),
            },
            // Each chat template reads one of these two names, and ignores the other.
            ThinkSwitch::Kwargs => {
                body.field("chat_template_kwargs", &json!({"enable_thinking": is_on, "thinking": is_on}));
            }
        }
    }
}

#[cfg(test)]
mod tests;
