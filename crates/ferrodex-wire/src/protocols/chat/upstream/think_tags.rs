//! Reasoning between `<think>` tags at the very start of the content. A tag may be split anywhere.

use crate::json::Text;
use crate::model::event::Event;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding::emit;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// Content that starts with more white space than this is taken to have no tag.
const MAX_LEAD: usize = 256;

#[derive(Default)]
pub(super) struct ThinkTags {
    state: State,
    /// What may yet turn out to be a tag.
    held: String,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Before,
    /// After the opening tag, where white space is only layout.
    Opened,
    Inside,
    /// After the closing tag, likewise.
    Closed,
    Answer,
}

impl ThinkTags {
    pub(super) fn push(&mut self, text: Text, events: &mut Vec<Event>) {
        if self.state == State::Answer {
            return emit(Event::Text, text, events);
        }
        let all = std::mem::take(&mut self.held) + &text.decode();
        let mut rest = all.as_str();
        while !rest.is_empty() {
            let trimmed = rest.trim_start();
            match self.state {
                State::Before if trimmed.starts_with(OPEN) => {
                    (self.state, rest) = (State::Opened, &trimmed[OPEN.len()..])
                }
                State::Before if OPEN.starts_with(trimmed) && rest.len() <= MAX_LEAD => break,
                State::Before => self.state = State::Answer,
                State::Opened | State::Closed if trimmed.is_empty() => return,
                State::Opened if trimmed.starts_with(CLOSE) => {
                    (self.state, rest) = (State::Closed, &trimmed[CLOSE.len()..]);
                }
                State::Opened if CLOSE.starts_with(trimmed) => return self.held.push_str(trimmed),
                State::Opened => (self.state, rest) = (State::Inside, trimmed),
                State::Closed => (self.state, rest) = (State::Answer, trimmed),
                State::Inside => {
                    let Some((thought, after)) = rest.split_once(CLOSE) else {
                        let tag = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..]));
                        let (thought, tag) = rest.split_at(tag.unwrap_or(rest.len()));
                        emit(Event::Reasoning, thought.into(), events);
                        return self.held.push_str(tag);
                    };
                    emit(Event::Reasoning, thought.into(), events);
                    events.push(Event::ReasoningEnd(ReasoningSignature::unsigned(ReasoningFormat::ThinkTags)));
                    (self.state, rest) = (State::Closed, after);
                }
                State::Answer => return emit(Event::Text, rest.into(), events),
            }
        }
        self.held.push_str(rest);
    }

    /// Lets go of what is held, unless it is only white space.
    pub(super) fn finish(&mut self, events: &mut Vec<Event>) {
        let held = Text::from(std::mem::take(&mut self.held));
        if self.state == State::Inside {
            emit(Event::Reasoning, held, events);
            events.push(Event::ReasoningEnd(ReasoningSignature::unsigned(ReasoningFormat::ThinkTags)));
        } else if self.state == State::Before && !held.is_blank() {
            events.push(Event::Text(held));
        }
    }
}
