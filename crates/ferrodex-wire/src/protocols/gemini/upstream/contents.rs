//! The `contents` of a `generateContent` request.

use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, ConversationEntry, FunctionCall, Positioned, ToolResult, UserContent};
use crate::model::request::{Location, Media};
use crate::model::signature::ReasoningFormat;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, FOREIGN_CALL, thought_signature};

const MEDIA_TYPES: [&str; 6] = ["image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "application/pdf"];

/// Unless `results_hold_media`, the media of results follow them as the user's words.
pub(super) fn write(
    entries: &[ConversationEntry],
    results_hold_media: bool,
    writer: &mut Writer,
    trail: &mut EncodeReport,
) {
    writer.array(|writer| {
        for entry in entries {
            let (blocks, results) = match entry {
                ConversationEntry::Model { blocks, results } => (blocks, results),
                ConversationEntry::User(parts) => {
                    content("user", parts, writer, trail, said);
                    continue;
                }
            };
            let mut is_first_call = true;
            let sent = encoding::arranged(blocks, |seal| thought_signature(Some(seal)).is_some());
            content("model", sent, writer, trail, |block, writer, _| part(block, &mut is_first_call, writer));
            let mut calls = encoding::calls(blocks);
            content("user", results, writer, trail, |result, writer, trail| {
                let id = calls.next().and_then(issued_id);
                writer.key("functionResponse").object(|writer| response(result, id, results_hold_media, writer, trail));
            });
            if !results_hold_media {
                let attachments =
                    results.iter().flat_map(|result| encoding::attachments(&result.value, result.position));
                content("user", &attachments.collect::<Vec<_>>(), writer, trail, said);
            }
        }
    });
}

/// Writes nothing if there are no parts.
fn content<'a, T: 'a>(
    role: &str,
    parts: impl IntoIterator<Item = &'a Positioned<T>>,
    writer: &mut Writer,
    trail: &mut EncodeReport,
    mut members: impl FnMut(&T, &mut Writer, &mut EncodeReport),
) {
    let mut parts = parts.into_iter().peekable();
    if parts.peek().is_none() {
        return;
    }
    trail.positions.next_entry();
    writer.object(|writer| {
        writer.field("role", role);
        writer.key("parts").array(|writer| {
            for part in parts {
                trail.positions.push(part.position);
                writer.object(|writer| members(&part.value, writer, trail));
            }
        });
    });
}

fn said(said: &UserContent, writer: &mut Writer, trail: &mut EncodeReport) {
    match said {
        UserContent::Text(text) => writer.field("text", text),
        UserContent::Media(media) => match inline(media) {
            Some(data) => inline_data(data, writer),
            None => writer.field("text", &trail.lose_media()),
        },
    }
}

/// The type and the base64 of media that Gemini takes. It does not fetch from the web.
fn inline(media: &Media) -> Option<(&Text, &Text)> {
    let Location::Inline { media_type, base64 } = &media.location else { return None };
    MEDIA_TYPES.iter().any(|taken| media_type == taken).then_some((media_type, base64))
}

fn inline_data((media_type, base64): (&Text, &Text), writer: &mut Writer) {
    writer.key("inlineData").object(|writer| {
        writer.field("mimeType", media_type);
        writer.field("data", base64);
    });
}

fn part(block: &Block, is_first_call: &mut bool, writer: &mut Writer) {
    let signature = match block {
        Block::Reasoning { text, seal } => {
            writer.field("text", text);
            writer.field("thought", &true);
            thought_signature(Some(seal))
        }
        Block::Text { text, signature } => {
            writer.field("text", text);
            thought_signature(signature.as_ref())
        }
        Block::Call(call) => {
            writer.key("functionCall").object(|writer| {
                writer.optional("id", &issued_id(call));
                writer.field("name", &call.name);
                writer.field("args", &encoding::arguments(call));
            });
            // Only the current turn is checked, but a stand-in that later went away would change the prefix.
            let stand_in = std::mem::take(is_first_call).then_some(FOREIGN_CALL);
            thought_signature(call.signature.as_ref()).or(stand_in)
        }
    };
    writer.optional("thoughtSignature", &signature);
}

/// The id that Gemini gave the call, which it wants back on the call and its response.
fn issued_id(call: &FunctionCall) -> Option<&str> {
    call.signature.as_ref().filter(|seal| seal.form == ReasoningFormat::ThoughtSignature)?.id.as_deref()
}

fn response(result: &ToolResult, id: Option<&str>, holds_media: bool, writer: &mut Writer, trail: &mut EncodeReport) {
    let media: Vec<_> = result.media().filter(|_| holds_media).map(inline).collect();
    let note = media.contains(&None).then(|| trail.lose_media());
    writer.optional("id", &id);
    writer.field("name", &result.name);
    // Always a string: Gemini takes a `$ref` in an object for a reference to media.
    writer.key("response").object(|writer| {
        writer.field(if result.is_error { "error" } else { "output" }, &Joined(result.texts().chain(&note), "\n"));
    });
    if media.iter().any(Option::is_some) {
        writer.key("parts").array(|writer| {
            media.iter().flatten().for_each(|data| writer.object(|writer| inline_data(*data, writer)));
        });
    }
}
