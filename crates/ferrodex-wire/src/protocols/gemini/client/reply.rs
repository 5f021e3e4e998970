//! Writes the reply to a Gemini client, as a stream of responses or as one.

use serde_json::{Value, json};

use super::error::{error_body, status_for};
use super::request::includes_thoughts;
use crate::client_kind::ClientKind;
use crate::id;
use crate::json::{Raw, Text, Writer};
use crate::model::event::{StopReason, Usage};
use crate::model::request::{Call, Request};
use crate::model::search::{SearchResult, Source};
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};

/// Further sources of one reply are left out.
const MAX_SOURCES: usize = 64;

/// Creates the writer for one reply to `request`.
pub(crate) fn reply(request: &Request, client: ClientKind) -> Box<dyn ReplyWriter> {
    Box::new(GeminiReplyWriter {
        id: id::mint(""),
        model: Text::from(&*request.model),
        client,
        includes_thoughts: includes_thoughts(request),
        asks_for_stream: request.stream,
        ..GeminiReplyWriter::default()
    })
}

/// The state of one reply to a Gemini client.
#[derive(Default)]
struct GeminiReplyWriter {
    id: Text,
    model: Text,
    client: ClientKind,
    includes_thoughts: bool,
    /// A stream that is not asked for as server-sent events is a JSON list of responses.
    asks_for_stream: bool,
    /// The id of the latest message. A client joins all text, so a second message becomes a new paragraph.
    message_id: Option<Text>,
    is_thinking: bool,
    /// A reply that is not streamed collects its parts here.
    parts: Vec<Raw>,
    queries: Vec<String>,
    sources: Vec<Source>,
}

/// What only the last response of a reply has.
struct Ending<'a> {
    reason: &'static str,
    usage: Option<&'a Usage>,
}

impl GeminiReplyWriter {
    fn write_response(&self, ending: Option<&Ending<'_>>, writer: &mut Writer, write_parts: impl FnOnce(&mut Writer)) {
        writer.key("candidates").array(|writer| {
            writer.object(|writer| {
                writer.key("content").object(|writer| {
                    writer.field("role", "model");
                    writer.key("parts").array(write_parts);
                });
                writer.field("index", &0_u16);
                if let Some(ending) = ending {
                    writer.field("finishReason", ending.reason);
                    writer.optional("groundingMetadata", &self.grounding());
                }
            });
        });
        if let Some(usage) = ending.and_then(|ending| ending.usage) {
            writer.key("usageMetadata").object(|writer| write_usage(usage, writer));
        }
        writer.field("modelVersion", &self.model);
        writer.field("responseId", &self.id);
    }

    /// Adds one part to a streamed reply. The outbox ignores it if the reply is not streamed.
    fn stream_part(&self, outbox: &mut Outbox, write_fields: impl FnOnce(&mut Writer)) {
        outbox.event("", |writer| self.write_response(None, writer, |writer| writer.object(write_fields)));
    }

    fn collect_part(&mut self, outbox: &Outbox, write_fields: impl FnOnce(&mut Writer)) {
        if outbox.format() == ReplyFormat::Json {
            self.parts.push(Raw::written(|writer| writer.object(write_fields)));
        }
    }

    fn grounding(&self) -> Option<Value> {
        if self.queries.is_empty() && self.sources.is_empty() {
            return None;
        }
        let chunk = |source: &Source| json!({"web": {"uri": source.url, "title": source.title}});
        let chunks: Vec<Value> = self.sources.iter().map(chunk).collect();
        Some(json!({"webSearchQueries": self.queries, "groundingChunks": chunks}))
    }
}

fn write_text(text: &Text, is_thought: bool, writer: &mut Writer) {
    writer.field("text", text);
    writer.optional("thought", &is_thought.then_some(true));
}

fn write_call(call: &Call, arguments: &Raw, writer: &mut Writer) {
    writer.key("functionCall").object(|writer| {
        writer.field("id", &call.call_id);
        writer.field("name", &call.tool.name);
        writer.field("args", arguments);
    });
}

/// The arguments as an object on one line, since a line break would end the event.
fn arguments_of(call: &Call) -> Raw {
    // In valid JSON a line break can only be white space.
    let on_one_line = || Text::from(call.input.decode().replace(['\r', '\n'], " ")).parse_object();
    match call.input.parse_object() {
        Some(arguments) if memchr::memchr2(b'\r', b'\n', arguments.as_bytes()).is_some() => {
            on_one_line().unwrap_or(arguments)
        }
        Some(arguments) => arguments,
        None if call.input.is_blank() => Raw::of(&json!({})),
        // The client then reports the missing arguments, and the model sees what it wrote.
        None => Raw::object([("invalid_arguments", Raw::of(&call.input))]),
    }
}

fn write_usage(usage: &Usage, writer: &mut Writer) {
    writer.field("promptTokenCount", &usage.input);
    writer.field("cachedContentTokenCount", &usage.cached);
    writer.field("candidatesTokenCount", &usage.output.saturating_sub(usage.reasoning));
    writer.field("thoughtsTokenCount", &usage.reasoning);
    writer.field("totalTokenCount", &usage.input.saturating_add(usage.output));
}

impl ReplyWriter for GeminiReplyWriter {
    fn reasoning(&mut self, delta: &Text, outbox: &mut Outbox) {
        self.is_thinking = true;
        if self.includes_thoughts {
            self.stream_part(outbox, |writer| write_text(delta, true, writer));
        }
    }

    fn text(&mut self, id: &Text, delta: &Text, outbox: &mut Outbox) {
        let previous_id = self.message_id.replace(id.clone());
        if previous_id.is_some_and(|previous| previous != *id) {
            let paragraph_break = |writer: &mut Writer| writer.field("text", "\n\n");
            self.stream_part(outbox, paragraph_break);
            self.collect_part(outbox, paragraph_break);
        }
        self.stream_part(outbox, |writer| write_text(delta, false, writer));
    }

    fn close(&mut self, full_text: &Text, outbox: &mut Outbox) {
        let is_thought = std::mem::take(&mut self.is_thinking);
        if !is_thought || self.includes_thoughts {
            self.collect_part(outbox, |writer| write_text(full_text, is_thought, writer));
        }
    }

    fn call(&mut self, call: &Call, outbox: &mut Outbox) {
        let arguments = arguments_of(call);
        self.stream_part(outbox, |writer| write_call(call, &arguments, writer));
        self.collect_part(outbox, |writer| write_call(call, &arguments, writer));
    }

    fn search_ended(&mut self, _: &Text, query: &Text, result: &SearchResult, _: &mut Outbox) {
        self.queries.push(query.to_string());
        result.sources.iter().for_each(|source| self.cite(source));
    }

    fn cite(&mut self, source: &Source) {
        if self.sources.len() < MAX_SOURCES && !self.sources.iter().any(|known| known.url == source.url) {
            self.sources.push(source.clone());
        }
    }

    /// Google's SDKs hand every event to their caller, and one drops a response from its history if an event has no
    /// content. They skip blank lines.
    fn keep_alive(&mut self, outbox: &mut Outbox) {
        outbox.between_events(b"\n\n");
    }

    fn finish(&mut self, stop: StopReason, usage: Option<&Usage>, outbox: &mut Outbox) {
        let reason = match stop {
            StopReason::Done => "STOP",
            StopReason::Length => "MAX_TOKENS",
            StopReason::Filtered => "SAFETY",
            StopReason::Interrupted => "OTHER",
        };
        let ending = Ending { reason, usage };
        let write_fields = |writer: &mut Writer| {
            self.write_response(Some(&ending), writer, |writer| {
                self.parts.iter().for_each(|part| writer.value(part));
                if self.parts.is_empty() {
                    writer.object(|writer| writer.field("text", ""));
                }
            });
        };
        outbox.event("", write_fields);
        if self.asks_for_stream {
            outbox.body(|writer| writer.array(|writer| writer.object(write_fields)));
        } else {
            outbox.body(|writer| writer.object(write_fields));
        }
    }

    fn fail(&mut self, client_error: &ClientError, may_refuse: bool, outbox: &mut Outbox) -> Option<ErrorResponse> {
        let status = status_for(client_error, self.client);
        let failure = &client_error.failure;
        let body = error_body(status, &failure.message, failure.retry_after.filter(|_| status != 400));
        if may_refuse {
            return Some(client_error.to_response(status, body));
        }
        // Google ends a stream with bare JSON. Its SDK for JavaScript would take a `data:` line for an empty response.
        outbox.between_events(&body);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::request::{ToolKind, ToolName};

    #[test]
    fn a_keep_alive_is_no_event_and_arguments_are_always_an_object() {
        let (mut writer, mut outbox) = (GeminiReplyWriter::default(), Outbox::new(ReplyFormat::Sse));
        writer.keep_alive(&mut outbox);
        assert_eq!(outbox.drain().collect::<Vec<_>>(), ["\n\n"]);
        for (input, expected) in
            [("", json!({})), ("{\n\"a\": 1}", json!({"a": 1})), ("{\"a", json!({"invalid_arguments": "{\"a"}))]
        {
            let tool = ToolName::plain("f".into());
            let call =
                Call { call_id: "c".into(), kind: ToolKind::Function, tool, input: input.into(), marked_plain: false };
            writer.call(&call, &mut outbox);
            let event = outbox.drain().next().unwrap();
            let line = str::from_utf8(&event).unwrap().lines().next().unwrap();
            let response: Value = serde_json::from_str(line.strip_prefix("data: ").unwrap()).unwrap();
            assert_eq!(response["candidates"][0]["content"]["parts"][0]["functionCall"]["args"], expected);
        }
    }
}
