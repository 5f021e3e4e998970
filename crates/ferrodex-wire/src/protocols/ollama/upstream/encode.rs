//! Encodes a conversation as an `/api/chat` request.

use serde_json::{Value, json};

use crate::EncodedRequest;
use crate::families::Traits;
use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{
    Block, Conversation, ConversationEntry, Function, Positioned, ToolResult, UserContent,
};
use crate::model::request::{MediaKind, MediaLocation, OutputFormat, RequestOptions, ToolChoice};
use crate::profile::Profile;
use crate::protocols::encoding::{self, COMMON_EFFORTS, EncodeReport, ToolSelection};

/// The extra fields of a Chat client that Ollama takes, under the same names, in `options`.
pub(crate) const CHAT_OPTIONS: [&str; 5] = ["seed", "frequency_penalty", "presence_penalty", "top_k", "min_p"];

pub(crate) fn encode(conversation: &Conversation, profile: &Profile) -> EncodedRequest {
    let options = &conversation.options;
    let mut report = EncodeReport::default();
    let functions = functions_to_declare(conversation, profile, &mut report);
    let body = profile.body(|body| {
        body.field("model", &profile.model);
        body.field_with("messages", |writer| writer.array(|writer| write_messages(conversation, writer, &mut report)));
        if !functions.is_empty() {
            body.field_with("tools", |writer| write_tools(&functions, profile, writer));
        }
        match &options.format {
            Some(OutputFormat::AnyJson) => body.field("format", "json"),
            Some(OutputFormat::Schema { schema, .. }) => body.field("format", schema),
            None => {}
        }
        body.optional("think", &think(options, profile));
        body.field_with("options", |writer| writer.object(|writer| write_options(options, profile, writer)));
        body.field("stream", &true);
        // By default Ollama drops the start of the prompt, both before the answer and while it is being written.
        body.field("truncate", &false);
        body.field("shift", &false);
    });
    report.finish("/api/chat", body)
}

/// Ollama has no `tool_choice`, so the list of functions is all that can steer the model.
fn functions_to_declare<'a>(
    conversation: &'a Conversation,
    profile: &Profile,
    report: &mut EncodeReport,
) -> Vec<&'a Function> {
    let mut selection = ToolSelection::new(conversation, profile, report);
    if selection.choice == ToolChoice::None {
        return Vec::new();
    }
    selection.force_by_declaring_one();
    selection.stop_forcing(report);
    selection.report_strict_as_lost(report);
    selection.functions
}

fn write_tools(functions: &[&Function], profile: &Profile, writer: &mut Writer) {
    writer.array(|writer| {
        for function in functions {
            writer.object(|writer| {
                writer.field("type", "function");
                writer.key("function").object(|writer| {
                    writer.field("name", &function.name);
                    writer.field("description", &function.description);
                    writer.field("parameters", &function.schema.portable(&profile.quirks));
                });
            });
        }
    });
}

/// A model that takes a level cannot stop thinking. Other models take true or false.
fn think(options: &RequestOptions, profile: &Profile) -> Option<Value> {
    let effort = profile.thinking_effort(options.effort.as_deref(), COMMON_EFFORTS)?;
    Some(match (Traits::of(&profile.model).thinks_by("level"), effort) {
        (true, "none") => json!("low"),
        (true, level) => json!(level),
        (false, effort) => json!(effort != "none"),
    })
}

fn write_options(options: &RequestOptions, profile: &Profile, writer: &mut Writer) {
    // These fields are nested here, but `dropParams` names them as the other protocols do.
    let is_sent = |name: &str| !profile.drop_params.iter().any(|dropped| dropped == name);
    writer.optional("num_ctx", &profile.configured_window);
    writer.optional("num_predict", &profile.max_output(options.max_output_tokens));
    if !profile.quirks.no_sampling {
        writer.optional("temperature", &options.temperature.filter(|_| is_sent("temperature")));
        writer.optional("top_p", &options.top_p.filter(|_| is_sent("top_p")));
    }
    // `stop` would replace the model's own stop tokens. The turn applies the client's to the reply itself.
    for name in CHAT_OPTIONS.into_iter().filter(|name| is_sent(name)) {
        writer.optional(name, &options.chat_fields.get(name));
    }
}

fn write_messages(conversation: &Conversation, writer: &mut Writer, report: &mut EncodeReport) {
    if !conversation.system.is_empty() {
        report.positions.next_entry();
        writer.object(|writer| {
            writer.field("role", "system");
            writer.field("content", &Joined(&conversation.system, "\n\n"));
        });
    }
    for entry in &conversation.entries {
        match entry {
            ConversationEntry::User(contents) => write_user_message(contents, writer, report),
            ConversationEntry::Model { blocks, results } => {
                write_model_message(blocks, writer, report);
                for result in results {
                    write_result(result, writer, report);
                }
                let attachments: Vec<_> =
                    results.iter().flat_map(|result| encoding::attachments(&result.value, result.position)).collect();
                if !attachments.is_empty() {
                    write_user_message(&attachments, writer, report);
                }
            }
        }
    }
}

fn write_user_message(contents: &[Positioned<UserContent>], writer: &mut Writer, report: &mut EncodeReport) {
    report.positions.next_entry();
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for Positioned { value, position } in contents {
        report.positions.push(*position);
        match value {
            UserContent::Text(text) => texts.push(text.clone()),
            UserContent::Media(media) => match (&media.location, media.kind) {
                (MediaLocation::Inline { base64, .. }, MediaKind::Image) => images.push(base64),
                _ => texts.push(report.media_left_out()),
            },
        }
    }
    writer.object(|writer| {
        writer.field("role", "user");
        writer.field("content", &Joined(&texts, "\n\n"));
        if !images.is_empty() {
            writer.field("images", &images[..]);
        }
    });
}

fn write_model_message(blocks: &[Positioned<Block>], writer: &mut Writer, report: &mut EncodeReport) {
    report.positions.next_entry();
    let mut thinking: Vec<&Text> = Vec::new();
    let mut texts: Vec<&Text> = Vec::new();
    for Positioned { value, position } in blocks {
        report.positions.push(*position);
        match value {
            Block::Reasoning { text, .. } => thinking.push(text),
            Block::Text { text, .. } => texts.push(text),
            Block::Call(_) => {}
        }
    }
    writer.object(|writer| {
        writer.field("role", "assistant");
        writer.field("content", &Joined(texts.iter().copied(), "\n\n"));
        if !thinking.is_empty() {
            writer.field("thinking", &Joined(thinking.iter().copied(), ""));
        }
        if encoding::calls(blocks).next().is_none() {
            return;
        }
        writer.key("tool_calls").array(|writer| {
            for call in encoding::calls(blocks) {
                writer.object(|writer| {
                    writer.field("id", &call.id);
                    writer.key("function").object(|writer| {
                        writer.field("name", &call.name);
                        writer.field("arguments", &encoding::arguments_object(call));
                    });
                });
            }
        });
    });
}

fn write_result(result: &Positioned<ToolResult>, writer: &mut Writer, report: &mut EncodeReport) {
    report.positions.next_entry();
    report.positions.push(result.position);
    writer.object(|writer| {
        writer.field("role", "tool");
        writer.field("tool_name", &result.value.name);
        writer.field("tool_call_id", &result.value.id);
        writer.field("content", &Joined(encoding::result_texts(&result.value), "\n"));
    });
}
