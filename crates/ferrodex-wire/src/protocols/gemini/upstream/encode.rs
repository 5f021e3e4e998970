//! Encodes a conversation as a `generateContent` request.

use serde_json::{Value, json};

use super::contents::{self, ResultMedia};
use crate::EncodedRequest;
use crate::families::{Feature, Traits};
use crate::json::{Joined, Json, Raw, Writer};
use crate::model::conversation::{Conversation, Function};
use crate::model::request::{OutputFormat, RequestOptions, ToolChoice};
use crate::profile::{BodyWriter, EFFORTS, Host, Profile, nearest};
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, ToolSelection, thinking_budget};
use crate::quirks::Quirks;
use crate::schema::{keywords, visit_schemas};

/// Gemini refuses more. The turn applies all of them to the reply itself.
const MAX_STOP_SEQUENCES: usize = 5;
/// The values of `thinkingLevel`.
const LEVELS: [&str; 5] = ["minimal", "low", "medium", "high", "xhigh"];
const USUAL_BUDGET: (u64, u64) = (0, 24_576);

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let name = profile.model.trim_start_matches("models/");
    let traits = Traits::of(name);
    let result_media =
        if traits.has(Feature::MediaInResults) { ResultMedia::InResponse } else { ResultMedia::InNextMessage };
    let mut report = EncodeReport::default();
    let selection = ToolSelection::new(conversation, profile, &mut report);
    selection.report_strict_as_lost(&mut report);
    let can_enforce_format =
        (traits.has(Feature::FormatWithTools) || selection.functions.is_empty()) && !profile.quirks.no_json_schema;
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
                        writer.field("responseJsonSchema", &accepted_schema(schema.clone()));
                    }
                }
                writer.optional("thinkingConfig", &thinking_config(options.effort.as_deref(), traits, profile));
            });
        });
    });
    let root = if profile.host == Host::Vertex { "/publishers/google" } else { "/v1beta" };
    report.finish(format!("{root}/models/{}:streamGenerateContent?alt=sse", encoding::in_path(name)), body)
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

/// Builds `thinkingConfig`, with a level or a budget. A model of no known family gets one only if it has efforts.
fn thinking_config(asked: Option<&str>, traits: &Traits, profile: &Profile) -> Option<Value> {
    let has_levels = profile.efforts.as_ref().is_some_and(|efforts| !efforts.is_empty());
    if profile.no_reasoning || (traits.thinking.is_empty() && !has_levels) {
        return None;
    }
    let mut config = json!({"includeThoughts": true});
    let Some(effort) = profile.thinking_effort(asked, &EFFORTS) else { return Some(config) };
    if !traits.thinks_by("level") {
        let (least, most) = traits.budget.unwrap_or(USUAL_BUDGET);
        let budget = thinking_budget(effort).clamp(least, most);
        return Some(json!({"includeThoughts": budget > 0, "thinkingBudget": budget}));
    }
    let levels = if has_levels { &LEVELS[..] } else { &traits.efforts };
    config["thinkingLevel"] = nearest(effort, levels.iter().copied()).unwrap_or(effort).to_ascii_uppercase().into();
    Some(config)
}

fn write_tools(selection: &ToolSelection<'_>, quirks: &Quirks, body: &mut BodyWriter<'_>) {
    let declare = |function: &Function, writer: &mut Writer| {
        writer.field("name", &function.name);
        writer.field("description", &function.description);
        writer.field("parametersJsonSchema", &accepted_schema(function.schema.portable(quirks)));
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

/// Gemini accepts JSON Schema with two exceptions. A list of schemas under `items` becomes `anyOf`, and a reference that
/// has other keywords beside it is written out.
fn accepted_schema(schema: Raw) -> Raw {
    fn is_refused(json: Json<'_>) -> bool {
        let has_plain_keyword = || json.fields().any(|(key, _)| key.str().is_some_and(|key| !key.starts_with('$')));
        json.get("items").is_array()
            || (json.get("$ref").is_string() && has_plain_keyword())
            || json.fields().any(|(_, value)| is_refused(value))
            || json.elements().any(is_refused)
    }
    if !is_refused(schema.reopen().root()) {
        return schema;
    }
    let Ok(mut value) = serde_json::from_slice(schema.as_bytes()) else { return schema };
    keywords::inline_references_with_siblings(&mut value);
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
