//! A `generateContent` reply as events.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding;
use crate::protocols::decoding::{Calls, Ending, Reading, emit, filled, stopped};

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(Candidates::default())
}

#[derive(Default)]
struct Candidates {
    pieces: TextBuffer,
    calls: Calls,
    stop: Option<StopReason>,
}

impl Reading for Candidates {
    fn read(&mut self, chunk: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let candidate = chunk.get("candidates").first();
        candidate.get("content").get("parts").elements().try_for_each(|part| self.part(part, events))?;
        events.extend(usage(chunk.get("usageMetadata")).map(Event::Usage));
        if let Some(reason) = filled(chunk.get("promptFeedback").get("blockReason")) {
            return Err(stopped(FailureKind::Policy, &reason));
        }
        match candidate.get("finishReason").str().as_deref() {
            None | Some("" | "FINISH_REASON_UNSPECIFIED") => {}
            Some(reason) => self.stop = Some(stop_for(reason)?),
        }
        Ok(())
    }

    fn end(&mut self, _: Ending, events: &mut Vec<Event>) {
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

impl Candidates {
    fn part(&mut self, part: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let (call, value) = (part.get("functionCall"), filled(part.get("thoughtSignature")));
        if call.is_object() {
            let seal =
                ReasoningSignature { form: ReasoningFormat::ThoughtSignature, value, id: filled(call.get("id")) };
            let place = self.calls.open(None, events)?;
            self.calls.edit(place, |draft| {
                draft.name = call.get("name").string().unwrap_or_default();
                draft.signature = Some(seal).filter(|seal| seal.value.is_some() || seal.id.is_some());
                draft.push(call.get("args"));
            });
            return Ok(());
        }
        let (text, seal) = (
            self.pieces.pass(part.get("text")),
            value.map(|value| ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, value)),
        );
        if part.get("thought").bool() == Some(true) {
            // An unsigned summary is only for the user to read.
            emit(Event::Reasoning, text, events);
            events.extend(seal.map(Event::ReasoningEnd));
        } else {
            emit(Event::Text, text, events);
            events.extend(seal.map(Event::Signature));
        }
        Ok(())
    }
}

fn stop_for(reason: &str) -> Result<StopReason, Failure> {
    const FILTERS: [&str; 6] = ["SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"];
    match reason {
        "STOP" => Ok(StopReason::Done),
        "MAX_TOKENS" => Ok(StopReason::Length),
        _ if FILTERS.contains(&reason.trim_start_matches("IMAGE_")) => Ok(StopReason::Filtered),
        "MISSING_THOUGHT_SIGNATURE" => Err(stopped(FailureKind::Invalid, reason)),
        // A malformed call and the like, which another try may not repeat.
        _ => Err(stopped(FailureKind::Server, reason)),
    }
}

fn usage(counts: Json<'_>) -> Option<Usage> {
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
