//! The `messages` of a Chat Completions request.

use std::borrow::Cow;

use serde_json::json;

use super::details;
use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, ConversationEntry, FunctionCall, Positioned, ToolResult, UserContent};
use crate::model::request::{Location, Media, MediaKind};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, NO_REASONING};

pub(super) fn write(
    system: &[Text],
    entries: &[ConversationEntry],
    profile: &Profile,
    writer: &mut Writer,
    trail: &mut EncodeReport,
) {
    writer.array(|writer| {
        let mut messages = Messages { profile, writer, trail, after_tool: false };
        if !system.is_empty() {
            messages.message("system", |writer, _| writer.field("content", &Joined(system, "\n\n")));
        }
        for entry in entries {
            match entry {
                ConversationEntry::User(parts) => messages.user(parts),
                ConversationEntry::Model { blocks, results } => {
                    messages.assistant(blocks);
                    messages.results(results);
                }
            }
        }
    });
}

struct Messages<'a> {
    profile: &'a Profile,
    writer: &'a mut Writer,
    trail: &'a mut EncodeReport,
    after_tool: bool,
}

impl Messages<'_> {
    fn message(&mut self, role: &str, members: impl FnOnce(&mut Writer, &mut EncodeReport)) {
        self.after_tool = role == "tool";
        self.trail.positions.next_entry();
        self.writer.object(|writer| {
            writer.field("role", role);
            members(writer, self.trail);
        });
    }

    fn user(&mut self, parts: &[Positioned<UserContent>]) {
        if self.after_tool && self.profile.quirks.no_user_after_tool {
            self.message("assistant", |writer, _| writer.field("content", "I have the results."));
        }
        let texts =
            parts.iter().filter_map(|part| if let UserContent::Text(text) = &part.value { Some(text) } else { None });
        self.message("user", |writer, trail| {
            parts.iter().for_each(|part| trail.positions.push(part.position));
            if texts.clone().count() == parts.len() {
                return writer.field("content", &Joined(texts, "\n\n"));
            }
            writer.key("content").array(|writer| {
                for part in parts {
                    match &part.value {
                        UserContent::Text(text) => text_part(text, writer),
                        UserContent::Media(media) => media_part(media, writer, trail),
                    }
                }
            });
        });
    }

    fn assistant(&mut self, blocks: &[Positioned<Block>]) {
        let profile = self.profile;
        let reasoning = Reasoning::of(blocks, profile);
        let texts = blocks.iter().filter_map(|block| match &block.value {
            Block::Text { text, .. } => Some(text),
            _ => None,
        });
        self.message("assistant", |writer, trail| {
            blocks.iter().for_each(|block| trail.positions.push(block.position));
            reasoning.write_with(texts, writer);
            if encoding::calls(blocks).next().is_some() {
                writer.key("tool_calls").array(|writer| {
                    for (index, call) in encoding::calls(blocks).enumerate() {
                        tool_call(call, index == 0, profile, writer);
                    }
                });
            }
        });
    }

    /// A `tool` message holds only text, so media follow the last of them in a message of the user.
    fn results(&mut self, results: &[Positioned<ToolResult>]) {
        let mut attachments = Vec::new();
        for Positioned { value: result, position: spot } in results {
            let id = call_id(&result.id, self.profile);
            self.message("tool", |writer, trail| {
                trail.positions.push(*spot);
                writer.field("tool_call_id", &*id);
                writer.field("content", &Joined(encoding::result_texts(result), "\n"));
            });
            attachments.extend(encoding::attachments(result, *spot));
        }
        if !attachments.is_empty() {
            self.user(&attachments);
        }
    }
}

fn text_part(text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", "text");
        writer.field("text", text);
    });
}

fn media_part(media: &Media, writer: &mut Writer, trail: &mut EncodeReport) {
    match (media.kind, &media.location) {
        (MediaKind::Image, url) => writer.object(|writer| {
            writer.field("type", "image_url");
            writer.key("image_url").object(|writer| {
                writer.field("url", url);
                writer.optional("detail", &encoding::detail(media));
            });
        }),
        (MediaKind::Document, data @ Location::Inline { .. }) => writer.object(|writer| {
            writer.field("type", "file");
            writer.key("file").object(|writer| {
                writer.field("filename", &encoding::file_name(media));
                writer.field("file_data", data);
            });
        }),
        (MediaKind::Document, _) => text_part(&trail.lose_media(), writer),
    }
}

fn tool_call(call: &FunctionCall, is_first: bool, profile: &Profile, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("id", &*call_id(&call.id, profile));
        writer.field("type", "function");
        writer.key("function").object(|writer| {
            writer.field("name", &call.name);
            writer.field("arguments", &call.arguments);
        });
        // Gemini's own Chat endpoint checks signatures as its native one does.
        let is_checked = || {
            let name = profile.model.trim_start_matches("models/").strip_prefix("gemini-");
            is_first && name.and_then(encoding::version) >= Some((3, 0))
        };
        let signature = encoding::thought_signature(call.signature.as_ref());
        if let Some(signature) = signature.or_else(|| is_checked().then_some(encoding::FOREIGN_CALL)) {
            writer.field("extra_content", &json!({"google": {"thought_signature": signature}}));
        }
    });
}

fn call_id<'a>(id: &'a Text, profile: &Profile) -> Cow<'a, Text> {
    const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if !profile.quirks.id9 {
        return Cow::Borrowed(id);
    }
    let hash = blake3::hash(&id.decoded_bytes());
    let letters = hash.as_bytes().iter().take(9).map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]));
    Cow::Owned(letters.collect::<String>().into())
}

/// The reasoning of one assistant message, and the field that it goes back in.
struct Reasoning<'a> {
    texts: Vec<Text>,
    form: Option<ReasoningFormat>,
    /// The stored `reasoning_details`.
    details: Option<&'a str>,
}

impl<'a> Reasoning<'a> {
    fn of(blocks: &'a [Positioned<Block>], profile: &Profile) -> Self {
        let quirks = &profile.quirks;
        let mut reasoning = Self { texts: Vec::new(), form: None, details: None };
        for block in blocks {
            let seal = match &block.value {
                Block::Reasoning { text, seal } if !text.is_empty() => {
                    reasoning.texts.push(text.clone());
                    reasoning.form = reasoning.form.or(field_for(seal)).or(quirks.replay);
                    Some(seal)
                }
                Block::Reasoning { seal, .. } => Some(seal),
                Block::Text { signature, .. } | Block::Call(FunctionCall { signature, .. }) => signature.as_ref(),
            };
            // Each stored array is whole, so the last has all that arrived late.
            let details = seal
                .filter(|seal| seal.form == ReasoningFormat::ReasoningDetails)
                .and_then(|seal| seal.value.as_deref());
            reasoning.details = details.or(reasoning.details);
        }
        if reasoning.details.is_some_and(|details| details != "[]") {
            reasoning.form = Some(ReasoningFormat::ReasoningDetails);
        }
        if quirks.replay_required && encoding::calls(blocks).next().is_some() {
            reasoning.form = quirks.replay.or(Some(ReasoningFormat::ReasoningContent));
            if reasoning.texts.is_empty() {
                reasoning.texts.push(NO_REASONING.into());
            }
        }
        reasoning
    }

    /// Writes it and the message's `content`, which some forms share.
    fn write_with<'t>(&self, texts: impl Iterator<Item = &'t Text> + Clone, writer: &mut Writer) {
        let thought = Joined(&self.texts, "");
        match self.form {
            Some(ReasoningFormat::ThinkTags) => {
                let (open, close, gap) = (Text::from("<think>\n"), Text::from("</think>"), Text::from("\n\n"));
                let mut pieces: Vec<&Text> = [&open].into_iter().chain(&self.texts).chain([&close]).collect();
                texts.for_each(|text| pieces.extend([&gap, text]));
                writer.field("content", &Joined(pieces, ""));
            }
            Some(ReasoningFormat::ThinkingChunk) => writer.key("content").array(|writer| {
                writer.object(|writer| {
                    writer.field("type", "thinking");
                    writer.key("thinking").array(|writer| self.texts.iter().for_each(|text| text_part(text, writer)));
                });
                texts.for_each(|text| text_part(text, writer));
            }),
            _ => writer.field("content", &Joined(texts, "\n\n")),
        }
        match self.form {
            Some(ReasoningFormat::ReasoningContent) => writer.field("reasoning_content", &thought),
            Some(ReasoningFormat::Reasoning) => writer.field("reasoning", &thought),
            _ => {}
        }
        if let Some(stored) =
            self.details.or((self.form == Some(ReasoningFormat::ReasoningDetails)).then_some(details::PLAIN))
        {
            details::write(stored, &self.texts, writer.key("reasoning_details"));
        }
    }
}

/// The Chat field that reasoning was streamed in, if it came over Chat.
fn field_for(seal: &ReasoningSignature) -> Option<ReasoningFormat> {
    use ReasoningFormat::*;
    matches!(seal.form, ReasoningContent | Reasoning | ReasoningDetails | ThinkTags | ThinkingChunk)
        .then_some(seal.form)
}
