//! Reads the markup of calls at the start of a text. It keeps no state, so the result cannot depend on how the text was
//! split.

use super::formats::{ArgumentTags, BARS, Body, CallFormat, FORMATS};
use super::{TextCall, TextEnd};
use crate::json::{Document, Json, Nesting, Raw, Text, loose};

/// The longest name of a tool or of an argument.
const MAX_NAME_BYTES: usize = 128;

/// What a text starts with.
pub(super) enum Block {
    /// Complete calls, which take up `length` bytes.
    Calls {
        calls: Vec<TextCall>,
        length: usize,
    },
    NeedsMore,
    /// A call that gets as far as its arguments, and then breaks off or departs from its format.
    Broken,
    NotMarkup,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NoMatch {
    /// The text ends before that is decided.
    NeedsMore,
    Differs,
}

pub(super) fn block(text: &str, end: TextEnd) -> Block {
    let mut needs_more = false;
    let mut is_broken = false;
    for format in FORMATS {
        let mut cursor = Cursor::new(text);
        match cursor.calls(format, end) {
            Ok(calls) => return Block::Calls { calls, length: text.len() - cursor.rest.len() },
            Err(NoMatch::NeedsMore) if end == TextEnd::Open => needs_more = true,
            Err(_) => is_broken |= cursor.is_past_name,
        }
    }
    if needs_more {
        Block::NeedsMore
    } else if is_broken {
        Block::Broken
    } else {
        Block::NotMarkup
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a str,
    /// Enough of a call has been read to rule out a mere mention of its tags.
    is_past_name: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text, is_past_name: false }
    }

    /// Moves past `pattern`, or else stays where it is.
    fn expect(&mut self, pattern: &str) -> Result<(), NoMatch> {
        let mut rest = self.rest;
        for wanted in pattern.chars() {
            rest = match wanted {
                '~' => rest.trim_start(),
                _ if rest.is_empty() => return Err(NoMatch::NeedsMore),
                '|' => {
                    let after_first = rest.strip_prefix(BARS).ok_or(NoMatch::Differs)?;
                    after_first.strip_prefix(BARS).unwrap_or(after_first)
                }
                _ => rest.strip_prefix(wanted).ok_or(NoMatch::Differs)?,
            };
        }
        self.rest = rest;
        Ok(())
    }

    pub(super) fn expect_any(&mut self, patterns: &[&str]) -> Result<(), NoMatch> {
        let mut outcome = Err(NoMatch::Differs);
        for pattern in patterns {
            match self.expect(pattern) {
                Ok(()) => return Ok(()),
                Err(NoMatch::NeedsMore) => outcome = Err(NoMatch::NeedsMore),
                Err(NoMatch::Differs) => {}
            }
        }
        outcome
    }

    /// Moves past `pattern` if it comes next, and says whether it did.
    pub(super) fn accept(&mut self, pattern: &str) -> Result<bool, NoMatch> {
        Ok(optional(self.expect(pattern))?.is_some())
    }

    fn accept_any(&mut self, patterns: &[&str]) -> Result<bool, NoMatch> {
        Ok(optional(self.expect_any(patterns))?.is_some())
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
    }

    fn calls(&mut self, format: &CallFormat, end: TextEnd) -> Result<Vec<TextCall>, NoMatch> {
        let is_wrapped = self.accept_any(format.wrapper_open)?;
        if format.needs_wrapper && !is_wrapped {
            return Err(NoMatch::Differs);
        }
        self.skip_space();
        self.expect(format.open)?;
        let mut calls = Vec::new();
        loop {
            calls.append(&mut self.body(format)?);
            self.is_past_name = true;
            // Some servers stop the model at the wrapper's closing tag, and leave that tag out.
            let may_end_here = end == TextEnd::Complete || (end == TextEnd::CutOff && !is_wrapped);
            let mut next = *self;
            next.skip_space();
            if format.wrapper_close.is_empty() || (may_end_here && next.rest.is_empty()) {
                return Ok(calls);
            }
            if next.accept_any(format.wrapper_close)? {
                *self = next;
                return Ok(calls);
            }
            if !next.accept(format.open)? {
                return if is_wrapped { Err(NoMatch::Differs) } else { Ok(calls) };
            }
            *self = next;
        }
    }

    /// Reads what follows the opening tag of a call, up to and with its closing tag.
    fn body(&mut self, format: &CallFormat) -> Result<Vec<TextCall>, NoMatch> {
        let calls = match &format.body {
            Body::JsonWithName => calls_with_names(self.json()?.root()).ok_or(NoMatch::Differs)?,
            Body::Json { name_end } => {
                let name = self.name(name_end)?;
                let arguments = object_source(self.json()?.root()).ok_or(NoMatch::Differs)?;
                vec![TextCall { name, arguments }]
            }
            Body::Tagged { name_end, tags } => {
                let name = self.name(name_end)?;
                vec![TextCall { name, arguments: self.tagged_arguments(tags, format.close)? }]
            }
        };
        self.skip_space();
        self.expect(format.close)?;
        Ok(calls)
    }

    fn name(&mut self, name_end: &str) -> Result<String, NoMatch> {
        let name = self.word(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))?;
        self.expect(name_end)?;
        Ok(name.to_owned())
    }

    fn word(&mut self, is_in_word: impl Fn(char) -> bool) -> Result<&'a str, NoMatch> {
        let word_end = self.rest.char_indices().find(|&(offset, c)| offset > MAX_NAME_BYTES || !is_in_word(c));
        let (length, _) = word_end.ok_or(NoMatch::NeedsMore)?;
        if !(1..=MAX_NAME_BYTES).contains(&length) {
            return Err(NoMatch::Differs);
        }
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok(word)
    }

    fn json(&mut self) -> Result<Document, NoMatch> {
        let mut ahead = *self;
        ahead.expect_any(&["{", "[~{"])?;
        self.is_past_name = true;
        let length = Nesting::length_of_value(self.rest.as_bytes()).ok_or(NoMatch::NeedsMore)?;
        let (source, rest) = self.rest.split_at(length);
        self.rest = rest;
        loose::parse(source).ok_or(NoMatch::Differs)
    }

    /// Returns the arguments as the source of a JSON object.
    fn tagged_arguments(&mut self, tags: &ArgumentTags, call_close: &str) -> Result<String, NoMatch> {
        let mut arguments = Vec::new();
        loop {
            self.skip_space();
            let Some((key, is_json)) = optional(self.argument_start(tags))? else { break };
            self.is_past_name = true;
            let value = self.value(tags, call_close)?;
            let value = if tags.has_own_lines { without_outer_line_breaks(value) } else { value };
            let as_json = if is_json { loose::parse(value).and_then(|json| json.root().raw()) } else { None };
            arguments.push((key, as_json.unwrap_or_else(|| Raw::of(value))));
        }
        Ok(Raw::object(arguments).to_text().to_string())
    }

    /// Moves to the start of an argument's value. Returns its key, and whether the value is JSON.
    fn argument_start(&mut self, tags: &ArgumentTags) -> Result<(&'a str, bool), NoMatch> {
        let mut ahead = *self;
        ahead.expect(tags.open)?;
        let key = ahead.word(|c| !"<>\"\n".contains(c))?;
        let is_json = ahead.accept_any(tags.before_json)?;
        if !is_json {
            ahead.expect_any(tags.before_text)?;
        }
        *self = ahead;
        Ok((key, is_json))
    }

    /// Nothing in a value is escaped, and it may hold markup itself. So it ends at a closing tag that closes no tag
    /// inside it, and that the next argument or the end of the call follows.
    fn value(&mut self, tags: &ArgumentTags, call_close: &str) -> Result<&'a str, NoMatch> {
        let text = self.rest;
        let mut depth = 0_usize;
        for (offset, _) in text.match_indices('<') {
            let mut tag = Self::new(&text[offset..]);
            if optional(tag.argument_start(tags))?.is_some() {
                depth += 1;
                continue;
            }
            if !tag.accept(tags.close)? {
                continue;
            }
            if depth > 0 {
                depth -= 1;
                continue;
            }
            let after_value = tag.rest;
            tag.skip_space();
            if tag.accept_any(&[tags.open, call_close])? {
                self.rest = after_value;
                return Ok(&text[..offset]);
            }
        }
        Err(NoMatch::NeedsMore)
    }
}

/// Makes it no error that something else comes next.
fn optional<T>(outcome: Result<T, NoMatch>) -> Result<Option<T>, NoMatch> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(NoMatch::Differs) => Ok(None),
        Err(NoMatch::NeedsMore) => Err(NoMatch::NeedsMore),
    }
}

fn without_outer_line_breaks(value: &str) -> &str {
    if let Some(inner) = value.strip_prefix("\r\n") {
        return inner.strip_suffix("\r\n").unwrap_or(inner);
    }
    let value = value.strip_prefix('\n').unwrap_or(value);
    value.strip_suffix('\n').unwrap_or(value)
}

fn calls_with_names(json: Json<'_>) -> Option<Vec<TextCall>> {
    let read = |call: Json<'_>| {
        let has_only_a_name = call.fields().count() == 1;
        let arguments = call.get("arguments").or(call.get("parameters"));
        let arguments = if has_only_a_name { "{}".to_owned() } else { object_source(arguments)? };
        Some(TextCall { name: call.get("name").string()?, arguments })
    };
    if json.is_array() { json.elements().map(read).collect() } else { Some(vec![read(json)?]) }
}

/// The source of an object, which may have been written inside a string.
fn object_source(json: Json<'_>) -> Option<String> {
    json.source_text().valid_object().as_ref().map(Text::to_string)
}
