//! A Responses reply as neutral events. What was not streamed is taken from its finished item, and an item that was
//! never finished from the final response.

use crate::failure::{Failure, FailureKind};
use crate::json::{Json, Text, TextBuffer};
use crate::model::event::{Decoder, Event, StopReason};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding;
use crate::protocols::decoding::{Calls, Draft, Ending, Reading, emit, filled, stopped};
use crate::protocols::responses::usage::read_usage;

pub(crate) fn decoder() -> Box<dyn Decoder> {
    decoding::decoder(Items::default())
}

#[derive(Default)]
struct Items {
    pieces: TextBuffer,
    /// How the open reasoning item's text is being streamed.
    thought: Option<ReasoningFormat>,
    /// The part of that item that the last delta belonged to.
    thought_part: Option<u64>,
    has_reasoning: bool,
    /// The open message has had deltas.
    is_writing: bool,
    has_text: bool,
    calls: Calls,
}

impl Reading for Items {
    fn read(&mut self, event: Json<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let (item, index) = (|| event.get("item"), || event.get("output_index").u64());
        match event.get("type").str().unwrap_or_default().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                let text = self.pieces.pass(event.get("delta"));
                self.text(text, events);
            }
            "reasoning_summary_text.delta" => self.thought_delta(ReasoningFormat::Summary, event, events),
            "reasoning_text.delta" | "reasoning.delta" => {
                self.thought_delta(ReasoningFormat::ReasoningText, event, events)
            }
            "function_call_arguments.delta" => {
                let index = index();
                if let Some((place, _)) = self.calls.find(|call| index.is_none() || call.index == index) {
                    self.calls.edit(place, |call| call.push(event.get("delta")));
                }
            }
            "output_item.added" if item().get("type").is("function_call") => {
                let place = self.calls.open(index(), events)?;
                self.calls.edit(place, |call| {
                    call.id = filled(item().get("call_id"));
                    call.name = item().get("name").string().unwrap_or_default();
                });
            }
            "output_item.done" => self.item(item(), index(), events)?,
            "completed" | "done" => self.close(event.get("response"), false, events)?,
            "incomplete" => self.close(event.get("response"), true, events)?,
            "" | "response" if event.get("output").is_array() => self.close(event, false, events)?,
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: Ending, _: &mut Vec<Event>) {}

    fn is_answered(&self) -> bool {
        false
    }

    fn held(&self) -> usize {
        self.calls.held()
    }
}

impl Items {
    fn text(&mut self, text: Text, events: &mut Vec<Event>) {
        if text.is_empty() {
            return;
        }
        if self.has_text && !self.is_writing {
            events.push(Event::Text("\n\n".into()));
        }
        (self.is_writing, self.has_text) = (true, true);
        events.push(Event::Text(text));
    }

    /// Of a summary and a full text of the same reasoning, the first to arrive is read.
    fn thought_delta(&mut self, form: ReasoningFormat, event: Json<'_>, events: &mut Vec<Event>) {
        let (text, part) = (self.pieces.pass(event.get("delta")), event.get("summary_index").u64());
        if text.is_empty() || self.thought.is_some_and(|open| open != form) {
            return;
        }
        if self.thought.is_some() && self.thought_part != part {
            events.push(Event::Reasoning("\n\n".into()));
        }
        (self.thought, self.thought_part, self.has_reasoning) = (Some(form), part, true);
        events.push(Event::Reasoning(text));
    }

    fn item(&mut self, item: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        match &*item.get("type").str().unwrap_or_default() {
            "message" => {
                if !self.is_writing {
                    self.text(joined(item.get("content"), ""), events);
                }
                self.is_writing = false;
            }
            "reasoning" => self.reasoning(item, events),
            "function_call" => self.call(item, index, events)?,
            _ => {}
        }
        Ok(())
    }

    fn call(&mut self, item: Json<'_>, index: Option<u64>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let (id, arguments) = (filled(item.get("call_id")), item.get("arguments"));
        // Either mark may be missing or reused, so one must match and neither may differ.
        let is_same = |call: &Draft| {
            let marks =
                [call.id.as_ref().zip(id.as_ref()).map(|(a, b)| a == b), call.index.zip(index).map(|(a, b)| a == b)];
            marks.contains(&Some(true)) && !marks.contains(&Some(false))
        };
        let place = match self.calls.find(is_same) {
            Some((place, _)) => place,
            None => self.calls.open(index, events)?,
        };
        self.calls.edit(place, |call| {
            call.id = id;
            call.name = filled(item.get("name")).unwrap_or_else(|| call.name.clone());
            if arguments.is_set() && !arguments.is("") {
                call.clear();
                call.push(arguments);
            }
        });
        Ok(())
    }

    fn reasoning(&mut self, item: Json<'_>, events: &mut Vec<Event>) {
        let (summary, content) = (joined(item.get("summary"), "\n\n"), joined(item.get("content"), ""));
        let blob = item.get("encrypted_content").text().filter(|blob| !blob.is_empty());
        let (form, text) = if content.is_empty() {
            (ReasoningFormat::Summary, &summary)
        } else {
            (ReasoningFormat::ReasoningText, &content)
        };
        let streamed = self.thought.take();
        if streamed.is_none() {
            emit(Event::Reasoning, text.clone(), events);
        }
        self.has_reasoning = true;
        let seal = match blob {
            // It is conversation text, which a seal must not hold.
            Some(blob) if blob == summary || blob == content => {
                Some(ReasoningSignature::unsigned(ReasoningFormat::Echo))
            }
            Some(blob) => Some(ReasoningSignature {
                form: streamed.unwrap_or(form),
                value: Some(blob.to_string()),
                id: filled(item.get("id")),
            }),
            None => streamed.or((!text.is_empty()).then_some(form)).map(ReasoningSignature::unsigned),
        };
        events.extend(seal.map(Event::ReasoningEnd));
    }

    fn close(&mut self, response: Json<'_>, is_incomplete: bool, events: &mut Vec<Event>) -> Result<(), Failure> {
        let (has_text, has_reasoning) = (self.has_text, self.has_reasoning && self.thought.is_none());
        let has_calls = !self.calls.is_empty();
        for item in response.get("output").elements() {
            let is_unfinished =
                |call: &Draft| !call.is_closed() && call.id.is_some() && call.id == filled(item.get("call_id"));
            let is_known = match &*item.get("type").str().unwrap_or_default() {
                "message" => has_text,
                "reasoning" => has_reasoning,
                // It may still complete a call that was begun.
                _ => has_calls && self.calls.find(is_unfinished).is_none(),
            };
            if !is_known {
                self.item(item, None, events)?;
            }
        }
        events.extend(read_usage(response.get("usage")).map(Event::Usage));
        let stop = match &*response.get("status").str().unwrap_or_default() {
            status if is_incomplete || status == "incomplete" => {
                let is_filtered = response.get("incomplete_details").get("reason").is("content_filter");
                if is_filtered { StopReason::Filtered } else { StopReason::Length }
            }
            status @ ("failed" | "cancelled") => return Err(stopped(FailureKind::Server, status)),
            _ => StopReason::Done,
        };
        self.calls.finish(stop, events);
        Ok(())
    }
}

/// The texts of an item's parts.
fn joined(parts: Json<'_>, separator: &str) -> Text {
    let texts: Vec<Text> =
        parts.elements().filter_map(|part| part.get("text").or(part.get("refusal")).text()).collect();
    Text::join(&texts, separator)
}

#[cfg(test)]
mod tests;
