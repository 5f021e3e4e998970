//! Writes the reply to a client. It is always made as events; one that is not streamed is put together from them.

use serde_json::json;

use super::error::{Wording, word};
use crate::id;
use crate::json::{Document, Text, Writer};
use crate::model::event::{RelayedEvent, RelayedKind, StopReason, Usage};
use crate::model::request::{Call, Request};
use crate::protocols::anthropic::usage::write_counts;
use crate::protocols::anthropic::whole::{self, Whole, write_delta};
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};

pub fn reply(request: &Request, is_claude_code: bool) -> Box<dyn ReplyWriter> {
    Box::new(Message { model: request.model.clone(), is_claude_code, ..Message::default() })
}

#[derive(Default)]
struct Message {
    model: String,
    is_claude_code: bool,
    is_started: bool,
    /// Of the block that is open, or else of the next.
    index: usize,
    is_open: bool,
    has_calls: bool,
    whole: Whole,
    /// The size of the relayed events that were added to `whole`.
    relayed_bytes: usize,
}

impl Message {
    fn event(&mut self, name: &str, outbox: &mut Outbox, members: impl FnOnce(&mut Writer)) {
        if outbox.format() == ReplyFormat::Json {
            return self.whole.add(whole::event(name, members).reopen().root());
        }
        outbox.event(name, |writer| {
            writer.field("type", name);
            members(writer);
        });
    }

    fn block_event(&mut self, name: &str, outbox: &mut Outbox, members: impl FnOnce(&mut Writer)) {
        let index = self.index;
        self.event(name, outbox, |writer| {
            writer.field("index", &index);
            members(writer);
        });
    }

    /// Most providers count only at the end, so the counts here are 0 and `message_delta` has them all.
    fn start(&mut self, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.is_started, true) {
            return;
        }
        let model = std::mem::take(&mut self.model);
        self.event("message_start", outbox, |writer| {
            writer.key("message").object(|writer| {
                writer.field("id", &id::mint("msg_"));
                writer.field("type", "message");
                writer.field("role", "assistant");
                writer.field("model", &model);
                writer.key("content").array(|_| {});
                writer.nulls(&["stop_reason", "stop_sequence", "stop_details", "container", "diagnostics"]);
                writer.key("usage").object(|writer| {
                    write_counts(&Usage::default(), writer);
                    writer.nulls(&["cache_creation", "inference_geo", "service_tier", "speed"]);
                });
            });
        });
    }

    fn open(&mut self, type_name: &str, outbox: &mut Outbox, members: impl FnOnce(&mut Writer)) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.start(outbox);
            self.block_event("content_block_start", outbox, |writer| {
                writer.key("content_block").object(|writer| {
                    writer.field("type", type_name);
                    members(writer);
                });
            });
        }
    }

    fn delta(&mut self, type_name: &str, member: &'static str, piece: &Text, outbox: &mut Outbox) {
        self.block_event("content_block_delta", outbox, |writer| write_delta(type_name, member, piece, writer));
    }

    fn write_body(&mut self, outbox: &mut Outbox) {
        outbox.body(|writer| writer.value(&std::mem::take(&mut self.whole).into_message()));
    }
}

impl ReplyWriter for Message {
    /// The block is unsigned: the client is handed no signature that Anthropic did not issue. Its text is shown even if
    /// the client asked to omit it, since the model may need it back and the store keeps no text.
    fn thought(&mut self, delta: &Text, outbox: &mut Outbox) {
        self.open("thinking", outbox, |writer| ["thinking", "signature"].iter().for_each(|key| writer.field(key, "")));
        self.delta("thinking_delta", "thinking", delta, outbox);
    }

    fn text(&mut self, _: &Text, delta: &Text, outbox: &mut Outbox) {
        self.open("text", outbox, |writer| {
            writer.field("text", "");
            writer.nulls(&["citations"]);
        });
        self.delta("text_delta", "text", delta, outbox);
    }

    fn close(&mut self, _: &Text, outbox: &mut Outbox) {
        if std::mem::take(&mut self.is_open) {
            self.block_event("content_block_stop", outbox, |_| {});
            self.index += 1;
        }
    }

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        self.has_calls = true;
        self.open("tool_use", outbox, |writer| {
            writer.field("id", &call.call_id);
            writer.field("name", &call.tool.name);
            writer.key("input").object(|_| {});
            writer.key("caller").object(|writer| writer.field("type", "direct"));
        });
        // The input must be an object. The client refuses this one, and the model sees what it wrote.
        let input = match call.input.parse_object() {
            Some(_) => call.input.clone(),
            None => json!({"invalid_arguments": call.input.decode()}).to_string().into(),
        };
        self.delta("input_json_delta", "partial_json", &input, outbox);
        self.close(&input, outbox);
    }

    fn relay(&mut self, event: &RelayedEvent, outbox: &mut Outbox) {
        if matches!(event.kind, RelayedKind::Start) && std::mem::replace(&mut self.is_started, true) {
            return;
        }
        if outbox.format() != ReplyFormat::Json {
            return outbox.verbatim(event.name.escaped(), &event.data);
        }
        self.relayed_bytes += event.data.len();
        Document::parse(event.data.clone()).iter().for_each(|event| self.whole.add(event.root()));
        if matches!(event.kind, RelayedKind::End { .. }) {
            self.write_body(outbox);
        }
    }

    fn relayed_bytes_held(&self) -> usize {
        self.relayed_bytes
    }

    fn keep_alive(&mut self, outbox: &mut Outbox) {
        self.event("ping", outbox, |_| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = match stop {
            StopReason::Length => "max_tokens",
            StopReason::Filtered => "refusal",
            StopReason::Done | StopReason::Interrupted if self.has_calls => "tool_use",
            StopReason::Done | StopReason::Interrupted => "end_turn",
        };
        self.start(outbox);
        self.event("message_delta", outbox, |writer| {
            writer.key("delta").object(|writer| {
                writer.field("stop_reason", reason);
                writer.nulls(&["stop_sequence", "stop_details", "container"]);
            });
            writer.key("usage").object(|writer| write_counts(&usage.copied().unwrap_or_default(), writer));
        });
        self.event("message_stop", outbox, |_| {});
        self.write_body(outbox);
    }

    fn fail(&mut self, notice: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let Wording { status, type_name, message } = word(notice, self.is_claude_code, !may_refuse);
        let mut error = if notice.own_login { notice.failure.fields.clone() } else { Default::default() };
        error.extend([("type".into(), type_name.into()), ("message".into(), message.into())]);
        let event = whole::event("error", |writer| writer.field("error", &serde_json::Value::from(error)));
        if !may_refuse {
            outbox.verbatim(b"error", event.as_bytes());
        }
        may_refuse.then(|| notice.refusal(status, event.as_bytes().clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_does_not_take_the_place_of_the_upstreams_own_start() {
        let (mut reply, mut outbox) = (Message::default(), Outbox::new(ReplyFormat::Sse));
        reply.keep_alive(&mut outbox);
        let start = RelayedEvent { name: "message_start".into(), data: "{}".into(), kind: RelayedKind::Start };
        (0..2).for_each(|_| reply.relay(&start, &mut outbox));
        let expected = "event: ping\ndata: {\"type\":\"ping\"}\n\nevent: message_start\ndata: {}\n\n";
        assert_eq!(outbox.drain().next().unwrap(), expected);
    }
}
