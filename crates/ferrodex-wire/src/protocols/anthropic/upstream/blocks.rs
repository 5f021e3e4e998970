//! Writes the items of a spliced request as content blocks again.

use super::messages::write_media;
use crate::json::{Raw, Writer};
use crate::model::request::{Content, Item, ItemKind, ItemSource, Part};
use crate::protocols::anthropic::is_tool_reference;

/// Writes the blocks of an item. An edited item keeps every field that the neutral model does not have.
pub(super) fn write_blocks(item: &Item, writer: &mut Writer) {
    let original = match (&item.source, &item.kind) {
        (_, ItemKind::Message { parts, .. }) => {
            for part in parts {
                write_part(part, writer);
            }
            return;
        }
        (ItemSource::Intact(raw), _) => {
            writer.value(raw);
            return;
        }
        (ItemSource::Edited(raw), _) => raw.reopen(),
        (ItemSource::Made, _) => Raw::of(&()).reopen(),
    };
    let original = original.root();
    writer.object(|writer| match &item.kind {
        // The only call that ferrodex makes is the one for an output that lacks its own. It has no arguments.
        ItemKind::Call(call) if matches!(item.source, ItemSource::Made) => {
            writer.field("type", "tool_use");
            writer.field("id", &call.call_id);
            writer.field("name", &call.tool.name);
            writer.key("input").object(|_| {});
        }
        ItemKind::Call(call) => {
            writer.fields_except(original, &["id", "input"]);
            writer.field("id", &call.call_id);
            writer.optional("input", &call.input.parse_object());
        }
        ItemKind::Output(output) => {
            writer.field("type", "tool_result");
            writer.field("tool_use_id", &output.call_id);
            writer.key("content").array(|writer| {
                for part in &output.parts {
                    write_part(part, writer);
                }
                for reference in original.get("content").elements().filter(is_tool_reference) {
                    writer.value(&reference);
                }
            });
            writer.optional("is_error", &output.is_error.then_some(true));
            writer.fields_except(original, &["type", "tool_use_id", "content", "is_error"]);
        }
        _ => writer.fields_except(original, &[]),
    });
}

fn write_part(part: &Part, writer: &mut Writer) {
    match (&part.source, &part.content) {
        (Some(raw), _) => writer.value(raw),
        (None, Content::Text(text)) => writer.object(|writer| {
            writer.field("type", "text");
            writer.field("text", text);
        }),
        (None, Content::Media(media)) => writer.object(|writer| write_media(media, writer)),
        // The client's block was not an object, so there is nothing valid to send.
        (None, _) => {}
    }
}
