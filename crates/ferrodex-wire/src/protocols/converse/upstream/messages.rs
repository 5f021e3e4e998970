//! Writes the `messages` of a Converse request.

use crate::families::family_of;
use crate::id;
use crate::json::{Text, Writer};
use crate::model::conversation::{Block, ConversationEntry, Positioned, ToolResult, UserContent};
use crate::model::request::{Media, MediaKind, MediaLocation};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::{CacheRetention, Profile};
use crate::protocols::encoding::{self, EncodeReport};

/// Writes the blocks that mark where Bedrock should cache the prompt. A model with no cache refuses them.
#[derive(Clone, Copy)]
pub(super) struct CachePoints(bool);

impl CachePoints {
    pub(super) fn of(profile: &Profile) -> Self {
        Self(profile.cache_retention != CacheRetention::None && is_claude_or_nova(profile))
    }

    pub(super) fn write(self, writer: &mut Writer) {
        if self.0 {
            writer.object(|writer| writer.key("cachePoint").object(|writer| writer.field("type", "default")));
        }
    }
}

/// These have a prompt cache, and take a status and media in a tool's result.
fn is_claude_or_nova(profile: &Profile) -> bool {
    family_of(&profile.model) == Some("claude") || profile.model.contains("amazon.nova")
}

/// One message. Roles must alternate, so neighbours of the user's are joined.
enum Message<'a> {
    User {
        results: &'a [Positioned<ToolResult>],
        parts: Vec<Positioned<UserContent>>,
    },
    Assistant(Vec<&'a Positioned<Block>>),
    /// Separates tool results from the user's next words, for a model that wants them alone in their message.
    Separator,
}

pub(super) fn write(entries: &[ConversationEntry], profile: &Profile, writer: &mut Writer, report: &mut EncodeReport) {
    let messages = messages_of(entries, profile);
    let latest_answer = messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
    let mut blocks = BlockWriter { profile, report, document_count: 0 };
    writer.array(|writer| {
        for (index, message) in messages.iter().enumerate() {
            blocks.report.positions.next_entry();
            writer.object(|writer| {
                writer.field("role", if matches!(message, Message::User { .. }) { "user" } else { "assistant" });
                writer.key("content").array(|writer| {
                    blocks.write_message(message, writer);
                    // This request ends here, or the previous one did.
                    let is_breakpoint = index + 1 == messages.len() || Some(index + 1) == latest_answer;
                    if is_breakpoint && takes_cache_point(message, profile) {
                        CachePoints::of(profile).write(writer);
                    }
                });
            });
        }
    });
}

/// Nova takes a cache point only after text.
fn takes_cache_point(message: &Message<'_>, profile: &Profile) -> bool {
    let Message::User { parts, .. } = message else { return false };
    family_of(&profile.model) == Some("claude")
        || parts.last().is_some_and(|part| matches!(part.value, UserContent::Text(_)))
}

fn messages_of<'a>(entries: &'a [ConversationEntry], profile: &Profile) -> Vec<Message<'a>> {
    let wants_results_alone = ["meta.llama", "mistral."].iter().any(|name| profile.model.contains(name));
    let add_parts = |messages: &mut Vec<Message<'a>>, new_parts: Vec<Positioned<UserContent>>| match messages.last_mut()
    {
        _ if new_parts.is_empty() => {}
        Some(Message::User { results, .. }) if wants_results_alone && !results.is_empty() => {
            messages.extend([Message::Separator, Message::User { results: &[], parts: new_parts }]);
        }
        Some(Message::User { parts, .. }) => parts.extend(new_parts),
        _ => messages.push(Message::User { results: &[], parts: new_parts }),
    };
    let mut messages = Vec::new();
    for entry in entries {
        match entry {
            ConversationEntry::User(parts) => add_parts(&mut messages, parts.clone()),
            ConversationEntry::Model { blocks, results } => {
                messages.push(Message::Assistant(encoding::blocks_to_send(blocks, is_signed)));
                if !results.is_empty() {
                    messages.push(Message::User { results, parts: Vec::new() });
                }
                if !is_claude_or_nova(profile) {
                    let media = results.iter().flat_map(|result| encoding::attachments(&result.value, result.position));
                    add_parts(&mut messages, media.collect());
                }
            }
        }
    }
    messages
}

/// Reasoning that goes back with no signature can leak into the answer.
fn is_signed(signature: &ReasoningSignature) -> bool {
    signature.value.is_some() && matches!(signature.form, ReasoningFormat::Thinking | ReasoningFormat::RedactedThinking)
}

struct BlockWriter<'a> {
    profile: &'a Profile,
    report: &'a mut EncodeReport,
    document_count: usize,
}

impl BlockWriter<'_> {
    fn write_message(&mut self, message: &Message<'_>, writer: &mut Writer) {
        match message {
            Message::Separator => writer.object(|writer| writer.field("text", "Done.")),
            Message::Assistant(blocks) => {
                for block in blocks {
                    self.report.positions.push(block.position);
                    writer.object(|writer| self.write_block(&block.value, writer));
                }
            }
            Message::User { results, parts } => {
                for result in *results {
                    self.report.positions.push(result.position);
                    writer.object(|writer| {
                        writer.key("toolResult").object(|writer| self.write_result(&result.value, writer))
                    });
                }
                for part in parts {
                    self.report.positions.push(part.position);
                    writer.object(|writer| self.write_content(&part.value, writer));
                }
            }
        }
    }

    fn write_block(&self, block: &Block, writer: &mut Writer) {
        match block {
            Block::Reasoning { text, signature } => writer.key("reasoningContent").object(|writer| {
                if signature.form == ReasoningFormat::RedactedThinking {
                    return writer.optional("redactedContent", &signature.value);
                }
                writer.key("reasoningText").object(|writer| {
                    writer.field("text", text);
                    writer.optional("signature", &signature.value);
                });
            }),
            Block::Text { text, .. } => writer.field("text", text),
            Block::Call(call) => writer.key("toolUse").object(|writer| {
                writer.field("toolUseId", &self.call_id(&call.id));
                writer.field("name", &call.name);
                writer.field("input", &encoding::arguments_object(call));
            }),
        }
    }

    fn write_result(&mut self, result: &ToolResult, writer: &mut Writer) {
        writer.field("toolUseId", &self.call_id(&result.id));
        if !is_claude_or_nova(self.profile) {
            let text = Text::join(encoding::result_texts(result), "\n");
            return writer.key("content").array(|writer| writer.object(|writer| writer.field("text", &text)));
        }
        writer.key("content").array(|writer| {
            for content in &result.content {
                writer.object(|writer| self.write_content(content, writer));
            }
        });
        writer.optional("status", &result.is_error.then_some("error"));
    }

    fn write_content(&mut self, content: &UserContent, writer: &mut Writer) {
        let media = match content {
            UserContent::Text(text) => return writer.field("text", text),
            UserContent::Media(media) => media,
        };
        let Some((format, base64)) = format_and_data(media) else {
            return writer.field("text", &self.report.media_left_out());
        };
        let is_document = media.kind == MediaKind::Document;
        self.document_count += usize::from(is_document);
        writer.key(if is_document { "document" } else { "image" }).object(|writer| {
            writer.field("format", format);
            // Bedrock wants a name of few characters, and no name twice.
            writer.optional("name", &is_document.then(|| format!("document {}", self.document_count)));
            writer.key("source").object(|writer| writer.field("bytes", base64));
        });
    }

    fn call_id(&self, call_id: &Text) -> Text {
        if self.profile.model.contains("mistral.") { id::for_mistral(call_id) } else { call_id.clone() }
    }
}

/// Returns `None` for media that Converse does not take.
fn format_and_data(media: &Media) -> Option<(&'static str, &Text)> {
    const FORMATS: [(&str, &str); 5] = [
        ("image/png", "png"),
        ("image/jpeg", "jpeg"),
        ("image/gif", "gif"),
        ("image/webp", "webp"),
        ("application/pdf", "pdf"),
    ];
    let MediaLocation::Inline { media_type, base64 } = &media.location else { return None };
    FORMATS.into_iter().find(|(known, _)| media_type == known).map(|(_, format)| (format, base64))
}
