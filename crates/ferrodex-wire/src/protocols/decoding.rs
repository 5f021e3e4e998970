//! What every upstream decoder shares: payloads become JSON or a failure, and nothing follows a terminal event.

mod calls;

use bytes::Bytes;

use crate::failure::{Failure, FailureKind};
use crate::json::{Document, Json, Text};
use crate::model::event::{Decoder, Event};
pub(crate) use calls::{Calls, Draft};

/// The most that a decoder holds back, in calls, signatures and text. A reply that needs more fails.
const MAX_HELD: usize = 64 << 20;

/// How a stream stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// With `[DONE]`.
    Marked,
    Clean,
    Broken,
}

/// One protocol's reading of a reply.
pub(crate) trait Reading: Send {
    /// Takes one JSON object that reports no error.
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure>;

    /// Pushes `Finish` if the answer is whole.
    fn end(&mut self, ending: Ending, events: &mut Vec<Event>);

    fn is_answered(&self) -> bool;

    /// The bytes that it holds.
    fn held(&self) -> usize;
}

pub(crate) fn decoder(reading: impl Reading + 'static) -> Box<dyn Decoder> {
    Box::new(Guarded { reading, is_over: false })
}

struct Guarded<R> {
    reading: R,
    is_over: bool,
}

impl<R: Reading> Guarded<R> {
    fn take(&mut self, event: Json<'_>, events: &mut Vec<Event>) {
        if self.is_over || !event.is_object() {
            return;
        }
        if let Some(failure) = Failure::in_event(event) {
            return self.interrupt(failure, events);
        }
        let before = events.len();
        if let Err(failure) = self.reading.read(event, events) {
            events.push(failure.into());
        }
        self.is_over = events.len() > before && matches!(events.last(), Some(Event::Finish(_) | Event::Failure(_)));
        if !self.is_over && self.reading.held() > MAX_HELD {
            self.is_over = true;
            events.push(too_large().into());
        }
    }

    /// A fault among the trailers does not undo a whole answer.
    fn interrupt(&mut self, failure: Failure, events: &mut Vec<Event>) {
        if self.reading.is_answered() {
            return self.stop(Ending::Broken, events);
        }
        self.is_over = true;
        events.push(failure.into());
    }

    fn stop(&mut self, ending: Ending, events: &mut Vec<Event>) {
        if !std::mem::replace(&mut self.is_over, true) {
            self.reading.end(ending, events);
        }
    }
}

impl<R: Reading> Decoder for Guarded<R> {
    fn decode(&mut self, payload: Bytes, events: &mut Vec<Event>) {
        if self.is_over {
            return;
        }
        match Document::parse(payload.clone()).as_ref().map(Document::root) {
            // Without SSE, Gemini sends its chunks as one array.
            Ok(root) if root.is_array() => root.elements().for_each(|event| self.take(event, events)),
            Ok(root) => self.take(root, events),
            Err(_) => match payload.trim_ascii() {
                b"[DONE]" => {
                    self.stop(Ending::Marked, events);
                    if !matches!(events.last(), Some(Event::Finish(_) | Event::Failure(_))) {
                        events.push(
                            Failure::new(FailureKind::Cut, "the stream ended before the answer was whole").into(),
                        );
                    }
                }
                words => self.interrupt(unreadable(words), events),
            },
        }
    }

    fn end(&mut self, clean: bool, events: &mut Vec<Event>) {
        self.stop(if clean { Ending::Clean } else { Ending::Broken }, events);
    }

    fn is_answered(&self) -> bool {
        self.reading.is_answered()
    }

    fn held(&self) -> usize {
        self.reading.held()
    }
}

/// A payload that is not JSON. Part of an event is conversation text, which must not be quoted as an error's words.
pub(crate) fn unreadable(payload: &[u8]) -> Failure {
    match payload.trim_ascii() {
        [b'{', ..] | [b'[', b'{', ..] => {
            Failure::new(FailureKind::Cut, "the stream held an event that is not valid JSON")
        }
        words => Failure::from_payload(words),
    }
}

pub(crate) fn too_large() -> Failure {
    Failure::new(FailureKind::Invalid, "the reply holds more tool calls or reasoning than ferrodex will buffer")
}

/// A reply that the provider ended with a stop reason that means it failed.
pub(crate) fn stopped(kind: FailureKind, reason: &str) -> Failure {
    let reason: String = reason.chars().take(64).collect();
    Failure { code: Some(reason.clone()), ..Failure::new(kind, format!("the provider stopped the answer: {reason}")) }
}

/// Pushes a `Text` or a `Thought`, unless it is empty.
pub(crate) fn emit(event: fn(Text) -> Event, text: Text, events: &mut Vec<Event>) {
    if !text.is_empty() {
        events.push(event(text));
    }
}

/// A string that says something. Servers write `""` and null alike for what they lack.
pub(crate) fn filled(value: Json<'_>) -> Option<String> {
    value.string().filter(|text| !text.is_empty())
}

/// What a gateway says that the reply cost, in US dollars.
pub(crate) fn cost(usage: Json<'_>) -> Option<f64> {
    usage.get("cost").f64().filter(|cost| cost.is_finite() && *cost >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::upstream::transcript;

    /// Each event adds a call with a name of a mebibyte.
    impl Reading for Calls {
        fn read(&mut self, _: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
            let place = self.open(None, events)?;
            self.edit(place, |call| call.name = "x".repeat(1 << 20));
            Ok(())
        }

        fn end(&mut self, _: Ending, _: &mut Vec<Event>) {}

        fn is_answered(&self) -> bool {
            false
        }

        fn held(&self) -> usize {
            Calls::held(self)
        }
    }

    #[test]
    fn a_reply_that_needs_too_much_held_back_fails_once() {
        let (mut decoder, mut events) = (decoder(Calls::default()), Vec::new());
        (0..64).for_each(|_| decoder.decode("{}".into(), &mut events));
        assert_eq!(transcript(&events), "");
        (0..2).for_each(|_| decoder.decode("{}".into(), &mut events));
        assert_eq!(transcript(&events), "failure Invalid");
    }
}
