//! Decodes a `generateContent` reply into neutral events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding;
use crate::protocols::decoding::{
    EventReader, PendingCalls, StreamEnd, emit, failure_for_stop_reason, non_empty_string,
};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(GeminiReader::default())
}

/// The state of one Gemini reply that is being decoded.
#[derive(Default)]
struct GeminiReader {
    pieces: TextBuffer,
    calls: PendingCalls,
    stop: Option<StopReason>,
}

impl EventReader for GeminiReader {
    fn read(&mut self, chunk: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let candidate = chunk.get("candidates").first();
        for part in candidate.get("content").get("parts").elements() {
            self.read_part(part, events)?;
        }
        decoding::emit_sources(candidate.get("groundingMetadata").get("groundingChunks"), events);
        events.extend(read_usage(chunk.get("usageMetadata")).map(Event::Usage));
        if let Some(reason) = non_empty_string(chunk.get("promptFeedback").get("blockReason")) {
            return Err(failure_for_stop_reason(FailureKind::Policy, &reason));
        }
        match candidate.get("finishReason").str().as_deref() {
            None | Some("" | "FINISH_REASON_UNSPECIFIED") => {}
            Some(reason) => self.stop = Some(stop_reason(reason)?),
        }
        Ok(())
    }

    fn end(&mut self, _: StreamEnd, events: &mut Vec<Event>) {
        if let Some(stop) = self.stop {
            self.calls.finish(stop, events);
        }
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.calls.held()
    }
}

impl GeminiReader {
    fn read_part(&mut self, part: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let call = part.get("functionCall");
        let value = non_empty_string(part.get("thoughtSignature"));
        if call.is_object() {
            let signature = ReasoningSignature {
                form: ReasoningFormat::ThoughtSignature,
                value,
                id: non_empty_string(call.get("id")),
            };
            let slot = self.calls.open(None, events)?;
            self.calls.edit(slot, |partial_call| {
                partial_call.name = call.get("name").string().unwrap_or_default();
                partial_call.signature =
                    Some(signature).filter(|signature| signature.value.is_some() || signature.id.is_some());
                partial_call.push(call.get("args"));
            });
            return Ok(());
        }
        let text = self.pieces.pass_through(part.get("text"));
        let signature = value.map(|value| ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, value));
        if part.get("thought").bool() == Some(true) {
            // A summary with no signature is only shown to the user, and is never sent back.
            emit(Event::Reasoning, text, events);
            events.extend(signature.map(Event::ReasoningEnd));
        } else if part.get("inlineData").or(part.get("fileData")).is_object() {
            return Err(decoding::media_in_answer());
        } else {
            emit(Event::Text, text, events);
            events.extend(signature.map(Event::Signature));
        }
        Ok(())
    }
}

/// Interprets a `finishReason`. Some reasons are failures.
fn stop_reason(reason: &str) -> Result<StopReason, Failure> {
    const FILTERS: [&str; 6] = ["SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"];
    match reason {
        "STOP" => Ok(StopReason::Done),
        "MAX_TOKENS" => Ok(StopReason::Length),
        _ if FILTERS.contains(&reason.trim_start_matches("IMAGE_")) => Ok(StopReason::Filtered),
        "MISSING_THOUGHT_SIGNATURE" => Err(failure_for_stop_reason(FailureKind::Invalid, reason)),
        // The other reasons, such as a malformed call, may not happen again on a retry.
        _ => Err(failure_for_stop_reason(FailureKind::Server, reason)),
    }
}

fn read_usage(counts: Json<'_>) -> Option<Usage> {
    let count = |name: &str| counts.get(name).u64().unwrap_or(0);
    let reasoning = count("thoughtsTokenCount");
    let usage = Usage {
        input: count("promptTokenCount").saturating_add(count("toolUsePromptTokenCount")),
        cached: count("cachedContentTokenCount"),
        output: count("candidatesTokenCount").saturating_add(reasoning),
        reasoning,
        ..Usage::default()
    };
    (usage != Usage::default()).then_some(usage)
}

#[cfg(test)]
mod tests;
