//! Reads Responses items and their parts into the neutral model.

use super::PASSTHROUGH;
use crate::json::Json;
use crate::model::request::{
    Call, Content, Item, ItemKind, ItemSource, Media, MediaKind, MediaLocation, Output, Part, Reasoning, Role,
    ToolKind, ToolName,
};
use crate::protocols::responses::tool::{SEARCH, read_name, read_tools};

/// The content of an item that has been read.
struct ParsedItem {
    kind: ItemKind,
    /// Whether OpenAI accepts the item as the client wrote it.
    is_well_formed: bool,
}

impl ParsedItem {
    fn well_formed(kind: ItemKind) -> Self {
        Self { kind, is_well_formed: true }
    }
}

/// Reads any JSON value as an item. If OpenAI would refuse the item's shape, it is marked as edited, so that it is
/// written again from the neutral model.
pub fn read_item(json: Json<'_>, position: usize) -> Item {
    let type_name = match json.get("type").str() {
        Some(type_name) => type_name,
        None if json.get("role").is_string() => "message".into(),
        None => "".into(),
    };
    let ParsedItem { kind, is_well_formed } = match &*type_name {
        "message" => read_message(json),
        "agent_message" => ParsedItem::well_formed(ItemKind::AgentMessage(read_parts(json.get("content")))),
        "reasoning" => ParsedItem {
            kind: ItemKind::Reasoning(read_reasoning(json)),
            is_well_formed: json.get("summary").is_array(),
        },
        "function_call" => read_call(json, ToolKind::Function, json.get("arguments")),
        "custom_tool_call" => read_call(json, ToolKind::Freeform, json.get("input")),
        "tool_search_call" if !is_hosted(json) => read_call(json, ToolKind::Search, json.get("arguments")),
        "local_shell_call" => read_call(json, ToolKind::Hosted, json.get("action")),
        "function_call_output" => read_output(json, ToolKind::Function),
        "custom_tool_call_output" => read_output(json, ToolKind::Freeform),
        "tool_search_output" if !is_hosted(json) => read_output(json, ToolKind::Search),
        "additional_tools" => ParsedItem::well_formed(ItemKind::Tools(read_tools(json.get("tools")))),
        "compaction_trigger" => ParsedItem::well_formed(ItemKind::CompactionTrigger),
        _ => ParsedItem::well_formed(read_other(&type_name, json)),
    };
    let source = match json.raw() {
        Some(raw) if is_well_formed => ItemSource::Intact(raw),
        Some(raw) => ItemSource::Edited(raw),
        None => ItemSource::Made,
    };
    Item { id: json.get("id").text(), kind, source, position, has_passthrough: json.get(PASSTHROUGH).exists() }
}

fn is_hosted(search: Json<'_>) -> bool {
    search.get("execution").is("server")
}

/// Reads a compaction, a change of effort, or an item that the neutral model cannot represent.
fn read_other(type_name: &str, json: Json<'_>) -> ItemKind {
    match (type_name, json.get("encrypted_content").text(), json.get("reasoning").get("effort").string()) {
        ("compaction" | "compaction_summary" | "context_compaction", Some(blob), _) => ItemKind::Compaction(blob),
        ("configuration_update", _, Some(effort)) => ItemKind::Effort(effort),
        _ => {
            let action = json.get("action");
            let searched_for = action.get("query").or(action.get("queries").first()).or(action.get("url"));
            let readable =
                searched_for.or(json.get("revised_prompt")).or(json.get("output")).or(json.get("text")).or(json);
            ItemKind::Other { kind: type_name.chars().take(64).collect(), readable: readable.text() }
        }
    }
}

fn read_message(json: Json<'_>) -> ParsedItem {
    let role = match json.get("role").str().as_deref() {
        Some("system") => Role::System,
        Some("developer") => Role::Developer,
        Some("assistant") => Role::Assistant,
        _ => Role::User,
    };
    let content = json.get("content");
    let mut parts = read_parts(content);
    let mut is_well_formed = content.is_array() || content.is_string();
    // OpenAI requires `output_text` in the assistant's messages, and `input_text` in all others.
    let wrong_type = if role == Role::Assistant { "input_text" } else { "output_text" };
    for (part, written) in parts.iter_mut().zip(content.elements()) {
        let is_from_sdk = role == Role::Assistant && written.get("parsed").exists();
        if written.is_string() || written.get("type").is(wrong_type) || written.get("type").is("text") || is_from_sdk {
            part.source = None;
            is_well_formed = false;
        }
    }
    ParsedItem { kind: ItemKind::Message { role, parts }, is_well_formed }
}

fn read_reasoning(json: Json<'_>) -> Reasoning {
    let texts = |list: Json<'_>| list.elements().filter_map(|part| part.get("text").text()).collect::<Vec<_>>();
    let summary = texts(json.get("summary"));
    let content = json.get("content");
    Reasoning {
        summary: if summary.is_empty() { texts(content) } else { summary },
        blob: json.get("encrypted_content").text().filter(|blob| !blob.is_empty()),
        has_output_only_fields: content.first().exists() || json.get("status").exists(),
        signature: None,
    }
}

fn read_call(json: Json<'_>, kind: ToolKind, input: Json<'_>) -> ParsedItem {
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
    let has_valid_input = match kind {
        ToolKind::Search | ToolKind::Hosted => input.is_object(),
        ToolKind::Function | ToolKind::Freeform => input.is_string(),
    };
    // OpenAI's own SDKs add this field to a call, but its API refuses it.
    let is_from_sdk = json.get("parsed_arguments").exists();
    ParsedItem { kind: ItemKind::Call(call), is_well_formed: has_valid_input && !is_from_sdk }
}

fn read_output(json: Json<'_>, kind: ToolKind) -> ParsedItem {
    let body = json.get("output");
    let output = Output {
        call_id: json.get("call_id").text().unwrap_or_default(),
        kind,
        parts: read_parts(body),
        is_error: false,
        tools: if kind == ToolKind::Search { read_tools(json.get("tools")) } else { Vec::new() },
    };
    let is_well_formed = kind == ToolKind::Search || body.is_string() || body.is_array();
    ParsedItem { kind: ItemKind::Output(output), is_well_formed }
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
        let location = url.get("url").or(url).text().map_or(MediaLocation::Invalid, MediaLocation::from_url);
        Content::Media(Media { kind, location, label: label.text() })
    };
    match &*part.get("type").str().unwrap_or_default() {
        "encrypted_content" => Content::Opaque(part.get("encrypted_content").text().unwrap_or_default()),
        // A file that is stored at OpenAI cannot be sent to any other provider.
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
