//! Decodes a Converse reply into neutral events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding::{self, EventReader, PendingCalls, StreamEnd, emit, failure_for_stop_reason};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(ConverseReader::default())
}

/// The state of one reply that is being decoded.
#[derive(Default)]
struct ConverseReader {
    pieces: TextBuffer,
    /// The signature received so far, while a block of reasoning is open.
    reasoning: Option<String>,
    calls: PendingCalls,
    stop: Option<StopReason>,
}

impl EventReader for ConverseReader {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        if event.get("output").is_object() {
            return self.read_whole_reply(event, events);
        }
        let Some((name, body)) = event.fields().next() else { return Ok(()) };
        let index = body.get("contentBlockIndex").u64();
        match &*name.str().unwrap_or_default() {
            "contentBlockStart" => self.read_block(body.get("start"), index, events)?,
            "contentBlockDelta" => self.read_block(body.get("delta"), index, events)?,
            "contentBlockStop" => self.end_reasoning(events),
            "messageStop" => self.read_stop_reason(body)?,
            "metadata" => self.read_metadata(body, events),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: StreamEnd, events: &mut Vec<Event>) {
        if let Some(stop) = self.stop {
            self.end_reasoning(events);
            self.calls.finish(stop, events);
        }
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.calls.held() + self.reasoning.as_ref().map_or(0, String::len)
    }
}

impl ConverseReader {
    fn read_whole_reply(&mut self, reply: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        for (block, index) in reply.get("output").get("message").get("content").elements().zip(0..) {
            self.read_block(block, Some(index), events)?;
            self.end_reasoning(events);
        }
        self.read_stop_reason(reply)?;
        self.read_metadata(reply, events);
        Ok(())
    }

    /// Reads the start of a block, a piece of it, or all of it.
    fn read_block(&mut self, block: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let Some((kind, value)) = block.fields().next() else { return Ok(()) };
        match &*kind.str().unwrap_or_default() {
            "text" if !value.is("") => {
                self.end_reasoning(events);
                emit(Event::Text, self.pieces.pass_through(value), events);
            }
            "citationsContent" => {
                for content in value.get("content").elements() {
                    emit(Event::Text, self.pieces.pass_through(content.get("text")), events);
                }
            }
            "reasoningContent" => self.read_reasoning(value, events),
            "toolUse" => self.read_call(value, index, events)?,
            "image" | "video" | "audio" => return Err(decoding::media_in_answer()),
            _ => {}
        }
        Ok(())
    }

    fn read_reasoning(&mut self, content: Json<'_>, events: &mut Vec<Event>) {
        if let Some(data) = decoding::non_empty_string(content.get("redactedContent")) {
            self.end_reasoning(events);
            return events
                .push(Event::ReasoningEnd(ReasoningSignature::signed(ReasoningFormat::RedactedThinking, data)));
        }
        let content = content.get("reasoningText").or(content);
        self.reasoning.get_or_insert_default().push_str(&content.get("signature").str().unwrap_or_default());
        emit(Event::Reasoning, self.pieces.pass_through(content.get("text")), events);
    }

    fn read_call(&mut self, call: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        // Bedrock has run such a tool itself.
        if call.get("type").is("server_tool_use") {
            return Ok(());
        }
        if let Some(name) = call.get("name").string() {
            self.end_reasoning(events);
            let slot = self.calls.open(index, events)?;
            self.calls.edit(slot, |partial_call| partial_call.name = name);
        }
        if let Some((slot, _)) = self.calls.find(|partial_call| partial_call.index == index) {
            self.calls.edit(slot, |partial_call| partial_call.push(call.get("input")));
        }
        Ok(())
    }

    fn end_reasoning(&mut self, events: &mut Vec<Event>) {
        if let Some(signature) = self.reasoning.take().filter(|signature| !signature.is_empty()) {
            events.push(Event::ReasoningEnd(ReasoningSignature::signed(ReasoningFormat::Thinking, signature)));
        }
    }

    fn read_stop_reason(&mut self, source: Json<'_>) -> Result<(), Failure> {
        let reason = source.get("stopReason").string().unwrap_or_default();
        self.stop = Some(match reason.as_str() {
            "end_turn" | "tool_use" | "stop_sequence" => StopReason::Done,
            "max_tokens" => StopReason::Length,
            "guardrail_intervened" | "content_filtered" => StopReason::Filtered,
            "model_context_window_exceeded" => return Err(failure_for_stop_reason(FailureKind::Overflow, &reason)),
            _ => return Err(failure_for_stop_reason(FailureKind::Server, &reason)),
        });
        Ok(())
    }

    /// The usage follows the stop reason, and ends the reply.
    fn read_metadata(&mut self, metadata: Json<'_>, events: &mut Vec<Event>) {
        let usage = metadata.get("usage");
        if usage.is_object() {
            let count = |key| usage.get(key).u64().unwrap_or(0);
            let (cached, cache_write) = (count("cacheReadInputTokens"), count("cacheWriteInputTokens"));
            let input = count("inputTokens").saturating_add(cached).saturating_add(cache_write);
            events.push(Event::Usage(Usage {
                input,
                cached,
                cache_write,
                output: count("outputTokens"),
                ..Usage::default()
            }));
        }
        self.end(StreamEnd::EndMarker, events);
    }
}
