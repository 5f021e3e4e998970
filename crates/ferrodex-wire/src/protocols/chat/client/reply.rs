//! Writes the reply to a Chat Completions client, as a stream of chunks or as one completion.

use jiff::Timestamp;
use serde_json::json;

use crate::id;
use crate::json::{Raw, Text, TextBuffer, Writer};
use crate::model::event::{StopReason, Usage};
use crate::model::request::{Call, Request, ToolKind};
use crate::protocols::responses::error_for_sdk;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};

/// Creates the writer for one reply to `request`.
pub(crate) fn reply(request: &Request, now: Timestamp) -> Box<dyn ReplyWriter> {
    let options = request.field("stream_options").map(Raw::reopen);
    Box::new(ChatReplyWriter {
        id: id::mint("chatcmpl-"),
        model: Text::from(&*request.model),
        created: now.as_second(),
        streams_usage: options.is_some_and(|options| options.root().get("include_usage").bool() == Some(true)),
        ..ChatReplyWriter::default()
    })
}

/// The state of one reply to a Chat client.
#[derive(Default)]
struct ChatReplyWriter {
    id: Text,
    model: Text,
    created: i64,
    /// Whether the client asked for a final chunk with the usage.
    streams_usage: bool,
    is_started: bool,
    /// The id of the latest message. A completion has only one `content`, so a second message becomes a new paragraph.
    message_id: Option<Text>,
    call_count: usize,
    // A reply that is not streamed collects its output in these three fields.
    reasoning: TextBuffer,
    content: TextBuffer,
    calls: Vec<Raw>,
}

impl ChatReplyWriter {
    /// Writes the fields that every chunk and completion starts with.
    fn write_head(&self, object: &str, writer: &mut Writer) {
        writer.field("id", &self.id);
        writer.field("object", object);
        writer.field("created", &self.created);
        writer.field("model", &self.model);
    }

    /// Adds a chunk to a streamed reply. The first one also states the role.
    fn write_chunk(&mut self, reason: Option<&str>, outbox: &mut Outbox, delta: impl FnOnce(&mut Writer)) {
        let role = if self.is_started { None } else { Some("assistant") };
        self.is_started = true;
        outbox.event("", |writer| {
            self.write_head("chat.completion.chunk", writer);
            write_choice("delta", reason, writer, |writer| {
                writer.optional("role", &role);
                delta(writer);
            });
        });
    }

    fn write_message(&self, writer: &mut Writer) {
        writer.field("role", "assistant");
        // A message that has only calls has null as its content.
        let has_content = !self.content.is_empty() || self.calls.is_empty();
        writer.field("content", &has_content.then(|| self.content.text()));
        writer.nulls(&["refusal"]);
        if !self.reasoning.is_empty() {
            writer.field("reasoning_content", &self.reasoning.text());
        }
        if !self.calls.is_empty() {
            writer.field("tool_calls", &self.calls[..]);
        }
    }
}

fn write_choice(key: &str, reason: Option<&str>, writer: &mut Writer, write_fields: impl FnOnce(&mut Writer)) {
    writer.key("choices").array(|writer| {
        writer.object(|writer| {
            writer.field("index", &0_u16);
            writer.key(key).object(write_fields);
            writer.nulls(&["logprobs"]);
            writer.field("finish_reason", &reason);
        });
    });
}

fn write_call(call: &Call, writer: &mut Writer) {
    let (kind, input) = if call.kind == ToolKind::Freeform { ("custom", "input") } else { ("function", "arguments") };
    writer.field("id", &call.call_id);
    writer.field("type", kind);
    writer.key(kind).object(|writer| {
        writer.field("name", &call.tool.name);
        writer.field(input, &call.input);
    });
}

fn write_usage(usage: &Usage, writer: &mut Writer) {
    writer.key("usage").object(|writer| {
        writer.field("prompt_tokens", &usage.input);
        writer.field("completion_tokens", &usage.output);
        writer.field("total_tokens", &usage.input.saturating_add(usage.output));
        writer.key("prompt_tokens_details").object(|writer| writer.field("cached_tokens", &usage.cached));
        writer.key("completion_tokens_details").object(|writer| writer.field("reasoning_tokens", &usage.reasoning));
    });
}

impl ReplyWriter for ChatReplyWriter {
    /// OpenAI's protocol has no field for reasoning, so this uses `reasoning_content`, which most clients read.
    fn reasoning(&mut self, delta: &Text, outbox: &mut Outbox) {
        match outbox.format() {
            ReplyFormat::Json => self.reasoning.push_text(delta),
            ReplyFormat::Sse | ReplyFormat::Socket => {
                self.write_chunk(None, outbox, |writer| writer.field("reasoning_content", delta))
            }
        }
    }

    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox) {
        let previous_id = self.message_id.replace(id.clone());
        if previous_id.is_some_and(|previous| previous != *id) {
            self.text(id, &"\n\n".into(), outbox);
        }
        match outbox.format() {
            ReplyFormat::Json => self.content.push_text(delta),
            ReplyFormat::Sse | ReplyFormat::Socket => {
                self.write_chunk(None, outbox, |writer| writer.field("content", delta))
            }
        }
    }

    fn close(&mut self, _: &Text, _: &mut Outbox) {}

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        let index = self.call_count;
        self.call_count += 1;
        if outbox.format() == ReplyFormat::Json {
            self.calls.push(Raw::written(|writer| writer.object(|writer| write_call(call, writer))));
            return;
        }
        self.write_chunk(None, outbox, |writer| {
            writer.key("tool_calls").array(|writer| {
                writer.object(|writer| {
                    writer.field("index", &index);
                    write_call(call, writer);
                });
            });
        });
    }

    fn keep_alive(&mut self, outbox: &mut Outbox) {
        self.write_chunk(None, outbox, |_| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = Some(match stop {
            StopReason::Length => "length",
            StopReason::Filtered => "content_filter",
            StopReason::Done | StopReason::Interrupted if self.call_count > 0 => "tool_calls",
            StopReason::Done | StopReason::Interrupted => "stop",
        });
        // The outbox ignores events if the reply is not streamed, and ignores the body if it is.
        self.write_chunk(reason, outbox, |_| {});
        if self.streams_usage
            && let Some(usage) = usage
        {
            outbox.event("", |writer| {
                self.write_head("chat.completion.chunk", writer);
                writer.key("choices").array(|_| {});
                write_usage(usage, writer);
            });
        }
        outbox.verbatim(b"", b"[DONE]");
        outbox.body(|writer| {
            writer.object(|writer| {
                self.write_head("chat.completion", writer);
                write_choice("message", reason, writer, |writer| self.write_message(writer));
                if let Some(usage) = usage {
                    write_usage(usage, writer);
                }
            });
        });
    }

    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let body = json!({"error": error_for_sdk(client_error)}).to_string();
        if may_refuse {
            return Some(client_error.to_response(client_error.status(), body.into()));
        }
        outbox.verbatim(b"", body.as_bytes());
        None
    }
}
