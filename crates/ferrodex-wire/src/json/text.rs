//! Strings that stay in their JSON spelling.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use memchr::{memchr, memchr_iter};

use super::walk::{self, DEFAULT_MAX_DEPTH, Kind};
use super::{Json, Raw};

/// The content of a JSON string, without its quotes and still escaped. It never has a lone surrogate.
///
/// Cloning shares the bytes. Two texts are equal if they decode alike, however they were spelled.
#[derive(Clone, Default)]
pub struct Text(Bytes);

impl Text {
    pub(super) fn from_escaped(escaped: Bytes) -> Self {
        Self(escaped)
    }

    /// `text` must need no escape.
    pub(crate) const fn literal(text: &'static str) -> Self {
        Self(Bytes::from_static(text.as_bytes()))
    }

    pub fn escaped(&self) -> &Bytes {
        &self.0
    }

    /// A copy that does not keep its buffer in memory.
    pub(crate) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// Borrows when there is nothing to unescape.
    pub fn decode(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    /// The decoded text as UTF-8, without the cost of checking it again.
    pub fn decoded_bytes(&self) -> Cow<'_, [u8]> {
        unescape_bytes(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empty, or white space only.
    pub fn is_blank(&self) -> bool {
        let mut rest = &self.0[..];
        while let [b' ', after @ ..] | [b'\\', b'n' | b't' | b'r', after @ ..] = rest {
            rest = after;
        }
        // Only a text that may still be blank is decoded whole.
        let first = match rest {
            [] => return true,
            [b'\\', b'u', digits @ ..] => unicode_escape(digits).0,
            [b'\\', b'f', ..] => '\u{c}',
            [..0x80, ..] => return false,
            _ => String::from_utf8_lossy(&rest[..rest.len().min(4)]).chars().next().unwrap_or_default(),
        };
        first.is_whitespace() && unescape(rest).trim().is_empty()
    }

    /// Whether the text has `needle`, which must be spelled the same escaped or not, such as a word.
    pub fn contains(&self, needle: &str) -> bool {
        // Most texts are shorter than what a substring searcher takes to set up.
        let starts = |&first| memchr_iter(first, &self.0).any(|at| self.0[at..].starts_with(needle.as_bytes()));
        needle.as_bytes().first().is_none_or(starts)
    }

    /// The text after `prefix`, which must need no escape.
    pub fn strip_prefix(&self, prefix: &str) -> Option<Self> {
        self.0.starts_with(prefix.as_bytes()).then(|| Self(self.0.slice(prefix.len()..)))
    }

    /// The text on either side of `separator`, which must start with punctuation that no escape has.
    pub(crate) fn split_once(&self, separator: &str) -> Option<(Self, Self)> {
        let at = memchr::memmem::find(&self.0, separator.as_bytes())?;
        Some((Self(self.0.slice(..at)), Self(self.0.slice(at + separator.len()..))))
    }

    /// Copies `texts` into one, with `separator` between them. A single text is shared, not copied.
    pub fn join<'a>(texts: impl IntoIterator<Item = &'a Text>, separator: &str) -> Self {
        match &texts.into_iter().collect::<Vec<_>>()[..] {
            [only] => (*only).clone(),
            texts => {
                let pieces: Vec<&[u8]> = texts.iter().map(|text| &text.0[..]).collect();
                Self(pieces.join(&Self::from(separator).0[..]).into())
            }
        }
    }

    /// The JSON object that this text spells, as in call arguments.
    pub fn parse_object(&self) -> Option<Raw> {
        let document = super::Document::parse(self.decoded_bytes().into_owned().into()).ok()?;
        document.root().portable().filter(|_| document.root().is_object())
    }

    /// This text if it spells a JSON object, with any lone surrogate that an escape inside that spells replaced.
    pub fn valid_object(&self) -> Option<Self> {
        let nodes = walk::index(&self.decoded_bytes(), DEFAULT_MAX_DEPTH).ok()?;
        if nodes.iter().any(|node| node.kind == Kind::SurrogateString) {
            return self.parse_object().map(|object| object.to_text());
        }
        (nodes.first()?.kind == Kind::Object).then(|| self.clone())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        let mut escaped = Vec::with_capacity(text.len());
        escape(text, |piece| escaped.extend_from_slice(piece));
        Self(escaped.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::from(&*text)
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.decoded_bytes() == other.decoded_bytes()
    }
}

impl Eq for Text {}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.decoded_bytes() == other.as_bytes()
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.decoded_bytes().hash(state);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.decode())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.decode().fmt(f)
    }
}

/// Joins the pieces of a streamed string. A provider may end a piece between the two escapes of a surrogate pair.
#[derive(Default)]
pub struct TextBuffer(Vec<u8>);

impl TextBuffer {
    /// Adds a string value; any other value adds nothing.
    pub fn push(&mut self, piece: Json<'_>) {
        self.0.extend_from_slice(piece.unquoted().unwrap_or_default());
    }

    pub fn push_text(&mut self, text: &Text) {
        self.0.extend_from_slice(&text.0);
    }

    /// Returns `piece` for immediate use, holding back only a final half of a surrogate pair for the next call.
    pub fn pass(&mut self, piece: Json<'_>) -> Text {
        if self.0.is_empty() && piece.kind() != Some(Kind::SurrogateString) {
            return piece.text().unwrap_or_default();
        }
        self.push(piece);
        let half = escapes(&self.0).last().filter(|&(at, unit)| at + 6 == self.0.len() && is_high(unit));
        let held = self.0.split_off(half.map_or(self.0.len(), |(at, _)| at));
        Text(mend_surrogates(std::mem::replace(&mut self.0, held).into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of what is held, in escaped bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A copy of all that was added.
    pub fn text(&self) -> Text {
        Text(mend_surrogates(Bytes::copy_from_slice(&self.0)))
    }

    /// All that was added, leaving the buffer empty.
    pub fn take(&mut self) -> Text {
        Text(mend_surrogates(std::mem::take(&mut self.0).into()))
    }
}

pub(super) fn escape(text: &str, mut write: impl FnMut(&[u8])) {
    let (mut rest, is_special) = (text.as_bytes(), |&byte: &u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\'));
    // Names and ids have none, and a search with no early exit runs on vectors.
    let has_any = rest.iter().fold(false, |any, byte| any | is_special(byte));
    while has_any && let Some(at) = rest.iter().position(is_special) {
        write(&rest[..at]);
        match rest[at] {
            b'\n' => write(b"\\n"),
            b'\r' => write(b"\\r"),
            b'\t' => write(b"\\t"),
            byte @ (b'"' | b'\\') => write(&[b'\\', byte]),
            byte => write(format!("\\u{byte:04x}").as_bytes()),
        }
        rest = &rest[at + 1..];
    }
    write(rest);
}

pub(super) fn unescape(escaped: &[u8]) -> Cow<'_, str> {
    match unescape_bytes(escaped) {
        Cow::Borrowed(bytes) => Cow::Borrowed(str::from_utf8(bytes).unwrap_or_default()),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8(bytes).unwrap_or_default()),
    }
}

/// An escape spells at least one byte with at most six.
#[cold]
pub(super) fn spells(escaped: &[u8], expected: &str) -> bool {
    escaped.len() <= 6 * expected.len() && unescape_bytes(escaped) == expected.as_bytes()
}

fn unescape_bytes(escaped: &[u8]) -> Cow<'_, [u8]> {
    let Some(first) = memchr(b'\\', escaped) else { return Cow::Borrowed(escaped) };
    // Where there is one escape there are many, so bytes are moved singly. No escape is shorter than its character.
    let (mut decoded, mut length, mut rest) = (escaped.to_vec(), first, &escaped[first..]);
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => break,
            [b'\\', b'u', digits @ ..] => {
                let (character, spelled) = unicode_escape(digits);
                length += character.encode_utf8(&mut decoded[length..]).len();
                rest = rest.get(spelled..).unwrap_or_default();
                continue;
            }
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b'b', rest @ ..] => (0x08, rest),
            [b'\\', b'f', rest @ ..] => (0x0c, rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        decoded[length] = byte;
        length += 1;
    }
    decoded.truncate(length);
    Cow::Owned(decoded)
}

/// The character that follows `\u`, and the length of the one or two escapes that spell it.
fn unicode_escape(digits: &[u8]) -> (char, usize) {
    let second = digits.get(4..).and_then(|rest| rest.strip_prefix(b"\\u")).and_then(code_unit);
    match char::decode_utf16(code_unit(digits).into_iter().chain(second)).next() {
        Some(Ok(character)) => (character, 6 * character.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}

pub(super) fn code_unit(digits: &[u8]) -> Option<u16> {
    let digits = digits.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

fn is_high(unit: u16) -> bool {
    (0xd800..0xdc00).contains(&unit)
}

/// The position and value of each `\u` escape.
fn escapes(json: &[u8]) -> impl Iterator<Item = (usize, u16)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let at = from + memchr(b'\\', json.get(from..)?)?;
            from = at + 2;
            if let Some(unit) = json.get(at + 1..)?.strip_prefix(b"u").and_then(code_unit) {
                return Some((at, unit));
            }
        }
    })
}

/// Replaces each lone surrogate escape in JSON source with U+FFFD. Copies only if there is one.
pub(super) fn mend_surrogates(json: Bytes) -> Bytes {
    let mut mended = None;
    let mut halves = escapes(&json).filter(|(_, unit)| (0xd800..0xe000).contains(unit)).peekable();
    while let Some((at, unit)) = halves.next() {
        let paired = is_high(unit) && halves.next_if(|&(next, low)| next == at + 6 && !is_high(low)).is_some();
        if !paired {
            mended.get_or_insert_with(|| json.to_vec())[at..at + 6].copy_from_slice(b"\\ufffd");
        }
    }
    drop(halves);
    mended.map_or(json, Bytes::from)
}
