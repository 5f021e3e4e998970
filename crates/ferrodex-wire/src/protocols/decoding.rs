//! What every upstream decoder shares. It parses each payload, reports errors inside the stream, limits how much is
//! buffered, and ensures that no event follows a terminal one.

mod billing;
mod calls;

use bytes::Bytes;

use crate::failure::{Failure, FailureKind};
use crate::json::{Document, Json, Text};
use crate::model::event::{Decoder, Event};
use crate::model::search::Source;
pub(crate) use billing::{cost, output_by_total, service_tier};
pub(crate) use calls::{PartialCall, PendingCalls};

/// The most bytes of calls, signatures and text that a decoder buffers. A reply that needs more fails.
const MAX_HELD: usize = 64 << 20;

/// How a stream stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamEnd {
    /// The server sent `[DONE]`, or its protocol's equivalent.
    EndMarker,
    /// The body ended normally.
    Clean,
    /// The connection broke or stalled, or the server sent an error.
    Broken,
}

/// The part of a decoder that is specific to a protocol. [`decoder`] adds the shared checks.
pub(crate) trait EventReader: Send {
    /// Reads one event, which is a JSON object that reports no error.
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure>;

    /// Handles the end of the stream. It pushes `Finish` if the answer is complete.
    fn end(&mut self, stream_end: StreamEnd, events: &mut Vec<Event>);

    /// See [`Decoder::is_answered`].
    fn is_answered(&self) -> bool;

    /// See [`Decoder::held`].
    fn held(&self) -> usize;

    /// See [`Decoder::met_stop_sequence`].
    fn met_stop_sequence(&self) -> bool {
        false
    }
}

/// Makes a decoder from a protocol's event reader.
pub(crate) fn decoder(reader: impl EventReader + 'static) -> Box<dyn Decoder> {
    Box::new(CheckedDecoder { reader, is_over: false })
}

/// An event reader with the checks that all protocols share.
struct CheckedDecoder<R> {
    reader: R,
    /// Whether the reply has ended, after which all input is ignored.
    is_over: bool,
}

impl<R: EventReader> CheckedDecoder<R> {
    fn read_event(&mut self, event: Json<'_>, events: &mut Vec<Event>) {
        if self.is_over || !event.is_object() {
            return;
        }
        if let Some(failure) = Failure::in_event(event) {
            if self.reader.is_answered() {
                // The error is ignored, but its event may have the usage.
                let _ = self.reader.read(event, events);
            }
            self.fail(failure, events);
            return;
        }
        let before = events.len();
        if let Err(failure) = self.reader.read(event, events) {
            events.push(failure.into());
        }
        self.is_over = events.len() > before && matches!(events.last(), Some(Event::Finish(_) | Event::Failure(_)));
        if !self.is_over && self.reader.held() > MAX_HELD {
            self.is_over = true;
            events.push(too_large().into());
        }
    }

    /// Ends the reply with `failure`, unless the answer is already complete and only trailing data was lost.
    fn fail(&mut self, failure: Failure, events: &mut Vec<Event>) {
        if self.reader.is_answered() {
            self.end_once(StreamEnd::Broken, events);
            return;
        }
        self.is_over = true;
        events.push(failure.into());
    }

    fn end_once(&mut self, stream_end: StreamEnd, events: &mut Vec<Event>) {
        if !self.is_over {
            self.is_over = true;
            self.reader.end(stream_end, events);
        }
    }
}

impl<R: EventReader> Decoder for CheckedDecoder<R> {
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>) {
        if self.is_over {
            return;
        }
        match Document::parse(payload.clone()).as_ref().map(Document::root) {
            // Without SSE, Gemini sends its chunks as one array.
            Ok(root) if root.is_array() => {
                for event in root.elements() {
                    self.read_event(event, events);
                }
            }
            Ok(root) => self.read_event(root, events),
            Err(_) => match payload.trim_ascii() {
                b"[DONE]" => {
                    self.end_once(StreamEnd::EndMarker, events);
                    if !matches!(events.last(), Some(Event::Finish(_) | Event::Failure(_))) {
                        let message = "the stream ended before the answer was whole";
                        events.push(Failure::new(FailureKind::Cut, message).into());
                    }
                }
                text => self.fail(failure_for_invalid_json(text), events),
            },
        }
    }

    fn end(&mut self, clean: bool, events: &mut Vec<Event>) {
        self.end_once(if clean { StreamEnd::Clean } else { StreamEnd::Broken }, events);
    }

    fn is_answered(&self) -> bool {
        self.reader.is_answered()
    }

    fn held(&self) -> usize {
        self.reader.held()
    }

    fn met_stop_sequence(&self) -> bool {
        self.reader.met_stop_sequence()
    }
}

/// Classifies a payload that is not JSON. If it looks like part of an event, it may hold conversation text, so it is
/// not quoted in the failure. Anything else is taken to be an error message.
pub(crate) fn failure_for_invalid_json(payload: &[u8]) -> Failure {
    match payload.trim_ascii() {
        [b'{', ..] | [b'[', b'{', ..] => {
            Failure::new(FailureKind::Cut, "the stream held an event that is not valid JSON")
        }
        text => Failure::from_payload(text),
    }
}

/// The failure for a reply that exceeds one of the decoder's limits.
pub(crate) fn too_large() -> Failure {
    Failure::new(FailureKind::Invalid, "the reply holds more tool calls or reasoning than ferrodex will buffer")
}

/// The failure for a reply with an image or a sound in it. To drop that would pass off the rest as the whole answer.
pub(crate) fn media_in_answer() -> Failure {
    let message = "the model answered with an image or another file, and ferrodex can pass on only text and tool calls; \
                   ask for text, or call the provider directly";
    Failure::new(FailureKind::Invalid, message)
}

/// The failure for a reply that the provider ended with a stop reason that means an error.
pub(crate) fn failure_for_stop_reason(kind: FailureKind, reason: &str) -> Failure {
    let reason: String = reason.chars().take(64).collect();
    Failure { code: Some(reason.clone()), ..Failure::new(kind, format!("the provider stopped the answer: {reason}")) }
}

/// Pushes `text` as an [`Event::Text`] or an [`Event::Reasoning`], unless it is empty.
pub(crate) fn emit(event: fn(Text) -> Event, text: Text, events: &mut Vec<Event>) {
    if !text.is_empty() {
        events.push(event(text));
    }
}

/// Pushes an [`Event::Source`] for each citation or search result in `list`.
pub(crate) fn emit_sources(list: Json<'_>, events: &mut Vec<Event>) {
    events.extend(list.elements().filter_map(Source::read).map(|source| Event::Source(Box::new(source))));
}

/// Reads a string, and treats an empty one as absent. Servers write both `""` and null for a missing value.
pub(crate) fn non_empty_string(value: Json<'_>) -> Option<String> {
    value.string().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::upstream::transcript;

    /// A reader that adds a call with a 1 MiB name for each event.
    impl EventReader for PendingCalls {
        fn read(&mut self, _: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
            let slot = self.open(None, events)?;
            self.edit(slot, |call| call.name = "x".repeat(1 << 20));
            Ok(())
        }

        fn end(&mut self, _: StreamEnd, _: &mut Vec<Event>) {}

        fn is_answered(&self) -> bool {
            false
        }

        fn held(&self) -> usize {
            PendingCalls::held(self)
        }
    }

    #[test]
    fn a_reply_that_needs_too_much_held_back_fails_once() {
        let mut decoder = decoder(PendingCalls::default());
        let mut events = Vec::new();
        for _ in 0..64 {
            decoder.decode("{}".into(), &mut events);
        }
        assert_eq!(transcript(&events), "");
        for _ in 0..2 {
            decoder.decode("{}".into(), &mut events);
        }
        assert_eq!(transcript(&events), "failure Invalid");
    }
}
