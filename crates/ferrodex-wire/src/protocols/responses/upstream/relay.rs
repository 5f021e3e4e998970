//! Reads OpenAI's reply just enough to pass it on.

use bytes::Bytes;

use super::plaintext::restored_call;
use crate::failure::Failure;
use crate::id;
use crate::json::{Document, Json, Raw, Text, Writer};
use crate::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason};
use crate::protocols::decoding::unreadable;
use crate::protocols::responses::headers::is_shown;
use crate::protocols::responses::item::read_item;
use crate::protocols::responses::usage::{read_usage, write_usage};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Relay {
    /// The upstream knows the model by another name than the client does.
    pub(crate) is_renamed: bool,
    /// The request was spliced with the same option.
    pub(crate) plaintext_messages: bool,
}

pub(crate) fn relay(options: Relay) -> Box<dyn Decoder> {
    Box::new(Relaying { options, has_items: false })
}

struct Relaying {
    options: Relay,
    has_items: bool,
}

impl Decoder for Relaying {
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>) {
        match Document::parse(payload.clone()) {
            Ok(document) => self.event(document.root(), events),
            Err(_) if matches!(payload.trim_ascii(), b"" | b"[DONE]") => {}
            Err(_) => events.push(unreadable(&payload).into()),
        }
    }

    fn end(&mut self, _clean: bool, _events: &mut Vec<Event>) {}
}

impl Relaying {
    fn event(&mut self, event: Json<'_>, events: &mut Vec<Event>) {
        if let Some(failure) = Failure::in_event(event) {
            return events.push(failure.into());
        }
        let name = event.get("type").text().unwrap_or_default();
        let meaning = match &name.escaped()[..] {
            b"" if event.get("output").is_array() => return self.end_with(None, event, events),
            b"response.completed" | b"response.incomplete" | b"response.done" => {
                return self.end_with(Some(event), event.get("response"), events);
            }
            b"response.output_item.added" | b"response.output_item.done" => return self.item(name, event, events),
            b"response.created" => RelayedKind::Start,
            b"response.in_progress" | b"response.queued" | b"response.metadata" => RelayedKind::Metadata,
            b"" | b"keepalive" | b"ping" | b"response.keep_alive" | b"response.heartbeat" => RelayedKind::Metadata,
            other if other.starts_with(b"codex.") || other.starts_with(b"responsesapi.") => RelayedKind::Metadata,
            _ => return push(name, event.raw(), RelayedKind::Output, events),
        };
        let hides_header = self.hides_header(event) || self.hides_header(event.get("response"));
        let data =
            if hides_header { Some(Raw::written(|writer| self.write_shown(event, writer))) } else { event.raw() };
        push(name, data, meaning, events);
    }

    fn is_hidden(&self, header: Json<'_>) -> bool {
        header.str().is_some_and(|name| !is_shown(&name, self.options.is_renamed))
    }

    fn hides_header(&self, holder: Json<'_>) -> bool {
        holder.get("headers").fields().any(|(name, _)| self.is_hidden(name))
    }

    fn write_shown(&self, json: Json<'_>, writer: &mut Writer) {
        writer.object(|writer| {
            for (key, value) in json.fields().filter(|(key, _)| !self.is_hidden(*key)) {
                if (key.is("headers") || key.is("response")) && value.is_object() {
                    self.write_shown(value, writer.key(&key));
                } else {
                    writer.key(&key).value(&value);
                }
            }
        });
    }

    fn restored(&self, item: Json<'_>) -> Option<Raw> {
        self.options.plaintext_messages.then(|| restored_call(item)).flatten()
    }

    fn item(&mut self, name: Text, event: Json<'_>, events: &mut Vec<Event>) {
        if let Some(restored) = self.restored(event.get("item")) {
            let event = Raw::written(|writer| {
                writer.object(|writer| {
                    writer.fields_except(event, &["item"]);
                    writer.field("item", &restored);
                });
            });
            return self.item(name, event.reopen().root(), events);
        }
        let is_done = name == "response.output_item.done";
        self.has_items |= is_done;
        let meaning =
            if is_done { RelayedKind::Item(Box::new(read_item(event.get("item"), 0))) } else { RelayedKind::Output };
        push(name, event.raw(), meaning, events);
    }

    /// `event` is `None` if the whole reply was one JSON body.
    fn end_with(&mut self, event: Option<Json<'_>>, response: Json<'_>, events: &mut Vec<Event>) {
        // Codex keeps only the items that had an event of their own.
        for (index, item) in
            response.get("output").elements().enumerate().filter(|_| !self.has_items).collect::<Vec<_>>()
        {
            let done = Raw::written(|writer| {
                writer.object(|writer| {
                    writer.field("type", "response.output_item.done");
                    writer.field("output_index", &index);
                    writer.field("item", &item);
                });
            });
            self.event(done.reopen().root(), events);
        }
        let stop = stop_of(event, response);
        let name = if stop == StopReason::Done { "response.completed" } else { "response.incomplete" };
        let (id, usage) = (response.get("id").string(), response.get("usage"));
        events.extend(read_usage(usage).map(Event::Usage));
        let is_readable = id.is_some()
            && is_whole(usage)
            && !self.hides_header(response)
            && !response.get("output").elements().any(|item| self.restored(item).is_some());
        let data = match event {
            Some(event) if is_readable && event.get("type").is(name) => event.raw(),
            _ => Some(Raw::written(|writer| {
                writer.object(|writer| {
                    writer.field("type", name);
                    event.iter().for_each(|event| writer.fields_except(*event, &["type", "response"]));
                    writer.key("response").object(|writer| self.write_response(response, writer));
                });
            })),
        };
        push(name.into(), data, RelayedKind::End { stop, id }, events);
    }

    fn write_response(&self, response: Json<'_>, writer: &mut Writer) {
        writer.field("id", &response.get("id").text().unwrap_or_else(|| id::mint("resp_")));
        writer.fields_except(response, &["id", "output", "usage", "headers"]);
        writer.key("output").array(|writer| {
            response.get("output").elements().for_each(|item| writer.value(&self.restored(item).or(item.raw())));
        });
        match read_usage(response.get("usage")) {
            Some(_) if is_whole(response.get("usage")) => writer.field("usage", &response.get("usage")),
            Some(usage) => write_usage(&usage, writer.key("usage")),
            None => {}
        }
    }
}

fn stop_of(event: Option<Json<'_>>, response: Json<'_>) -> StopReason {
    let is_incomplete = event.is_some_and(|event| event.get("type").is("response.incomplete"))
        || ["incomplete", "cancelled"].iter().any(|status| response.get("status").is(status));
    match response.get("incomplete_details").get("reason").str().as_deref() {
        _ if !is_incomplete => StopReason::Done,
        Some("interrupted") => StopReason::Interrupted,
        Some("content_filter") => StopReason::Filtered,
        _ => StopReason::Length,
    }
}

/// Codex drops a terminal event whose usage lacks a count that it expects.
fn is_whole(usage: Json<'_>) -> bool {
    let has = |details: &str, count: &str| !usage.get(details).is_set() || usage.get(details).get(count).is_set();
    !usage.is_set()
        || (["input_tokens", "output_tokens", "total_tokens"].iter().all(|count| usage.get(count).is_set())
            && has("input_tokens_details", "cached_tokens")
            && has("output_tokens_details", "reasoning_tokens"))
}

fn push(name: Text, data: Option<Raw>, meaning: RelayedKind, events: &mut Vec<Event>) {
    events.extend(data.map(|data| Event::Relayed(RelayedEvent { name, data: data.as_bytes().clone(), kind: meaning })));
}
