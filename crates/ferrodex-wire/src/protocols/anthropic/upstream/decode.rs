//! A Messages reply as events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::anthropic::usage::Tally;
use crate::protocols::decoding;
use crate::protocols::decoding::{Calls, Ending, Reading, emit, filled, stopped};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(Blocks::default())
}

#[derive(Default)]
struct Blocks {
    pieces: TextBuffer,
    /// The signature so far of the thinking block that is open.
    thinking: Option<String>,
    calls: Calls,
    tally: Tally,
    stop: Option<StopReason>,
}

impl Reading for Blocks {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let index = || event.get("index").u64();
        match &*event.get("type").str().unwrap_or_default() {
            "content_block_delta" => self.delta(event.get("delta"), index(), events),
            "content_block_start" => self.start(event.get("content_block"), index(), events)?,
            "content_block_stop" => self.end_thinking(events),
            "message_start" => self.tally.count(event.get("message").get("usage"), events),
            "message_delta" => {
                self.tally.count(event.get("usage"), events);
                self.note_stop(event.get("delta"))?;
            }
            "message_stop" => self.close(events),
            "message" => {
                event.get("content").elements().try_for_each(|block| self.start(block, None, events))?;
                self.tally.count(event.get("usage"), events);
                self.note_stop(event)?;
                self.close(events);
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: Ending, events: &mut Vec<Event>) {
        if let Some(stop) = self.stop {
            self.end_thinking(events);
            self.calls.finish(stop, events);
        }
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.calls.held() + self.thinking.as_ref().map_or(0, String::len)
    }
}

impl Blocks {
    /// Opens a block, which has all its content if the reply is not a stream.
    fn start(&mut self, block: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        self.end_thinking(events);
        match &*block.get("type").str().unwrap_or_default() {
            "text" => emit(Event::Text, self.pieces.pass(block.get("text")), events),
            "thinking" => {
                self.thinking = Some(block.get("signature").string().unwrap_or_default());
                emit(Event::Reasoning, self.pieces.pass(block.get("thinking")), events);
            }
            "redacted_thinking" => {
                let seal = filled(block.get("data"))
                    .map(|data| ReasoningSignature::signed(ReasoningFormat::RedactedThinking, data));
                events.extend(seal.map(Event::ReasoningEnd));
            }
            "tool_use" => {
                let place = self.calls.open(index, events)?;
                self.calls.edit(place, |call| {
                    call.name = block.get("name").string().unwrap_or_default();
                    // In a stream `{}` only holds the place of what the deltas bring.
                    if block.get("input").fields().next().is_some() {
                        call.push(block.get("input"));
                    }
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn delta(&mut self, delta: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) {
        match &*delta.get("type").str().unwrap_or_default() {
            "text_delta" => emit(Event::Text, self.pieces.pass(delta.get("text")), events),
            "thinking_delta" => {
                self.thinking.get_or_insert_default();
                emit(Event::Reasoning, self.pieces.pass(delta.get("thinking")), events);
            }
            "signature_delta" => {
                self.thinking.get_or_insert_default().push_str(&delta.get("signature").str().unwrap_or_default());
            }
            "input_json_delta" => {
                let piece = delta.get("partial_json");
                if let Some((place, _)) = self.calls.find(|call| call.index == index) {
                    self.calls.edit(place, |call| {
                        // Some servers put the input in the block's start, and stream it too.
                        if call.is_closed() && piece.str().is_some_and(|piece| piece.starts_with('{')) {
                            call.clear();
                        }
                        call.push(piece);
                    });
                }
            }
            _ => {}
        }
    }

    fn end_thinking(&mut self, events: &mut Vec<Event>) {
        if let Some(signature) = self.thinking.take() {
            let value = Some(signature).filter(|signature| !signature.is_empty());
            events.push(Event::ReasoningEnd(ReasoningSignature {
                value,
                ..ReasoningSignature::unsigned(ReasoningFormat::Thinking)
            }));
        }
    }

    /// The message is over. If it gave no reason, a call that is still open shows that it was cut.
    fn close(&mut self, events: &mut Vec<Event>) {
        self.stop = self.stop.or((!self.calls.has_cut_one()).then_some(StopReason::Done));
        self.end(Ending::Marked, events);
    }

    fn note_stop(&mut self, holder: Json<'_>) -> Result<(), Failure> {
        let Some(reason) = filled(holder.get("stop_reason")) else { return Ok(()) };
        self.stop = Some(match reason.as_str() {
            "max_tokens" => StopReason::Length,
            "refusal" => StopReason::Filtered,
            "model_context_window_exceeded" => return Err(stopped(FailureKind::Overflow, &reason)),
            "schema_enforcement_failed" => return Err(stopped(FailureKind::Server, &reason)),
            _ => StopReason::Done,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
