//! Removes conversation text from a message for the log.
//!
//! This removes more than the classifier ignores. The log must not hold text from the conversation even if the
//! upstream wrote the same words by itself.

use std::collections::HashSet;

use super::syntax::QUOTE_MARKS;
use super::{AttributedMessage, Author, PLACEHOLDER, words};

/// A longer token is a key, a ciphertext or some other data, and is always removed.
const MAX_TOKEN_BYTES: usize = 64;
/// A token of this length is removed if the conversation contains it, even without quotation marks.
const RARE_TOKEN_BYTES: usize = 16;
/// Anything shorter occurs in most conversations by chance.
const MIN_PHRASE_BYTES: usize = 4;
/// This many tokens in a row are removed if the conversation contains them.
const RUN_TOKENS: usize = 3;

/// Lists what [`without_conversation`] needs to know about `message`.
pub(super) fn patterns(message: &str) -> Vec<String> {
    let tokens: Vec<&str> = message.split_whitespace().collect();
    let mut patterns: Vec<String> = tokens.iter().flat_map(|token| token_patterns(token)).collect();
    patterns.extend(tokens.windows(RUN_TOKENS).filter_map(|run| pattern(&run.join(" "))));
    patterns
}

/// The pattern also matches inside a word, since a quote may be cut anywhere.
fn pattern(phrase: &str) -> Option<String> {
    let phrase = phrase.trim_matches(|c: char| !c.is_alphanumeric() && c != '\\');
    let pattern = words::join(&words::split(phrase));
    (phrase.len() >= MIN_PHRASE_BYTES && !pattern.is_empty()).then_some(pattern)
}

/// The patterns for the pieces of a token that has quotation marks or is rare.
fn token_patterns(token: &str) -> Vec<String> {
    let is_checked = token.contains(QUOTE_MARKS) || token.len() >= RARE_TOKEN_BYTES;
    if !is_checked || token.len() > MAX_TOKEN_BYTES {
        return Vec::new();
    }
    let unescaped = token.replace("\\n", "\\").replace("\\t", "\\");
    let pieces = token.split(QUOTE_MARKS).chain(unescaped.split(['\'', '"', '`', '\\']));
    pieces.filter_map(pattern).collect()
}

/// Replaces the tokens, that is the pieces between white space, which may come from the conversation.
pub(super) fn without_conversation(attributed: &AttributedMessage<'_>, found: &HashSet<String>) -> String {
    let mut tokens = Vec::new();
    let mut is_removed = Vec::new();
    let mut start = 0;
    for piece in attributed.message.split_inclusive(char::is_whitespace) {
        let token = piece.trim_end();
        if !token.is_empty() {
            let is_quote =
                attributed.authors[start..start + token.len()].iter().any(|author| *author != Author::Upstream);
            let is_shared = token_patterns(token).iter().any(|pattern| found.contains(pattern));
            tokens.push(token);
            is_removed.push(is_quote || is_shared || token.len() > MAX_TOKEN_BYTES);
        }
        start += piece.len();
    }
    for (index, run) in tokens.windows(RUN_TOKENS).enumerate() {
        if pattern(&run.join(" ")).is_some_and(|pattern| found.contains(&pattern)) {
            is_removed[index..index + RUN_TOKENS].fill(true);
        }
    }

    let mut kept = Vec::new();
    for (token, is_removed) in tokens.into_iter().zip(is_removed) {
        if !is_removed {
            kept.push(token);
        } else if kept.last() != Some(&PLACEHOLDER) {
            kept.push(PLACEHOLDER);
        }
    }
    kept.join(" ")
}
