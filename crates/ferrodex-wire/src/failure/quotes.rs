//! Finds the conversation text that an upstream quotes in an error, so that it cannot steer a decision.
//!
//! Text that is in both the error and the conversation is not always a quote, because people paste real errors into
//! their conversations. The rule therefore also asks how the error presents that text. Case, white space, punctuation
//! and escapes are ignored in the comparison. Each part of a message gets one [`Author`]:
//!
//! - **The conversation**, if the error sets shared text apart as input: in quotation marks, or after words such as
//!   "value:". An object with the fields of a request is always the conversation's.
//! - **Either**, if shared text has no such marks but stands out: it is a whole text of the conversation, a clause of
//!   its own, or five or more words in a row.
//! - **The upstream**, otherwise. That includes shared text that stands where an error starts (at the start of the
//!   message, after a gateway's prefix, or in a nested error's `message`), and a path, an id, a parameter or a limit
//!   that the error names as providers do ("Invalid 'input[3].id'", "Item with id 'rs_1'").
//!
//! The classifier never reads the conversation's parts. It reads the parts that could be either's only to recognise
//! an overflow, a lost continuation or a rejected opaque value, since missing one of those ends the thread. It does not
//! take a cooldown, a delay, an output cap or a mark on an ordinary item from them, since a wrong one harms other
//! conversations or loses text. A nested JSON error is opened only if the upstream wrote some of it. The HTTP status,
//! the headers and the outer error's fields always count, because no conversation can forge them.
//!
//! # Cost
//!
//! `search` reads the request once, at a constant cost per byte and without copying it. Everything else reads only the
//! messages, whose length and number `envelope` caps. Some of the `rules` are quadratic in that capped length.
//!
//! # Limits
//!
//! - An echo without quotation marks that stands where an error starts looks exactly like a real error that was also
//!   pasted, and is believed. A phrase that causes a cooldown must then be among its first words.
//! - An echo of an overflow or of a rejected opaque value is believed wherever it is not set apart as input.
//! - A real error behind a prefix that is not recognised as a gateway's is doubted if it was also pasted. Apart from
//!   the three kinds above, it is then classified by its status and codes. If that prefix puts it in quotation
//!   marks, it is taken for a quote whatever its kind.
//! - A few words in mid-sentence with no marks are taken for chance. A paraphrase or a translation is not found.
//! - The words that announce input or a reference are English.

mod log;
mod overlap;
mod rules;
mod search;
mod syntax;
mod words;

use std::collections::HashSet;
use std::ops::Range;

use crate::model::request::Request;
use overlap::Overlap;

/// Stands in for text that was removed.
const PLACEHOLDER: &str = "[…]";

/// Who wrote a part of an error message, from the most trusted to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    Upstream,
    /// The part is a quote, or else the upstream's own wording that someone also pasted into the conversation.
    Either,
    Conversation,
}

/// The phrases that some error messages have in common with a conversation.
pub(super) struct SharedPhrases(HashSet<String>);

impl SharedPhrases {
    /// Compares `messages`, which must be of capped length, with `request` in one pass over the request.
    pub(super) fn find(messages: &[&str], request: &Request) -> Self {
        let mut patterns = HashSet::new();
        for message in messages.iter().collect::<HashSet<_>>() {
            patterns.extend(overlap::patterns(message));
            patterns.extend(log::patterns(message));
        }
        Self(search::find(patterns, request))
    }

    /// Decides who wrote each part of `message`, which must be one of those that were compared.
    pub(super) fn attribute<'a>(&self, message: &'a str) -> AttributedMessage<'a> {
        AttributedMessage { message, authors: rules::attribute(&Overlap::new(message, &self.0)) }
    }

    /// Returns `message`, which must be one of those that were compared, without any conversation text.
    pub(super) fn log_message(&self, message: &str) -> String {
        log::without_conversation(&self.attribute(message), &self.0)
    }
}

/// A message, with the author of each byte.
pub(super) struct AttributedMessage<'a> {
    message: &'a str,
    authors: Vec<Author>,
}

impl AttributedMessage<'_> {
    /// The message with a placeholder for each part whose author is trusted less than `least_trusted`.
    pub(super) fn keeping(&self, least_trusted: Author) -> String {
        let mut kept = String::new();
        for (index, character) in self.message.char_indices() {
            if self.authors[index] <= least_trusted {
                kept.push(character);
            } else if !kept.ends_with(PLACEHOLDER) {
                kept.push_str(PLACEHOLDER);
            }
        }
        kept
    }

    /// Whether the upstream wrote any word within `bytes`. Where the message was cut before them, its last word decides.
    pub(super) fn has_upstream_word(&self, bytes: &Range<usize>) -> bool {
        let words = words::split(self.message);
        let is_upstreams = |word: &words::Word| self.authors[word.range.start] == Author::Upstream;
        match words.last() {
            Some(last) if last.range.start < bytes.start => is_upstreams(last),
            _ => words.iter().filter(|word| bytes.contains(&word.range.start)).any(is_upstreams),
        }
    }
}

#[cfg(test)]
mod tests;
