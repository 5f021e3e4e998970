//! A Chat Completions reply as events.

use super::details::Details;
use super::fragments;
use super::think_tags::ThinkTags;
use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Text, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason, Usage};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::protocols::decoding;
use crate::protocols::decoding::{Calls, Ending, Reading, emit, stopped};

pub(crate) fn decoder(profile: &Profile) -> Box<dyn Decoder> {
    let quirks = &profile.quirks;
    decoding::decoder(Chunks {
        cached_member: quirks.cached.clone(),
        reasoning_is_extra: quirks.reasoning_extra,
        eof_ok: quirks.eof_ok,
        details: Details::new(quirks.reasoning_split),
        ..Chunks::default()
    })
}

#[derive(Default)]
struct Chunks {
    cached_member: Option<String>,
    reasoning_is_extra: bool,
    eof_ok: bool,
    content: TextBuffer,
    tags: ThinkTags,
    reasoning: TextBuffer,
    /// The field that reasoning is read from. Some hosts send the same text in several.
    field: Option<ReasoningFormat>,
    is_thinking: bool,
    details: Details,
    calls: Calls,
    has_deltas: bool,
    has_output: bool,
    stop: Option<StopReason>,
}

impl Reading for Chunks {
    fn read(&mut self, chunk: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let choice = chunk.get("choices").first();
        let delta = choice.get("delta");
        self.has_deltas |= delta.is_object();
        // Some streams repeat the whole message in their last chunk.
        let message = if self.has_deltas { delta } else { choice.get("message") };
        let before = events.len();
        self.message(message, events)?;
        self.has_output |= events.len() > before;
        let usage = chunk.get("usage").or(choice.get("usage"));
        events.extend(self.usage(usage.or(chunk.get("x_groq").get("usage"))).map(Event::Usage));
        match choice.get("finish_reason").str().filter(|reason| !reason.is_empty() && reason != "null") {
            // A trailer may say `stop` after the reason that counts.
            Some(reason) => self.stop = self.stop.filter(|stop| *stop != StopReason::Done).or(Some(stop_for(&reason)?)),
            None if !self.has_deltas && message.is_object() => self.stop = Some(StopReason::Done),
            None => {}
        }
        Ok(())
    }

    fn end(&mut self, ending: Ending, events: &mut Vec<Event>) {
        let calls_are_closed = self.calls.find(|call| !call.is_closed()).is_none();
        let is_whole = match ending {
            Ending::Marked => self.has_output && !self.calls.has_cut_one(),
            Ending::Clean => calls_are_closed && (!self.calls.is_empty() || (self.eof_ok && self.has_output)),
            Ending::Broken => false,
        };
        let Some(stop) = self.stop.or(is_whole.then_some(StopReason::Done)) else { return };
        self.end_thought(events);
        self.tags.finish(events);
        let is_owed_empty = self.details.is_present && self.details.is_empty() && !self.calls.is_empty();
        if self.details.is_changed || is_owed_empty {
            events.push(Event::Signature(ReasoningSignature::signed(
                ReasoningFormat::ReasoningDetails,
                self.details.store(),
            )));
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

impl Chunks {
    fn message(&mut self, message: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let details = message.get("reasoning_details");
        if details.is_set() {
            let text = self.details.add(details)?;
            self.thought(ReasoningFormat::ReasoningDetails, text, events);
        }
        for (key, form) in
            [("reasoning_content", ReasoningFormat::ReasoningContent), ("reasoning", ReasoningFormat::Reasoning)]
        {
            let piece = message.get(key);
            if piece.is_string() && self.field.is_none_or(|field| field == form) {
                let text = self.reasoning.pass(piece);
                self.thought(form, text, events);
            }
        }
        let content = message.get("content");
        self.answer(content, events);
        for part in content.elements() {
            for thought in part.get("thinking").elements() {
                let text = self.reasoning.pass(thought.get("text"));
                self.thought(ReasoningFormat::ThinkingChunk, text, events);
            }
            self.answer(part.get("text"), events);
        }
        self.answer(message.get("refusal"), events);
        fragments::gather(message.get("tool_calls"), &mut self.calls, events)
    }

    fn thought(&mut self, form: ReasoningFormat, text: Text, events: &mut Vec<Event>) {
        if !text.is_empty() && *self.field.get_or_insert(form) == form {
            self.is_thinking = true;
            emit(Event::Reasoning, text, events);
        }
    }

    fn answer(&mut self, piece: Json<'_>, events: &mut Vec<Event>) {
        let text = self.content.pass(piece);
        if text.is_empty() {
            return;
        }
        let before = events.len();
        self.tags.push(text, events);
        // White space that is held back, as some servers send between thoughts, does not end them.
        if self.is_thinking && events.len() > before {
            let answer = events.split_off(before);
            self.end_thought(events);
            events.extend(answer);
        }
    }

    fn end_thought(&mut self, events: &mut Vec<Event>) {
        if let (true, Some(form)) = (std::mem::take(&mut self.is_thinking), self.field) {
            events.push(Event::ReasoningEnd(match self.details.is_empty() {
                true => ReasoningSignature::unsigned(form),
                false => ReasoningSignature::signed(ReasoningFormat::ReasoningDetails, self.details.store()),
            }));
        }
    }

    fn usage(&self, usage: Json<'_>) -> Option<Usage> {
        let input = usage.get("prompt_tokens").u64()?;
        let (details, output) = (usage.get("prompt_tokens_details"), usage.get("completion_tokens").u64().unwrap_or(0));
        let reasoning = usage.get("completion_tokens_details").get("reasoning_tokens").u64().unwrap_or(0);
        let members = self.cached_member.as_deref().into_iter().chain(["prompt_cache_hit_tokens", "cached_tokens"]);
        let cached = members.map(|member| usage.get(member)).chain([details.get("cached_tokens")]);
        let with_reasoning = output.saturating_add(reasoning);
        let is_extra = self.reasoning_is_extra || usage.get("total_tokens").u64() == input.checked_add(with_reasoning);
        let usage = Usage {
            input,
            cached: cached.filter_map(Json::u64).max().unwrap_or(0),
            cache_write: details.get("cache_write_tokens").u64().unwrap_or(0),
            output: if is_extra { with_reasoning } else { output },
            reasoning,
            cost: decoding::cost(usage),
        };
        (usage != Usage::default()).then_some(usage)
    }
}

fn stop_for(reason: &str) -> Result<StopReason, Failure> {
    match reason.to_ascii_lowercase().as_str() {
        "length" | "max_tokens" | "model_length" => Ok(StopReason::Length),
        "content_filter" | "sensitive" | "safety" => Ok(StopReason::Filtered),
        "model_context_window_exceeded" => Err(stopped(FailureKind::Overflow, reason)),
        "error" | "network_error" | "insufficient_system_resource" | "aborted" | "abort" => {
            Err(stopped(FailureKind::Server, reason))
        }
        _ => Ok(StopReason::Done),
    }
}

#[cfg(test)]
mod tests;
