//! Separates reasoning from the answer when a model writes it between `<think>` tags at the very start of its content.
//! A tag may be split between deltas at any point.

use crate::json::Text;
use crate::model::event::Event;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::protocols::decoding::emit;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// Content that starts with more bytes of white space than this is assumed to have no tag.
const MAX_LEADING_SPACE: usize = 256;

/// Splits the content of one reply into reasoning and answer.
#[derive(Default)]
pub struct ThinkTags {
    state: TagState,
    /// Text that is held back because it may turn out to be the start of a tag.
    held: String,
}

/// How far the content has been read.
#[derive(Default, Clone, Copy, PartialEq)]
enum TagState {
    /// It is not known yet whether the content starts with a tag.
    #[default]
    Before,
    /// Directly after the opening tag, where white space is skipped.
    Opened,
    /// Inside the reasoning.
    Inside,
    /// Directly after the closing tag, where white space is skipped.
    Closed,
    /// In the answer, where tags are ordinary text.
    Answer,
}

impl ThinkTags {
    /// Adds the next piece of content, and pushes events for as much of it as is unambiguous.
    pub fn push(&mut self, text: Text, events: &mut Vec<Event>) {
        if self.state == TagState::Answer {
            emit(Event::Text, text, events);
            return;
        }
        let all = std::mem::take(&mut self.held) + &text.decode();
        let mut rest = all.as_str();
        while !rest.is_empty() {
            let trimmed = rest.trim_start();
            match self.state {
                TagState::Before if trimmed.starts_with(OPEN) => {
                    self.state = TagState::Opened;
                    rest = &trimmed[OPEN.len()..];
                }
                TagState::Before if OPEN.starts_with(trimmed) && rest.len() <= MAX_LEADING_SPACE => break,
                TagState::Before => self.state = TagState::Answer,
                TagState::Opened | TagState::Closed if trimmed.is_empty() => return,
                TagState::Opened if trimmed.starts_with(CLOSE) => {
                    self.state = TagState::Closed;
                    rest = &trimmed[CLOSE.len()..];
                }
                TagState::Opened if CLOSE.starts_with(trimmed) => {
                    rest = trimmed;
                    break;
                }
                TagState::Opened => {
                    self.state = TagState::Inside;
                    rest = trimmed;
                }
                TagState::Closed => {
                    self.state = TagState::Answer;
                    rest = trimmed;
                }
                TagState::Inside => {
                    let Some((reasoning, after)) = rest.split_once(CLOSE) else {
                        // The text may end in the first part of the closing tag.
                        let tag_start = rest.rfind('<').filter(|&start| CLOSE.starts_with(&rest[start..]));
                        let (reasoning, partial_tag) = rest.split_at(tag_start.unwrap_or(rest.len()));
                        emit(Event::Reasoning, reasoning.into(), events);
                        rest = partial_tag;
                        break;
                    };
                    emit(Event::Reasoning, reasoning.into(), events);
                    events.push(Event::ReasoningEnd(ReasoningSignature::unsigned(ReasoningFormat::ThinkTags)));
                    self.state = TagState::Closed;
                    rest = after;
                }
                TagState::Answer => {
                    emit(Event::Text, rest.into(), events);
                    return;
                }
            }
        }
        self.held.push_str(rest);
    }

    /// Emits the text that is still held back at the end of the reply, and ends reasoning whose tag was never closed.
    pub fn finish(&mut self, events: &mut Vec<Event>) {
        let held = Text::from(std::mem::take(&mut self.held));
        if self.state == TagState::Inside {
            emit(Event::Reasoning, held, events);
            events.push(Event::ReasoningEnd(ReasoningSignature::unsigned(ReasoningFormat::ThinkTags)));
        } else if self.state == TagState::Before && !held.is_blank() {
            events.push(Event::Text(held));
        }
    }
}
