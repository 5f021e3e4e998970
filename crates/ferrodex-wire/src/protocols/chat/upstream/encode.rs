//! A dialogue as a Chat Completions request.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::messages;
use crate::EncodedRequest;
use crate::json::Writer;
use crate::model::conversation::Conversation;
use crate::model::request::{Format, ToolChoice};
use crate::profile::{Body, Profile};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, Offer, PLAIN_EFFORTS};
use crate::quirks::{Quirks, ThinkSwitch};

pub(crate) fn encode(dialogue: &Conversation, profile: &Profile) -> EncodedRequest {
    let (options, quirks) = (&dialogue.options, &profile.quirks);
    let mut trail = EncodeReport::default();
    let offer = Offer::new(dialogue, profile, &mut trail);
    let unenforced =
        options.format.as_ref().filter(|format| quirks.no_json_schema && matches!(format, Format::Schema { .. }));
    let system = encoding::system(dialogue, unenforced, &mut trail);
    let body = with_members(profile, &options.chat_members).body(|body| {
        body.field("model", &profile.model);
        body.member("messages", |writer| messages::write(&system, &dialogue.entries, profile, writer, &mut trail));
        if !offer.functions.is_empty() {
            tools(&offer, quirks, body);
            body.optional("parallel_tool_calls", &encoding::parallel_calls(options, quirks));
        }
        body.field("stream", &true);
        if !quirks.no_stream_options {
            body.field("stream_options", &json!({"include_usage": true}));
        }
        let limit = if quirks.max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
        body.optional(limit, &profile.max_output(options.max_output_tokens));
        if !quirks.no_sampling {
            body.optional("temperature", &options.temperature);
            body.optional("top_p", &options.top_p);
        }
        if !options.stop.is_empty() {
            body.field("stop", &options.stop[..]);
        }
        if let Some(format) = &options.format {
            body.member("response_format", |writer| {
                response_format(unenforced.map_or(format, |_| &Format::AnyJson), writer)
            });
        }
        if quirks.cache_key {
            body.optional("prompt_cache_key", &options.cache_key);
        }
        if quirks.reasoning_split {
            body.field("reasoning_split", &true);
        }
        // OpenAI's own Chat route refuses tools together with reasoning.
        if quirks.max_completion_tokens && profile.model.starts_with("gpt-") && !offer.functions.is_empty() {
            if profile.efforts.iter().flatten().any(|effort| effort == "none") {
                body.field("reasoning_effort", "none");
            }
            if profile.effort(options.effort.as_deref()).is_some_and(|effort| effort != "none") {
                trail.lose("reasoning effort left out");
            }
        } else {
            thinking(options.effort.as_deref(), profile, body);
        }
    });
    trail.finish("/chat/completions", body)
}

/// Adds a Chat client's own members to those of the config, which has the last word.
fn with_members<'a>(profile: &'a Profile, members: &Map<String, Value>) -> Cow<'a, Profile> {
    let mut extended = Cow::Borrowed(profile);
    for (key, value) in members.iter().filter(|(key, _)| !profile.drop_params.contains(key)) {
        extended.to_mut().extra_body.entry(key).or_insert_with(|| value.clone());
    }
    extended
}

fn tools(offer: &Offer<'_>, quirks: &Quirks, body: &mut Body<'_>) {
    body.member("tools", |writer| {
        writer.array(|writer| {
            for function in &offer.functions {
                writer.object(|writer| {
                    writer.field("type", "function");
                    writer.key("function").object(|writer| {
                        writer.field("name", &function.name);
                        writer.field("description", &function.description);
                        writer.field("parameters", &function.schema.portable(quirks));
                    });
                });
            }
        });
    });
    match offer.choice {
        ToolChoice::Auto => {}
        ToolChoice::None => body.field("tool_choice", "none"),
        ToolChoice::Required => body.field("tool_choice", "required"),
        ToolChoice::Named(name) => {
            body.field("tool_choice", &json!({"type": "function", "function": {"name": name.decode()}}));
        }
    }
}

fn response_format(format: &Format, writer: &mut Writer) {
    writer.object(|writer| match format {
        Format::AnyJson => writer.field("type", "json_object"),
        Format::Schema { name, schema, strict } => {
            writer.field("type", "json_schema");
            writer.key("json_schema").object(|writer| encoding::named_schema(name.as_ref(), schema, *strict, writer));
        }
    });
}

/// Sets each of the provider's reasoning switches. With no effort asked for, the provider's default stands.
fn thinking(asked: Option<&str>, profile: &Profile, body: &mut Body<'_>) {
    let switches = &profile.quirks.think;
    let has_toggle = switches.iter().any(|switch| !matches!(switch, ThinkSwitch::Effort | ThinkSwitch::Object));
    let level = profile.effort_among(asked, PLAIN_EFFORTS);
    let Some(effort) = profile.depth(asked, PLAIN_EFFORTS) else { return };
    // A config may map an effort to a toggle's own word.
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
            // Templates differ in which of the two they read, and ignore the other.
            ThinkSwitch::Kwargs => {
                body.field("chat_template_kwargs", &json!({"enable_thinking": is_on, "thinking": is_on}));
            }
        }
    }
}

#[cfg(test)]
mod tests;
