//! Writes the reply to a client: every event that the official SDKs expect, in the order that Codex needs.

use bytes::Bytes;
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use super::error::{Wording, word};
use crate::id;
use crate::json::{Document, Raw, Text, Writer};
use crate::model::event::{RelayedEvent, RelayedKind, StopReason, Usage};
use crate::model::request::{Call, Item, ItemKind, Part, Request, Role, ToolKind};
use crate::protocols::responses::headers;
use crate::protocols::responses::item::{read_item, type_name, write_item, write_members, write_text_part};
use crate::protocols::responses::usage::write_usage;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};

/// The other members of a request that a response must repeat, if only as null.
const REPEATED: [&str; 4] = ["instructions", "metadata", "temperature", "top_p"];
/// The events besides output that the SDKs know. Their stream helpers fail at any other.
const KNOWN_ASIDES: [&str; 3] = ["response.in_progress", "response.queued", "keepalive"];

pub fn reply(request: &Request, is_codex: bool, now: Timestamp) -> Box<dyn ReplyWriter> {
    // Codex reads none of what a response repeats of its request, and its tools run to many kilobytes.
    let echoed = |key: &str| request.field(key).filter(|_| !is_codex).map(Raw::detached);
    Box::new(Response {
        id: id::mint("resp_"),
        model: Text::from(&*request.model),
        created_at: now.as_second(),
        is_codex,
        is_compaction: request.compact_route,
        tools: echoed("tools"),
        tool_choice: echoed("tool_choice"),
        settings: if is_codex { Vec::new() } else { REPEATED.map(|key| (key, echoed(key))).into() },
        parallel_tool_calls: request.options.parallel_tool_calls.unwrap_or(true),
        ..Response::default()
    })
}

#[derive(Default)]
struct Response {
    id: Text,
    model: Text,
    created_at: i64,
    is_codex: bool,
    is_compaction: bool,
    tools: Option<Raw>,
    tool_choice: Option<Raw>,
    settings: Vec<(&'static str, Option<Raw>)>,
    parallel_tool_calls: bool,
    is_started: bool,
    /// The upstream's `response.created`, if the client was given that.
    opening: Option<Bytes>,
    sequence: u64,
    open: Option<Open>,
    /// The finished items.
    output: Vec<Raw>,
    /// The bytes in `output` that came from relayed events.
    relayed_bytes: usize,
    /// Set when the reply ends in a way that can be continued.
    continues_as: Option<String>,
}

enum Open {
    Thought(Text),
    Message(Text),
}

impl Response {
    fn event(&mut self, name: &str, outbox: &mut Outbox, members: impl FnOnce(&Self, &mut Writer)) {
        outbox.event(name, |writer| {
            writer.field("type", name);
            writer.field("sequence_number", &self.sequence);
            members(self, writer);
        });
        self.sequence += 1;
    }

    /// An event about the item with this id. `index` names the member that numbers its parts, if it has parts.
    fn item_event(
        &mut self,
        name: &str,
        id: &Text,
        index: Option<&'static str>,
        outbox: &mut Outbox,
        members: impl FnOnce(&mut Writer),
    ) {
        self.event(name, outbox, |response, writer| {
            writer.field("item_id", id);
            writer.field("output_index", &response.output.len());
            index.iter().for_each(|index| writer.field(index, &0_u16));
            members(writer);
        });
    }

    fn start(&mut self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut self.is_started, true) {
            for name in ["response.created", "response.in_progress"] {
                self.event(name, outbox, |it, writer| it.write("in_progress", writer.key("response"), |_| {}));
            }
        }
    }

    fn write(&self, status: &str, writer: &mut Writer, outcome: impl FnOnce(&mut Writer)) {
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
            self.settings.iter().for_each(|(key, value)| writer.field(key, value));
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
        self.announce("response.output_item.added", item, outbox);
    }

    fn finish_item(&mut self, item: Raw, outbox: &mut Outbox) {
        self.announce("response.output_item.done", &item, outbox);
        self.output.push(item);
    }

    fn announce(&mut self, name: &str, item: &Raw, outbox: &mut Outbox) {
        self.event(name, outbox, |response, writer| {
            writer.field("output_index", &response.output.len());
            writer.field("item", item);
        });
    }

    fn end(&mut self, status: &str, outbox: &mut Outbox, outcome: impl Fn(&mut Writer)) {
        self.start(outbox);
        // A response ends under the id that it began with.
        let opening = self.opening.take().and_then(|event| Document::parse(event).ok());
        if let Some(id) = opening.and_then(|event| event.root().get("response").get("id").text()) {
            self.id = id;
        }
        self.event(&format!("response.{status}"), outbox, |it, writer| {
            it.write(status, writer.key("response"), &outcome)
        });
        outbox.body(|writer| self.write(status, writer, &outcome));
    }

    /// The backend's terminal event may leave `output` empty, and only Codex goes by the events before it.
    fn relay_whole(&self, terminal: &RelayedEvent, outbox: &mut Outbox) {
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
            write_members(&item, writer);
            writer.field("status", status);
        });
    })
}

/// With no `content` and no underscore in its id, which Codex then leaves out, the backend takes it on replay.
fn thought_item(id: &Text, text: Option<&Text>) -> Raw {
    Raw::written(|writer| {
        writer.object(|writer| {
            writer.field("type", "reasoning");
            writer.field("id", id);
            writer
                .key("summary")
                .array(|writer| text.iter().for_each(|it| write_text_part("summary_text", it, writer)));
        });
    })
}

fn message(parts: Vec<Part>) -> ItemKind {
    ItemKind::Message { role: Role::Assistant, parts }
}

const SUMMARY: Option<&str> = Some("summary_index");
const CONTENT: Option<&str> = Some("content_index");

impl ReplyWriter for Response {
    fn thought(&mut self, delta: &Text, outbox: &mut Outbox) {
        let id = match self.open.take() {
            Some(Open::Thought(id)) => id,
            _ => {
                let id = id::mint("rs");
                self.add_item(&thought_item(&id, None), outbox);
                self.item_event("response.reasoning_summary_part.added", &id, SUMMARY, outbox, |writer| {
                    write_text_part("summary_text", &Text::default(), writer.key("part"));
                });
                id
            }
        };
        self.item_event("response.reasoning_summary_text.delta", &id, SUMMARY, outbox, |it| it.field("delta", delta));
        self.open = Some(Open::Thought(id));
    }

    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox) {
        if self.open.is_none() {
            self.open = Some(Open::Message(id.clone()));
            self.add_item(&output_item(id, message(Vec::new()), "in_progress"), outbox);
            self.item_event("response.content_part.added", id, CONTENT, outbox, |writer| {
                write_text_part("output_text", &Text::default(), writer.key("part"));
            });
        }
        self.item_event("response.output_text.delta", id, CONTENT, outbox, |writer| {
            writer.field("delta", delta);
            writer.key("logprobs").array(|_| {});
        });
    }

    fn close(&mut self, whole: &Text, outbox: &mut Outbox) {
        match self.open.take() {
            Some(Open::Thought(id)) => {
                self.item_event("response.reasoning_summary_text.done", &id, SUMMARY, outbox, |it| {
                    it.field("text", whole)
                });
                self.item_event("response.reasoning_summary_part.done", &id, SUMMARY, outbox, |writer| {
                    write_text_part("summary_text", whole, writer.key("part"));
                });
                self.finish_item(thought_item(&id, Some(whole)), outbox);
            }
            Some(Open::Message(id)) => {
                self.item_event("response.output_text.done", &id, CONTENT, outbox, |writer| {
                    writer.field("text", whole);
                    writer.key("logprobs").array(|_| {});
                });
                self.item_event("response.content_part.done", &id, CONTENT, outbox, |writer| {
                    write_text_part("output_text", whole, writer.key("part"));
                });
                self.finish_item(output_item(&id, message(vec![Part::text(whole.clone(), 0)]), "completed"), outbox);
            }
            None => {}
        }
    }

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        let (prefix, streamed) = match call.kind {
            ToolKind::Freeform => ("ctc_", Some(("response.custom_tool_call_input", "input"))),
            ToolKind::Search => ("tsc_", None),
            ToolKind::Function | ToolKind::Hosted => ("fc_", Some(("response.function_call_arguments", "arguments"))),
        };
        let id = id::mint(prefix);
        let input = if streamed.is_some() { Text::default() } else { call.input.clone() };
        self.add_item(&output_item(&id, ItemKind::Call(Call { input, ..call.clone() }), "in_progress"), outbox);
        if let Some((name, member)) = streamed {
            self.item_event(&format!("{name}.delta"), &id, None, outbox, |writer| writer.field("delta", &call.input));
            self.item_event(&format!("{name}.done"), &id, None, outbox, |writer| {
                writer.field("name", &call.tool.name);
                writer.field(member, &call.input);
            });
        }
        self.finish_item(output_item(&id, ItemKind::Call(call.clone()), "completed"), outbox);
    }

    fn compaction(&mut self, item: &Item, outbox: &mut Outbox) {
        let item = Raw::written(|writer| write_item(item, writer));
        self.add_item(&item, outbox);
        self.finish_item(item, outbox);
    }

    fn relay(&mut self, event: &RelayedEvent, outbox: &mut Outbox) {
        match &event.kind {
            RelayedKind::Start if std::mem::replace(&mut self.is_started, true) => return,
            RelayedKind::Start => self.opening = Some(event.data.clone()),
            RelayedKind::Metadata if !self.is_codex && !KNOWN_ASIDES.iter().any(|name| event.name == *name) => return,
            RelayedKind::Metadata if !self.is_codex => self.start(outbox),
            RelayedKind::Metadata => {}
            RelayedKind::Output => self.start(outbox),
            RelayedKind::Item(item) => {
                self.start(outbox);
                if outbox.format() != ReplyFormat::Sse || !self.is_codex {
                    let item = Raw::written(|writer| write_item(item, writer));
                    self.relayed_bytes += item.as_bytes().len();
                    self.output.push(item);
                }
            }
            RelayedKind::End { id, .. } => {
                self.start(outbox);
                self.continues_as.clone_from(id);
                if outbox.format() == ReplyFormat::Json || !self.is_codex {
                    return self.relay_whole(event, outbox);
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
        self.event("keepalive", outbox, |_, _| {});
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = match stop {
            StopReason::Done => None,
            StopReason::Length => Some("max_output_tokens"),
            StopReason::Filtered => Some("content_filter"),
            StopReason::Interrupted => Some("interrupted"),
        };
        self.end(if reason.is_some() { "incomplete" } else { "completed" }, outbox, |writer| {
            reason.iter().for_each(|reason| writer.key("incomplete_details").object(|it| it.field("reason", reason)));
            usage.iter().for_each(|usage| write_usage(usage, writer.key("usage")));
        });
        self.continues_as = Some(self.id.to_string());
    }

    fn fail(&mut self, notice: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let Wording { status, error } = word(notice, self.is_codex);
        let status = status.or((outbox.format() == ReplyFormat::Json).then(|| notice.status()));
        match status {
            // Codex shows the message of `invalid_prompt` alone only when it comes in a response.
            Some(status) if outbox.format() == ReplyFormat::Socket && error["code"] != "invalid_prompt" => {
                self.event("error", outbox, |_, writer| {
                    writer.field("status", &status);
                    writer.field("error", &error);
                });
            }
            Some(status) if may_refuse => {
                let body = Value::from_iter([("error", error)]).to_string().into();
                return Some(notice.refusal(status, body));
            }
            _ => self.end("failed", outbox, |writer| writer.field("error", &error)),
        }
        None
    }

    fn take_transcript(&mut self) -> Option<(String, Vec<Item>)> {
        let replayed = |raw: Raw| {
            // Codex would leave `status` out, and the backend refuses it on reasoning.
            let item = raw.reopen();
            if !item.root().get("type").is("reasoning") || !item.root().get("status").exists() {
                return read_item(item.root(), 0);
            }
            let trimmed = Raw::written(|writer| writer.object(|it| it.fields_except(item.root(), &["status"])));
            read_item(trimmed.reopen().root(), 0)
        };
        Some((self.continues_as.take()?, self.output.drain(..).map(replayed).collect()))
    }
}
