//! Reads a Claude model's reply just enough to pass it on.

use bytes::Bytes;

use crate::failure::Failure;
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason};
use crate::model::request::{Item, ItemKind, Reasoning};
use crate::protocols::anthropic::usage::Tally;
use crate::protocols::anthropic::whole;
use crate::protocols::decoding;
use crate::protocols::decoding::{Ending, Reading, filled};

pub(crate) fn relay() -> Box<dyn Decoder> {
    decoding::decoder(Relaying::default())
}

#[derive(Default)]
struct Relaying {
    tally: Tally,
    /// The signature or redacted data so far of the block that is open.
    signature: TextBuffer,
    stop: Option<StopReason>,
    /// The bytes passed on, which a reply that is not streamed must hold.
    passed: usize,
}

impl Reading for Relaying {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let name = event.get("type").text().unwrap_or_default();
        let meaning = match &name.escaped()[..] {
            b"message" => return whole::events(event).iter().try_for_each(|it| self.read(it.reopen().root(), events)),
            b"message_start" => {
                self.tally.count(event.get("message").get("usage"), events);
                RelayedKind::Start
            }
            b"content_block_start" | b"content_block_delta" => {
                let piece = event.get("delta").or(event.get("content_block"));
                let is_redacted = piece.get("type").is("redacted_thinking");
                self.signature.push(piece.get(if is_redacted { "data" } else { "signature" }));
                RelayedKind::Output
            }
            b"content_block_stop" if !self.signature.is_empty() => {
                let thought = Reasoning { blob: Some(self.signature.take()), ..Reasoning::default() };
                RelayedKind::Item(Box::new(Item::made(ItemKind::Reasoning(thought), 0)))
            }
            b"message_delta" => {
                self.tally.count(event.get("usage"), events);
                self.stop = filled(event.get("delta").get("stop_reason")).map(|reason| match &*reason {
                    "max_tokens" | "model_context_window_exceeded" => StopReason::Length,
                    "refusal" => StopReason::Filtered,
                    _ => StopReason::Done,
                });
                RelayedKind::Output
            }
            b"message_stop" => RelayedKind::End { stop: self.stop.unwrap_or(StopReason::Done), id: None },
            b"ping" | b"" => RelayedKind::Metadata,
            _ => RelayedKind::Output,
        };
        self.passed += event.bytes().len();
        events.extend(
            event.raw().map(|raw| Event::Relayed(RelayedEvent { name, data: raw.as_bytes().clone(), kind: meaning })),
        );
        Ok(())
    }

    /// Some servers leave `message_stop` out.
    fn end(&mut self, _: Ending, events: &mut Vec<Event>) {
        events.extend(self.stop.map(|stop| {
            let data = Bytes::from_static(br#"{"type":"message_stop"}"#);
            Event::Relayed(RelayedEvent {
                name: "message_stop".into(),
                data,
                kind: RelayedKind::End { stop, id: None },
            })
        }));
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.passed
    }
}
