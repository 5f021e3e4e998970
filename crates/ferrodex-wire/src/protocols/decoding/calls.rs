//! Buffers tool calls until the end of the reply shows whether they are complete.

use super::too_large;
use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Nesting, TextBuffer};
use crate::model::event::{Event, ModelCall, StopReason};
use crate::model::signature::ReasoningSignature;

/// The most calls in one reply. A reply with more fails.
const MAX_CALLS: usize = 1024;

/// The part of a call that has arrived so far.
#[derive(Default)]
pub(crate) struct PartialCall {
    /// The index by which the stream refers to the call.
    pub(crate) index: Option<u64>,
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) signature: Option<ReasoningSignature>,
    arguments: TextBuffer,
    nesting: Nesting,
}

impl PartialCall {
    /// If `arguments` is a string, appends it to the arguments' source. Any other value replaces the arguments.
    pub(crate) fn push(&mut self, arguments: Json<'_>) {
        if let Some(piece) = arguments.str() {
            self.nesting.scan(piece.as_bytes());
            self.arguments.push(arguments);
        } else if let Some(value) = arguments.portable() {
            self.clear();
            self.nesting.scan(value.as_bytes());
            self.arguments.push_text(&value.to_text());
        }
    }

    /// Discards the arguments.
    pub(crate) fn clear(&mut self) {
        self.arguments = TextBuffer::default();
        self.nesting = Nesting::default();
    }

    pub(crate) fn has_arguments(&self) -> bool {
        !self.arguments.is_empty()
    }

    pub(crate) fn arguments_are(&self, source: &str) -> bool {
        self.arguments.text() == source
    }

    /// Whether the arguments have closed every bracket that they opened.
    pub(crate) fn is_closed(&self) -> bool {
        self.nesting.is_closed()
    }

    /// The number of bytes that the call holds.
    fn size(&self) -> usize {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let signature_size =
            self.signature.as_ref().map_or(0, |signature| length(&signature.value) + length(&signature.id));
        self.arguments.len() + self.name.len() + length(&self.id) + signature_size
    }
}

/// The calls of one reply. A call's slot is its index here, which may differ from its index in the stream.
#[derive(Default)]
pub(crate) struct PendingCalls {
    calls: Vec<PartialCall>,
    /// The total size of the calls, in bytes.
    held: usize,
}

impl PendingCalls {
    /// Starts a call, and returns its slot.
    pub(crate) fn open(&mut self, index: Option<u64>, events: &mut Vec<Event>) -> Result<usize, Failure> {
        if self.calls.len() == MAX_CALLS {
            return Err(too_large());
        }
        events.push(Event::Progress);
        self.calls.push(PartialCall { index, ..PartialCall::default() });
        Ok(self.calls.len() - 1)
    }

    /// Returns the latest call that satisfies `predicate`, and its slot.
    pub(crate) fn find(&self, predicate: impl Fn(&PartialCall) -> bool) -> Option<(usize, &PartialCall)> {
        self.calls.iter().enumerate().rfind(|(_, call)| predicate(call))
    }

    /// Changes the call in `slot`, and updates the total size.
    pub(crate) fn edit(&mut self, slot: usize, change: impl FnOnce(&mut PartialCall)) {
        if let Some(call) = self.calls.get_mut(slot) {
            self.held -= call.size();
            change(call);
            self.held += call.size();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether the arguments of some call have begun and not ended.
    pub(crate) fn has_incomplete_call(&self) -> bool {
        self.calls.iter().any(|call| call.has_arguments() && !call.is_closed())
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    /// Ends the reply: pushes the calls and then `Finish`. If the output limit was reached, only calls with complete
    /// arguments are pushed. If the reply was filtered or interrupted, none are.
    pub(crate) fn finish(&mut self, stop: StopReason, events: &mut Vec<Event>) {
        let mut calls = std::mem::take(self).calls;
        calls.retain(|call| stop == StopReason::Done || (stop == StopReason::Length && call.is_closed()));
        if calls.iter().any(|call| call.name.is_empty()) {
            events.push(Failure::new(FailureKind::Server, "the model made a tool call with no name").into());
            return;
        }
        for PartialCall { name, mut arguments, signature, .. } in calls {
            events.push(Event::Call(ModelCall { name, arguments: arguments.take(), signature }));
        }
        events.push(Event::Finish(stop));
    }
}
