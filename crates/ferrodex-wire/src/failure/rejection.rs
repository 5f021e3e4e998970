//! Recognises a refusal of something replayed from the history, and what it names.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub kind: RejectionKind,
    pub reference: Reference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RejectionKind {
    /// An encrypted part of an agent message or a tool output.
    Parts,
    /// A reasoning blob, a compaction or a signature.
    Reasoning,
    /// An image, which the message may not point to.
    Image,
    /// The ordinary item that is named.
    Item,
}

/// What the message points to, in terms of the request as it was sent upstream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reference {
    /// The first and last characters of a value.
    pub ends: Option<(String, String)>,
    /// Words that may be item ids or call ids.
    pub ids: Vec<String>,
    /// An index into the history array, and one into that element's parts.
    pub position: Option<(usize, Option<usize>)>,
}

const PARTS: &[&str] = &["encrypted function output content"];
const REASONING: &[&str] = &[
    "invalid_encrypted_content",
    "the encrypted content",
    "encrypted content could not be",
    "encrypted content is not supported",
    "was not issued to this caller",
    "thinking_signature_invalid",
    "could not decode the compaction blob",
    "could not decrypt the provided encrypted_content",
    "created under a different azure openai resource",
    "does not belong to this connection",
    "invalid `signature` in `thinking`",
    "invalid `data` in `redacted_thinking`",
    "blocks in the latest assistant message cannot be modified",
    "each thinking block must contain",
    "expected `thinking` or `redacted_thinking`",
    "corrupted thought signature",
    "invalid thought signature",
    "thought signature is not valid",
];
const IMAGE: &[&str] = &[
    "does not represent a valid image",
    "data url with an image mime type",
    "image urls are not currently supported",
    "could not process image",
    "unable to process input image",
    "unknown variant `image_url`",
    "does not support image",
    "support image input",
    // Paths to an image, which may lie inside a tool's result.
    ".image.source",
    ".image_url",
    ".inline_data",
];
const NAMES_AN_ID: &[&str] = &[
    "item with id",
    "duplicate item found",
    "was provided without its required",
    "no tool output found for",
    "no tool call found for",
    "did not have response messages",
    "`tool_use` ids were found without",
];

impl Rejection {
    /// `words` is the codes and the message in lower case; `param` is the error's own pointer, if it has one.
    pub(super) fn read(message: &str, words: &str, param: Option<&str>) -> Option<Self> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let position = position(message).or_else(|| position(param?));
        let subject = match position {
            _ if says(PARTS) => RejectionKind::Parts,
            _ if says(REASONING) => RejectionKind::Reasoning,
            _ if says(IMAGE) => RejectionKind::Image,
            _ if says(NAMES_AN_ID) => RejectionKind::Item,
            Some(_) => RejectionKind::Item,
            None => return None,
        };
        let is_id_character = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let may_be_id = |word: &&str| word.contains('_') || word.contains(|c: char| c.is_ascii_digit());
        let ids = message.split(|c| !is_id_character(c)).filter(may_be_id).take(64).map(str::to_owned).collect();
        Some(Self { kind: subject, reference: Reference { ends: ends(message), ids, position } })
    }
}

/// `gAAA...xyz=`
fn ends(message: &str) -> Option<(String, String)> {
    let (_, rest) = message.split_once("ncrypted content ")?;
    let (first, last) = rest.split(' ').next()?.split_once("...")?;
    (!first.is_empty() && !last.is_empty()).then(|| (first.to_owned(), last.to_owned()))
}

/// `input[3].output[1]`, `messages.3.content.1` and the like.
fn position(message: &str) -> Option<(usize, Option<usize>)> {
    let after = |text: &str, name: &str| -> Option<(usize, usize)> {
        let rest = text.strip_prefix(name)?.strip_prefix(['[', '.'])?;
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        Some((rest[..digits].parse().ok()?, name.len() + 1 + digits))
    };
    ["input", "messages", "contents"].iter().flat_map(|array| message.match_indices(array)).find_map(|(at, array)| {
        let (entry, length) = after(&message[at..], array)?;
        let rest = message[at + length..].trim_start_matches(']');
        let part = [".content", ".output", ".parts"].iter().find_map(|parts| after(rest, parts));
        Some((entry, part.map(|(part, _)| part)))
    })
}
