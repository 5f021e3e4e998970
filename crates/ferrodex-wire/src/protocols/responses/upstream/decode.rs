//! Decodes a Responses reply into neutral events.
//!
//! Servers differ in what they stream. Output that had no deltas is read from its finished item, and an item that was
//! never reported as finished is read from the final response.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Text, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding;
use crate::protocols::decoding::{
    EventReader, PartialCall, PendingCalls, StreamEnd, emit, failure_for_stop_reason, non_empty_string,
};
use crate::protocols::responses::usage::read_usage;

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(ResponsesReader::default())
}

/// The state of one Responses reply that is being decoded.
#[derive(Default)]
struct ResponsesReader {
    pieces: TextBuffer,
    /// The form in which the open reasoning item's text is being streamed, once it has had a delta.
    streamed_reasoning: Option<ReasoningFormat>,
    /// The `summary_index` of the last reasoning delta.
    reasoning_part: Option<u64>,
    has_reasoning: bool,
    /// Whether text has been emitted for the open message.
    is_writing: bool,
    has_text: bool,
    calls: PendingCalls,
}

/// What the type of a reply's last event says about how the reply ended.
#[derive(PartialEq)]
enum FinalEvent {
    Completed,
    Incomplete,
}

impl EventReader for ResponsesReader {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let item = || event.get("item");
        let index = || event.get("output_index").u64();
        match event.get("type").str().unwrap_or_default().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                let text = self.pieces.pass_through(event.get("delta"));
                self.push_text(text, events);
            }
            "reasoning_summary_text.delta" => self.read_reasoning_delta(ReasoningFormat::Summary, event, events),
            "reasoning_text.delta" | "reasoning.delta" => {
                self.read_reasoning_delta(ReasoningFormat::ReasoningText, event, events)
            }
            "function_call_arguments.delta" => {
                let index = index();
                if let Some((slot, _)) = self.calls.find(|call| index.is_none() || call.index == index) {
                    self.calls.edit(slot, |call| call.push(event.get("delta")));
                }
            }
            "output_item.added" if item().get("type").is("function_call") => {
                let slot = self.calls.open(index(), events)?;
                self.calls.edit(slot, |call| {
                    call.id = non_empty_string(item().get("call_id"));
                    call.name = item().get("name").string().unwrap_or_default();
                });
            }
            "output_item.done" => self.read_finished_item(item(), index(), events)?,
            "completed" | "done" => self.read_final_response(event.get("response"), FinalEvent::Completed, events)?,
            "incomplete" => self.read_final_response(event.get("response"), FinalEvent::Incomplete, events)?,
            // The server ignored `stream`, and sent the complete response.
            "" | "response" if event.get("output").is_array() => {
                self.read_final_response(event, FinalEvent::Completed, events)?
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: StreamEnd, _: &mut Vec<Event>) {}

    fn is_answered(&self) -> bool {
        false
    }

    fn held(&self) -> usize {
        self.calls.held()
    }
}

impl ResponsesReader {
    /// Emits text of the answer. The text of a second message starts a new paragraph.
    fn push_text(&mut self, text: Text, events: &mut Vec<Event>) {
        if text.is_empty() {
            return;
        }
        if self.has_text && !self.is_writing {
            events.push(Event::Text("\n\n".into()));
        }
        self.is_writing = true;
        self.has_text = true;
        events.push(Event::Text(text));
    }

    /// Emits a reasoning delta. If the server streams both a summary and the full text, only the one that starts first
    /// is read.
    fn read_reasoning_delta(&mut self, form: ReasoningFormat, event: Json<'_>, events: &mut Vec<Event>) {
        let text = self.pieces.pass_through(event.get("delta"));
        let part = event.get("summary_index").u64();
        if text.is_empty() || self.streamed_reasoning.is_some_and(|open| open != form) {
            return;
        }
        if self.streamed_reasoning.is_some() && self.reasoning_part != part {
            events.push(Event::Reasoning("\n\n".into()));
        }
        self.streamed_reasoning = Some(form);
        self.reasoning_part = part;
        self.has_reasoning = true;
        events.push(Event::Reasoning(text));
    }

    /// Reads a finished item, and emits whatever its deltas did not.
    fn read_finished_item(
        &mut self,
        item: Json<'_>,
        index: Option<u64>,
        events: &mut Vec<Event>,
    ) -> Result<(), Failure> {
        match &*item.get("type").str().unwrap_or_default() {
            "message" => {
                if !self.is_writing {
                    self.push_text(join_texts(item.get("content"), ""), events);
                }
                self.is_writing = false;
                for part in item.get("content").elements() {
                    decoding::emit_sources(part.get("annotations"), events);
                }
            }
            "reasoning" => self.read_reasoning(item, events),
            "function_call" => self.read_call(item, index, events)?,
            "image_generation_call" => return Err(decoding::media_in_answer()),
            _ => {}
        }
        Ok(())
    }

    fn read_call(&mut self, item: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let id = non_empty_string(item.get("call_id"));
        let arguments = item.get("arguments");
        // The id or the index may be missing or reused, so at least one must match and neither may differ.
        let is_same = |call: &PartialCall| {
            let same_id = call.id.as_ref().zip(id.as_ref()).map(|(known, received)| known == received);
            let same_index = call.index.zip(index).map(|(known, received)| known == received);
            let comparisons = [same_id, same_index];
            comparisons.contains(&Some(true)) && !comparisons.contains(&Some(false))
        };
        let slot = match self.calls.find(is_same) {
            Some((slot, _)) => slot,
            None => self.calls.open(index, events)?,
        };
        self.calls.edit(slot, |call| {
            call.id = id;
            call.name = non_empty_string(item.get("name")).unwrap_or_else(|| call.name.clone());
            if arguments.is_set() && !arguments.is("") {
                call.clear();
                call.push(arguments);
            }
        });
        Ok(())
    }

    fn read_reasoning(&mut self, item: Json<'_>, events: &mut Vec<Event>) {
        let summary = join_texts(item.get("summary"), "\n\n");
        let content = join_texts(item.get("content"), "");
        let blob = item.get("encrypted_content").text().filter(|blob| !blob.is_empty());
        let (form, text) = if content.is_empty() {
            (ReasoningFormat::Summary, &summary)
        } else {
            (ReasoningFormat::ReasoningText, &content)
        };
        let streamed = self.streamed_reasoning.take();
        if streamed.is_none() {
            emit(Event::Reasoning, text.clone(), events);
        }
        self.has_reasoning = true;
        let signature = match blob {
            // This "blob" is the readable text, and a signature must not hold conversation text.
            Some(blob) if blob == summary || blob == content => {
                Some(ReasoningSignature::unsigned(ReasoningFormat::Echo))
            }
            Some(blob) => Some(ReasoningSignature {
                form: streamed.unwrap_or(form),
                value: Some(blob.to_string()),
                id: non_empty_string(item.get("id")),
            }),
            None => streamed.or((!text.is_empty()).then_some(form)).map(ReasoningSignature::unsigned),
        };
        events.extend(signature.map(Event::ReasoningEnd));
    }

    /// Reads the final response: the items that had no events of their own, the usage, and the stop reason.
    fn read_final_response(
        &mut self,
        response: Json<'_>,
        final_event: FinalEvent,
        events: &mut Vec<Event>,
    ) -> Result<(), Failure> {
        let has_text = self.has_text;
        let has_reasoning = self.has_reasoning && self.streamed_reasoning.is_none();
        let has_calls = !self.calls.is_empty();
        for item in response.get("output").elements() {
            let is_unfinished = |call: &PartialCall| {
                !call.is_closed() && call.id.is_some() && call.id == non_empty_string(item.get("call_id"))
            };
            let is_known = match &*item.get("type").str().unwrap_or_default() {
                "message" => has_text,
                "reasoning" => has_reasoning,
                // The item may complete a call whose arguments did not all arrive.
                _ => has_calls && self.calls.find(is_unfinished).is_none(),
            };
            if !is_known {
                self.read_finished_item(item, None, events)?;
            }
        }
        events.extend(read_usage(response).map(Event::Usage));
        let stop = match &*response.get("status").str().unwrap_or_default() {
            status if final_event == FinalEvent::Incomplete || status == "incomplete" => {
                match response.get("incomplete_details").get("reason").str().as_deref() {
                    Some("content_filter") => StopReason::Filtered,
                    None | Some("max_output_tokens" | "max_tokens" | "length") => StopReason::Length,
                    Some(reason) => return Err(failure_for_stop_reason(FailureKind::Server, reason)),
                }
            }
            "completed" | "" => StopReason::Done,
            status => return Err(failure_for_stop_reason(FailureKind::Server, status)),
        };
        self.calls.finish(stop, events);
        Ok(())
    }
}

/// Joins the texts of an item's parts.
fn join_texts(parts: Json<'_>, separator: &str) -> Text {
    let texts: Vec<Text> =
        parts.elements().filter_map(|part| part.get("text").or(part.get("refusal")).text()).collect();
    Text::join(&texts, separator)
}

#[cfg(test)]
mod tests;
