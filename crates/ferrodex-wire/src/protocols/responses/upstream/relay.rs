//! Relays OpenAI's reply to a spliced request. Events pass through unchanged, except where Codex would mishandle them.

use bytes::Bytes;

use super::plaintext::restored_call;
use crate::failure::Failure;
use crate::id;
use crate::json::{Document, Json, Raw, Text, Writer};
use crate::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason};
use crate::protocols::decoding::failure_for_invalid_json;
use crate::protocols::responses::headers::is_shown;
use crate::protocols::responses::item::read_item;
use crate::protocols::responses::usage::{read_usage, write_usage};

/// What the relay needs to know about the request.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RelayOptions {
    /// The upstream knows the model by another name than the client does.
    pub(crate) is_renamed: bool,
    /// The request was spliced with `plaintext_messages`, so calls need their original namespace back.
    pub(crate) plaintext_messages: bool,
}

/// Creates the decoder for one reply.
pub(crate) fn relay(options: RelayOptions) -> Box<dyn Decoder> {
    Box::new(ResponsesRelay { options, has_items: false })
}

/// The state of one Responses reply that is being relayed.
struct ResponsesRelay {
    options: RelayOptions,
    /// Whether any `response.output_item.done` event has been relayed.
    has_items: bool,
}

impl Decoder for ResponsesRelay {
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>) {
        match Document::parse(payload.clone()) {
            Ok(document) => self.relay_event(document.root(), events),
            Err(_) if matches!(payload.trim_ascii(), b"" | b"[DONE]") => {}
            Err(_) => events.push(failure_for_invalid_json(&payload).into()),
        }
    }

    fn end(&mut self, _clean: bool, _events: &mut Vec<Event>) {}
}

impl ResponsesRelay {
    fn relay_event(&mut self, event: Json<'_>, events: &mut Vec<Event>) {
        if let Some(failure) = Failure::in_event(event) {
            events.push(failure.into());
            return;
        }
        let name = event.get("type").text().unwrap_or_default();
        match &name.escaped()[..] {
            // The server ignored `stream`, and sent the complete response.
            b"" if event.get("output").is_array() => self.relay_end(None, event, events),
            b"response.completed" | b"response.incomplete" | b"response.done" => {
                self.relay_end(Some(event), event.get("response"), events);
            }
            b"response.output_item.added" | b"response.output_item.done" => self.relay_item(name, event, events),
            b"response.created" => self.relay_with_headers(name, event, RelayedKind::Start, events),
            other if is_metadata(other) => self.relay_with_headers(name, event, RelayedKind::Metadata, events),
            _ => {
                let text_bytes = event.get("delta").bytes().len();
                let is_answer = text_bytes > 0 && !name.contains("reasoning");
                push_relayed(name, event.raw(), RelayedKind::Output { text_bytes, is_answer }, events);
            }
        }
    }

    /// Relays an event that may list the reply's headers, without those that Codex must not see.
    fn relay_with_headers(&self, name: Text, event: Json<'_>, kind: RelayedKind, events: &mut Vec<Event>) {
        let has_hidden_header = self.lists_hidden_header(event) || self.lists_hidden_header(event.get("response"));
        let data = if has_hidden_header {
            Some(Raw::written(|writer| self.write_without_hidden_headers(event, writer)))
        } else {
            event.raw()
        };
        push_relayed(name, data, kind, events);
    }

    fn is_hidden(&self, header: Json<'_>) -> bool {
        header.str().is_some_and(|name| !is_shown(&name, self.options.is_renamed))
    }

    fn lists_hidden_header(&self, object: Json<'_>) -> bool {
        object.get("headers").fields().any(|(name, _)| self.is_hidden(name))
    }

    fn write_without_hidden_headers(&self, json: Json<'_>, writer: &mut Writer) {
        writer.object(|writer| {
            for (key, value) in json.fields().filter(|(key, _)| !self.is_hidden(*key)) {
                if (key.is("headers") || key.is("response")) && value.is_object() {
                    self.write_without_hidden_headers(value, writer.key(&key));
                } else {
                    writer.key(&key).value(&value);
                }
            }
        });
    }

    /// Returns `item` with its original namespace, or `None` if it needs no change.
    fn restored(&self, item: Json<'_>) -> Option<Raw> {
        if self.options.plaintext_messages { restored_call(item) } else { None }
    }

    fn relay_item(&mut self, name: Text, event: Json<'_>, events: &mut Vec<Event>) {
        if let Some(restored) = self.restored(event.get("item")) {
            let event = Raw::written(|writer| {
                writer.object(|writer| {
                    writer.fields_except(event, &["item"]);
                    writer.field("item", &restored);
                });
            });
            self.relay_item(name, event.reopen().root(), events);
            return;
        }
        let is_done = name == "response.output_item.done";
        self.has_items |= is_done;
        let kind = if is_done {
            RelayedKind::Item(Box::new(read_item(event.get("item"), 0)))
        } else {
            RelayedKind::Output { text_bytes: 0, is_answer: false }
        };
        push_relayed(name, event.raw(), kind, events);
    }

    /// Relays a `response.output_item.done` event for each item of `response`.
    fn relay_final_items(&mut self, response: Json<'_>, events: &mut Vec<Event>) {
        for (index, item) in response.get("output").elements().enumerate() {
            let done = Raw::written(|writer| {
                writer.object(|writer| {
                    writer.field("type", "response.output_item.done");
                    writer.field("output_index", &index);
                    writer.field("item", &item);
                });
            });
            self.relay_event(done.reopen().root(), events);
        }
    }

    /// Relays the terminal event, and rewrites it if Codex could not use it as it is. `event` is `None` if the reply
    /// was one JSON body and not a stream.
    fn relay_end(&mut self, event: Option<Json<'_>>, response: Json<'_>, events: &mut Vec<Event>) {
        // Codex keeps only the items that had an event of their own.
        if !self.has_items {
            self.relay_final_items(response, events);
        }
        let stop = stop_reason(event, response);
        let name = if stop == StopReason::Done { "response.completed" } else { "response.incomplete" };
        let id = response.get("id").string();
        let usage = response.get("usage");
        events.extend(read_usage(response).map(Event::Usage));
        let is_usable = id.is_some()
            && has_expected_counts(usage)
            && !self.lists_hidden_header(response)
            && !response.get("output").elements().any(|item| self.restored(item).is_some());
        let data = match event {
            Some(event) if is_usable && event.get("type").is(name) => event.raw(),
            _ => Some(Raw::written(|writer| {
                writer.object(|writer| {
                    writer.field("type", name);
                    if let Some(event) = event {
                        writer.fields_except(event, &["type", "response"]);
                    }
                    writer.key("response").object(|writer| self.write_response(response, writer));
                });
            })),
        };
        push_relayed(name.into(), data, RelayedKind::End { stop, id }, events);
    }

    /// Writes the fields of the final response, with an id, restored calls and complete usage, and without headers.
    fn write_response(&self, response: Json<'_>, writer: &mut Writer) {
        writer.field("id", &response.get("id").text().unwrap_or_else(|| id::mint("resp_")));
        writer.fields_except(response, &["id", "output", "usage", "headers"]);
        writer.key("output").array(|writer| {
            for item in response.get("output").elements() {
                writer.value(&self.restored(item).or(item.raw()));
            }
        });
        match read_usage(response) {
            Some(_) if has_expected_counts(response.get("usage")) => writer.field("usage", &response.get("usage")),
            Some(usage) => write_usage(&usage, writer.key("usage")),
            None => {}
        }
    }
}

/// Whether an event of this type is a status update, metadata or a keep-alive.
fn is_metadata(type_name: &[u8]) -> bool {
    match type_name {
        b"response.in_progress" | b"response.queued" | b"response.metadata" => true,
        b"" | b"keepalive" | b"ping" | b"response.keep_alive" | b"response.heartbeat" => true,
        other => other.starts_with(b"codex.") || other.starts_with(b"responsesapi."),
    }
}

fn stop_reason(event: Option<Json<'_>>, response: Json<'_>) -> StopReason {
    let is_incomplete = event.is_some_and(|event| event.get("type").is("response.incomplete"))
        || ["incomplete", "cancelled"].iter().any(|status| response.get("status").is(status));
    if !is_incomplete {
        return StopReason::Done;
    }
    match response.get("incomplete_details").get("reason").str().as_deref() {
        Some("interrupted") => StopReason::Interrupted,
        Some("content_filter") => StopReason::Filtered,
        _ => StopReason::Length,
    }
}

/// Whether `usage` is absent or has every count that Codex expects. Codex drops a terminal event that lacks one.
fn has_expected_counts(usage: Json<'_>) -> bool {
    let has = |details: &str, count: &str| !usage.get(details).is_set() || usage.get(details).get(count).is_set();
    !usage.is_set()
        || (["input_tokens", "output_tokens", "total_tokens"].iter().all(|count| usage.get(count).is_set())
            && has("input_tokens_details", "cached_tokens")
            && has("output_tokens_details", "reasoning_tokens"))
}

fn push_relayed(name: Text, data: Option<Raw>, kind: RelayedKind, events: &mut Vec<Event>) {
    if let Some(data) = data {
        events.push(Event::Relayed(RelayedEvent { name, data: data.into_bytes(), kind }));
    }
}
