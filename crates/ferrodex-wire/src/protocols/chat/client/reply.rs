//! Writes the reply to a client.

use jiff::Timestamp;
use serde_json::json;

use crate::id;
use crate::json::{Raw, Text, TextBuffer, Writer};
use crate::model::event::{StopReason, Usage};
use crate::model::request::{Call, Request, ToolKind};
use crate::protocols::responses::error_for_sdk;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};

pub fn reply(request: &Request, now: Timestamp) -> Box<dyn ReplyWriter> {
    let options = request.field("stream_options").map(Raw::reopen);
    Box::new(Completion {
        id: id::mint("chatcmpl-"),
        model: Text::from(&*request.model),
        created: now.as_second(),
        streams_usage: options.is_some_and(|options| options.root().get("include_usage").bool() == Some(true)),
        ..Completion::default()
    })
}

#[derive(Default)]
struct Completion {
    id: Text,
    model: Text,
    created: i64,
    streams_usage: bool,
    is_started: bool,
    /// The id of the latest message. A completion has one content, so a second message is a new paragraph.
    message: Option<Text>,
    call_count: usize,
    /// What a reply that is not streamed has gathered.
    reasoning: TextBuffer,
    content: TextBuffer,
    calls: Vec<Raw>,
}

impl Completion {
    fn write_head(&self, object: &str, writer: &mut Writer) {
        writer.field("id", &self.id);
        writer.field("object", object);
        writer.field("created", &self.created);
        writer.field("model", &self.model);
    }

    fn chunk(&mut self, reason: Option<&str>, outbox: &mut Outbox, delta: impl FnOnce(&mut Writer)) {
        let role = (!std::mem::replace(&mut self.is_started, true)).then_some("assistant");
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
        writer.field("content", &(!self.content.is_empty() || self.calls.is_empty()).then(|| self.content.text()));
        writer.nulls(&["refusal"]);
        writer.optional("reasoning_content", &(!self.reasoning.is_empty()).then(|| self.reasoning.text()));
        writer.optional("tool_calls", &(!self.calls.is_empty()).then_some(&self.calls[..]));
    }
}

fn write_choice(key: &str, reason: Option<&str>, writer: &mut Writer, members: impl FnOnce(&mut Writer)) {
    writer.key("choices").array(|writer| {
        writer.object(|writer| {
            writer.field("index", &0_u16);
            writer.key(key).object(members);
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

impl ReplyWriter for Completion {
    /// In the field that most clients of other vendors' servers read. OpenAI's has none.
    fn thought(&mut self, delta: &Text, outbox: &mut Outbox) {
        match outbox.format() {
            ReplyFormat::Json => self.reasoning.push_text(delta),
            _ => self.chunk(None, outbox, |writer| writer.field("reasoning_content", delta)),
        }
    }

    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox) {
        if self.message.replace(id.clone()).is_some_and(|last| last != *id) {
            self.text(id, &"\n\n".into(), outbox);
        }
        match outbox.format() {
            ReplyFormat::Json => self.content.push_text(delta),
            _ => self.chunk(None, outbox, |writer| writer.field("content", delta)),
        }
    }

    fn close(&mut self, _: &Text, _: &mut Outbox) {}

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        let index = self.call_count;
        self.call_count += 1;
        if outbox.format() == ReplyFormat::Json {
            return self.calls.push(Raw::written(|writer| writer.object(|writer| write_call(call, writer))));
        }
        self.chunk(None, outbox, |writer| {
            writer.key("tool_calls").array(|writer| {
                writer.object(|writer| {
                    writer.field("index", &index);
                    write_call(call, writer);
                });
            });
        });
    }

    fn keep_alive(&mut self, outbox: &mut Outbox) {
        self.chunk(None, outbox, |_| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = Some(match stop {
            StopReason::Length => "length",
            StopReason::Filtered => "content_filter",
            StopReason::Done | StopReason::Interrupted if self.call_count > 0 => "tool_calls",
            StopReason::Done | StopReason::Interrupted => "stop",
        });
        self.chunk(reason, outbox, |_| {});
        if let Some(usage) = usage.filter(|_| self.streams_usage) {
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
                usage.iter().for_each(|usage| write_usage(usage, writer));
            });
        });
    }

    fn fail(&mut self, notice: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let body = json!({"error": error_for_sdk(notice)}).to_string();
        if !may_refuse {
            outbox.verbatim(b"", body.as_bytes());
        }
        may_refuse.then(|| notice.refusal(notice.status(), body.into()))
    }
}
