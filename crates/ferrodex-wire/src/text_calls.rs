//! Finds tool calls and control tokens in the text of an answer, which arrives in pieces that may end anywhere.
//!
//! A server whose call parser is off, or misses, passes the model's own markup on as text. `formats` lists that markup,
//! `parse` reads it, and `quoting` tells whether it is only being quoted. The caller decides which calls may run.

mod formats;
mod parse;
mod quoting;
#[cfg(test)]
mod tests;

use formats::{CONTROL_TOKENS, THINK_CLOSE, THINK_OPEN};
use parse::{Block, Cursor, NoMatch};
use quoting::{Context, Quoting};

/// Held text up to this size is parsed again after every piece. Longer text is parsed again only when it has grown by
/// an eighth, which keeps the work linear.
const SHORT_MARKUP_BYTES: usize = 256;

/// A part of the answer. The sources of all its segments make up the answer, byte for byte.
#[derive(Debug, Clone, PartialEq)]
pub enum Segment {
    Text(String),
    Calls {
        calls: Vec<TextCall>,
        source: String,
    },
    /// Markup that broke off or is malformed, or the text after it. Where such markup ends is unknown, so anything
    /// that follows may be one of its values.
    Broken(String),
    /// A token of the model's chat template that is no part of a sentence.
    ControlToken(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct TextCall {
    pub name: String,
    /// The source of a JSON object. A value whose markup gives it no type is a string.
    pub arguments: String,
}

/// Whether more text may follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextEnd {
    Open,
    /// The model stopped by itself.
    Complete,
    CutOff,
}

/// Splits one answer into segments. It holds back only text that starts like markup.
#[derive(Default)]
pub struct TextScanner {
    finds_calls: bool,
    held: String,
    /// The size that `held` must reach before it is parsed again.
    next_parse_at: usize,
    quoting: Quoting,
    has_broken_markup: bool,
    has_opened_think: bool,
}

impl TextScanner {
    /// Without `finds_calls`, it looks only for control tokens.
    pub fn new(finds_calls: bool) -> Self {
        Self { finds_calls, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Takes `piece` and returns true if it is all ordinary text, which the caller can then pass on without a copy.
    pub fn pass(&mut self, piece: &str) -> bool {
        let is_ordinary = self.held.is_empty() && !self.has_broken_markup && !piece.contains('<');
        if is_ordinary {
            self.quoting.read(piece);
        }
        is_ordinary
    }

    /// Takes the next piece, and returns the segments that are now certain.
    pub fn scan(&mut self, piece: &str, end: TextEnd) -> Vec<Segment> {
        let mut segments = Vec::new();
        self.held.push_str(piece);
        if end == TextEnd::Open && self.held.len() < self.next_parse_at {
            return segments;
        }
        let text = std::mem::take(&mut self.held);
        let mut rest = text.as_str();
        while !rest.is_empty()
            && let Some(segment) = self.next_segment(rest, end)
        {
            rest = &rest[segment.source().len()..];
            match (segments.last_mut(), segment) {
                (Some(Segment::Text(earlier)), Segment::Text(more)) => earlier.push_str(&more),
                (_, segment) => segments.push(segment),
            }
        }
        self.held.push_str(rest);
        self.next_parse_at = if rest.len() > SHORT_MARKUP_BYTES { rest.len() + rest.len() / 8 } else { 0 };
        segments
    }

    /// The segment that `rest` starts with, or `None` if that depends on text that has not come yet.
    fn next_segment(&mut self, rest: &str, end: TextEnd) -> Option<Segment> {
        if self.has_broken_markup {
            return Some(Segment::Broken(rest.to_owned()));
        }
        let plain_length = rest.find('<').unwrap_or(rest.len());
        if plain_length > 0 {
            return Some(self.text(&rest[..plain_length]));
        }
        let context = self.quoting.context_of_tag();
        if context == Context::Code {
            return Some(self.text("<"));
        }
        match if self.finds_calls { parse::block(rest, end) } else { Block::NotMarkup } {
            Block::NeedsMore => return None,
            Block::Broken => {
                self.has_broken_markup = true;
                return Some(Segment::Broken(rest.to_owned()));
            }
            Block::Calls { length, .. } if context == Context::Quotation => return Some(self.text(&rest[..length])),
            Block::Calls { calls, length } => {
                // The values of a call open no quotation, so a plain word stands in for it.
                self.quoting.read("call");
                return Some(Segment::Calls { calls, source: rest[..length].to_owned() });
            }
            Block::NotMarkup => {}
        }
        match self.control_token(rest, end) {
            Ok(token) if context == Context::Prose => Some(Segment::ControlToken(token.to_owned())),
            Err(NoMatch::NeedsMore) if end == TextEnd::Open => None,
            _ => {
                self.has_opened_think |= rest.starts_with(THINK_OPEN);
                Some(self.text("<"))
            }
        }
    }

    fn text(&mut self, text: &str) -> Segment {
        self.quoting.read(text);
        Segment::Text(text.to_owned())
    }

    /// The control token that `rest` starts with, unless a sentence uses it as a word.
    fn control_token<'a>(&self, rest: &'a str, end: TextEnd) -> Result<&'a str, NoMatch> {
        let mut cursor = Cursor::new(rest);
        if cursor.accept(THINK_OPEN)? {
            return Err(NoMatch::Differs);
        }
        // Some templates put the opening tag in the prompt, so that the answer has only the closing one.
        let is_unopened_think = !self.has_opened_think && cursor.accept(THINK_CLOSE)?;
        if !is_unopened_think {
            cursor.expect_any(CONTROL_TOKENS)?;
        }
        let token = &rest[..rest.len() - cursor.rest.len()];
        match cursor.rest.chars().next() {
            _ if !self.quoting.follows_space() => Ok(token),
            None if end == TextEnd::Open => Err(NoMatch::NeedsMore),
            None | Some('\n' | '\r' | '<') => Ok(token),
            Some(_) => Err(NoMatch::Differs),
        }
    }
}

impl Segment {
    pub fn source(&self) -> &str {
        match self {
            Self::Text(source) | Self::Calls { source, .. } | Self::Broken(source) | Self::ControlToken(source) => {
                source
            }
        }
    }
}
