//! Decodes an `/api/chat` reply into neutral events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::chat::ThinkTags;
use crate::protocols::decoding::{self, EventReader, PendingCalls, StreamEnd, emit, failure_for_stop_reason};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(OllamaReader::default())
}

/// The state of one reply that is being decoded.
#[derive(Default)]
struct OllamaReader {
    pieces: TextBuffer,
    /// Ollama leaves `<think>` tags in the content if it does not know that the model thinks.
    tags: ThinkTags,
    /// Reasoning has been emitted, and its end has not.
    is_thinking: bool,
    calls: PendingCalls,
}

impl EventReader for OllamaReader {
    fn read(&mut self, line: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let message = line.get("message");
        let thinking = self.pieces.pass_through(message.get("thinking"));
        self.is_thinking |= !thinking.is_empty();
        emit(Event::Reasoning, thinking, events);

        let content = self.pieces.pass_through(message.get("content"));
        if !content.is_empty() {
            self.end_reasoning(events);
            self.tags.push(content, events);
        }
        for call in message.get("tool_calls").elements() {
            let function = call.get("function");
            let slot = self.calls.open(None, events)?;
            self.calls.edit(slot, |partial_call| {
                partial_call.name = function.get("name").string().unwrap_or_default();
                partial_call.push(function.get("arguments"));
            });
        }
        if line.get("done").bool() == Some(true) {
            self.finish(line, events)?;
        }
        Ok(())
    }

    /// Only the line that says `done` completes a reply.
    fn end(&mut self, _: StreamEnd, _: &mut Vec<Event>) {}

    fn is_answered(&self) -> bool {
        false
    }

    fn held(&self) -> usize {
        self.calls.held()
    }
}

impl OllamaReader {
    fn finish(&mut self, last_line: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let stop = match last_line.get("done_reason").str().as_deref() {
            None | Some("stop") => StopReason::Done,
            Some("length") => StopReason::Length,
            Some(other) => return Err(failure_for_stop_reason(FailureKind::Server, other)),
        };
        self.end_reasoning(events);
        self.tags.finish(events);
        if let Some(input) = last_line.get("prompt_eval_count").u64() {
            let output = last_line.get("eval_count").u64().unwrap_or(0);
            events.push(Event::Usage(Usage { input, output, ..Usage::default() }));
        }
        self.calls.finish(stop, events);
        Ok(())
    }

    fn end_reasoning(&mut self, events: &mut Vec<Event>) {
        if std::mem::take(&mut self.is_thinking) {
            events.push(Event::ReasoningEnd(ReasoningSignature::unsigned(ReasoningFormat::Reasoning)));
        }
    }
}
