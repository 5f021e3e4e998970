//! Writes the `messages` of a translated Messages request.

use super::model::ModelCapabilities;
use crate::json::Writer;
use crate::model::conversation::{Block, ConversationEntry, Positioned, ToolResult, UserContent};
use crate::model::request::{Media, MediaKind, MediaLocation};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::CacheRetention;
use crate::protocols::encoding;
use crate::protocols::encoding::EncodeReport;

/// An image of another type is replaced by a note.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Writes the `cache_control` fields that mark where Anthropic should cache the prompt.
#[derive(Clone, Copy)]
pub(super) struct CacheMarker(pub(super) CacheRetention);

impl CacheMarker {
    pub(super) fn write_if(self, is_breakpoint: bool, writer: &mut Writer) {
        if is_breakpoint && self.0 != CacheRetention::None {
            writer.key("cache_control").object(|writer| {
                writer.field("type", "ephemeral");
                writer.optional("ttl", &(self.0 == CacheRetention::Long).then_some("1h"));
            });
        }
    }
}

/// Whether the signature belongs to one of Anthropic's thinking blocks.
pub(super) fn is_thinking(signature: &ReasoningSignature) -> bool {
    matches!(signature.form, ReasoningFormat::Thinking | ReasoningFormat::RedactedThinking)
}

/// Writes the `messages` array.
///
/// Two cache breakpoints go here, in addition to those on the tools and the system prompt. One is at the end. The other
/// is where the previous request ended, because Anthropic looks only 20 blocks back from a breakpoint for a cached
/// prefix.
pub(super) fn write(
    entries: &[ConversationEntry],
    model: &ModelCapabilities<'_>,
    marker: CacheMarker,
    writer: &mut Writer,
    report: &mut EncodeReport,
) {
    let latest_answer = entries.iter().rposition(|entry| matches!(entry, ConversationEntry::Model { .. }));
    let mut messages = AnthropicHistoryWriter { marker, report };
    writer.array(|writer| {
        for (index, entry) in entries.iter().enumerate() {
            let is_breakpoint = index + 1 == entries.len() || Some(index + 1) == latest_answer;
            match entry {
                ConversationEntry::User(parts) => messages.write_message(
                    "user",
                    parts,
                    is_breakpoint,
                    writer,
                    AnthropicHistoryWriter::write_user_content,
                ),
                ConversationEntry::Model { blocks, results } => {
                    // Claude refuses unsigned thinking. Other models on compatible servers write it, and may need it back.
                    let is_sent = |signature: &ReasoningSignature| {
                        is_thinking(signature) && (signature.value.is_some() || !model.is_claude())
                    };
                    let blocks = encoding::blocks_to_send(blocks, is_sent);
                    let ends_in_breakpoint = false;
                    messages.write_message("assistant", blocks, ends_in_breakpoint, writer, |_, value, writer| {
                        write_block(value, writer)
                    });
                    if !results.is_empty() {
                        messages.write_message(
                            "user",
                            results,
                            is_breakpoint,
                            writer,
                            AnthropicHistoryWriter::write_result,
                        );
                    }
                }
            }
        }
    });
}

/// The state that is carried from one message to the next while the history is written.
struct AnthropicHistoryWriter<'a> {
    marker: CacheMarker,
    report: &'a mut EncodeReport,
}

impl AnthropicHistoryWriter<'_> {
    /// Writes one message, with `write_fields` writing the fields of each block. If `is_breakpoint`, the last block
    /// gets a cache breakpoint.
    fn write_message<'b, T: 'b>(
        &mut self,
        role: &str,
        blocks: impl IntoIterator<Item = &'b Positioned<T>>,
        is_breakpoint: bool,
        writer: &mut Writer,
        write_fields: impl Fn(&mut Self, &T, &mut Writer),
    ) {
        self.report.positions.next_entry();
        let mut blocks = blocks.into_iter().peekable();
        writer.object(|writer| {
            writer.field("role", role);
            writer.key("content").array(|writer| {
                while let Some(block) = blocks.next() {
                    self.report.positions.push(block.position);
                    writer.object(|writer| {
                        write_fields(self, &block.value, writer);
                        self.marker.write_if(is_breakpoint && blocks.peek().is_none(), writer);
                    });
                }
            });
        });
    }

    fn write_user_content(&mut self, content: &UserContent, writer: &mut Writer) {
        let text = match content {
            UserContent::Media(media) => {
                if is_accepted(media) {
                    write_media(media, writer);
                    return;
                }
                &self.report.media_left_out()
            }
            UserContent::Text(text) => text,
        };
        writer.field("type", "text");
        writer.field("text", text);
    }

    fn write_result(&mut self, result: &ToolResult, writer: &mut Writer) {
        writer.field("type", "tool_result");
        writer.field("tool_use_id", &result.id);
        writer.key("content").array(|writer| {
            for content in &result.content {
                writer.object(|writer| self.write_user_content(content, writer));
            }
        });
        writer.optional("is_error", &result.is_error.then_some(true));
    }
}

fn is_accepted(media: &Media) -> bool {
    match (media.kind, &media.location) {
        (MediaKind::Image, MediaLocation::Inline { media_type, .. }) => {
            IMAGE_TYPES.iter().any(|known| media_type == known)
        }
        (MediaKind::Document, MediaLocation::Inline { media_type, .. }) => *media_type == "application/pdf",
        (_, location) => matches!(location, MediaLocation::Remote(_)),
    }
}

pub(super) fn write_media(media: &Media, writer: &mut Writer) {
    let is_document = media.kind == MediaKind::Document;
    writer.field("type", if is_document { "document" } else { "image" });
    writer.key("source").object(|writer| match &media.location {
        MediaLocation::Inline { media_type, base64 } => {
            writer.field("type", "base64");
            writer.field("media_type", media_type);
            writer.field("data", base64);
        }
        url => {
            writer.field("type", "url");
            writer.field("url", url);
        }
    });
    writer.optional("title", &media.label.as_ref().filter(|name| is_document && !name.is_empty()));
}

fn write_block(block: &Block, writer: &mut Writer) {
    match block {
        Block::Reasoning { signature, .. } if signature.form == ReasoningFormat::RedactedThinking => {
            writer.field("type", "redacted_thinking");
            writer.optional("data", &signature.value);
        }
        Block::Reasoning { text, signature } => {
            writer.field("type", "thinking");
            writer.field("thinking", text);
            writer.field("signature", signature.value.as_deref().unwrap_or_default());
        }
        Block::Text { text, .. } => {
            writer.field("type", "text");
            writer.field("text", text);
        }
        Block::Call(call) => {
            writer.field("type", "tool_use");
            writer.field("id", &call.id);
            writer.field("name", &call.name);
            writer.field("input", &encoding::arguments_object(call));
        }
    }
}
