//! Reads a client's messages and their content blocks into items.

use crate::id::looks_minted;
use crate::json::{Json, Raw, Text};
use crate::model::request::{
    Call, Content, Envelope, Item, ItemKind, ItemSource, Media, MediaKind, MediaLocation, Output, Part, Reasoning,
    RequestError, Role, Tool, ToolKind, ToolName,
};
use crate::protocols::anthropic::is_tool_reference;

/// Reads `messages` into items, and one envelope for each message. Each call, tool result and thinking block becomes an
/// item of its own, and each run of other blocks becomes one message item.
pub(super) fn read_history(messages: Json<'_>, tools: &[Tool]) -> Result<(Vec<Item>, Vec<Envelope>), RequestError> {
    let mut items = Vec::new();
    let mut envelopes = Vec::new();
    for (index, message) in messages.elements().enumerate() {
        let Some(raw) = message.raw() else { continue };
        let invalid = |field: &str, problem| Err(RequestError::new(format!("messages.{index}.{field}"), problem));
        let role = match message.get("role").str().as_deref() {
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("system") => Role::System,
            _ => return invalid("role", "must be `user`, `assistant` or `system`"),
        };
        let content = message.get("content");
        if !content.is_string() && !content.is_array() {
            return invalid("content", "must be a string or a list of blocks");
        }
        let start = items.len();
        let mut add = |item: Item, source: Raw| {
            items.push(Item { source: ItemSource::Intact(source), position: items.len(), ..item });
        };
        let message_of = |parts| Item::made(ItemKind::Message { role, parts }, 0);
        let mut parts: Vec<Part> = content.text().map(|text| Part::text(text, 0)).into_iter().collect();
        for block in content.elements().filter(|block| !is_own_search_result(*block)) {
            let Some((item, source)) = read_block(block, role, tools).zip(block.raw()) else {
                parts.push(read_part(block, parts.len()));
                continue;
            };
            if !parts.is_empty() {
                add(message_of(std::mem::take(&mut parts)), raw.clone());
            }
            add(item, source);
        }
        // A system message with no content may still carry a setting.
        if !parts.is_empty() || role == Role::System {
            add(message_of(parts), raw.clone());
        }
        envelopes.push(Envelope { role, items: start..items.len(), source: raw });
    }
    Ok((items, envelopes))
}

/// The block that follows a search which ferrodex ran has only titles. The store has the results themselves.
fn is_own_search_result(block: Json<'_>) -> bool {
    block.get("type").is("web_search_tool_result")
        && block.get("tool_use_id").text().is_some_and(|id| looks_minted(&id))
}

/// Reads a block that is an item of its own. Returns `None` for a block that is a part of a message.
fn read_block(block: Json<'_>, role: Role, tools: &[Tool]) -> Option<Item> {
    let text = |key: &str| block.get(key).text().filter(|text| !text.is_empty());
    let kind = match (role, &*block.get("type").str()?) {
        (Role::Assistant, "server_tool_use") => {
            let query = block.get("input").get("query").text().unwrap_or_default();
            return Some(Item::search(text("id").filter(looks_minted)?, query, 0));
        }
        (Role::User, "tool_result") => ItemKind::Output(read_result(block, tools)),
        (Role::Assistant, "tool_use") => ItemKind::Call(Call {
            call_id: text("id").unwrap_or_default(),
            kind: ToolKind::Function,
            tool: ToolName::plain(text("name").unwrap_or_default()),
            input: block.get("input").source_text(),
            marked_plain: false,
        }),
        (Role::Assistant, "thinking" | "redacted_thinking") => ItemKind::Reasoning(Reasoning {
            summary: text("thinking").into_iter().collect(),
            blob: text("signature").or(text("data")),
            ..Reasoning::default()
        }),
        _ => return None,
    };
    Some(Item::made(kind, 0))
}

fn read_result(block: Json<'_>, tools: &[Tool]) -> Output {
    let content = block.get("content");
    let listed = content.elements().enumerate().filter(|(_, block)| !is_tool_reference(block));
    let unlisted = (content.is_set() && !content.is_array()).then(|| Part::text(content.source_text(), 0));
    let found = content.elements().filter(is_tool_reference).filter_map(|reference| reference.get("tool_name").text());
    Output {
        call_id: block.get("tool_use_id").text().unwrap_or_default(),
        kind: ToolKind::Function,
        parts: listed.map(|(position, block)| read_part(block, position)).chain(unlisted).collect(),
        is_error: block.get("is_error").bool() == Some(true),
        tools: found.filter_map(|name| tools.iter().find(|tool| tool.name.name == name).cloned()).collect(),
    }
}

fn read_part(block: Json<'_>, position: usize) -> Part {
    let type_name = block.get("type").str().unwrap_or_default();
    let source = block.get("source");
    let kind = if type_name == "image" { MediaKind::Image } else { MediaKind::Document };
    let media = |location| Content::Media(Media { kind, location, label: block.get("title").text() });
    let content = match (&*type_name, &*source.get("type").str().unwrap_or_default()) {
        ("image" | "document", "base64") => media(MediaLocation::inline(source.get("media_type"), source.get("data"))),
        ("image" | "document", "url") => {
            media(source.get("url").text().map_or(MediaLocation::Invalid, MediaLocation::from_url))
        }
        _ => match readable_text(block) {
            Some(text) => Content::Text(text),
            None => Content::Other(type_name.chars().take(64).collect()),
        },
    };
    Part { content, source: block.raw().filter(|_| block.is_object()), position }
}

/// Returns the text of a text block, a plain-text document or a search result.
fn readable_text(block: Json<'_>) -> Option<Text> {
    let source = block.get("source");
    let inner = source.get("content").or(block.get("content"));
    block.get("text").or(source.get("data")).or(inner).or(block).text().or_else(|| {
        let texts: Vec<Text> = inner.elements().filter_map(|block| block.get("text").text()).collect();
        (!texts.is_empty()).then(|| Text::join(&texts, "\n"))
    })
}
