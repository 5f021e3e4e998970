//! Fixes the known slips in a translated reply, before the client sees it. Open-weight models make most of them.
//!
//! [`ReplyFixer`] filters the reply's events. It passes text on as it comes, and holds calls until the reply ends, when
//! `call` fixes each of them with the help of `types` and `patch`. A fix is made only where one reading is possible.

mod call;
mod patch;
mod types;

use std::collections::HashMap;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::Failure;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::{Event, ModelCall, StopReason};
use ferrodex_wire::model::request::{ToolChoice, ToolName};
use ferrodex_wire::protocols::chat::ThinkTags;
use ferrodex_wire::text_calls::{Segment, TextCall, TextEnd, TextScanner};
use serde::{Deserialize, Serialize};

use crate::tools::ToolMap;

/// More prose than this beside a call makes it a summary that quotes the call.
const MAX_PREAMBLE_BYTES: usize = 300;

/// One kind of fix to a model's reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ReplyFix {
    /// A call that was written as text becomes a call.
    TextCall,
    /// A stray token of the model's chat template is taken out of the answer.
    ControlToken,
    /// A tool's name is corrected.
    ToolName,
    /// Arguments that are nearly JSON become JSON.
    JsonSyntax,
    /// A string is decoded where the tool's schema allows no string.
    ArgumentType,
    /// Stray marks are taken out of the first, last and header lines of a patch.
    PatchEnvelope,
}

impl ReplyFix {
    /// Its name in the config and in the log.
    pub(crate) fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// Which fixes may be made to a reply, and which have been.
struct Fixes {
    disabled: Vec<ReplyFix>,
    made: Vec<ReplyFix>,
}

impl Fixes {
    fn allows(&self, fix: ReplyFix) -> bool {
        !self.disabled.contains(&fix)
    }

    /// Records `fix` and returns true, unless it is disabled.
    fn make(&mut self, fix: ReplyFix) -> bool {
        if self.allows(fix) && !self.made.contains(&fix) {
            self.made.push(fix);
        }
        self.allows(fix)
    }
}

pub(crate) struct ReplyFixer {
    fixes: Fixes,
    /// The wire name of the one tool that the request forces, if it does.
    forced_tool: Option<String>,
    /// Set if the protocol's decoder does not look for these tags itself.
    think_tags: Option<ThinkTags>,
    scanner: TextScanner,
    /// The white space since a text call. It is passed on only if words follow.
    space_after_call: Option<String>,
    /// The calls that the server recognised.
    parsed_calls: Vec<ModelCall>,
    text_calls: Vec<ModelCall>,
    /// The size of the markup of `text_calls`, and of the white space after it.
    markup_bytes: usize,
}

impl ReplyFixer {
    pub(crate) fn new(
        tools: &ToolMap,
        choice: &ToolChoice<ToolName>,
        protocol: UpstreamProtocol,
        disabled: &[ReplyFix],
    ) -> Self {
        let fixes = Fixes { disabled: disabled.to_vec(), made: Vec::new() };
        let finds_calls = fixes.allows(ReplyFix::TextCall) && *choice != ToolChoice::None && !tools.is_empty();
        let decoder_reads_tags = matches!(protocol, UpstreamProtocol::Chat | UpstreamProtocol::Ollama);
        Self {
            forced_tool: match choice {
                ToolChoice::Named(name) => Some(tools.wire_name(name).to_string()),
                _ => None,
            },
            think_tags: (fixes.allows(ReplyFix::ControlToken) && !decoder_reads_tags).then(ThinkTags::default),
            fixes,
            scanner: TextScanner::new(finds_calls),
            space_after_call: None,
            parsed_calls: Vec::new(),
            text_calls: Vec::new(),
            markup_bytes: 0,
        }
    }

    pub(crate) fn fixes_made(&self) -> &[ReplyFix] {
        &self.fixes.made
    }

    /// The bytes of text that it has taken and not passed on.
    pub(crate) fn held_bytes(&self) -> usize {
        self.scanner.held_bytes() + self.markup_bytes
    }

    /// Pushes the events that take the place of `event`.
    pub(crate) fn fix(&mut self, event: Event, tools: &ToolMap, events: &mut Vec<Event>) {
        match event {
            Event::Text(text) => {
                let count_before = events.len();
                let is_blank = text.is_blank();
                self.split_reasoning(Some(text), tools, events);
                if events.len() == count_before && !is_blank {
                    events.push(Event::Progress);
                }
            }
            Event::Call(call) => self.parsed_calls.push(call),
            Event::Finish(stop) => {
                self.split_reasoning(None, tools, events);
                let end = if stop == StopReason::Done { TextEnd::Complete } else { TextEnd::CutOff };
                self.scan("", end, tools, events);
                match self.take_calls(stop, tools) {
                    Some(calls) => events.extend(calls.into_iter().map(Event::Call).chain([Event::Finish(stop)])),
                    None => events.push(Failure::malformed_call().into()),
                }
            }
            event => events.push(event),
        }
    }

    /// Passes on the reasoning that `text` has between tags, and scans the rest. `None` ends the text.
    fn split_reasoning(&mut self, text: Option<Text>, tools: &ToolMap, events: &mut Vec<Event>) {
        let mut parts = Vec::new();
        match (&mut self.think_tags, text) {
            (Some(tags), Some(text)) => tags.push(text, &mut parts),
            (Some(tags), None) => tags.finish(&mut parts),
            (None, Some(text)) => return self.on_text(text, tools, events),
            (None, None) => {}
        }
        for part in parts {
            match part {
                Event::Text(text) => self.on_text(text, tools, events),
                Event::Reasoning(_) => {
                    self.fixes.make(ReplyFix::ControlToken);
                    events.push(part);
                }
                // These protocols have no field in which such reasoning could go back, so it gets no signature.
                _ => {}
            }
        }
    }

    fn on_text(&mut self, text: Text, tools: &ToolMap, events: &mut Vec<Event>) {
        let piece = text.decode();
        if self.space_after_call.is_none() && self.scanner.pass(&piece) {
            events.push(Event::Text(text));
        } else {
            self.scan(&piece, TextEnd::Open, tools, events);
        }
    }

    fn scan(&mut self, piece: &str, end: TextEnd, tools: &ToolMap, events: &mut Vec<Event>) {
        for segment in self.scanner.scan(piece, end) {
            match &segment {
                Segment::ControlToken(_) if self.fixes.make(ReplyFix::ControlToken) => {}
                Segment::Calls { calls, source } => match self.callable(calls, tools) {
                    Some(mut calls) => {
                        self.text_calls.append(&mut calls);
                        self.markup_bytes += source.len();
                        self.space_after_call = Some(String::new());
                    }
                    None => self.push_text(source, events),
                },
                _ => self.push_text(segment.source(), events),
            }
        }
    }

    fn push_text(&mut self, text: &str, events: &mut Vec<Event>) {
        match &mut self.space_after_call {
            Some(space) if text.trim().is_empty() => {
                space.push_str(text);
                self.markup_bytes += text.len();
            }
            space => events.push(Event::Text((space.take().unwrap_or_default() + text).into())),
        }
    }

    /// Returns `None` unless the request lets the model make every one of `calls`.
    fn callable(&mut self, calls: &[TextCall], tools: &ToolMap) -> Option<Vec<ModelCall>> {
        let calls = calls.iter().map(|call| call::from_text(call, tools, &self.fixes)).collect::<Option<Vec<_>>>()?;
        let obeys_choice = self.forced_tool.as_ref().is_none_or(|forced| calls.iter().all(|call| call.name == *forced));
        (obeys_choice && self.fixes.make(ReplyFix::TextCall)).then_some(calls)
    }

    /// The calls of the reply, or `None` if the arguments of one are broken.
    fn take_calls(&mut self, stop: StopReason, tools: &ToolMap) -> Option<Vec<ModelCall>> {
        if matches!(stop, StopReason::Filtered | StopReason::Interrupted) {
            self.text_calls.clear();
        }
        let mut fix_all = |calls: &mut Vec<ModelCall>| -> Option<Vec<ModelCall>> {
            calls.drain(..).map(|call| call::fixed(call, tools, &mut self.fixes)).collect()
        };
        let mut calls = fix_all(&mut self.parsed_calls)?;
        let text_calls = fix_all(&mut self.text_calls)?;
        self.markup_bytes = 0;
        if text_calls.is_empty() {
            return Some(calls);
        }
        // Some servers send both the markup and the call that they parsed from it.
        let mut unmatched: HashMap<String, usize> = HashMap::new();
        for call in &calls {
            *unmatched.entry(call::identity(call)).or_default() += 1;
        }
        for call in text_calls {
            match unmatched.get_mut(&call::identity(&call)) {
                Some(count @ 1..) => *count -= 1,
                _ => calls.push(call),
            }
        }
        Some(calls)
    }
}

/// Whether `answer` is a call, with at most a line of prose beside it.
pub(crate) fn is_only_a_call(answer: &str) -> bool {
    let mut prose = String::new();
    let mut has_call = false;
    for segment in TextScanner::new(true).scan(answer, TextEnd::Complete) {
        match segment {
            Segment::Calls { .. } => has_call = true,
            Segment::Broken(markup) if markup.trim_end().ends_with('>') => has_call = true,
            Segment::Text(text) | Segment::Broken(text) => prose.push_str(&text),
            Segment::ControlToken(_) => {}
        }
    }
    has_call && prose.trim().len() <= MAX_PREAMBLE_BYTES && prose.trim().lines().count() <= 1
}
