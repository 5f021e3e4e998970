//! Writes the reply to a Messages client. The reply is always produced as events. If the client did not ask for a
//! stream, the events are assembled into one message.

use bytes::Bytes;
use serde_json::{Value, json};

use super::assemble::MessageAssembler;
use super::error::{AnthropicError, ErrorDelivery, to_protocol_error};
use crate::json::{Document, Raw, Text, Writer};
use crate::model::event::{RelayedEvent, RelayedKind, StopReason, Usage};
use crate::model::request::{Call, Request};
use crate::model::search::{SEARCH_TOOL, SearchError, SearchResult, Source};
use crate::protocols::anthropic::events::{self, write_delta};
use crate::protocols::anthropic::safeguards;
use crate::protocols::anthropic::usage::write_counts;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter, Verdict};
use crate::{ClientKind, id};

/// Creates the writer for one reply to `request`.
pub(crate) fn reply(request: &Request, client: ClientKind) -> Box<dyn ReplyWriter> {
    Box::new(AnthropicReplyWriter { model: request.model.clone(), client, ..AnthropicReplyWriter::default() })
}

/// The state of one reply to a Messages client.
#[derive(Default)]
struct AnthropicReplyWriter {
    model: String,
    client: ClientKind,
    /// Whether `message_start` has been written.
    is_started: bool,
    /// The index of the open block, or of the next block if none is open.
    index: usize,
    is_open: bool,
    has_calls: bool,
    /// The value of `safeguard_results`, if the client asked for a safety check.
    safeguard_results: Option<Raw>,
    /// Collects the events of a reply that is not streamed.
    assembler: MessageAssembler,
    /// The size of the relayed events that were added to `assembler`.
    relayed_bytes: usize,
}

impl AnthropicReplyWriter {
    fn write_event(&mut self, name: &str, outbox: &mut Outbox, write_fields: impl FnOnce(&mut Writer)) {
        if outbox.format() == ReplyFormat::Json {
            self.assembler.add(events::event(name, write_fields).reopen().root());
            return;
        }
        outbox.event(name, |writer| {
            writer.field("type", name);
            write_fields(writer);
        });
    }

    fn write_block_event(&mut self, name: &str, outbox: &mut Outbox, write_fields: impl FnOnce(&mut Writer)) {
        let index = self.index;
        self.write_event(name, outbox, |writer| {
            writer.field("index", &index);
            write_fields(writer);
        });
    }

    /// Writes `message_start`, unless it has been written. Most providers report usage only at the end, so the counts
    /// here are 0 and `message_delta` carries the real ones.
    fn start(&mut self, outbox: &mut Outbox) {
        if self.is_started {
            return;
        }
        self.is_started = true;
        let model = std::mem::take(&mut self.model);
        self.write_event("message_start", outbox, |writer| {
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

    /// Starts a block, unless one is already open.
    fn open_block(&mut self, type_name: &str, outbox: &mut Outbox, write_fields: impl FnOnce(&mut Writer)) {
        if !self.is_open {
            self.is_open = true;
            self.start(outbox);
            self.write_block_event("content_block_start", outbox, |writer| {
                writer.key("content_block").object(|writer| {
                    writer.field("type", type_name);
                    write_fields(writer);
                });
            });
        }
    }

    fn write_block_delta(&mut self, type_name: &str, key: &'static str, piece: &Text, outbox: &mut Outbox) {
        self.write_block_event("content_block_delta", outbox, |writer| write_delta(type_name, key, piece, writer));
    }

    /// If blocks were written before a relayed reply, its own blocks must be numbered after them.
    fn renumbered(&self, event: &Bytes) -> Bytes {
        if self.index == 0 {
            return event.clone();
        }
        let Ok(document) = Document::parse(event.clone()) else { return event.clone() };
        let Some(index) = document.root().get("index").u64() else { return event.clone() };
        let renumbered = Raw::written(|writer| {
            writer.object(|writer| {
                writer.fields_except(document.root(), &["index"]);
                writer.field("index", &index.saturating_add(self.index as u64));
            });
        });
        renumbered.into_bytes()
    }

    /// Writes the assembled message. This does nothing if the reply is streamed.
    fn write_body(&mut self, outbox: &mut Outbox) {
        outbox.body(|writer| writer.value(&std::mem::take(&mut self.assembler).into_message()));
    }
}

/// `encrypted_content` is empty, because the client must never hold a value that Anthropic did not issue.
fn search_result_content(result: &SearchResult) -> Value {
    let error_code = match result.error {
        Some(SearchError::Unavailable) => "unavailable",
        Some(SearchError::InvalidInput) => "invalid_tool_input",
        Some(SearchError::LimitReached) => "max_uses_exceeded",
        None => {
            let block = |source: &Source| {
                json!({"type": "web_search_result", "title": source.title, "url": source.url,
                    "encrypted_content": "", "page_age": Some(&source.date).filter(|date| !date.is_empty())})
            };
            return result.sources.iter().map(block).collect();
        }
    };
    json!({"type": "web_search_tool_result_error", "error_code": error_code})
}

impl ReplyWriter for AnthropicReplyWriter {
    /// The block has an empty signature, because the client must never hold a signature that Anthropic did not issue.
    /// Its text is sent even if the client asked to omit it: the model may need the text back, and the store keeps
    /// none.
    fn reasoning(&mut self, delta: &Text, outbox: &mut Outbox) {
        self.open_block("thinking", outbox, |writer| {
            writer.field("thinking", "");
            writer.field("signature", "");
        });
        self.write_block_delta("thinking_delta", "thinking", delta, outbox);
    }

    fn text(&mut self, _: &Text, delta: &Text, outbox: &mut Outbox) {
        self.open_block("text", outbox, |writer| {
            writer.field("text", "");
            writer.nulls(&["citations"]);
        });
        self.write_block_delta("text_delta", "text", delta, outbox);
    }

    fn close(&mut self, _: &Text, outbox: &mut Outbox) {
        if self.is_open {
            self.is_open = false;
            self.write_block_event("content_block_stop", outbox, |_| {});
            self.index += 1;
        }
    }

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        self.has_calls = true;
        self.open_block("tool_use", outbox, |writer| {
            writer.field("id", &call.call_id);
            writer.field("name", &call.tool.name);
            writer.key("input").object(|_| {});
            writer.key("caller").object(|writer| writer.field("type", "direct"));
        });
        // The protocol requires an object. Invalid arguments are wrapped in one, so that the client refuses the call
        // and the model sees what it wrote.
        let input = match call.input.parse_object() {
            Some(_) => call.input.clone(),
            None => json!({"invalid_arguments": call.input.decode()}).to_string().into(),
        };
        self.write_block_delta("input_json_delta", "partial_json", &input, outbox);
        self.close(&input, outbox);
    }

    fn search_started(&mut self, id: &Text, query: &Text, outbox: &mut Outbox) {
        self.open_block("server_tool_use", outbox, |writer| {
            writer.field("id", id);
            writer.field("name", SEARCH_TOOL);
            writer.key("input").object(|_| {});
            writer.key("caller").object(|writer| writer.field("type", "direct"));
        });
        let input = json!({"query": query.decode()}).to_string().into();
        self.write_block_delta("input_json_delta", "partial_json", &input, outbox);
        self.close(&input, outbox);
    }

    fn search_ended(&mut self, id: &Text, _: &Text, result: &SearchResult, outbox: &mut Outbox) {
        self.open_block("web_search_tool_result", outbox, |writer| {
            writer.field("tool_use_id", id);
            writer.field("content", &search_result_content(result));
            writer.key("caller").object(|writer| writer.field("type", "direct"));
        });
        self.close(&Text::default(), outbox);
    }

    fn relay(&mut self, event: &RelayedEvent, outbox: &mut Outbox) {
        if matches!(event.kind, RelayedKind::Start) {
            if self.is_started {
                return;
            }
            self.is_started = true;
        }
        if outbox.format() != ReplyFormat::Json {
            outbox.verbatim(event.name.escaped(), &self.renumbered(&event.data));
            return;
        }
        self.relayed_bytes += event.data.len();
        if let Ok(document) = Document::parse(event.data.clone()) {
            self.assembler.add(document.root());
        }
        if matches!(event.kind, RelayedKind::End { .. }) {
            self.write_body(outbox);
        }
    }

    fn relayed_bytes_held(&self) -> usize {
        self.relayed_bytes
    }

    fn safety_verdicts(&mut self, verdicts: &[(Text, Verdict)]) {
        self.safeguard_results = Some(safeguards::results(verdicts));
    }

    fn keep_alive(&mut self, outbox: &mut Outbox) {
        self.write_event("ping", outbox, |_| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = match stop {
            StopReason::Length => "max_tokens",
            StopReason::Filtered => "refusal",
            StopReason::Done | StopReason::Interrupted if self.has_calls => "tool_use",
            StopReason::Done | StopReason::Interrupted => "end_turn",
        };
        self.start(outbox);
        let safeguard_results = self.safeguard_results.take();
        self.write_event("message_delta", outbox, |writer| {
            writer.key("delta").object(|writer| {
                writer.field("stop_reason", reason);
                writer.nulls(&["stop_sequence", "stop_details", "container"]);
                writer.optional("safeguard_results", &safeguard_results);
            });
            writer.key("usage").object(|writer| write_counts(&usage.copied().unwrap_or_default(), writer));
        });
        self.write_event("message_stop", outbox, |_| {});
        self.write_body(outbox);
    }

    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let delivery = if may_refuse { ErrorDelivery::HttpResponse } else { ErrorDelivery::StreamEvent };
        let AnthropicError { status, type_name, message } = to_protocol_error(client_error, self.client, delivery);
        let mut error = if client_error.own_login { client_error.failure.fields.clone() } else { Default::default() };
        error.extend([("type".into(), type_name.into()), ("message".into(), message.into())]);
        let event = events::event("error", |writer| writer.field("error", &Value::from(error)));
        if may_refuse {
            return Some(client_error.to_response(status, event.into_bytes()));
        }
        outbox.verbatim(b"error", event.as_bytes());
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_does_not_take_the_place_of_the_upstreams_own_start() {
        let mut reply = AnthropicReplyWriter::default();
        let mut outbox = Outbox::new(ReplyFormat::Sse);
        reply.keep_alive(&mut outbox);
        let start = RelayedEvent { name: "message_start".into(), data: "{}".into(), kind: RelayedKind::Start };
        for _ in 0..2 {
            reply.relay(&start, &mut outbox);
        }
        let expected = "event: ping\ndata: {\"type\":\"ping\"}\n\nevent: message_start\ndata: {}\n\n";
        assert_eq!(outbox.drain().next().unwrap(), expected);
    }
}
