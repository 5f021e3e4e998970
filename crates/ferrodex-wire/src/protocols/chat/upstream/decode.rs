//! Decodes a Chat Completions reply into neutral events.

use super::details::DetailsCollector;
use super::fragments;
use super::think_tags::ThinkTags;
use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Text, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::decoding;
use crate::protocols::decoding::{
    EventReader, PendingCalls, StreamEnd, emit, failure_for_stop_reason, non_empty_string,
};

const CACHED_TOKEN_FIELDS: [&str; 3] = ["prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens"];

pub(crate) fn decoder(profile: &Profile) -> Box<dyn Decoder> {
    let quirks = &profile.quirks;
    decoding::decoder(ChatReader {
        cached_tokens_field: quirks.cached.clone(),
        reasoning_is_extra: quirks.reasoning_extra,
        eof_ok: quirks.eof_ok,
        details: DetailsCollector::new(quirks.reasoning_split),
        ..ChatReader::default()
    })
}

/// The state of one Chat reply that is being decoded.
#[derive(Default)]
struct ChatReader {
    /// The quirk `cached=P`.
    cached_tokens_field: Option<String>,
    /// The quirk `reasoning-extra`.
    reasoning_is_extra: bool,
    /// The quirk `eof-ok`.
    eof_ok: bool,
    content: TextBuffer,
    tags: ThinkTags,
    reasoning: TextBuffer,
    /// The first field in which reasoning arrived. Others are ignored, because some servers send the same text in
    /// several.
    reasoning_format: Option<ReasoningFormat>,
    /// Whether reasoning has been emitted, and its end has not.
    is_thinking: bool,
    details: DetailsCollector,
    has_given_details: bool,
    /// A signature of the whole message.
    signature: Option<ReasoningSignature>,
    calls: PendingCalls,
    has_deltas: bool,
    has_output: bool,
    stop: Option<StopReason>,
}

impl EventReader for ChatReader {
    fn read(&mut self, chunk: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let choice = chunk.get("choices").first();
        let delta = choice.get("delta");
        self.has_deltas |= delta.is_object();
        // Some streams repeat the whole message in their last chunk.
        let message = if self.has_deltas { delta } else { choice.get("message") };
        let before = events.len();
        self.read_message(message, events)?;
        self.has_output |= events.len() > before;
        decoding::emit_sources(message.get("annotations"), events);
        events.extend(self.read_usage(chunk).map(Event::Usage));
        match choice.get("finish_reason").str().filter(|reason| !reason.is_empty() && reason != "null") {
            Some(reason) => {
                // A gateway may say `tool_calls` of a call that was cut off, and give its upstream's reason beside it.
                let native_stop = choice.get("native_finish_reason").str().and_then(|native| stop_reason(&native).ok());
                let stop =
                    if native_stop == Some(StopReason::Length) { StopReason::Length } else { stop_reason(&reason)? };
                // A trailing chunk may say `stop` after a more specific reason, which must not be replaced.
                if matches!(self.stop, None | Some(StopReason::Done)) {
                    self.stop = Some(stop);
                }
            }
            // A complete message that was not streamed needs no finish reason.
            None if !self.has_deltas && message.is_object() => self.stop = Some(StopReason::Done),
            None => {}
        }
        Ok(())
    }

    fn end(&mut self, stream_end: StreamEnd, events: &mut Vec<Event>) {
        let calls_are_closed = self.calls.find(|call| !call.is_closed()).is_none();
        // This decides only if the server gave no finish reason.
        let is_complete = match stream_end {
            StreamEnd::EndMarker => self.has_output && !self.calls.has_incomplete_call(),
            StreamEnd::Clean => calls_are_closed && (!self.calls.is_empty() || (self.eof_ok && self.has_output)),
            StreamEnd::Broken => false,
        };
        let Some(stop) = self.stop.or(is_complete.then_some(StopReason::Done)) else { return };
        self.end_reasoning(events);
        self.tags.finish(events);
        // A model that sent an empty `reasoning_details` with its calls needs the empty array back.
        let needs_empty_details = self.details.is_present && self.details.is_empty() && !self.calls.is_empty();
        if self.details.is_changed || needs_empty_details {
            events.push(Event::Signature(ReasoningSignature::signed(
                ReasoningFormat::ReasoningDetails,
                self.details.take_stored_form(),
            )));
        }
        // It goes back with the first call, which every client replays with its id.
        match self.signature.take() {
            Some(signature) if self.calls.is_empty() => events.push(Event::Signature(signature)),
            signature => self.calls.edit(0, |call| call.signature = call.signature.take().or(signature)),
        }
        self.calls.finish(stop, events);
    }

    fn is_answered(&self) -> bool {
        self.stop.is_some()
    }

    fn held(&self) -> usize {
        self.calls.held() + self.details.held()
    }
}

impl ChatReader {
    /// Reads a `delta` or a complete `message`, which have the same fields.
    fn read_message(&mut self, message: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let details = message.get("reasoning_details");
        if details.is_set() {
            let text = self.details.add(details)?;
            self.push_reasoning(ReasoningFormat::ReasoningDetails, text, events);
        }
        for (key, form) in
            [("reasoning_content", ReasoningFormat::ReasoningContent), ("reasoning", ReasoningFormat::Reasoning)]
        {
            let piece = message.get(key);
            if piece.is_string() && self.reasoning_format.is_none_or(|chosen| chosen == form) {
                let text = self.reasoning.pass_through(piece);
                self.push_reasoning(form, text, events);
            }
        }
        self.signature = message_signature(message).or(self.signature.take());
        let content = message.get("content");
        let has_attachment =
            message.get("images").first().exists() || non_empty_string(message.get("audio").get("data")).is_some();
        if has_attachment || content.elements().any(|part| part.get("image_url").is_set()) {
            return Err(decoding::media_in_answer());
        }
        self.push_answer(content, events);
        for part in content.elements() {
            for chunk in part.get("thinking").elements() {
                let text = self.reasoning.pass_through(chunk.get("text"));
                self.push_reasoning(ReasoningFormat::ThinkingChunk, text, events);
            }
            self.push_answer(part.get("text"), events);
        }
        self.push_answer(message.get("refusal"), events);
        fragments::add_all(message.get("tool_calls"), &mut self.calls, events)
    }

    /// Emits reasoning text, unless reasoning is already being read from another field.
    fn push_reasoning(&mut self, form: ReasoningFormat, text: Text, events: &mut Vec<Event>) {
        if text.is_empty() {
            return;
        }
        let chosen = *self.reasoning_format.get_or_insert(form);
        if chosen == form {
            self.is_thinking = true;
            emit(Event::Reasoning, text, events);
        }
    }

    fn push_answer(&mut self, piece: Json<'_>, events: &mut Vec<Event>) {
        let text = self.content.pass_through(piece);
        if text.is_empty() {
            return;
        }
        let before = events.len();
        self.tags.push(text, events);
        // The reasoning ends just before the first event of the answer. Some servers send white space between pieces of
        // reasoning; that is held back and yields no event, so it does not end the reasoning.
        if self.is_thinking && events.len() > before {
            let answer = events.split_off(before);
            self.end_reasoning(events);
            events.extend(answer);
        }
    }

    fn end_reasoning(&mut self, events: &mut Vec<Event>) {
        if !self.is_thinking {
            return;
        }
        self.is_thinking = false;
        let Some(form) = self.reasoning_format else { return };
        // Each stored array includes the earlier ones, so after the first only the last is given out.
        let signature = if self.details.is_empty() || self.has_given_details {
            ReasoningSignature::unsigned(form)
        } else {
            self.has_given_details = true;
            ReasoningSignature::signed(ReasoningFormat::ReasoningDetails, self.details.take_stored_form())
        };
        events.push(Event::ReasoningEnd(signature));
    }

    fn read_usage(&self, chunk: Json<'_>) -> Option<Usage> {
        let usage =
            chunk.get("usage").or(chunk.get("choices").first().get("usage")).or(chunk.get("x_groq").get("usage"));
        let input = usage.get("prompt_tokens").u64()?;
        let details = usage.get("prompt_tokens_details");
        let output = usage.get("completion_tokens").u64().unwrap_or(0);
        let reasoning = usage.get("completion_tokens_details").get("reasoning_tokens").u64().unwrap_or(0);
        // Providers report cached tokens under different names.
        let names = self.cached_tokens_field.as_deref().into_iter().chain(CACHED_TOKEN_FIELDS);
        let cached = names.map(|name| usage.get(name)).chain([details.get("cached_tokens")]);
        // Some providers leave reasoning out of `completion_tokens`. The total shows it, or else a quirk says so.
        let whole_output = match decoding::output_by_total(usage, input) {
            0 if self.reasoning_is_extra => output.saturating_add(reasoning),
            by_total => by_total.max(output),
        };
        let usage = Usage {
            input,
            cached: cached.filter_map(Json::u64).max().unwrap_or(0),
            cache_write: details.get("cache_write_tokens").u64().unwrap_or(0),
            output: whole_output,
            reasoning: reasoning.max(whole_output - output),
            cost: decoding::cost(usage).or_else(|| chunk.get("cost").get("usd").f64().filter(|dollars| *dollars > 0.0)),
            ..Usage::default()
        };
        let tier = decoding::service_tier(chunk.get("service_tier"));
        (usage != Usage::default()).then_some(Usage { tier, ..usage })
    }
}

fn message_signature(message: Json<'_>) -> Option<ReasoningSignature> {
    let signed = |form, value| non_empty_string(value).map(|value| ReasoningSignature::signed(form, value));
    let googles = message.get("extra_content").get("google").get("thought_signature");
    signed(ReasoningFormat::ThoughtSignature, googles.or(message.get("thought_signature")))
        .or_else(|| signed(ReasoningFormat::ReasoningOpaque, message.get("reasoning_opaque")))
}

/// Interprets a `finish_reason`. An answer is complete only if the reason is known to mean that.
fn stop_reason(reason: &str) -> Result<StopReason, Failure> {
    match reason.to_ascii_lowercase().as_str() {
        "stop" | "tool_calls" | "function_call" => Ok(StopReason::Done),
        // Open servers, and gateways that pass on the word of the API behind them, also use these.
        "eos" | "eos_token" | "stop_sequence" | "end_turn" | "tool_use" | "tool_call" | "complete" | "completed" => {
            Ok(StopReason::Done)
        }
        "length" | "max_tokens" | "max_output_tokens" | "model_length" => Ok(StopReason::Length),
        "content_filter" | "sensitive" | "safety" | "refusal" | "recitation" => Ok(StopReason::Filtered),
        "model_context_window_exceeded" => Err(failure_for_stop_reason(FailureKind::Overflow, reason)),
        _ => Err(failure_for_stop_reason(FailureKind::Server, reason)),
    }
}

#[cfg(test)]
mod tests;
