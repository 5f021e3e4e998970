//! Tool calls, held until the reply's end says whether they are whole.

use super::too_large;
use crate::failure::{Failure, FailureKind};
use crate::json::{Json, TextBuffer};
use crate::model::event::{Event, ModelCall, StopReason};
use crate::model::signature::ReasoningSignature;

/// The most calls in one reply. A reply with more fails.
const MAX_CALLS: usize = 1024;

/// A call as far as it has arrived.
#[derive(Default)]
pub(crate) struct Draft {
    /// The position and the id that the stream knows it by.
    pub(crate) index: Option<u64>,
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) signature: Option<ReasoningSignature>,
    arguments: TextBuffer,
    nesting: Nesting,
}

impl Draft {
    /// Adds a piece of the arguments' source, or takes a whole object in place of all that came before.
    pub(crate) fn push(&mut self, arguments: Json<'_>) {
        if let Some(piece) = arguments.str() {
            self.nesting.follow(piece.as_bytes());
            self.arguments.push(arguments);
        } else if let Some(whole) = arguments.portable() {
            self.clear();
            self.nesting.follow(whole.as_bytes());
            self.arguments.push_text(&whole.to_text());
        }
    }

    pub(crate) fn clear(&mut self) {
        (self.arguments, self.nesting) = Default::default();
    }

    pub(crate) fn has_arguments(&self) -> bool {
        !self.arguments.is_empty()
    }

    pub(crate) fn arguments_are(&self, source: &str) -> bool {
        self.arguments.text() == source
    }

    /// Whether the arguments have closed every bracket that they opened.
    pub(crate) fn is_closed(&self) -> bool {
        self.nesting.has_opened && self.nesting.depth == 0
    }

    fn size(&self) -> usize {
        let sealed = self.signature.iter().flat_map(|seal| [&seal.value, &seal.id]);
        self.arguments.len() + self.name.len() + sealed.chain([&self.id]).flatten().map(String::len).sum::<usize>()
    }
}

/// Follows the brackets of JSON source piece by piece, so that no piece is read twice.
#[derive(Default)]
struct Nesting {
    depth: usize,
    has_opened: bool,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    fn follow(&mut self, source: &[u8]) {
        for byte in source {
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = *byte == b'\\',
                b'{' | b'[' => (self.depth, self.has_opened) = (self.depth + 1, true),
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Calls {
    drafts: Vec<Draft>,
    held: usize,
}

impl Calls {
    /// Starts a call and returns its place.
    pub(crate) fn open(&mut self, index: Option<u64>, events: &mut Vec<Event>) -> Result<usize, Failure> {
        if self.drafts.len() == MAX_CALLS {
            return Err(too_large());
        }
        events.push(Event::Progress);
        self.drafts.push(Draft { index, ..Draft::default() });
        Ok(self.drafts.len() - 1)
    }

    /// The latest call that `is_meant`, and its place.
    pub(crate) fn find(&self, is_meant: impl Fn(&Draft) -> bool) -> Option<(usize, &Draft)> {
        self.drafts.iter().enumerate().rfind(|(_, draft)| is_meant(draft))
    }

    pub(crate) fn edit(&mut self, place: usize, change: impl FnOnce(&mut Draft)) {
        if let Some(draft) = self.drafts.get_mut(place) {
            self.held -= draft.size();
            change(draft);
            self.held += draft.size();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.drafts.is_empty()
    }

    /// Whether the arguments of some call have begun and not ended.
    pub(crate) fn has_cut_one(&self) -> bool {
        self.drafts.iter().any(|draft| draft.has_arguments() && !draft.is_closed())
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    /// Ends the reply. Of one that was cut off, only the calls that are known to be whole go on.
    pub(crate) fn finish(&mut self, stop: StopReason, events: &mut Vec<Event>) {
        let mut drafts = std::mem::take(self).drafts;
        drafts.retain(|draft| stop == StopReason::Done || (stop == StopReason::Length && draft.is_closed()));
        if drafts.iter().any(|draft| draft.name.is_empty()) {
            return events.push(Failure::new(FailureKind::Server, "the model made a tool call with no name").into());
        }
        events.extend(drafts.into_iter().map(|Draft { name, mut arguments, signature, .. }| {
            Event::Call(ModelCall { name, arguments: arguments.take(), signature })
        }));
        events.push(Event::Finish(stop));
    }
}
