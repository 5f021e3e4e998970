//! The `messages` of a Messages request.

use super::model::Model;
use crate::json::Writer;
use crate::model::conversation::{Block, ConversationEntry, Positioned, ToolResult, UserContent};
use crate::model::request::{Location, Media, MediaKind};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::CacheRetention;
use crate::protocols::encoding;
use crate::protocols::encoding::EncodeReport;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BASE64: usize = 5 << 20;
const MAX_IMAGES: usize = 100;

/// Writes cache breakpoints.
#[derive(Clone, Copy)]
pub(super) struct Marker(pub(super) CacheRetention);

impl Marker {
    pub(super) fn write_if(self, is_breakpoint: bool, writer: &mut Writer) {
        if is_breakpoint && self.0 != CacheRetention::None {
            writer.key("cache_control").object(|writer| {
                writer.field("type", "ephemeral");
                writer.optional("ttl", &(self.0 == CacheRetention::Long).then_some("1h"));
            });
        }
    }
}

pub(super) fn is_thinking(seal: &ReasoningSignature) -> bool {
    matches!(seal.form, ReasoningFormat::Thinking | ReasoningFormat::RedactedThinking)
}

/// Two breakpoints go here, after those on the tools and the system prompt. One is at the end. The other is where the
/// previous request ended, because a breakpoint finds an earlier one only within 20 blocks.
pub(super) fn write(
    entries: &[ConversationEntry],
    model: &Model<'_>,
    marker: Marker,
    writer: &mut Writer,
    trail: &mut EncodeReport,
) {
    let latest_answer = entries.iter().rposition(|entry| matches!(entry, ConversationEntry::Model { .. }));
    // The oldest images go in batches, so that the prefix changes seldom.
    let images_to_skip = images(entries).saturating_sub(MAX_IMAGES).next_multiple_of(MAX_IMAGES / 2);
    let mut messages = Messages { marker, trail, images_to_skip };
    writer.array(|writer| {
        for (index, entry) in entries.iter().enumerate() {
            let is_breakpoint = index + 1 == entries.len() || Some(index + 1) == latest_answer;
            match entry {
                ConversationEntry::User(parts) => {
                    messages.message("user", parts, is_breakpoint, writer, Messages::said)
                }
                ConversationEntry::Model { blocks, results } => {
                    // Only compatible servers leave thinking unsigned, and some of them want it back.
                    let is_sent =
                        |seal: &ReasoningSignature| is_thinking(seal) && (seal.value.is_some() || !model.is_claude());
                    let blocks = encoding::arranged(blocks, is_sent);
                    messages.message("assistant", blocks, false, writer, |_, value, writer| block(value, writer));
                    if !results.is_empty() {
                        messages.message("user", results, is_breakpoint, writer, Messages::result);
                    }
                }
            }
        }
    });
}

fn images(entries: &[ConversationEntry]) -> usize {
    let is_image = |said: &&UserContent| matches!(said, UserContent::Media(media) if media.kind == MediaKind::Image);
    let count = |entry: &ConversationEntry| match entry {
        ConversationEntry::User(parts) => parts.iter().map(|part| &part.value).filter(is_image).count(),
        ConversationEntry::Model { results, .. } => {
            results.iter().flat_map(|result| &result.value.content).filter(is_image).count()
        }
    };
    entries.iter().map(count).sum()
}

struct Messages<'a> {
    marker: Marker,
    trail: &'a mut EncodeReport,
    images_to_skip: usize,
}

impl Messages<'_> {
    fn message<'b, T: 'b>(
        &mut self,
        role: &str,
        blocks: impl IntoIterator<Item = &'b Positioned<T>>,
        is_breakpoint: bool,
        writer: &mut Writer,
        members: impl Fn(&mut Self, &T, &mut Writer),
    ) {
        self.trail.positions.next_entry();
        let mut blocks = blocks.into_iter().peekable();
        writer.object(|writer| {
            writer.field("role", role);
            writer.key("content").array(|writer| {
                while let Some(block) = blocks.next() {
                    self.trail.positions.push(block.position);
                    writer.object(|writer| {
                        members(self, &block.value, writer);
                        self.marker.write_if(is_breakpoint && blocks.peek().is_none(), writer);
                    });
                }
            });
        });
    }

    fn said(&mut self, said: &UserContent, writer: &mut Writer) {
        let text = match said {
            UserContent::Media(media) if self.admits(media) => return media_block(media, writer),
            UserContent::Media(_) => &self.trail.lose_media(),
            UserContent::Text(text) => text,
        };
        writer.field("type", "text");
        writer.field("text", text);
    }

    fn admits(&mut self, media: &Media) -> bool {
        match (media.kind, &media.location) {
            (MediaKind::Image, _) if self.images_to_skip > 0 => {
                self.images_to_skip -= 1;
                false
            }
            (MediaKind::Image, Location::Inline { media_type, base64 }) => {
                IMAGE_TYPES.iter().any(|taken| media_type == taken) && base64.escaped().len() <= MAX_IMAGE_BASE64
            }
            (MediaKind::Document, Location::Inline { media_type, .. }) => *media_type == "application/pdf",
            (_, location) => matches!(location, Location::Remote(_)),
        }
    }

    fn result(&mut self, result: &ToolResult, writer: &mut Writer) {
        writer.field("type", "tool_result");
        writer.field("tool_use_id", &result.id);
        writer.key("content").array(|writer| {
            result.content.iter().for_each(|said| writer.object(|writer| self.said(said, writer)));
        });
        writer.optional("is_error", &result.is_error.then_some(true));
    }
}

fn media_block(media: &Media, writer: &mut Writer) {
    let is_document = media.kind == MediaKind::Document;
    writer.field("type", if is_document { "document" } else { "image" });
    writer.key("source").object(|writer| match &media.location {
        Location::Inline { media_type, base64 } => {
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

fn block(block: &Block, writer: &mut Writer) {
    match block {
        Block::Reasoning { seal, .. } if seal.form == ReasoningFormat::RedactedThinking => {
            writer.field("type", "redacted_thinking");
            writer.optional("data", &seal.value);
        }
        Block::Reasoning { text, seal } => {
            writer.field("type", "thinking");
            writer.field("thinking", text);
            writer.field("signature", seal.value.as_deref().unwrap_or_default());
        }
        Block::Text { text, .. } => {
            writer.field("type", "text");
            writer.field("text", text);
        }
        Block::Call(call) => {
            writer.field("type", "tool_use");
            writer.field("id", &call.id);
            writer.field("name", &call.name);
            writer.field("input", &encoding::arguments(call));
        }
    }
}
