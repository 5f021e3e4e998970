//! Writes neutral items and their parts in the Responses protocol.

use crate::json::{Raw, Text, Writer};
use crate::model::request::{Call, Content, Item, ItemKind, ItemSource, Part, Role, ToolKind};

/// Writes an item as an element of a request's `input`. An edited item keeps every field that the neutral model does
/// not have.
pub fn write_item(item: &Item, writer: &mut Writer) {
    match &item.source {
        ItemSource::Intact(raw) => writer.value(raw),
        ItemSource::Edited(raw) => writer.object(|writer| {
            let original = raw.reopen();
            writer.fields_except(original.root(), rewritten_fields(&item.kind));
            write_item_fields(item, writer);
        }),
        ItemSource::Made => writer.object(|writer| {
            writer.field("type", type_name(&item.kind));
            write_item_fields(item, writer);
        }),
    }
}

/// Returns the item's `type` in this protocol.
pub(crate) fn type_name(kind: &ItemKind) -> &str {
    match kind {
        ItemKind::Message { .. } => "message",
        ItemKind::AgentMessage(_) => "agent_message",
        ItemKind::Reasoning(_) | ItemKind::Signature(_) => "reasoning",
        ItemKind::Call(call) => match call.kind {
            ToolKind::Function => "function_call",
            ToolKind::Freeform => "custom_tool_call",
            ToolKind::Search => "tool_search_call",
            ToolKind::Hosted => "local_shell_call",
        },
        ItemKind::Output(output) => match output.kind {
            ToolKind::Function | ToolKind::Hosted => "function_call_output",
            ToolKind::Freeform => "custom_tool_call_output",
            ToolKind::Search => "tool_search_output",
        },
        ItemKind::Tools(_) => "additional_tools",
        ItemKind::Compaction(_) => "compaction",
        ItemKind::CompactionTrigger => "compaction_trigger",
        ItemKind::Effort(_) => "configuration_update",
        ItemKind::Other { kind, .. } => kind,
    }
}

/// Returns the fields of an edited item that are not copied from its source, because [`write_item_fields`] replaces or
/// drops them.
fn rewritten_fields(kind: &ItemKind) -> &'static [&'static str] {
    match kind {
        ItemKind::Message { .. } => &["id", "role", "content"],
        ItemKind::AgentMessage(_) => &["id", "content"],
        ItemKind::Reasoning(_) => &["id", "summary", "content", "status", "encrypted_content"],
        ItemKind::Call(Call { kind: ToolKind::Hosted, .. }) => &["id", "call_id"],
        ItemKind::Call(Call { marked_plain: false, .. }) => {
            &["id", "call_id", "name", "namespace", "arguments", "parsed_arguments", "input", "execution"]
        }
        ItemKind::Call(_) => {
            &["id", "call_id", "name", "namespace", "arguments", "input", "execution", "encrypted_function_args"]
        }
        ItemKind::Output(_) => &["id", "call_id", "output"],
        ItemKind::Compaction(_) => &["id", "encrypted_content"],
        ItemKind::Tools(_)
        | ItemKind::CompactionTrigger
        | ItemKind::Effort(_)
        | ItemKind::Other { .. }
        | ItemKind::Signature(_) => &["id"],
    }
}

/// Writes the fields that the neutral model has, except `type`.
pub(crate) fn write_item_fields(item: &Item, writer: &mut Writer) {
    writer.optional("id", &item.id);
    match &item.kind {
        ItemKind::Message { role, parts } => {
            let name = match role {
                Role::System => "system",
                Role::Developer => "developer",
                Role::User => "user",
                Role::Assistant => "assistant",
            };
            writer.field("role", name);
            let text_type = if *role == Role::Assistant { "output_text" } else { "input_text" };
            write_parts(parts, text_type, writer.key("content"));
        }
        ItemKind::AgentMessage(parts) => write_parts(parts, "input_text", writer.key("content")),
        ItemKind::Reasoning(reasoning) => {
            writer.key("summary").array(|writer| {
                for text in &reasoning.summary {
                    write_text_part("summary_text", text, writer);
                }
            });
            // The backend has been seen to refuse encrypted content when its item lacked this null.
            writer.field("content", &());
            writer.field("encrypted_content", &reasoning.blob);
        }
        ItemKind::Call(call) => write_call(call, writer),
        ItemKind::Output(output) => {
            writer.field("call_id", &output.call_id);
            match (output.kind, &output.parts[..]) {
                (ToolKind::Search, _) if matches!(item.source, ItemSource::Made) => {
                    writer.field("status", "completed");
                    writer.field("execution", "client");
                    writer.key("tools").array(|_| {});
                }
                (ToolKind::Search, _) => {}
                (_, []) => writer.field("output", ""),
                (_, [Part { content: Content::Text(text), .. }]) => writer.field("output", text),
                (_, parts) => write_parts(parts, "input_text", writer.key("output")),
            }
        }
        ItemKind::Compaction(blob) => writer.field("encrypted_content", blob),
        ItemKind::Tools(_)
        | ItemKind::CompactionTrigger
        | ItemKind::Effort(_)
        | ItemKind::Other { .. }
        | ItemKind::Signature(_) => {}
    }
}

fn write_call(call: &Call, writer: &mut Writer) {
    writer.field("call_id", &call.call_id);
    match call.kind {
        ToolKind::Function | ToolKind::Freeform => {
            writer.field("name", &call.tool.name);
            writer.optional("namespace", &call.tool.namespace);
            writer.field(if call.kind == ToolKind::Function { "arguments" } else { "input" }, &call.input);
        }
        ToolKind::Search => {
            let query = || Raw::written(|writer| writer.object(|writer| writer.field("query", &call.input)));
            writer.field("execution", "client");
            writer.field("arguments", &call.input.parse_object().unwrap_or_else(query));
        }
        ToolKind::Hosted => {}
    }
    if call.marked_plain {
        writer.key("encrypted_function_args").array(|_| {});
    }
}

pub(crate) fn write_text_part(type_name: &str, text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", type_name);
        writer.field("text", text);
        if type_name == "output_text" {
            writer.key("annotations").array(|_| {});
        }
    });
}

/// Writes a list of parts. A text part with no source gets the type `text_type`.
fn write_parts(parts: &[Part], text_type: &str, writer: &mut Writer) {
    writer.array(|writer| {
        for part in parts {
            match (&part.source, &part.content) {
                (Some(raw), _) => writer.value(raw),
                (None, Content::Text(text)) => write_text_part(text_type, text, writer),
                (None, Content::Opaque(value)) => writer.object(|writer| {
                    writer.field("type", "encrypted_content");
                    writer.field("encrypted_content", value);
                }),
                // The only media that ferrodex writes anew is an image that it has made smaller.
                (None, Content::Media(image)) => writer.object(|writer| {
                    writer.field("type", "input_image");
                    writer.field("image_url", &image.location);
                    writer.optional("detail", &image.label);
                }),
                // ferrodex never creates or edits such a part, so it always has a source.
                (None, Content::Other(_)) => {}
            }
        }
    });
}
