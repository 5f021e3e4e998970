//! History items and their parts, read and written.

use super::tool::{SEARCH, read_name, read_tools};
use crate::json::{Json, Raw, Text, Writer};
use crate::model::request::{
    Call, Content, Item, ItemKind, Location, Media, MediaKind, Output, Part, Reasoning, Role, Source, ToolKind,
    ToolName,
};

/// A member of Codex's items that only the ChatGPT backend knows.
pub(super) const PASSTHROUGH: &str = "internal_chat_message_metadata_passthrough";

/// Reads any value. An item in a shape that OpenAI refuses comes out as edited, so that it is written afresh.
pub fn read_item(json: Json<'_>, position: usize) -> Item {
    let type_name = json.get("type").str().or_else(|| json.get("role").is_string().then(|| "message".into()));
    let type_name = type_name.unwrap_or_default();
    let (kind, is_well_formed) = match &*type_name {
        "message" => read_message(json),
        "agent_message" => (ItemKind::AgentMessage(read_parts(json.get("content"))), true),
        "reasoning" => (ItemKind::Reasoning(read_reasoning(json)), json.get("summary").is_array()),
        "function_call" => read_call(json, ToolKind::Function, json.get("arguments")),
        "custom_tool_call" => read_call(json, ToolKind::Freeform, json.get("input")),
        "tool_search_call" if !is_hosted(json) => read_call(json, ToolKind::Search, json.get("arguments")),
        "local_shell_call" => read_call(json, ToolKind::Hosted, json.get("action")),
        "function_call_output" => read_output(json, ToolKind::Function),
        "custom_tool_call_output" => read_output(json, ToolKind::Freeform),
        "tool_search_output" if !is_hosted(json) => read_output(json, ToolKind::Search),
        "additional_tools" => (ItemKind::Tools(read_tools(json.get("tools"))), true),
        "compaction_trigger" => (ItemKind::CompactionTrigger, true),
        _ => (read_rare(&type_name, json), true),
    };
    let source = json.raw().map_or(Source::Made, if is_well_formed { Source::Intact } else { Source::Edited });
    Item { id: json.get("id").text(), kind, source, position, has_passthrough: json.get(PASSTHROUGH).exists() }
}

fn is_hosted(search: Json<'_>) -> bool {
    search.get("execution").is("server")
}

fn read_rare(type_name: &str, json: Json<'_>) -> ItemKind {
    match (type_name, json.get("encrypted_content").text(), json.get("reasoning").get("effort").string()) {
        ("compaction" | "compaction_summary" | "context_compaction", Some(blob), _) => ItemKind::Compaction(blob),
        ("configuration_update", _, Some(effort)) => ItemKind::Effort(effort),
        _ => {
            let action = json.get("action");
            let sought = action.get("query").or(action.get("queries").first()).or(action.get("url"));
            let readable = sought.or(json.get("revised_prompt")).or(json.get("output")).or(json.get("text")).or(json);
            ItemKind::Other { kind: type_name.chars().take(64).collect(), readable: readable.text() }
        }
    }
}

fn read_message(json: Json<'_>) -> (ItemKind, bool) {
    let role = match json.get("role").str().as_deref() {
        Some("system") => Role::System,
        Some("developer") => Role::Developer,
        Some("assistant") => Role::Assistant,
        _ => Role::User,
    };
    let content = json.get("content");
    let mut parts = read_parts(content);
    let mut is_well_formed = content.is_array() || content.is_string();
    let foreign = if role == Role::Assistant { "input_text" } else { "output_text" };
    for (part, written) in parts.iter_mut().zip(content.elements()) {
        let is_from_sdk = role == Role::Assistant && written.get("parsed").exists();
        if written.is_string() || written.get("type").is(foreign) || written.get("type").is("text") || is_from_sdk {
            (part.source, is_well_formed) = (None, false);
        }
    }
    (ItemKind::Message { role, parts }, is_well_formed)
}

fn read_reasoning(json: Json<'_>) -> Reasoning {
    let texts = |list: Json<'_>| list.elements().filter_map(|part| part.get("text").text()).collect::<Vec<_>>();
    let (summary, content) = (texts(json.get("summary")), json.get("content"));
    Reasoning {
        summary: if summary.is_empty() { texts(content) } else { summary },
        blob: json.get("encrypted_content").text().filter(|blob| !blob.is_empty()),
        has_output_members: content.first().exists() || json.get("status").exists(),
        seal: None,
    }
}

fn read_call(json: Json<'_>, kind: ToolKind, input: Json<'_>) -> (ItemKind, bool) {
    let tool = match kind {
        ToolKind::Search => ToolName { namespace: None, name: SEARCH.into() },
        ToolKind::Hosted => ToolName { namespace: None, name: "local_shell".into() },
        ToolKind::Function | ToolKind::Freeform => read_name(json.get("namespace"), json),
    };
    let marker = json.get("encrypted_function_args");
    let call = Call {
        call_id: json.get("call_id").text().unwrap_or_default(),
        kind,
        tool,
        input: input.source_text(),
        marked_plain: marker.is_array() && !marker.first().exists(),
    };
    let is_object_kind = matches!(kind, ToolKind::Search | ToolKind::Hosted);
    // OpenAI's own SDKs add this member to a call, and OpenAI refuses it.
    let is_from_sdk = json.get("parsed_arguments").exists();
    (ItemKind::Call(call), !is_from_sdk && if is_object_kind { input.is_object() } else { input.is_string() })
}

fn read_output(json: Json<'_>, kind: ToolKind) -> (ItemKind, bool) {
    let body = json.get("output");
    let output = Output {
        call_id: json.get("call_id").text().unwrap_or_default(),
        kind,
        parts: read_parts(body),
        is_error: false,
        tools: if kind == ToolKind::Search { read_tools(json.get("tools")) } else { Vec::new() },
    };
    (ItemKind::Output(output), kind == ToolKind::Search || body.is_string() || body.is_array())
}

fn read_parts(content: Json<'_>) -> Vec<Part> {
    if !content.is_array() {
        return content.is_set().then(|| Part::text(content.source_text(), 0)).into_iter().collect();
    }
    let read = |(position, part): (usize, Json<'_>)| Part { content: read_content(part), source: part.raw(), position };
    content.elements().enumerate().map(read).collect()
}

fn read_content(part: Json<'_>) -> Content {
    let media = |kind, url: Json<'_>, label: Json<'_>| {
        let location = url.get("url").or(url).text().map_or(Location::Invalid, Location::from_url);
        Content::Media(Media { kind, location, label: label.text() })
    };
    match &*part.get("type").str().unwrap_or_default() {
        "encrypted_content" => Content::Opaque(part.get("encrypted_content").text().unwrap_or_default()),
        // A file that OpenAI holds has no form anywhere else.
        stored if part.get("file_id").is_string() => Content::Other(stored.chars().take(64).collect()),
        "input_image" => media(MediaKind::Image, part.get("image_url"), part.get("detail")),
        "input_file" => {
            media(MediaKind::Document, part.get("file_data").or(part.get("file_url")), part.get("filename"))
        }
        other => match part.get("text").or(part.get("refusal")).or(part).text() {
            Some(text) => Content::Text(text),
            None => Content::Other(other.chars().take(64).collect()),
        },
    }
}

/// Writes an item as a request's `input` has it. An edited item keeps every member that the neutral model lacks.
pub fn write_item(item: &Item, writer: &mut Writer) {
    match &item.source {
        Source::Intact(raw) => writer.value(raw),
        Source::Edited(raw) => writer.object(|writer| {
            let original = raw.reopen();
            writer.fields_except(original.root(), rewritten(&item.kind));
            write_members(item, writer);
        }),
        Source::Made => writer.object(|writer| {
            writer.field("type", type_name(&item.kind));
            write_members(item, writer);
        }),
    }
}

pub(super) fn type_name(kind: &ItemKind) -> &str {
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

/// The members of an edited item that [`write_members`] replaces.
fn rewritten(kind: &ItemKind) -> &'static [&'static str] {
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
        _ => &["id"],
    }
}

/// Every member but `type`.
pub(super) fn write_members(item: &Item, writer: &mut Writer) {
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
            write_parts(parts, *role == Role::Assistant, writer.key("content"));
        }
        ItemKind::AgentMessage(parts) => write_parts(parts, false, writer.key("content")),
        ItemKind::Reasoning(reasoning) => {
            writer.key("summary").array(|writer| {
                reasoning.summary.iter().for_each(|text| write_text_part("summary_text", text, writer));
            });
            // The backend has refused a blob whose item had lost this null.
            writer.field("content", &());
            writer.field("encrypted_content", &reasoning.blob);
        }
        ItemKind::Call(call) => write_call(call, writer),
        ItemKind::Output(output) => {
            writer.field("call_id", &output.call_id);
            match (output.kind, &output.parts[..]) {
                (ToolKind::Search, _) if matches!(item.source, Source::Made) => {
                    writer.field("status", "completed");
                    writer.field("execution", "client");
                    writer.key("tools").array(|_| {});
                }
                (ToolKind::Search, _) => {}
                (_, []) => writer.field("output", ""),
                (_, [Part { content: Content::Text(text), .. }]) => writer.field("output", text),
                (_, parts) => write_parts(parts, false, writer.key("output")),
            }
        }
        ItemKind::Compaction(blob) => writer.field("encrypted_content", blob),
        _ => {}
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

pub(super) fn write_text_part(type_name: &str, text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", type_name);
        writer.field("text", text);
        if type_name == "output_text" {
            writer.key("annotations").array(|_| {});
        }
    });
}

fn write_parts(parts: &[Part], is_assistant: bool, writer: &mut Writer) {
    let text_type = if is_assistant { "output_text" } else { "input_text" };
    writer.array(|writer| {
        for part in parts {
            match (&part.source, &part.content) {
                (Some(raw), _) => writer.value(raw),
                (None, Content::Text(text)) => write_text_part(text_type, text, writer),
                (None, Content::Opaque(value)) => writer.object(|writer| {
                    writer.field("type", "encrypted_content");
                    writer.field("encrypted_content", value);
                }),
                // ferrodex makes no part of these kinds, and edits none.
                (None, Content::Media(_) | Content::Other(_)) => {}
            }
        }
    });
}
