//! Writes the `input` of a translated Responses request.

use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, Conversation, ConversationEntry, Positioned, ToolResult, UserContent};
use crate::model::request::{ItemPosition, MediaKind, MediaLocation};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, PLACEHOLDER_REASONING};

pub(super) fn write(conversation: &Conversation, profile: &Profile, writer: &mut Writer, report: &mut EncodeReport) {
    writer.array(|writer| {
        let mut input = InputWriter { profile, writer, report };
        for (index, entry) in conversation.entries.iter().enumerate() {
            input.write_compactions(conversation, index);
            match entry {
                ConversationEntry::User(parts) => input.write_user(parts),
                ConversationEntry::Model { blocks, results } => {
                    input.write_model_blocks(blocks);
                    input.write_results(results);
                }
            }
        }
        input.write_compactions(conversation, conversation.entries.len());
    });
}

/// Writes the elements of `input`, and records where each came from.
struct InputWriter<'a> {
    profile: &'a Profile,
    writer: &'a mut Writer,
    report: &'a mut EncodeReport,
}

impl InputWriter<'_> {
    fn write_item(
        &mut self,
        kind: &str,
        positions: impl IntoIterator<Item = ItemPosition>,
        write_fields: impl FnOnce(&mut Writer, &mut EncodeReport),
    ) {
        self.report.positions.next_entry();
        for position in positions {
            self.report.positions.push(position);
        }
        self.writer.object(|writer| {
            writer.field("type", kind);
            write_fields(writer, self.report);
        });
    }

    /// Writes the compactions that belong directly before the entry at index `before`.
    fn write_compactions(&mut self, conversation: &Conversation, before: usize) {
        for (_, blob) in conversation.compactions.iter().filter(|(entry, _)| *entry == before) {
            self.write_item("compaction", [blob.position], |writer, _| writer.field("encrypted_content", &blob.value));
        }
    }

    fn write_user(&mut self, parts: &[Positioned<UserContent>]) {
        self.write_item("message", parts.iter().map(|part| part.position), |writer, report| {
            writer.field("role", "user");
            writer.key("content").array(|writer| {
                for part in parts {
                    write_user_content(&part.value, writer, report);
                }
            });
        });
    }

    fn write_model_blocks(&mut self, blocks: &[Positioned<Block>]) {
        // The upstream stores nothing, so it cannot use a summary that comes without its encrypted content.
        let is_sent = |signature: &ReasoningSignature| match signature.form {
            ReasoningFormat::Summary => signature.value.is_some(),
            form => matches!(form, ReasoningFormat::ReasoningText | ReasoningFormat::Echo),
        };
        let sent = encoding::blocks_to_send(blocks, is_sent);
        let has_reasoning = sent.iter().any(|block| matches!(block.value, Block::Reasoning { .. }));
        if self.profile.quirks.replay_required && !has_reasoning && encoding::calls(blocks).next().is_some() {
            let signature = ReasoningSignature::unsigned(ReasoningFormat::ReasoningText);
            self.write_item("reasoning", None, |writer, _| {
                write_reasoning(&PLACEHOLDER_REASONING.into(), &signature, writer)
            });
        }
        for Positioned { value, position } in sent {
            match value {
                Block::Reasoning { text, signature } => {
                    self.write_item("reasoning", [*position], |writer, _| write_reasoning(text, signature, writer));
                }
                Block::Text { text, .. } => self.write_item("message", [*position], |writer, _| {
                    writer.field("role", "assistant");
                    writer.key("content").array(|writer| write_text_part("output_text", text, writer));
                }),
                Block::Call(call) => self.write_item("function_call", [*position], |writer, _| {
                    writer.field("call_id", &call.id);
                    writer.field("name", &call.name);
                    writer.field("arguments", &call.arguments);
                }),
            }
        }
    }

    /// Writes an output for each result. Only OpenAI is known to accept media in an output, so for other servers the
    /// media follow in one user message.
    fn write_results(&mut self, results: &[Positioned<ToolResult>]) {
        let mut attachments = Vec::new();
        for Positioned { value: result, position } in results {
            let holds_media = self.profile.dialect.is_openai() && result.media().next().is_some();
            self.write_item("function_call_output", [*position], |writer, report| {
                writer.field("call_id", &result.id);
                if holds_media {
                    writer.key("output").array(|writer| {
                        for part in &result.content {
                            write_user_content(part, writer, report);
                        }
                    });
                } else {
                    writer.field("output", &Joined(encoding::result_texts(result), "\n"));
                    attachments.extend(encoding::attachments(result, *position));
                }
            });
        }
        if !attachments.is_empty() {
            self.write_user(&attachments);
        }
    }
}

fn write_text_part(kind: &str, text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", kind);
        writer.field("text", text);
    });
}

fn write_user_content(content: &UserContent, writer: &mut Writer, report: &mut EncodeReport) {
    let media = match content {
        UserContent::Text(text) => {
            write_text_part("input_text", text, writer);
            return;
        }
        UserContent::Media(media) => media,
    };
    match (media.kind, &media.location) {
        (_, MediaLocation::Invalid) => write_text_part("input_text", &report.media_left_out(), writer),
        (MediaKind::Image, url) => writer.object(|writer| {
            writer.field("type", "input_image");
            writer.field("image_url", url);
            writer.field("detail", encoding::image_detail(media).unwrap_or("auto"));
        }),
        (MediaKind::Document, location) => writer.object(|writer| {
            writer.field("type", "input_file");
            if let MediaLocation::Remote(url) = location {
                writer.field("file_url", url);
            } else {
                writer.field("filename", &encoding::file_name(media));
                writer.field("file_data", location);
            }
        }),
    }
}

fn write_reasoning(text: &Text, signature: &ReasoningSignature, writer: &mut Writer) {
    // Encrypted content is valid only with its item's id. An id alone would refer to an item that was never stored.
    writer.optional("id", &signature.value.as_ref().and(signature.id.as_ref()));
    writer.key("summary").array(|writer| {
        if signature.form != ReasoningFormat::ReasoningText && !text.is_empty() {
            write_text_part("summary_text", text, writer);
        }
    });
    if signature.form == ReasoningFormat::ReasoningText {
        writer.key("content").array(|writer| write_text_part("reasoning_text", text, writer));
    }
    if signature.form == ReasoningFormat::Echo {
        writer.field("encrypted_content", text);
    } else {
        writer.optional("encrypted_content", &signature.value);
    }
}
