//! Writes the `messages` of a Chat Completions request.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::details;
use crate::families::{Feature, Traits};
use crate::json::{Joined, Text, Writer};
use crate::model::conversation::{Block, ConversationEntry, FunctionCall, Positioned, ToolResult, UserContent};
use crate::model::request::{Media, MediaKind, MediaLocation};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::encoding;
use crate::protocols::encoding::{EncodeReport, PLACEHOLDER_REASONING};

pub(super) fn write(
    system: &[Text],
    entries: &[ConversationEntry],
    profile: &Profile,
    writer: &mut Writer,
    report: &mut EncodeReport,
) {
    writer.array(|writer| {
        let checks_signatures = Traits::of(&profile.model).has(Feature::CallSignatures);
        let mut messages =
            ChatHistoryWriter { profile, writer, report, checks_signatures, after_tool: false, is_users_turn: true };
        if !system.is_empty() {
            messages.write_message("system", |writer, _| writer.field("content", &Joined(system, "\n\n")));
        }
        let is_one_message = |first: &ConversationEntry, second: &ConversationEntry| {
            profile.quirks.alternate_roles && user_parts(first).is_some() && user_parts(second).is_some()
        };
        for group in entries.chunk_by(is_one_message) {
            match group {
                [ConversationEntry::User(parts)] => messages.write_user(parts),
                [ConversationEntry::Model { blocks, results }] => {
                    messages.write_assistant(blocks);
                    messages.write_results(results);
                }
                users => messages.write_user(&users.iter().filter_map(user_parts).collect::<Vec<_>>().concat()),
            }
        }
    });
}

fn user_parts(entry: &ConversationEntry) -> Option<&[Positioned<UserContent>]> {
    match entry {
        ConversationEntry::User(parts) => Some(parts),
        ConversationEntry::Model { .. } => None,
    }
}

/// The state that is carried from one message to the next while the history is written.
struct ChatHistoryWriter<'a> {
    profile: &'a Profile,
    writer: &'a mut Writer,
    report: &'a mut EncodeReport,
    /// Gemini's own Chat endpoint checks signatures as its native one does.
    checks_signatures: bool,
    /// Whether the last message written had the role `tool`.
    after_tool: bool,
    /// Whether a template that wants roles to alternate expects a user message next.
    is_users_turn: bool,
}

impl ChatHistoryWriter<'_> {
    fn write_message(&mut self, role: &str, write_fields: impl FnOnce(&mut Writer, &mut EncodeReport)) {
        self.after_tool = role == "tool";
        self.report.positions.next_entry();
        self.writer.object(|writer| {
            writer.field("role", role);
            write_fields(writer, self.report);
        });
    }

    fn write_user(&mut self, parts: &[Positioned<UserContent>]) {
        let quirks = &self.profile.quirks;
        if (self.after_tool && quirks.no_user_after_tool) || (!self.is_users_turn && quirks.alternate_roles) {
            self.write_message("assistant", |writer, _| writer.field("content", "I have the results."));
        }
        self.is_users_turn = false;
        let texts =
            parts.iter().filter_map(|part| if let UserContent::Text(text) = &part.value { Some(text) } else { None });
        self.write_message("user", |writer, report| {
            for part in parts {
                report.positions.push(part.position);
            }
            if texts.clone().count() == parts.len() {
                writer.field("content", &Joined(texts, "\n\n"));
                return;
            }
            writer.key("content").array(|writer| {
                for part in parts {
                    match &part.value {
                        UserContent::Text(text) => write_text_part(text, writer),
                        UserContent::Media(media) => write_media_part(media, writer, report),
                    }
                }
            });
        });
    }

    fn write_assistant(&mut self, blocks: &[Positioned<Block>]) {
        let checks_signatures = self.checks_signatures;
        let profile = self.profile;
        if self.is_users_turn && profile.quirks.alternate_roles {
            self.write_message("user", |writer, _| writer.field("content", "Continue."));
        }
        let has_calls = encoding::calls(blocks).next().is_some();
        self.is_users_turn = !has_calls;
        let reasoning = MessageReasoning::of(blocks, profile);
        let texts = blocks.iter().filter_map(|block| match &block.value {
            Block::Text { text, .. } => Some(text),
            _ => None,
        });
        self.write_message("assistant", |writer, report| {
            for block in blocks {
                report.positions.push(block.position);
            }
            reasoning.write_with_content(texts, profile.quirks.null_content && has_calls, writer);
            if has_calls {
                writer.key("tool_calls").array(|writer| {
                    for (index, call) in encoding::calls(blocks).enumerate() {
                        let needs_signature = index == 0 && checks_signatures;
                        write_tool_call(call, needs_signature, profile, writer);
                    }
                });
            }
        });
    }

    /// Writes a `tool` message for each result. Those can hold only text, so any media follow in one user message.
    fn write_results(&mut self, results: &[Positioned<ToolResult>]) {
        let mut attachments = Vec::new();
        for Positioned { value: result, position } in results {
            let id = call_id(&result.id, self.profile);
            self.write_message("tool", |writer, report| {
                report.positions.push(*position);
                writer.field("tool_call_id", &*id);
                writer.field("content", &Joined(encoding::result_texts(result), "\n"));
            });
            attachments.extend(encoding::attachments(result, *position));
        }
        if !attachments.is_empty() {
            self.write_user(&attachments);
        }
    }
}

fn write_text_part(text: &Text, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("type", "text");
        writer.field("text", text);
    });
}

fn write_media_part(media: &Media, writer: &mut Writer, report: &mut EncodeReport) {
    match (media.kind, &media.location) {
        (MediaKind::Image, url) => writer.object(|writer| {
            writer.field("type", "image_url");
            writer.key("image_url").object(|writer| {
                writer.field("url", url);
                writer.optional("detail", &encoding::image_detail(media));
            });
        }),
        (MediaKind::Document, data @ MediaLocation::Inline { .. }) => writer.object(|writer| {
            writer.field("type", "file");
            writer.key("file").object(|writer| {
                writer.field("filename", &encoding::file_name(media));
                writer.field("file_data", data);
            });
        }),
        (MediaKind::Document, _) => write_text_part(&report.media_left_out(), writer),
    }
}

fn write_tool_call(call: &FunctionCall, needs_signature: bool, profile: &Profile, writer: &mut Writer) {
    writer.object(|writer| {
        writer.field("id", &*call_id(&call.id, profile));
        writer.field("type", "function");
        writer.key("function").object(|writer| {
            writer.field("name", &call.name);
            writer.field("arguments", &call.arguments);
        });
        let signature = match encoding::thought_signature(call.signature.as_ref()) {
            None if needs_signature => Some(encoding::PLACEHOLDER_SIGNATURE),
            signature => signature,
        };
        if let Some(signature) = signature {
            writer.field("extra_content", &json!({"google": {"thought_signature": signature}}));
        }
    });
}

fn call_id<'a>(id: &'a Text, profile: &Profile) -> Cow<'a, Text> {
    if profile.quirks.id9 { Cow::Owned(crate::id::for_mistral(id)) } else { Cow::Borrowed(id) }
}

/// The reasoning of one assistant message, and the field in which it is sent back.
struct MessageReasoning<'a> {
    texts: Vec<Text>,
    form: Option<ReasoningFormat>,
    /// The stored `reasoning_details`.
    details: Option<&'a str>,
    /// The stored `reasoning_opaque`.
    opaque: Option<&'a str>,
}

impl<'a> MessageReasoning<'a> {
    fn of(blocks: &'a [Positioned<Block>], profile: &Profile) -> Self {
        let quirks = &profile.quirks;
        let mut reasoning = Self { texts: Vec::new(), form: None, details: None, opaque: None };
        for block in blocks {
            let signature = match &block.value {
                Block::Reasoning { text, signature } if !text.is_empty() => {
                    reasoning.texts.push(text.clone());
                    reasoning.form = reasoning.form.or(chat_format(signature)).or(quirks.replay);
                    Some(signature)
                }
                Block::Reasoning { signature, .. } => Some(signature),
                Block::Text { signature, .. } | Block::Call(FunctionCall { signature, .. }) => signature.as_ref(),
            };
            // Each stored array includes the earlier ones, so the last one also has the signatures that arrived late.
            let details = signature
                .filter(|signature| signature.form == ReasoningFormat::ReasoningDetails)
                .and_then(|signature| signature.value.as_deref());
            reasoning.details = details.or(reasoning.details);
            let opaque = signature.filter(|signature| signature.form == ReasoningFormat::ReasoningOpaque);
            reasoning.opaque = opaque.and_then(|signature| signature.value.as_deref()).or(reasoning.opaque);
        }
        if reasoning.details.is_some_and(|details| details != "[]") {
            reasoning.form = Some(ReasoningFormat::ReasoningDetails);
        }
        if quirks.replay_required && encoding::calls(blocks).next().is_some() {
            reasoning.form = quirks.replay.or(Some(ReasoningFormat::ReasoningContent));
            if reasoning.texts.is_empty() {
                reasoning.texts.push(PLACEHOLDER_REASONING.into());
            }
        }
        reasoning
    }

    /// Writes the reasoning together with the message's `content`, because some formats put the reasoning inside it.
    fn write_with_content<'t>(
        &self,
        texts: impl Iterator<Item = &'t Text> + Clone,
        is_null_if_empty: bool,
        writer: &mut Writer,
    ) {
        let joined = Joined(&self.texts, "");
        match self.form {
            Some(ReasoningFormat::ThinkTags) => {
                let open = Text::from("<think>\n");
                let close = Text::from("</think>");
                let gap = Text::from("\n\n");
                let mut pieces: Vec<&Text> = [&open].into_iter().chain(&self.texts).chain([&close]).collect();
                for text in texts {
                    pieces.extend([&gap, text]);
                }
                writer.field("content", &Joined(pieces, ""));
            }
            Some(ReasoningFormat::ThinkingChunk) => writer.key("content").array(|writer| {
                writer.object(|writer| {
                    writer.field("type", "thinking");
                    writer.key("thinking").array(|writer| {
                        for text in &self.texts {
                            write_text_part(text, writer);
                        }
                    });
                });
                for text in texts {
                    write_text_part(text, writer);
                }
            }),
            _ if is_null_if_empty && texts.clone().all(Text::is_empty) => writer.field("content", &Value::Null),
            _ => writer.field("content", &Joined(texts, "\n\n")),
        }
        match self.form {
            Some(ReasoningFormat::ReasoningContent) => writer.field("reasoning_content", &joined),
            Some(ReasoningFormat::Reasoning) => writer.field("reasoning", &joined),
            _ => {}
        }
        writer.optional("reasoning_opaque", &self.opaque);
        let stored = match self.details {
            None if self.form == Some(ReasoningFormat::ReasoningDetails) => Some(details::TEXT_ONLY),
            stored => stored,
        };
        if let Some(stored) = stored {
            details::write(stored, &self.texts, writer.key("reasoning_details"));
        }
    }
}

/// Returns the Chat field in which the reasoning was streamed, or `None` if it came over another protocol.
fn chat_format(signature: &ReasoningSignature) -> Option<ReasoningFormat> {
    use ReasoningFormat::*;
    matches!(signature.form, ReasoningContent | Reasoning | ReasoningDetails | ThinkTags | ThinkingChunk)
        .then_some(signature.form)
}
