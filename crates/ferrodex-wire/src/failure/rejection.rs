//! Recognises an error that rejects a piece of the history, and reads which piece it names.

use super::phrases::Meaning;

/// Further ids in one message are ignored.
const MAX_IDS: usize = 64;

/// An upstream's refusal of one piece of the history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub kind: RejectionKind,
    pub reference: RejectionReference,
}

/// The kind of thing that was rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RejectionKind {
    /// An encrypted part of an agent message or a tool output.
    Parts,
    /// Encrypted reasoning, a compaction or a reasoning signature.
    Reasoning,
    /// An image. The message does not always say which one.
    Image,
    /// The ordinary item that the message names.
    Item,
}

/// What the message points to, in terms of the request as it was sent upstream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RejectionReference {
    /// The first and last characters of an opaque value.
    pub ends: Option<(String, String)>,
    /// Words that may be item ids or call ids.
    pub ids: Vec<String>,
    /// An index into the history array, and one into that element's parts.
    pub position: Option<(usize, Option<usize>)>,
}

impl Rejection {
    /// `text` is the codes and the message in lower case. `param` is the error's field of that name, which may hold
    /// a path into the request.
    pub(super) fn read(message: &str, text: &str, param: Option<&str>) -> Option<Self> {
        let position = position(message).or_else(|| position(param?));
        let kind = if Meaning::EncryptedPart.is_in(text) {
            RejectionKind::Parts
        } else if Meaning::Reasoning.is_in(text) {
            RejectionKind::Reasoning
        } else if Meaning::Image.is_in(text) {
            RejectionKind::Image
        } else if Meaning::NamesAnId.is_in(text) || position.is_some() {
            RejectionKind::Item
        } else {
            return None;
        };
        Some(Self { kind, reference: RejectionReference { ends: ends(message), ids: ids(message), position } })
    }
}

/// Whether `word` has the shape of an item id or a call id.
pub(super) fn may_be_id(word: &str) -> bool {
    word.contains(|c: char| c == '_' || c.is_ascii_digit())
}

fn ids(message: &str) -> Vec<String> {
    let is_id_character = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let words = message.split(|c| !is_id_character(c));
    words.filter(|word| may_be_id(word)).take(MAX_IDS).map(str::to_owned).collect()
}

/// Reads the two ends of a ciphertext from a message such as "The encrypted content gAAA...xyz= is not valid".
fn ends(message: &str) -> Option<(String, String)> {
    // The first letter is left out because it comes in either case.
    let (_, rest) = message.split_once("ncrypted content ")?;
    let (first, last) = rest.split(' ').next()?.split_once("...")?;
    (!first.is_empty() && !last.is_empty()).then(|| (first.to_owned(), last.to_owned()))
}

/// Finds a path into the history, such as `input[3].output[1]` or `messages.3.content.1`.
fn position(message: &str) -> Option<(usize, Option<usize>)> {
    for array in ["input", "messages", "contents"] {
        for (start, _) in message.match_indices(array) {
            let Some((entry, rest)) = index_after(&message[start..], array) else { continue };
            let part = [".content", ".output", ".parts"].iter().find_map(|parts| index_after(rest, parts));
            return Some((entry, part.map(|(index, _)| index)));
        }
    }
    None
}

/// Reads `name[3]` or `name.3` from the start of `text`. Returns the index and the text that follows.
fn index_after<'a>(text: &'a str, name: &str) -> Option<(usize, &'a str)> {
    let rest = text.strip_prefix(name)?.strip_prefix(['[', '.'])?;
    let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    Some((digits.parse().ok()?, rest.trim_start_matches(']')))
}
