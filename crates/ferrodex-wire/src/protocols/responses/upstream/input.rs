//! The `input` of a Responses request that is made from a dialogue.

use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, Conversation, ConversationEntry, Positioned, ToolResult, UserContent};
use crate::model::request::{ItemPosition, Location, MediaKind};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, NO_REASONING};

pub(super) fn write(dialogue: &Conversation, profile: &Profile, writer: &mut Writer, trail: &mut EncodeReport) {
    writer.array(|writer| {
        let mut input = Input { profile, writer, trail };
        for (index, entry) in dialogue.entries.iter().enumerate() {
            input.compactions(dialogue, index);
            match entry {
                ConversationEntry::User(parts) => input.user(parts),
                ConversationEntry::Model { blocks, results } => {
                    input.answer(blocks);
                    input.results(results);
                }
            }
        }
        input.compactions(dialogue, dialogue.entries.len());
    });
}

struct Input<'a> {
    profile: &'a Profile,
    writer: &'a mut Writer,
    trail: &'a mut EncodeReport,
}

impl Input<'_> {
    fn item(
        &mut self,
        kind: &str,
        spots: impl IntoIterator<Item = ItemPosition>,
        members: impl FnOnce(&mut Writer, &mut EncodeReport),
    ) {
        self.trail.positions.next_entry();
        spots.into_iter().for_each(|spot| self.trail.positions.push(spot));
        self.writer.object(|writer| {
            writer.field("type", kind);
            members(writer, self.trail);
        });
    }

    fn compactions(&mut self, dialogue: &Conversation, before: usize) {
        for (_, blob) in dialogue.compactions.iter().filter(|(entry, _)| *entry == before) {
            self.item("compaction", [blob.position], |writer, _| writer.field("encrypted_content", &blob.value));
        }
    }

    fn user(&mut self, parts: &[Positioned<UserContent>]) {
        self.item("message", parts.iter().map(|part| part.position), |writer, trail| {
            writer.field("role", "user");
            writer.key("content").array(|writer| parts.iter().for_each(|part| said(&part.value, writer, trail)));
        });
    }

    fn answer(&mut self, blocks: &[Positioned<Block>]) {
        // With nothing stored upstream, a summary without its blob refers to nothing.
        let is_sent = |seal: &ReasoningSignature| match seal.form {
            ReasoningFormat::Summary => seal.value.is_some(),
            form => matches!(form, ReasoningFormat::ReasoningText | ReasoningFormat::Echo),
        };
        let sent = encoding::arranged(blocks, is_sent);
        let has_reasoning = sent.iter().any(|block| matches!(block.value, Block::Reasoning { .. }));
        if self.profile.quirks.replay_required && !has_reasoning && encoding::calls(blocks).next().is_some() {
            let seal = ReasoningSignature::unsigned(ReasoningFormat::ReasoningText);
            self.item("reasoning", None, |writer, _| reasoning(&NO_REASONING.into(), &seal, writer));
        }
        for Positioned { value, position: spot } in sent {
            match value {
                Block::Reasoning { text, seal } => {
                    self.item("reasoning", [*spot], |writer, _| reasoning(text, seal, writer));
                }
                Block::Text { text, .. } => self.item("message", [*spot], |writer, _| {
                    writer.field("role", "assistant");
                    writer.key("content").array(|writer| text_part("output_text", text, writer));
                }),
                Block::Call(call) => self.item("function_call", [*spot], |writer, _| {
                    writer.field("call_id", &call.id);
                    writer.field("name", &call.name);
                    writer.field("arguments", &call.arguments);
                }),
            }
        }
    }

    /// Only OpenAI is sure to take media in an output. Elsewhere they follow in a message of the user.
    fn results(&mut self, results: &[Positioned<ToolResult>]) {
        let mut attachments = Vec::new();
        for Positioned { value: result, position: spot } in results {
            let holds_media = self.profile.dialect.is_openai() && result.media().next().is_some();
            self.item("function_call_output", [*spot], |writer, trail| {
                writer.field("call_id", &result.id);
                if holds_media {
                    writer
                        .key("output")
                        .array(|writer| result.content.iter().for_each(|part| said(part, writer, trail)));
                } else {
                    writer.field("output", &Joined(encoding::result_texts(result), "\n"));
                    attachments.extend(encoding::attachments(result, *spot));
                }
            });
        }
        if !attachments.is_empty() {
            self.user(&attachments);
        }
    }
}

fn text_part(kind: &str, text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", kind);
        writer.field("text", text);
    });
}

fn said(said: &UserContent, writer: &mut Writer, trail: &mut EncodeReport) {
    let media = match said {
        UserContent::Text(text) => return text_part("input_text", text, writer),
        UserContent::Media(media) => media,
    };
    match (media.kind, &media.location) {
        (_, Location::Invalid) => text_part("input_text", &trail.lose_media(), writer),
        (MediaKind::Image, url) => writer.object(|writer| {
            writer.field("type", "input_image");
            writer.field("image_url", url);
            writer.field("detail", encoding::detail(media).unwrap_or("auto"));
        }),
        (MediaKind::Document, location) => writer.object(|writer| {
            writer.field("type", "input_file");
            if let Location::Remote(url) = location {
                return writer.field("file_url", url);
            }
            writer.field("filename", &encoding::file_name(media));
            writer.field("file_data", location);
        }),
    }
}

fn reasoning(text: &Text, seal: &ReasoningSignature, writer: &mut Writer) {
    // A blob is bound to its item's id. Without one, an id would refer to an item that was never stored.
    writer.optional("id", &seal.value.as_ref().and(seal.id.as_ref()));
    writer.key("summary").array(|writer| {
        if seal.form != ReasoningFormat::ReasoningText && !text.is_empty() {
            text_part("summary_text", text, writer);
        }
    });
    match seal.form {
        ReasoningFormat::ReasoningText => {
            writer.key("content").array(|writer| text_part("reasoning_text", text, writer))
        }
        ReasoningFormat::Echo => return writer.field("encrypted_content", text),
        _ => {}
    }
    writer.optional("encrypted_content", &seal.value);
}
