//! Decodes a Messages reply into neutral events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::anthropic::usage::UsageTotals;
use crate::protocols::decoding;
use crate::protocols::decoding::{
    EventReader, PendingCalls, StreamEnd, emit, failure_for_stop_reason, non_empty_string,
};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(AnthropicReader::default())
}

/// The state of one Messages reply that is being decoded.
#[derive(Default)]
struct AnthropicReader {
    pieces: TextBuffer,
    /// The signature received so far, while a thinking block is open.
    thinking: Option<String>,
    calls: PendingCalls,
    usage: UsageTotals,
    stop: Option<StopReason>,
    met_stop_sequence: bool,
}

impl EventReader for AnthropicReader {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let index = || event.get("index").u64();
        match &*event.get("type").str().unwrap_or_default() {
            "content_block_delta" => self.read_delta(event.get("delta"), index(), events),
            "content_block_start" => self.start_block(event.get("content_block"), index(), events)?,
            "content_block_stop" => self.end_thinking(events),
            "message_start" => {
                let message = event.get("message");
                self.read_message(message, events)?;
                if message.get("content").first().exists() {
                    self.read_stop_reason(message)?;
                }
            }
            "message_delta" => {
                self.usage.update(event.get("usage"), events);
                self.read_stop_reason(event.get("delta"))?;
            }
            "message_stop" => self.end_message(events),
            // The server ignored `stream`, and sent the complete message.
            "message" => {
                self.read_message(event, events)?;
                self.read_stop_reason(event)?;
                self.end_message(events);
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: StreamEnd, events: &mut Vec<Event>) {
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

    fn met_stop_sequence(&self) -> bool {
        self.met_stop_sequence
    }
}

impl AnthropicReader {
    /// Reads a message. The one that starts a stream is usually empty, but may be complete.
    fn read_message(&mut self, message: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        for block in message.get("content").elements() {
            self.start_block(block, None, events)?;
        }
        self.usage.update(message.get("usage"), events);
        Ok(())
    }

    /// Opens a block. If the reply is not streamed, the block already has all its content.
    fn start_block(&mut self, block: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        self.end_thinking(events);
        match &*block.get("type").str().unwrap_or_default() {
            "text" => emit(Event::Text, self.pieces.pass_through(block.get("text")), events),
            "thinking" => {
                self.thinking = Some(block.get("signature").string().unwrap_or_default());
                emit(Event::Reasoning, self.pieces.pass_through(block.get("thinking")), events);
            }
            "redacted_thinking" => {
                let signature = non_empty_string(block.get("data"))
                    .map(|data| ReasoningSignature::signed(ReasoningFormat::RedactedThinking, data));
                events.extend(signature.map(Event::ReasoningEnd));
            }
            "web_search_tool_result" => decoding::emit_sources(block.get("content"), events),
            "image" => return Err(decoding::media_in_answer()),
            "tool_use" => {
                let slot = self.calls.open(index, events)?;
                self.calls.edit(slot, |call| {
                    call.name = block.get("name").string().unwrap_or_default();
                    // In a stream, `{}` is only a placeholder for the input that the deltas carry.
                    if block.get("input").fields().next().is_some() {
                        call.push(block.get("input"));
                    }
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn read_delta(&mut self, delta: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) {
        match &*delta.get("type").str().unwrap_or_default() {
            "text_delta" => emit(Event::Text, self.pieces.pass_through(delta.get("text")), events),
            "thinking_delta" => {
                self.thinking.get_or_insert_default();
                emit(Event::Reasoning, self.pieces.pass_through(delta.get("thinking")), events);
            }
            "signature_delta" => {
                self.thinking.get_or_insert_default().push_str(&delta.get("signature").str().unwrap_or_default());
            }
            "input_json_delta" => {
                let piece = delta.get("partial_json");
                if let Some((slot, _)) = self.calls.find(|call| call.index == index) {
                    self.calls.edit(slot, |call| {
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

    /// Ends the message. If no stop reason was given and a call's arguments are incomplete, the reply was cut off, and
    /// no `Finish` is pushed.
    fn end_message(&mut self, events: &mut Vec<Event>) {
        if self.stop.is_none() && !self.calls.has_incomplete_call() {
            self.stop = Some(StopReason::Done);
        }
        self.end(StreamEnd::EndMarker, events);
    }

    /// Records the `stop_reason` of a message or a delta. Some reasons are failures.
    fn read_stop_reason(&mut self, source: Json<'_>) -> Result<(), Failure> {
        let Some(reason) = non_empty_string(source.get("stop_reason")) else { return Ok(()) };
        self.met_stop_sequence = reason == "stop_sequence";
        self.stop = Some(match reason.as_str() {
            "max_tokens" => StopReason::Length,
            "refusal" => StopReason::Filtered,
            "model_context_window_exceeded" => return Err(failure_for_stop_reason(FailureKind::Overflow, &reason)),
            reason if means_done(reason) => StopReason::Done,
            _ => return Err(failure_for_stop_reason(FailureKind::Server, &reason)),
        });
        Ok(())
    }
}

/// Whether a `stop_reason` says that the answer is complete. The last two come from gateways in front of a Chat server.
pub(super) fn means_done(reason: &str) -> bool {
    matches!(reason, "end_turn" | "tool_use" | "stop_sequence" | "stop" | "tool_calls")
}

#[cfg(test)]
mod tests;
