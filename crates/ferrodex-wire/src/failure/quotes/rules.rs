//! Decides who wrote each part of an error message. The parent module states the rule that this one implements.

use std::ops::Range;

use super::Author;
use super::overlap::{Overlap, WINDOW};
use super::syntax::{self, ERROR_FIELDS, QUOTE_MARKS};
use crate::failure::phrases::{Meaning, phrases};
use crate::failure::{classify, rejection};

/// A shared run of this many words is too long to be chance.
const LONG_RUN: usize = 5;
/// These words announce a piece of the input, as in "Invalid value: ...".
const VALUE_WORDS: &[&str] = &["value", "text", "string", "word", "phrase", "term", "token", "near", "got"];
/// These words announce a path, an id, a parameter or a limit, as in "Invalid 'input[3].id'".
const REFERENCE_WORDS: &[&str] = &[
    "invalid",
    "parameter",
    "param",
    "field",
    "property",
    "argument",
    "id",
    "ids",
    "item",
    "call",
    "for",
    "at",
    "in",
    "of",
    "to",
    "before",
    "than",
    "most",
    "is",
    "or",
    "and",
    "the",
];
/// A provider's sentence may start with these words before it comes to a known phrase.
const FILLER_WORDS: &[&str] =
    &["the", "this", "your", "our", "a", "an", "server", "servers", "model", "is", "are", "currently"];
const MAX_FILLER_WORDS: usize = 4;
/// Only the last words of a longer prefix are read, which bounds the work for each word of a message.
const MAX_PREFIX_WORDS: usize = 24;
/// A prefix with one of these words is a gateway's, as in "Upstream request failed: ...".
const GATEWAY_WORDS: &[&str] = &["upstream", "provider", "gateway", "proxy"];
/// A prefix that contains one of these complains about the input, as in "Validation error: ...".
const INPUT_COMPLAINTS: &[&str] = &["valida", "pars", "syntax", "value", "input", "content", "prompt", "keyerror"];

/// Returns the author of each byte of the message.
pub(super) fn attribute(overlap: &Overlap<'_>) -> Vec<Author> {
    let mut attribution = Attribution { overlap, authors: vec![Author::Upstream; overlap.message.len()] };
    for bytes in syntax::request_objects(overlap.message) {
        attribution.assign(bytes, Author::Conversation);
    }
    for bytes in syntax::quoted_ranges(overlap.message) {
        let author = attribution.author_of_quoted(&bytes);
        attribution.assign(bytes, author);
    }
    for start in 0..overlap.words.len() {
        attribution.attribute_unquoted_run(start);
    }
    attribution.attribute_known_phrases();
    attribution.authors
}

struct Attribution<'a> {
    overlap: &'a Overlap<'a>,
    authors: Vec<Author>,
}

impl Attribution<'_> {
    /// Where rules disagree about a byte, the one that trusts it least wins.
    fn assign(&mut self, bytes: Range<usize>, author: Author) {
        for current in &mut self.authors[bytes] {
            *current = author.max(*current);
        }
    }

    /// Judges the `bytes` between two quotation marks.
    fn author_of_quoted(&self, bytes: &Range<usize>) -> Author {
        let overlap = self.overlap;
        let words = overlap.words_in(bytes);
        if !overlap.is_mostly_shared(words.clone()) || self.follows_error_field(words.start) {
            return Author::Upstream;
        }
        let previous = overlap.word_before(words.start);
        if VALUE_WORDS.contains(&previous) {
            return Author::Conversation;
        }
        let starts_error = self.starts_error(words.start);
        let text = &overlap.message[bytes.clone()];
        // In "'messages[2]' is not a valid role" the subject is a value, whereas a provider's path ends in a field.
        let ends_in_index = text.ends_with(|c: char| c == ']' || c.is_ascii_digit());
        let is_subject = ends_in_index && self.continues_sentence(words.end);
        let is_announced =
            (starts_error && !is_subject) || REFERENCE_WORDS.contains(&previous) || overlap.continues_run(words.start);
        if is_announced && is_reference(text) && !overlap.is_whole_text(words.clone()) {
            return Author::Upstream;
        }
        // A gateway may put the provider's message in quotation marks after its own prefix.
        if starts_error && words.start > 0 && !FILLER_WORDS.contains(&previous) {
            Author::Either
        } else {
            Author::Conversation
        }
    }

    /// Judges the shared run that starts with the word `start`, by the punctuation and the words around it.
    fn attribute_unquoted_run(&mut self, start: usize) {
        let overlap = self.overlap;
        let run = overlap.run(start);
        if run.is_empty() {
            return;
        }
        if VALUE_WORDS.contains(&overlap.word_before(start)) {
            let gap = overlap.gap_before(start);
            let after_colon =
                gap.trim_start().strip_prefix([':', '=']).map(|rest| rest.trim_start_matches([' ', '\\']));
            if after_colon.is_some_and(|rest| !rest.starts_with(QUOTE_MARKS)) {
                self.assign(overlap.bytes_of(run.clone()), Author::Conversation);
            } else if gap.trim().is_empty() && !overlap.continues_run(start) {
                self.assign(overlap.bytes_of(run.clone()), Author::Either);
            }
        }

        let whole_text = self.whole_text_in(run.clone());
        if self.starts_error(start) {
            // The text is the subject of the upstream's sentence, as in "... is not a valid role".
            if let Some(text) = whole_text.filter(|text| self.continues_sentence(text.end)) {
                self.assign(overlap.bytes_of(text), Author::Either);
            }
        } else if let Some(text) = whole_text {
            self.assign(overlap.bytes_of(text), Author::Either);
        } else if !overlap.continues_run(start) && self.stands_out(run.clone()) {
            self.assign(overlap.bytes_of(run), Author::Either);
        }
    }

    /// Finds a text of the conversation that `run` starts with, in full or up to an ellipsis.
    fn whole_text_in(&self, run: Range<usize>) -> Option<Range<usize>> {
        let overlap = self.overlap;
        // A tool's output of "2" must not match the index in `messages[2]`.
        let is_boundary = |index: usize| {
            let separates = |c: char| c.is_whitespace() || QUOTE_MARKS.contains(&c);
            index == 0 || index == overlap.words.len() || overlap.gap_before(index).contains(separates)
        };
        if !is_boundary(run.start) {
            return None;
        }
        let starts_long_text = overlap.starts_text(run.start);
        // The word before an ellipsis may be incomplete, and is then not a part of the run.
        if starts_long_text && overlap.is_cut_short(run.end - 1..overlap.words.len().min(run.end + 1)) {
            return Some(run);
        }
        let last_end = if starts_long_text { run.end } else { run.end.min(run.start + WINDOW - 1) };
        let mut candidates = (run.start + 1..=last_end).rev().map(|end| run.start..end);
        candidates.find(|text| is_boundary(text.end) && overlap.is_whole_text(text.clone()))
    }

    /// Whether `run` is a clause of its own, or too long to be shared by chance.
    fn stands_out(&self, run: Range<usize>) -> bool {
        let overlap = self.overlap;
        if is_reference(&overlap.message[overlap.bytes_of(run.clone())]) {
            return false;
        }
        let has_digit = |word: &str| word.contains(|c: char| c.is_ascii_digit());
        // A remark on a number, as in "8193 (exclusive)", belongs to the sentence around it.
        let is_remark = overlap.gap_before(run.start) == " (" && has_digit(overlap.word_before(run.start));
        let starts_clause = introduces(overlap.gap_before(run.start)) && !is_remark;
        let is_clause_end = |c: char| ".,;!?)]}>”’»…\n'\"`".contains(c);
        let ends_clause = run.end == overlap.words.len()
            || overlap.gap_before(run.end).contains(is_clause_end)
            || overlap.is_cut_short(run.end..run.end + 1);
        if starts_clause && ends_clause {
            return true;
        }
        // A pasted error differs from the real one in its numbers and ids, so its runs start and end next to them.
        let follows_number = !starts_clause && has_digit(overlap.word_before(run.start));
        let precedes_number = !ends_clause && has_digit(overlap.word_before(run.end + 1));
        run.len() >= LONG_RUN && !follows_number && !precedes_number
    }

    /// Whether the word `index` carries on the sentence before it.
    fn continues_sentence(&self, index: usize) -> bool {
        let overlap = self.overlap;
        let Some(word) = overlap.words.get(index) else { return false };
        let is_lower_case = overlap.message[word.range.clone()].starts_with(char::is_lowercase);
        is_lower_case && overlap.gap_before(index).ends_with(' ') && !overlap.gap_before(index).contains([':', ','])
    }

    /// Whether the word `index` is where a provider's message would start: at the start of the whole message, after a
    /// gateway's prefix, or in the message field of a nested error.
    fn starts_error(&self, mut index: usize) -> bool {
        let overlap = self.overlap;
        for _ in 0..MAX_FILLER_WORDS {
            if !FILLER_WORDS.contains(&overlap.word_before(index)) || introduces(overlap.gap_before(index)) {
                break;
            }
            index -= 1;
        }
        index == 0 || self.follows_error_field(index) || self.follows_gateway_prefix(index)
    }

    /// Whether the word `index` starts the value of a field such as `"message"`.
    fn follows_error_field(&self, index: usize) -> bool {
        let gap = self.overlap.gap_before(index).trim_start_matches('\\');
        let ends_field_name = gap.strip_prefix(['\'', '"']).is_some_and(|rest| rest.starts_with(':'));
        ends_field_name && ERROR_FIELDS.contains(&self.overlap.word_before(index))
    }

    /// Whether the clause before the word `index` only says that an error follows, as "litellm.RateLimitError:" and
    /// "Error code: 400 -" do.
    fn follows_gateway_prefix(&self, index: usize) -> bool {
        let overlap = self.overlap;
        let is_status = |word: &str| word.parse::<u16>().is_ok_and(|status| (400..600).contains(&status));
        let last = overlap.word_before(index);
        let gap = overlap.gap_before(index);
        if !introduces(gap) && !gap.contains("] ") && !is_status(last) {
            return false;
        }
        let starts_clause = |&start: &usize| [": ", " - "].iter().any(|mark| overlap.gap_before(start).contains(mark));
        let earliest = index.saturating_sub(MAX_PREFIX_WORDS);
        let prefix_start = (earliest..index).rev().find(starts_clause).unwrap_or(earliest);
        let prefix = &overlap.words[prefix_start..index];
        let names_error = last.ends_with("error") || last.ends_with("exception");
        let names_gateway =
            prefix.iter().any(|word| GATEWAY_WORDS.contains(&word.text.as_str()) || is_status(&word.text));
        (names_error || names_gateway)
            && !prefix.iter().any(|word| INPUT_COMPLAINTS.iter().any(|stem| word.text.contains(stem)))
    }

    /// Gives each known phrase one author.
    fn attribute_known_phrases(&mut self) {
        let overlap = self.overlap;
        // Only ASCII changes case, so that the offsets stay the same.
        let message = overlap.message.to_ascii_lowercase();
        let occurrences = |is_wanted: fn(Meaning) -> bool| -> Vec<Range<usize>> {
            let matches = phrases(is_wanted).flat_map(|phrase| message.match_indices(phrase));
            matches.map(|(start, phrase)| start..start + phrase.len()).collect()
        };

        // A phrase that lies partly outside a quote is the upstream's, as in "Invalid `signature` in `thinking`".
        for bytes in occurrences(Meaning::is_decisive) {
            let words = &overlap.words[overlap.words_in(&bytes)];
            if let Some(author) = words.iter().map(|word| self.authors[word.range.start]).min() {
                self.authors[bytes].fill(author);
            }
        }
        // A provider that states such a cause with no status or code for it does so in its first words.
        for bytes in occurrences(Meaning::causes_cooldown) {
            let words = overlap.words_in(&bytes);
            let is_in_run = words.clone().all(|index| overlap.continues_run(index));
            if is_in_run && !self.starts_error(words.start) {
                self.assign(bytes, Author::Either);
            }
        }
    }
}

/// Whether the punctuation in `gap` introduces what follows it.
fn introduces(gap: &str) -> bool {
    gap.contains([':', '=', '(', '{', '<', '“', '‘', '«', '—', '\n']) || gap.contains(" - ") || gap.contains(" [")
}

/// Whether `text` has the shape of a path, an id, a parameter or a number, and is not an error code.
fn is_reference(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    // The phrases for an image include paths.
    let is_code = phrases(|meaning| meaning.is_decisive() && meaning != Meaning::Image).any(|code| text.contains(code));
    let has_shape = rejection::may_be_id(&text) || classify::names_output_limit(&text);
    has_shape && !is_code && !text.contains(char::is_whitespace)
}
