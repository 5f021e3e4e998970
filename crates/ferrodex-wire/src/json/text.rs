//! Strings that are kept in their escaped JSON form, so that they pass through without being decoded.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use memchr::{memchr, memchr_iter};

use super::walk::{self, DEFAULT_MAX_DEPTH, NodeKind};
use super::{Json, Raw};

/// The length of one `\uXXXX` escape.
const UNICODE_ESCAPE_LENGTH: usize = 6;

/// The content of a JSON string, without its quotes and still escaped. It never has a lone surrogate.
///
/// Cloning shares the bytes. Two texts are equal if they decode to the same string, even if their escapes differ.
#[derive(Clone, Default)]
pub struct Text(Bytes);

impl Text {
    pub(super) fn from_escaped(escaped: Bytes) -> Self {
        Self(escaped)
    }

    /// Wraps a constant, which must have no character that JSON escapes.
    pub(crate) const fn literal(text: &'static str) -> Self {
        Self(Bytes::from_static(text.as_bytes()))
    }

    pub fn escaped(&self) -> &Bytes {
        &self.0
    }

    /// Returns about `length` bytes of the escaped text, from about `start`. Neither end splits an escape or a character.
    pub fn excerpt(&self, start: usize, length: usize) -> Self {
        const LONGEST_ESCAPE: usize = br"\u0000".len();
        let bytes = &self.0;
        let is_boundary = |&index: &usize| match (&bytes[index.saturating_sub(LONGEST_ESCAPE - 1)..index], bytes[index])
        {
            (before, b'\\') => before.last() != Some(&b'\\'),
            (before, byte) => !before.contains(&b'\\') && !(0x80..0xc0).contains(&byte),
        };
        let boundary_from = |index: usize| (index..bytes.len()).find(is_boundary).unwrap_or(bytes.len());
        let start = boundary_from(start);
        Self(bytes.slice(start..boundary_from(start + length)))
    }

    /// Copies the text, so that the copy does not keep the whole source buffer in memory.
    pub(crate) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// Decodes the escapes. The result is borrowed if there are none.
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

    /// Whether the text is empty or has only white space.
    pub fn is_blank(&self) -> bool {
        let mut rest = &self.0[..];
        while let [b' ', after @ ..] | [b'\\', b'n' | b't' | b'r', after @ ..] = rest {
            rest = after;
        }
        // Check the next character alone first, so that a long text that is not blank is never decoded.
        let first = match rest {
            [] => return true,
            [b'\\', b'u', digits @ ..] => decode_unicode_escape(digits).0,
            [b'\\', b'f', ..] => '\u{c}',
            [..0x80, ..] => return false,
            _ => String::from_utf8_lossy(&rest[..rest.len().min(4)]).chars().next().unwrap_or_default(),
        };
        first.is_whitespace() && unescape(rest).trim().is_empty()
    }

    /// Whether the escaped text contains `needle`. The needle must read the same escaped and unescaped, as a word does.
    pub fn contains(&self, needle: &str) -> bool {
        // For most texts, setting up a substring searcher would take longer than this search.
        let Some(&first_byte) = needle.as_bytes().first() else { return true };
        memchr_iter(first_byte, &self.0).any(|offset| self.0[offset..].starts_with(needle.as_bytes()))
    }

    /// Returns the text after `prefix`, which must have no character that JSON escapes.
    pub fn strip_prefix(&self, prefix: &str) -> Option<Self> {
        self.0.starts_with(prefix.as_bytes()).then(|| Self(self.0.slice(prefix.len()..)))
    }

    /// Splits the text at the first `separator`. The separator must start with punctuation that cannot occur inside an
    /// escape.
    pub(crate) fn split_once(&self, separator: &str) -> Option<(Self, Self)> {
        let offset = memchr::memmem::find(&self.0, separator.as_bytes())?;
        Some((Self(self.0.slice(..offset)), Self(self.0.slice(offset + separator.len()..))))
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

    /// Parses the text as JSON source, such as a call's arguments. Returns `None` unless it is an object.
    pub fn parse_object(&self) -> Option<Raw> {
        let document = super::Document::parse(self.decoded_bytes().into_owned().into()).ok()?;
        document.root().portable().filter(|_| document.root().is_object())
    }

    /// Returns this text if it is the source of a JSON object. Lone surrogate escapes in that source are replaced.
    pub fn valid_object(&self) -> Option<Self> {
        let index = walk::index(&self.decoded_bytes(), DEFAULT_MAX_DEPTH).ok()?;
        if index.has_surrogates {
            return self.parse_object().map(|object| object.to_text());
        }
        (index.nodes.first()?.kind == NodeKind::Object).then(|| self.clone())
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

    /// Returns `piece` for immediate use. If it ends in the first half of a surrogate pair, that half is held back and
    /// returned with the next piece.
    pub fn pass_through(&mut self, piece: Json<'_>) -> Text {
        if self.0.is_empty() && piece.kind() != Some(NodeKind::SurrogateString) {
            return piece.text().unwrap_or_default();
        }
        self.push(piece);
        let complete_length = match unicode_escapes(&self.0).last() {
            Some((offset, unit)) if offset + UNICODE_ESCAPE_LENGTH == self.0.len() && is_high_surrogate(unit) => offset,
            _ => self.0.len(),
        };
        let held_back = self.0.split_off(complete_length);
        let complete = std::mem::replace(&mut self.0, held_back);
        Text(replace_lone_surrogates(complete.into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of the buffered text, in escaped bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns a copy of the buffered text.
    pub fn text(&self) -> Text {
        Text(replace_lone_surrogates(Bytes::copy_from_slice(&self.0)))
    }

    /// Returns the buffered text, and leaves the buffer empty.
    pub fn take(&mut self) -> Text {
        Text(replace_lone_surrogates(std::mem::take(&mut self.0).into()))
    }
}

/// Escapes `text` for a JSON string, and passes the result to `write` in pieces.
pub(super) fn escape(text: &str, mut write: impl FnMut(&[u8])) {
    let mut rest = text.as_bytes();
    let is_special = |&byte: &u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    // Names and ids need no escapes. This check has no early exit, so the compiler can vectorize it.
    let needs_escapes = rest.iter().fold(false, |any, byte| any | is_special(byte));
    while needs_escapes && let Some(offset) = rest.iter().position(is_special) {
        write(&rest[..offset]);
        match rest[offset] {
            b'\n' => write(b"\\n"),
            b'\r' => write(b"\\r"),
            b'\t' => write(b"\\t"),
            byte @ (b'"' | b'\\') => write(&[b'\\', byte]),
            byte => write(format!("\\u{byte:04x}").as_bytes()),
        }
        rest = &rest[offset + 1..];
    }
    write(rest);
}

pub(super) fn unescape(escaped: &[u8]) -> Cow<'_, str> {
    match unescape_bytes(escaped) {
        Cow::Borrowed(bytes) => Cow::Borrowed(str::from_utf8(bytes).unwrap_or_default()),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8(bytes).unwrap_or_default()),
    }
}

/// Whether `escaped` decodes to `expected`. Each decoded byte takes at most one `\u` escape, so a text that is longer
/// than that allows is not decoded.
#[cold]
pub(super) fn decodes_to(escaped: &[u8], expected: &str) -> bool {
    escaped.len() <= UNICODE_ESCAPE_LENGTH * expected.len() && unescape_bytes(escaped) == expected.as_bytes()
}

fn unescape_bytes(escaped: &[u8]) -> Cow<'_, [u8]> {
    let Some(first) = memchr(b'\\', escaped) else { return Cow::Borrowed(escaped) };
    // A text with one escape usually has many, so bytes are copied one at a time. No escape is shorter than the
    // character that it stands for, so the result fits in a copy of the input.
    let mut decoded = escaped.to_vec();
    let mut length = first;
    let mut rest = &escaped[first..];
    loop {
        let (byte, after) = match rest {
            [] => break,
            [b'\\', b'u', digits @ ..] => {
                let (character, escape_length) = decode_unicode_escape(digits);
                length += character.encode_utf8(&mut decoded[length..]).len();
                rest = rest.get(escape_length..).unwrap_or_default();
                continue;
            }
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', b'r', after @ ..] => (b'\r', after),
            [b'\\', b'b', after @ ..] => (0x08, after),
            [b'\\', b'f', after @ ..] => (0x0c, after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        decoded[length] = byte;
        length += 1;
        rest = after;
    }
    decoded.truncate(length);
    Cow::Owned(decoded)
}

/// Decodes the digits that follow `\u`. Returns the character, and the length of the one or two escapes that encode it.
fn decode_unicode_escape(digits: &[u8]) -> (char, usize) {
    let second = digits.get(4..).and_then(|rest| rest.strip_prefix(b"\\u")).and_then(code_unit);
    match char::decode_utf16(code_unit(digits).into_iter().chain(second)).next() {
        Some(Ok(character)) => (character, UNICODE_ESCAPE_LENGTH * character.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, UNICODE_ESCAPE_LENGTH),
    }
}

/// Reads the four hexadecimal digits of a UTF-16 code unit.
pub(super) fn code_unit(digits: &[u8]) -> Option<u16> {
    let digits = digits.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

fn is_high_surrogate(unit: u16) -> bool {
    (0xd800..0xdc00).contains(&unit)
}

/// Yields the offset and the code unit of each `\u` escape.
fn unicode_escapes(json: &[u8]) -> impl Iterator<Item = (usize, u16)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let offset = from + memchr(b'\\', json.get(from..)?)?;
            from = offset + 2;
            if let Some(unit) = json.get(offset + 1..)?.strip_prefix(b"u").and_then(code_unit) {
                return Some((offset, unit));
            }
        }
    })
}

/// Replaces each lone surrogate escape in JSON source with U+FFFD. Copies only if there is one.
pub(super) fn replace_lone_surrogates(json: Bytes) -> Bytes {
    let mut fixed = None;
    let mut surrogates = unicode_escapes(&json).filter(|(_, unit)| (0xd800..0xe000).contains(unit)).peekable();
    while let Some((start, unit)) = surrogates.next() {
        let end = start + UNICODE_ESCAPE_LENGTH;
        let low_follows =
            surrogates.peek().is_some_and(|&(next, next_unit)| next == end && !is_high_surrogate(next_unit));
        if is_high_surrogate(unit) && low_follows {
            surrogates.next();
        } else {
            fixed.get_or_insert_with(|| json.to_vec())[start..end].copy_from_slice(b"\\ufffd");
        }
    }
    drop(surrogates);
    fixed.map_or(json, Bytes::from)
}
