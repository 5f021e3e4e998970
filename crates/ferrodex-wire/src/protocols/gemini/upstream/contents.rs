//! Writes the `contents` of a `generateContent` request.

use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, ConversationEntry, FunctionCall, Positioned, ToolResult, UserContent};
use crate::model::request::{Media, MediaLocation};
use crate::model::signature::ReasoningFormat;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, PLACEHOLDER_SIGNATURE, thought_signature};

/// The media types that Gemini accepts inline.
const MEDIA_TYPES: [&str; 6] = ["image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "application/pdf"];

/// Where the media in a tool result are sent, which depends on the model's version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResultMedia {
    /// Inside the `functionResponse`.
    InResponse,
    /// In a user message that follows the results.
    InNextMessage,
}

/// Writes the `contents` array.
pub(super) fn write(
    entries: &[ConversationEntry],
    result_media: ResultMedia,
    writer: &mut Writer,
    report: &mut EncodeReport,
) {
    writer.array(|writer| {
        for entry in entries {
            let (blocks, results) = match entry {
                ConversationEntry::Model { blocks, results } => (blocks, results),
                ConversationEntry::User(parts) => {
                    write_content("user", parts, writer, report, write_user_content);
                    continue;
                }
            };
            let mut is_first_call = true;
            let sent = encoding::blocks_to_send(blocks, |signature| thought_signature(Some(signature)).is_some());
            write_content("model", sent, writer, report, |block, writer, _| {
                write_block(block, &mut is_first_call, writer)
            });
            let mut calls = encoding::calls(blocks);
            write_content("user", results, writer, report, |result, writer, report| {
                let id = calls.next().and_then(issued_id);
                writer
                    .key("functionResponse")
                    .object(|writer| write_function_response(result, id, result_media, writer, report));
            });
            if result_media == ResultMedia::InNextMessage {
                let attachments =
                    results.iter().flat_map(|result| encoding::attachments(&result.value, result.position));
                write_content("user", &attachments.collect::<Vec<_>>(), writer, report, write_user_content);
            }
        }
    });
}

/// Writes one element of `contents`, with `write_fields` writing the fields of each part. It writes nothing if there
/// are no parts.
fn write_content<'a, T: 'a>(
    role: &str,
    parts: impl IntoIterator<Item = &'a Positioned<T>>,
    writer: &mut Writer,
    report: &mut EncodeReport,
    mut write_fields: impl FnMut(&T, &mut Writer, &mut EncodeReport),
) {
    let mut parts = parts.into_iter().peekable();
    if parts.peek().is_none() {
        return;
    }
    report.positions.next_entry();
    writer.object(|writer| {
        writer.field("role", role);
        writer.key("parts").array(|writer| {
            for part in parts {
                report.positions.push(part.position);
                writer.object(|writer| write_fields(&part.value, writer, report));
            }
        });
    });
}

fn write_user_content(content: &UserContent, writer: &mut Writer, report: &mut EncodeReport) {
    match content {
        UserContent::Text(text) => writer.field("text", text),
        UserContent::Media(media) => match inline_media(media) {
            Some(data) => write_inline_data(data, writer),
            None => writer.field("text", &report.media_left_out()),
        },
    }
}

/// Returns the media type and the base64 data, if Gemini accepts this media. Gemini does not fetch web addresses.
fn inline_media(media: &Media) -> Option<(&Text, &Text)> {
    let MediaLocation::Inline { media_type, base64 } = &media.location else { return None };
    MEDIA_TYPES.iter().any(|accepted| media_type == accepted).then_some((media_type, base64))
}

fn write_inline_data((media_type, base64): (&Text, &Text), writer: &mut Writer) {
    writer.key("inlineData").object(|writer| {
        writer.field("mimeType", media_type);
        writer.field("data", base64);
    });
}

fn write_block(block: &Block, is_first_call: &mut bool, writer: &mut Writer) {
    let signature = match block {
        Block::Reasoning { text, signature } => {
            writer.field("text", text);
            writer.field("thought", &true);
            thought_signature(Some(signature))
        }
        Block::Text { text, signature } => {
            writer.field("text", text);
            thought_signature(signature.as_ref())
        }
        Block::Call(call) => {
            writer.key("functionCall").object(|writer| {
                writer.optional("id", &issued_id(call));
                writer.field("name", &call.name);
                writer.field("args", &encoding::arguments_object(call));
            });
            // The first call of a response must have a signature. Gemini checks that only in the current turn, but
            // removing the placeholder in later turns would change the cached prefix.
            let placeholder = is_first_call.then_some(PLACEHOLDER_SIGNATURE);
            *is_first_call = false;
            thought_signature(call.signature.as_ref()).or(placeholder)
        }
    };
    writer.optional("thoughtSignature", &signature);
}

/// Returns the id that Gemini gave the call, which it needs back on both the call and its response.
fn issued_id(call: &FunctionCall) -> Option<&str> {
    call.signature.as_ref().filter(|signature| signature.form == ReasoningFormat::ThoughtSignature)?.id.as_deref()
}

fn write_function_response(
    result: &ToolResult,
    id: Option<&str>,
    result_media: ResultMedia,
    writer: &mut Writer,
    report: &mut EncodeReport,
) {
    let media: Vec<_> = match result_media {
        ResultMedia::InResponse => result.media().map(inline_media).collect(),
        ResultMedia::InNextMessage => Vec::new(),
    };
    let note = if media.contains(&None) { Some(report.media_left_out()) } else { None };
    writer.optional("id", &id);
    writer.field("name", &result.name);
    // The output is always sent as a string, because Gemini reads a `$ref` in an object as a reference to media.
    writer.key("response").object(|writer| {
        writer.field(if result.is_error { "error" } else { "output" }, &Joined(result.texts().chain(&note), "\n"));
    });
    if media.iter().any(Option::is_some) {
        writer.key("parts").array(|writer| {
            for data in media.iter().flatten() {
                writer.object(|writer| write_inline_data(*data, writer));
            }
        });
    }
}
