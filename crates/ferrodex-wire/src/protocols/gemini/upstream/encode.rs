//! Encodes a conversation as a `generateContent` request.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::contents::{self, ResultMedia};
use crate::EncodedRequest;
use crate::json::{Joined, Json, Raw, Writer};
use crate::model::conversation::{Conversation, Function};
use crate::model::request::{OutputFormat, RequestOptions, ToolChoice};
use crate::profile::{BodyWriter, EFFORTS, Profile, nearest};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, ToolSelection, thinking_budget};
use crate::quirks::Quirks;
use crate::schema::visit_schemas;

/// Gemini refuses more. The turn applies all of them to the reply itself.
const MAX_STOP_SEQUENCES: usize = 5;

/// The bytes of a model's name that are percent-encoded in the path. The client chooses the name, so the name must not
/// be able to change the route.
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'@');

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let name = profile.model.trim_start_matches("models/");
    // An alias with no version, such as `gemini-flash-latest`, is assumed to be a current model.
    let version = name.strip_prefix("gemini-").map(|rest| encoding::model_version(rest).unwrap_or((3, 7)));
    let is_current = version >= Some((3, 0));
    let result_media = if is_current { ResultMedia::InResponse } else { ResultMedia::InNextMessage };
    let mut report = EncodeReport::default();
    let selection = ToolSelection::new(conversation, profile, &mut report);
    selection.report_strict_as_lost(&mut report);
    // Older models refuse a format together with tools.
    let can_enforce_format = (is_current || selection.functions.is_empty()) && !profile.quirks.no_json_schema;
    let system =
        encoding::system_prompt(conversation, options.format.as_ref().filter(|_| !can_enforce_format), &mut report);
    let body = profile.body(|body| {
        if !system.is_empty() {
            body.field_with("systemInstruction", |writer| {
                writer.object(|writer| {
                    let text = Joined(&system, "\n\n");
                    writer.key("parts").array(|writer| writer.object(|writer| writer.field("text", &text)));
                });
            });
        }
        if !selection.functions.is_empty() {
            write_tools(&selection, &profile.quirks, body);
        }
        body.field_with("contents", |writer| contents::write(&conversation.entries, result_media, writer, &mut report));
        body.field_with("generationConfig", |writer| {
            writer.object(|writer| {
                write_limits(options, profile, writer);
                if can_enforce_format && let Some(format) = &options.format {
                    writer.field("responseMimeType", "application/json");
                    if let OutputFormat::Schema { schema, .. } = format {
                        writer.field("responseJsonSchema", &without_tuples(schema.clone()));
                    }
                }
                writer.optional("thinkingConfig", &thinking_config(options.effort.as_deref(), version, profile));
            });
        });
    });
    let escaped_name = utf8_percent_encode(name, ESCAPED_IN_PATH);
    report.finish(format!("/v1beta/models/{escaped_name}:streamGenerateContent?alt=sse"), body)
}

fn write_limits(options: &RequestOptions, profile: &Profile, writer: &mut Writer) {
    // These fields are nested here, but `dropParams` names them as the other protocols do.
    let is_sent =
        |name: &str| !profile.quirks.no_sampling && !profile.drop_params.iter().any(|dropped| dropped == name);
    writer.optional("maxOutputTokens", &profile.max_output(options.max_output_tokens));
    writer.optional("temperature", &options.temperature.filter(|_| is_sent("temperature")));
    writer.optional("topP", &options.top_p.filter(|_| is_sent("top_p")));
    writer.optional("stopSequences", &options.stop.chunks(MAX_STOP_SEQUENCES).next());
}

/// Builds `thinkingConfig`. Gemini 3 and later take a level, and 2.5 takes a budget. Pro models cannot stop thinking.
fn thinking_config(asked: Option<&str>, version: Option<(u8, u8)>, profile: &Profile) -> Option<Value> {
    let has_levels = profile.efforts.as_ref().is_some_and(|efforts| !efforts.is_empty());
    if profile.no_reasoning || (version < Some((2, 5)) && !has_levels) {
        return None;
    }
    let is_pro = profile.model.contains("-pro");
    let mut config = json!({"includeThoughts": true});
    let Some(effort) = profile.thinking_effort(asked, &EFFORTS) else { return Some(config) };
    let levels: &[&str] = match version {
        None | Some((..3, _)) => {
            let budget = thinking_budget(effort);
            let budget = if is_pro { budget.clamp(128, 32_768) } else { budget.min(24_576) };
            return Some(json!({"includeThoughts": budget > 0, "thinkingBudget": budget}));
        }
        _ if has_levels => &["minimal", "low", "medium", "high", "xhigh"],
        Some((3, 0)) if is_pro => &["low", "high"],
        Some((3, ..7)) if !is_pro => &["minimal", "low", "medium", "high"],
        _ => &["low", "medium", "high"],
    };
    config["thinkingLevel"] = nearest(effort, levels.iter().copied()).unwrap_or(effort).to_ascii_uppercase().into();
    Some(config)
}

fn write_tools(selection: &ToolSelection<'_>, quirks: &Quirks, body: &mut BodyWriter<'_>) {
    let declare = |function: &Function, writer: &mut Writer| {
        writer.field("name", &function.name);
        writer.field("description", &function.description);
        writer.field("parametersJsonSchema", &without_tuples(function.schema.portable(quirks)));
    };
    body.field_with("tools", |writer| {
        writer.array(|writer| {
            writer.object(|writer| {
                writer.key("functionDeclarations").array(|writer| {
                    for function in &selection.functions {
                        writer.object(|writer| declare(function, writer));
                    }
                });
            });
        });
    });
    let config = match selection.choice {
        ToolChoice::Auto => return,
        ToolChoice::None => json!({"mode": "NONE"}),
        ToolChoice::Required => json!({"mode": "ANY"}),
        ToolChoice::Named(name) => json!({"mode": "ANY", "allowedFunctionNames": [name.decode()]}),
    };
    body.field("toolConfig", &json!({"functionCallingConfig": config}));
}

/// Gemini accepts JSON Schema, except for a list of schemas under `items`. This replaces such a list with `anyOf`.
fn without_tuples(schema: Raw) -> Raw {
    fn has_tuple(json: Json<'_>) -> bool {
        json.fields().any(|(key, value)| (key.is("items") && value.is_array()) || has_tuple(value))
            || json.elements().any(has_tuple)
    }
    if !has_tuple(schema.reopen().root()) {
        return schema;
    }
    let Ok(mut value) = serde_json::from_slice(schema.as_bytes()) else { return schema };
    visit_schemas(&mut value, &mut |schema| {
        if let Some(items) = schema.get_mut("items").filter(|items| items.is_array()) {
            *items = if items[0].is_null() { json!({}) } else { json!({"anyOf": items.take()}) };
            schema.shift_remove("additionalItems");
        }
    });
    Raw::of(&value)
}

#[cfg(test)]
mod tests;
