//! Relays the reply to a spliced Messages request. Events are read only for their usage, signatures and stop reason.

use bytes::Bytes;

use crate::failure::Failure;
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason};
use crate::model::request::{Item, ItemKind, Reasoning};
use crate::protocols::anthropic::events;
use crate::protocols::anthropic::usage::UsageTotals;
use crate::protocols::decoding;
use crate::protocols::decoding::{EventReader, StreamEnd, non_empty_string};

pub(crate) fn relay() -> Box<dyn Decoder> {
    decoding::decoder(AnthropicRelay::default())
}

/// The state of one Messages reply that is being relayed.
#[derive(Default)]
struct AnthropicRelay {
    usage: UsageTotals,
    /// The signature or redacted data received so far for the open block.
    signature: TextBuffer,
    stop: Option<StopReason>,
    /// The number of bytes relayed. They count as held, because they are kept if the client's reply is not streamed.
    relayed_bytes: usize,
    has_blocks: bool,
    met_stop_sequence: bool,
}

impl EventReader for AnthropicRelay {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let name = event.get("type").text().unwrap_or_default();
        let kind = match &name.escaped()[..] {
            // The server ignored `stream`, and sent the complete message.
            b"message" => {
                for stream_event in events::from_message(event) {
                    self.read(stream_event.reopen().root(), events)?;
                }
                return Ok(());
            }
            // The stream starts with a complete message, and only its `message_stop` follows.
            b"message_start" if is_complete(event.get("message")) => {
                let mut stream_events = events::from_message(event.get("message"));
                stream_events.pop();
                return stream_events
                    .iter()
                    .try_for_each(|stream_event| self.read(stream_event.reopen().root(), events));
            }
            b"message_start" => {
                self.usage.update(event.get("message").get("usage"), events);
                RelayedKind::Start
            }
            b"content_block_start" | b"content_block_delta" => {
                let piece = event.get("delta").or(event.get("content_block"));
                let is_redacted = piece.get("type").is("redacted_thinking");
                self.signature.push(piece.get(if is_redacted { "data" } else { "signature" }));
                let text = piece.get("text").or(piece.get("thinking")).or(piece.get("partial_json"));
                self.has_blocks = true;
                let kind = piece.get("type").str().unwrap_or_default();
                let is_reasoning = kind.contains("thinking") || kind == "signature_delta";
                let is_blank = piece.get("text").text().is_some_and(|text| text.is_blank());
                RelayedKind::Output { text_bytes: text.bytes().len(), is_answer: !is_reasoning && !is_blank }
            }
            b"content_block_stop" if !self.signature.is_empty() => {
                let reasoning = Reasoning { blob: Some(self.signature.take()), ..Reasoning::default() };
                RelayedKind::Item(Box::new(Item::made(ItemKind::Reasoning(reasoning), 0)))
            }
            b"message_delta" => {
                self.usage.update(event.get("usage"), events);
                self.met_stop_sequence = event.get("delta").get("stop_reason").is("stop_sequence");
                self.stop = non_empty_string(event.get("delta").get("stop_reason")).map(|reason| match &*reason {
                    "refusal" => StopReason::Filtered,
                    reason if super::decode::means_done(reason) => StopReason::Done,
                    // The client gets the provider's own word. For the log, the answer is incomplete.
                    _ => StopReason::Length,
                });
                // If the reply is empty, this is held back, so that the request can be sent again.
                if self.has_blocks {
                    RelayedKind::Output { text_bytes: 0, is_answer: false }
                } else {
                    RelayedKind::Metadata
                }
            }
            b"message_stop" => RelayedKind::End { stop: self.stop.unwrap_or(StopReason::Done), id: None },
            b"ping" | b"" => RelayedKind::Metadata,
            _ => RelayedKind::Output { text_bytes: 0, is_answer: false },
        };
        self.relayed_bytes += event.bytes().len();
        if let Some(raw) = event.raw() {
            events.push(Event::Relayed(RelayedEvent { name, data: raw.into_bytes(), kind }));
        }
        Ok(())
    }

    /// Adds `message_stop`, which some servers leave out, if the stop reason has arrived.
    fn end(&mut self, _: StreamEnd, events: &mut Vec<Event>) {
        let Some(stop) = self.stop else { return };
        let data = Bytes::from_static(br#"{"type":"message_stop"}"#);
        let kind = RelayedKind::End { stop, id: None };
        events.push(Event::Relayed(RelayedEvent { name: "message_stop".into(), data, kind }));
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.relayed_bytes
    }

    fn met_stop_sequence(&self) -> bool {
        self.met_stop_sequence
    }
}

fn is_complete(message: Json<'_>) -> bool {
    message.get("content").first().exists() && message.get("stop_reason").is_string()
}
