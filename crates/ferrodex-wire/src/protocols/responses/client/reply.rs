//! Writes the reply to a Responses client. It has every event that the official SDKs expect, in the order that Codex
//! needs.

use bytes::Bytes;
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::error::{ResponsesError, to_protocol_error};
use super::search::{Citations, annotated_part, search_item};
use crate::json::{Document, Plain, Raw, Text, Writer};
use crate::model::event::{RelayedEvent, RelayedKind, StopReason, Usage};
use crate::model::request::{Call, Item, ItemKind, Part, Request, Role, ToolKind};
use crate::model::search::{SearchResult, Source};
use crate::protocols::responses::headers;
use crate::protocols::responses::item::{read_item, type_name, write_item, write_item_fields, write_text_part};
use crate::protocols::responses::usage::write_usage;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};
use crate::{ClientKind, id};

const FILTERED: &str = "the provider's safety filter stopped the answer; rephrase the request, or use another model";
/// The fields of a request, besides its tools, that a response must repeat, even if only as null.
const REPEATED: [&str; 4] = ["instructions", "metadata", "temperature", "top_p"];
/// The metadata events that the SDKs know. Their stream helpers fail on any other.
const KNOWN_METADATA_EVENTS: [&str; 3] = ["response.in_progress", "response.queued", "keepalive"];

/// Creates the writer for one reply to `request`.
pub fn reply(request: &Request, is_codex: bool, now: Timestamp) -> Box<dyn ReplyWriter> {
    // Codex does not read the fields that a response repeats, and its tools take many kilobytes, so it gets none.
    let echoed = |key: &str| if is_codex { None } else { request.field(key).map(Raw::detached) };
    Box::new(ResponsesReplyWriter {
        id: id::mint("resp_"),
        model: Text::from(&*request.model),
        created_at: now.as_second(),
        is_codex,
        is_compaction: request.compact_route,
        tools: echoed("tools"),
        tool_choice: echoed("tool_choice"),
        settings: if is_codex { Vec::new() } else { REPEATED.map(|key| (key, echoed(key))).into() },
        parallel_tool_calls: request.options.parallel_tool_calls.unwrap_or(true),
        ..ResponsesReplyWriter::default()
    })
}

/// The state of one reply to a Responses client.
#[derive(Default)]
struct ResponsesReplyWriter {
    id: Text,
    model: Text,
    created_at: i64,
    is_codex: bool,
    is_compaction: bool,
    tools: Option<Raw>,
    tool_choice: Option<Raw>,
    /// The values of the fields in [`REPEATED`].
    settings: Vec<(&'static str, Option<Raw>)>,
    parallel_tool_calls: bool,
    /// Whether `response.created` has been written or relayed.
    is_started: bool,
    /// The upstream's `response.created` event, if that was relayed to the client.
    opening: Option<Bytes>,
    /// The `sequence_number` of the next event.
    sequence: u64,
    open: Option<OpenItem>,
    /// The finished items.
    output: Vec<Raw>,
    citations: Citations,
    /// The bytes in `output` that came from relayed events.
    relayed_bytes: usize,
    /// The id by which a later request can continue this response. It is set when the reply ends without a failure.
    continues_as: Option<String>,
}

/// The item whose text is being streamed, with its id.
enum OpenItem {
    Reasoning(Text),
    Message(Text),
}

impl ResponsesReplyWriter {
    fn write_event(&mut self, name: &str, outbox: &mut Outbox, write_fields: impl FnOnce(&Self, &mut Writer)) {
        outbox.event(name, |writer| {
            writer.field("type", &Plain(name));
            writer.field("sequence_number", &self.sequence);
            write_fields(self, writer);
        });
        self.sequence += 1;
    }

    /// Adds an event about the item with this id. If the item has parts, `index` names the field that numbers them.
    fn write_part_event(
        &mut self,
        name: &str,
        id: &Text,
        index: Option<&'static str>,
        outbox: &mut Outbox,
        write_fields: impl FnOnce(&mut Writer),
    ) {
        self.write_event(name, outbox, |response, writer| {
            writer.field("item_id", id);
            writer.field("output_index", &response.output.len());
            if let Some(key) = index {
                writer.field(key, &0_u16);
            }
            write_fields(writer);
        });
    }

    /// Writes the two events that open a response, unless it has been opened.
    fn start(&mut self, outbox: &mut Outbox) {
        if self.is_started {
            return;
        }
        self.is_started = true;
        for name in ["response.created", "response.in_progress"] {
            self.write_event(name, outbox, |response, writer| {
                response.write_response("in_progress", writer.key("response"), |_| {})
            });
        }
    }

    /// Writes the response object. `outcome` adds the usage, the error or the reason why it is incomplete.
    fn write_response(&self, status: &str, writer: &mut Writer, outcome: impl FnOnce(&mut Writer)) {
        writer.object(|writer| {
            writer.field("id", &self.id);
            writer.field("object", if self.is_compaction { "response.compaction" } else { "response" });
            writer.field("created_at", &self.created_at);
            writer.field("status", status);
            writer.field("model", &self.model);
            writer.field("output", &self.output[..]);
            writer.field("parallel_tool_calls", &self.parallel_tool_calls);
            match &self.tool_choice {
                Some(choice) => writer.field("tool_choice", choice),
                None => writer.field("tool_choice", "auto"),
            }
            match &self.tools {
                Some(tools) => writer.field("tools", tools),
                None => writer.key("tools").array(|_| {}),
            }
            for (key, value) in &self.settings {
                writer.field(key, value);
            }
            writer.nulls(match status {
                "failed" => &["incomplete_details"],
                "incomplete" => &["error"],
                _ => &["error", "incomplete_details"],
            });
            outcome(writer);
        });
    }

    fn add_item(&mut self, item: &Raw, outbox: &mut Outbox) {
        self.start(outbox);
        self.write_item_event("response.output_item.added", item, outbox);
    }

    fn finish_item(&mut self, item: Raw, outbox: &mut Outbox) {
        self.write_item_event("response.output_item.done", &item, outbox);
        self.output.push(item);
    }

    fn write_item_event(&mut self, name: &str, item: &Raw, outbox: &mut Outbox) {
        self.write_event(name, outbox, |response, writer| {
            writer.field("output_index", &response.output.len());
            writer.field("item", item);
        });
    }

    /// Writes the terminal event, or the body if the reply is not streamed.
    fn end(&mut self, status: &str, outbox: &mut Outbox, outcome: impl Fn(&mut Writer)) {
        self.start(outbox);
        // If the upstream's `response.created` was relayed, the response must end with the same id.
        let opening = self.opening.take().and_then(|event| Document::parse(event).ok());
        if let Some(id) = opening.and_then(|event| event.root().get("response").get("id").text()) {
            self.id = id;
        }
        self.write_event(&format!("response.{status}"), outbox, |response, writer| {
            response.write_response(status, writer.key("response"), &outcome);
        });
        outbox.body(|writer| self.write_response(status, writer, &outcome));
    }

    /// Relays the terminal event with `output` filled in. The backend may leave that empty, and only a Codex that
    /// streams collects the items from the earlier events.
    fn relay_end_with_output(&self, terminal: &RelayedEvent, outbox: &mut Outbox) {
        let Ok(event) = Document::parse(terminal.data.clone()) else { return };
        let response = |writer: &mut Writer| {
            writer.fields_except(event.root().get("response"), &["output"]);
            writer.field("output", &self.output[..]);
        };
        outbox.event(&terminal.name.decode(), |writer| {
            writer.fields_except(event.root(), &["response"]);
            writer.key("response").object(response);
        });
        outbox.body(|writer| writer.object(response));
    }
}

fn output_item(id: &Text, kind: ItemKind, status: &str) -> Raw {
    let item = Item { id: Some(id.clone()), ..Item::made(kind, 0) };
    Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", type_name(&item.kind));
            write_item_fields(&item, writer);
            writer.field("status", status);
        });
    })
}

/// Builds a reasoning item. It has no `content`, and its id has no underscore, which makes Codex leave the id out when
/// it sends the item back. In that form the backend accepts it.
fn reasoning_item(id: &Text, text: Option<&Text>) -> Raw {
    Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", "reasoning");
            writer.field("id", id);
            writer.key("summary").array(|writer| {
                if let Some(text) = text {
                    write_text_part("summary_text", text, writer);
                }
            });
        });
    })
}

fn assistant_message(parts: Vec<Part>) -> ItemKind {
    ItemKind::Message { role: Role::Assistant, parts }
}

// The fields that number the parts of a reasoning item and of a message.
const SUMMARY_INDEX: Option<&str> = Some("summary_index");
const CONTENT_INDEX: Option<&str> = Some("content_index");

impl ReplyWriter for ResponsesReplyWriter {
    fn reasoning(&mut self, delta: &Text, outbox: &mut Outbox) {
        let id = match self.open.take() {
            Some(OpenItem::Reasoning(id)) => id,
            Some(OpenItem::Message(_)) | None => {
                let id = id::mint("rs");
                self.add_item(&reasoning_item(&id, None), outbox);
                self.write_part_event("response.reasoning_summary_part.added", &id, SUMMARY_INDEX, outbox, |writer| {
                    write_text_part("summary_text", &Text::default(), writer.key("part"));
                });
                id
            }
        };
        self.write_part_event("response.reasoning_summary_text.delta", &id, SUMMARY_INDEX, outbox, |writer| {
            writer.field("delta", delta)
        });
        self.open = Some(OpenItem::Reasoning(id));
    }

    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox) {
        if self.open.is_none() {
            self.open = Some(OpenItem::Message(id.clone()));
            self.add_item(&output_item(id, assistant_message(Vec::new()), "in_progress"), outbox);
            self.write_part_event("response.content_part.added", id, CONTENT_INDEX, outbox, |writer| {
                write_text_part("output_text", &Text::default(), writer.key("part"));
            });
        }
        self.write_part_event("response.output_text.delta", id, CONTENT_INDEX, outbox, |writer| {
            writer.field("delta", delta);
            writer.key(&Plain("logprobs")).array(|_| {});
        });
    }

    fn close(&mut self, full_text: &Text, outbox: &mut Outbox) {
        match self.open.take() {
            Some(OpenItem::Reasoning(id)) => {
                self.write_part_event("response.reasoning_summary_text.done", &id, SUMMARY_INDEX, outbox, |writer| {
                    writer.field("text", full_text)
                });
                self.write_part_event("response.reasoning_summary_part.done", &id, SUMMARY_INDEX, outbox, |writer| {
                    write_text_part("summary_text", full_text, writer.key("part"));
                });
                self.finish_item(reasoning_item(&id, Some(full_text)), outbox);
            }
            Some(OpenItem::Message(id)) => {
                self.write_part_event("response.output_text.done", &id, CONTENT_INDEX, outbox, |writer| {
                    writer.field("text", full_text);
                    writer.key("logprobs").array(|_| {});
                });
                let annotations = self.citations.annotations(full_text);
                for (index, annotation) in annotations.iter().enumerate() {
                    let name = "response.output_text.annotation.added";
                    self.write_part_event(name, &id, CONTENT_INDEX, outbox, |writer| {
                        writer.field("annotation_index", &index);
                        writer.field("annotation", annotation);
                    });
                }
                let part = annotated_part(full_text, &annotations);
                self.write_part_event("response.content_part.done", &id, CONTENT_INDEX, outbox, |writer| {
                    writer.field("part", &part.source);
                });
                self.finish_item(output_item(&id, assistant_message(vec![part]), "completed"), outbox);
            }
            None => {}
        }
    }

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        // Besides the id's prefix, the kind decides the events that stream the input, and the field that holds it.
        let (prefix, streamed) = match call.kind {
            ToolKind::Freeform => ("ctc_", Some(("response.custom_tool_call_input", "input"))),
            ToolKind::Search => ("tsc_", None),
            ToolKind::Function | ToolKind::Hosted => ("fc_", Some(("response.function_call_arguments", "arguments"))),
        };
        let id = id::mint(prefix);
        let input = if streamed.is_some() { Text::default() } else { call.input.clone() };
        self.add_item(&output_item(&id, ItemKind::Call(Call { input, ..call.clone() }), "in_progress"), outbox);
        if let Some((name, input_key)) = streamed {
            self.write_part_event(&format!("{name}.delta"), &id, None, outbox, |writer| {
                writer.field("delta", &call.input)
            });
            self.write_part_event(&format!("{name}.done"), &id, None, outbox, |writer| {
                writer.field("name", &call.tool.name);
                writer.field(input_key, &call.input);
            });
        }
        self.finish_item(output_item(&id, ItemKind::Call(call.clone()), "completed"), outbox);
    }

    fn search_started(&mut self, id: &Text, query: &Text, outbox: &mut Outbox) {
        self.add_item(&search_item(id, query, None), outbox);
    }

    fn search_ended(&mut self, id: &Text, query: &Text, result: &SearchResult, outbox: &mut Outbox) {
        result.sources.iter().for_each(|source| self.citations.add(source));
        self.finish_item(search_item(id, query, Some(result)), outbox);
    }

    fn cite(&mut self, source: &Source) {
        self.citations.add(source);
    }

    fn compaction(&mut self, item: &Item, outbox: &mut Outbox) {
        let item = Raw::written(|writer| write_item(item, writer));
        self.add_item(&item, outbox);
        self.finish_item(item, outbox);
    }

    fn relay(&mut self, event: &RelayedEvent, outbox: &mut Outbox) {
        match &event.kind {
            RelayedKind::Start if self.is_started => return,
            RelayedKind::Start => {
                self.is_started = true;
                // A slice would keep the whole read buffer for the length of the reply.
                self.opening = Some(Bytes::copy_from_slice(&event.data));
            }
            RelayedKind::Metadata
                if !self.is_codex && !KNOWN_METADATA_EVENTS.iter().any(|name| event.name == *name) =>
            {
                return;
            }
            RelayedKind::Metadata if !self.is_codex => self.start(outbox),
            RelayedKind::Metadata => {}
            RelayedKind::Output { .. } => self.start(outbox),
            RelayedKind::Item(item) => {
                self.start(outbox);
                // The items are needed again for the final response, or for the transcript of a socket.
                if outbox.format() != ReplyFormat::Sse || !self.is_codex {
                    let item = Raw::written(|writer| write_item(item, writer));
                    self.relayed_bytes += item.as_bytes().len();
                    self.output.push(item);
                }
            }
            RelayedKind::End { stop: StopReason::Filtered, .. } if self.is_codex => {
                return self.finish(StopReason::Filtered, None, outbox);
            }
            RelayedKind::End { id, .. } => {
                self.start(outbox);
                self.continues_as.clone_from(id);
                if outbox.format() == ReplyFormat::Json || !self.is_codex {
                    self.relay_end_with_output(event, outbox);
                    return;
                }
            }
        }
        self.sequence += 1;
        outbox.verbatim(event.name.escaped(), &event.data);
    }

    fn relayed_bytes_held(&self) -> usize {
        self.relayed_bytes
    }

    fn late_headers(&mut self, headers: &HeaderMap, outbox: &mut Outbox) {
        if self.is_codex {
            headers::write_events(headers, outbox);
        }
    }

    fn keep_alive(&mut self, outbox: &mut Outbox) {
        self.start(outbox);
        self.write_event("keepalive", outbox, |_, _| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        if stop == StopReason::Filtered && self.is_codex {
            // After `content_filter` Codex would send the turn five more times, each billed and refused again.
            let error = json!({"type": "invalid_request_error", "code": "invalid_prompt", "message": FILTERED});
            return self.end("failed", outbox, |writer| writer.field("error", &error));
        }
        let reason = match stop {
            StopReason::Done => None,
            StopReason::Length => Some("max_output_tokens"),
            StopReason::Filtered => Some("content_filter"),
            StopReason::Interrupted => Some("interrupted"),
        };
        self.end(if reason.is_some() { "incomplete" } else { "completed" }, outbox, |writer| {
            if let Some(reason) = reason {
                writer.key("incomplete_details").object(|writer| writer.field("reason", reason));
            }
            if let Some(usage) = usage {
                write_usage(usage, writer.key("usage"));
            }
        });
        self.continues_as = Some(self.id.to_string());
    }

    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let client = if self.is_codex { ClientKind::Codex } else { ClientKind::Sdk };
        let ResponsesError { mut status, error } = to_protocol_error(client_error, client);
        // A reply that is not streamed has no events, so it can fail only with an HTTP status.
        if status.is_none() && outbox.format() == ReplyFormat::Json {
            status = Some(client_error.status());
        }
        match status {
            // Codex shows the bare message of `invalid_prompt` only if it comes in `response.failed`.
            Some(status) if outbox.format() == ReplyFormat::Socket && error["code"] != "invalid_prompt" => {
                self.write_event("error", outbox, |_, writer| {
                    writer.field("status", &status);
                    writer.field("error", &error);
                });
            }
            Some(status) if may_refuse => {
                let body = Value::from_iter([("error", error)]).to_string().into();
                return Some(client_error.to_response(status, body));
            }
            _ => self.end("failed", outbox, |writer| writer.field("error", &error)),
        }
        None
    }

    fn take_transcript(&mut self) -> Option<(String, Vec<Item>)> {
        let replayed = |raw: Raw| {
            // The backend refuses `status` on a reasoning item. Codex would leave it out when it sends the item back.
            let item = raw.reopen();
            if !item.root().get("type").is("reasoning") || !item.root().get("status").exists() {
                return read_item(item.root(), 0);
            }
            let trimmed = Raw::written(|writer| writer.object(|writer| writer.fields_except(item.root(), &["status"])));
            read_item(trimmed.reopen().root(), 0)
        };
        Some((self.continues_as.take()?, self.output.drain(..).map(replayed).collect()))
    }
}
