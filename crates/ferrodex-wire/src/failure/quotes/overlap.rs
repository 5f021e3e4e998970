//! Describes which words of a message the conversation contains too.

use std::collections::HashSet;
use std::ops::Range;

use super::search::{TEXT_END, TEXT_START};
use super::words::{self, Word};

/// Messages are compared with the conversation in windows of up to this many words. A longer run counts as shared if
/// each of its windows is.
pub(super) const WINDOW: usize = 3;

/// A message, and the result of searching the conversation for its [`patterns`]. Ranges count words unless they are
/// named `bytes`.
pub(super) struct Overlap<'a> {
    pub(super) message: &'a str,
    pub(super) words: Vec<Word>,
    found: &'a HashSet<String>,
    /// For each word, the end of the longest shared run that starts with it.
    run_ends: Vec<usize>,
    /// For each window, by its first word, whether a text of the conversation ends with it.
    ends_text: Vec<bool>,
}

/// Lists what [`Overlap`] needs to know about `message`.
pub(super) fn patterns(message: &str) -> Vec<String> {
    let words = words::split(message);
    let mut patterns = Vec::new();
    for window in (1..=WINDOW).flat_map(|length| words.windows(length)) {
        patterns.push(pattern("", window, ""));
        if window.len() < WINDOW {
            patterns.push(pattern(TEXT_START, window, TEXT_END));
        } else {
            patterns.push(pattern(TEXT_START, window, ""));
            patterns.push(pattern("", window, TEXT_END));
        }
    }
    patterns
}

fn pattern(before: &str, window: &[Word], after: &str) -> String {
    format!("{before} {} {after}", words::join(window))
}

impl<'a> Overlap<'a> {
    pub(super) fn new(message: &'a str, found: &'a HashSet<String>) -> Self {
        let words = words::split(message);
        let ends_text = words.windows(WINDOW).map(|window| found.contains(&pattern("", window, TEXT_END))).collect();
        let mut overlap = Self { message, run_ends: vec![0; words.len()], ends_text, words, found };
        for start in (0..overlap.words.len()).rev() {
            let length = (1..=WINDOW).take_while(|length| overlap.is_shared(start..start + length)).count();
            let continued = if length == WINDOW { overlap.run_ends[start + 1] } else { 0 };
            overlap.run_ends[start] = continued.max(start + length);
        }
        overlap
    }

    /// Whether the conversation contains `window`, which has at most [`WINDOW`] words.
    fn is_shared(&self, window: Range<usize>) -> bool {
        self.words.get(window).is_some_and(|words| self.found.contains(&pattern("", words, "")))
    }

    /// The longest shared run that starts with the word `start`. It is empty if the conversation lacks that word.
    pub(super) fn run(&self, start: usize) -> Range<usize> {
        start..self.run_ends.get(start).copied().unwrap_or(start)
    }

    /// Whether the word `index` is in a shared run that started before it and fills at least one window.
    pub(super) fn continues_run(&self, index: usize) -> bool {
        (index.saturating_sub(WINDOW - 1)..index).any(|start| self.run(start).len() >= WINDOW)
            && (self.run(index).len() < WINDOW || self.run(index - 1).len() >= WINDOW)
    }

    /// Whether `range` is one whole text of the conversation, such as a user's message or the name of the model.
    pub(super) fn is_whole_text(&self, range: Range<usize>) -> bool {
        if range.is_empty() || range.end > self.run(range.start).end {
            return false;
        }
        if range.len() < WINDOW {
            return self.found.contains(&pattern(TEXT_START, &self.words[range], TEXT_END));
        }
        self.ends_text[range.end - WINDOW] && self.starts_text(range.start)
    }

    /// Whether a text of the conversation starts with the window at `start`.
    pub(super) fn starts_text(&self, start: usize) -> bool {
        let window = self.words.get(start..start + WINDOW);
        window.is_some_and(|window| self.found.contains(&pattern(TEXT_START, window, "")))
    }

    /// Whether the conversation contains at least half of `range`. A quote is not always exact: it may be cut in the
    /// middle of a word, or have a secret removed.
    pub(super) fn is_mostly_shared(&self, range: Range<usize>) -> bool {
        let is_short = range.len() == 1 || (range.len() <= WINDOW && self.is_cut_short(range.clone()));
        let is_shared = |index: &usize| {
            let pairs_with_next = index + 1 < range.end && self.run(*index).len() >= 2;
            let pairs_with_previous = *index > range.start && self.run(index - 1).len() >= 2;
            pairs_with_next || pairs_with_previous || (is_short && !self.run(*index).is_empty())
        };
        !range.is_empty() && 2 * range.clone().filter(is_shared).count() >= range.len()
    }

    /// Whether an ellipsis follows one of the words in `range`.
    pub(super) fn is_cut_short(&self, range: Range<usize>) -> bool {
        range.map(|index| self.gap_before(index + 1)).any(|gap| gap.contains("...") || gap.contains('…'))
    }

    /// The punctuation and white space before the word `index`, or at the end of the message if there is no such word.
    pub(super) fn gap_before(&self, index: usize) -> &'a str {
        let start = index.checked_sub(1).and_then(|previous| self.words.get(previous)).map_or(0, |word| word.range.end);
        let end = self.words.get(index).map_or(self.message.len(), |word| word.range.start);
        &self.message[start..end]
    }

    /// The word before the word `index`, or nothing at the start of the message.
    pub(super) fn word_before(&self, index: usize) -> &str {
        index.checked_sub(1).and_then(|previous| self.words.get(previous)).map_or("", |word| &word.text)
    }

    /// The words that start within `bytes`.
    pub(super) fn words_in(&self, bytes: &Range<usize>) -> Range<usize> {
        let first_from = |byte: usize| self.words.partition_point(|word| word.range.start < byte);
        first_from(bytes.start)..first_from(bytes.end)
    }

    /// The bytes from the first to the last word of `range`, which must not be empty.
    pub(super) fn bytes_of(&self, range: Range<usize>) -> Range<usize> {
        self.words[range.start].range.start..self.words[range.end - 1].range.end
    }
}
