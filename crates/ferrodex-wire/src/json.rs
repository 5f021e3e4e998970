//! JSON that is walked once and never re-encoded.
//!
//! [`Document::parse`] validates a buffer and indexes its values. [`Json`] views read that index. What is kept
//! afterwards, a [`Text`] or a [`Raw`], is a counted reference into the buffer, still escaped, and a [`Writer`] puts
//! those references into the next body.

mod text;
mod walk;
mod writer;

use std::borrow::Cow;

use bytes::Bytes;

pub use text::{Text, TextBuffer};
pub use walk::{DEFAULT_MAX_DEPTH, Error};
use walk::{Kind, Node};
pub use writer::{Chunks, Joined, Rope, ToJson, Writer};

/// A valid JSON buffer and the index of its values.
pub struct Document {
    source: Bytes,
    nodes: Vec<Node>,
    has_surrogates: bool,
}

impl Document {
    pub fn parse(source: Bytes) -> Result<Self, Error> {
        Self::parse_to_depth(source, DEFAULT_MAX_DEPTH)
    }

    /// Accepts what `serde_json` accepts as a `RawValue`, lone surrogate escapes included, up to `max_depth` levels.
    pub fn parse_to_depth(source: Bytes, max_depth: usize) -> Result<Self, Error> {
        let nodes = walk::index(&source, max_depth)?;
        let has_surrogates = nodes.iter().any(|node| node.kind == Kind::SurrogateString);
        Ok(Self { source, nodes, has_surrogates })
    }

    /// Whether its arrays, at any depth, have more than `limit` elements between them.
    pub fn has_more_elements_than(&self, limit: usize) -> bool {
        let mut elements = (0..self.nodes.len()).flat_map(|index| self.root().at(index).elements());
        self.nodes.len() > limit && elements.nth(limit).is_some()
    }

    pub fn root(&self) -> Json<'_> {
        Json { document: self, index: 0 }
    }
}

/// A value in a [`Document`], or the absence of one. Reading an absent or mistyped value gives `None` or nothing to
/// iterate, so lookups chain: `event.get("response").get("id").text()`.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document,
    index: usize,
}

impl<'a> Json<'a> {
    #[inline]
    fn node(self) -> Option<&'a Node> {
        self.document.nodes.get(self.index)
    }

    #[inline]
    fn kind(self) -> Option<Kind> {
        self.node().map(|node| node.kind)
    }

    fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    fn children(self, of: Kind) -> impl Iterator<Item = Json<'a>> {
        let end = self.node().filter(|node| node.kind == of).map_or(0, |node| node.next as usize);
        let mut next = self.index.saturating_add(1);
        std::iter::from_fn(move || {
            let child = (next < end).then(|| self.at(next))?;
            next = child.node()?.next as usize;
            Some(child)
        })
    }

    /// The first member named `key`.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let object = self.node().filter(|node| node.keys & walk::key_bit(key.as_bytes()) != 0);
        self.at(object.and_then(|object| self.find(key, object.next as usize)).unwrap_or(usize::MAX))
    }

    fn find(self, key: &str, end: usize) -> Option<usize> {
        let mut at = self.index + 1;
        while let Some([name, value, ..]) = self.document.nodes.get(at..end) {
            if self.spells(name, key) {
                return Some(at + 1);
            }
            at = value.next as usize;
        }
        None
    }

    /// The first element of an array.
    pub fn first(self) -> Self {
        self.elements().next().unwrap_or(self.at(usize::MAX))
    }

    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.children(Kind::Array)
    }

    pub fn fields(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// This value, or `other` if this one is absent or null.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    pub fn exists(self) -> bool {
        self.node().is_some()
    }

    /// Present and not null.
    pub fn is_set(self) -> bool {
        self.kind().is_some_and(|kind| kind != Kind::Null)
    }

    pub fn is_object(self) -> bool {
        self.kind() == Some(Kind::Object)
    }

    pub fn is_array(self) -> bool {
        self.kind() == Some(Kind::Array)
    }

    pub fn is_string(self) -> bool {
        matches!(self.kind(), Some(Kind::PlainString | Kind::EscapedString | Kind::SurrogateString))
    }

    /// Whether this is a string that decodes to `expected`.
    #[inline]
    pub fn is(self, expected: &str) -> bool {
        self.node().is_some_and(|node| self.spells(node, expected))
    }

    /// Nearly every comparison is settled by the length alone.
    #[inline]
    fn spells(self, node: &Node, expected: &str) -> bool {
        let content = || &self.document.source[node.range().start + 1..node.range().end - 1];
        match node.kind {
            Kind::PlainString => node.range().len() == expected.len() + 2 && content() == expected.as_bytes(),
            Kind::EscapedString | Kind::SurrogateString => text::spells(content(), expected),
            _ => false,
        }
    }

    /// The value as it was written; empty if it is absent.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.node().and_then(|node| self.document.source.get(node.range())).unwrap_or_default()
    }

    /// It goes by the index alone, since to look at either end of a long string is to miss the cache.
    fn unquoted(self) -> Option<&'a [u8]> {
        let quoted = self.bytes();
        self.is_string().then(|| &quoted[1..quoted.len() - 1])
    }

    /// A string, decoded. For names and codes; conversation text stays a [`Text`].
    pub fn str(self) -> Option<Cow<'a, str>> {
        let content = self.unquoted()?;
        if self.kind() == Some(Kind::PlainString) {
            return str::from_utf8(content).ok().map(Cow::Borrowed);
        }
        Some(text::unescape(content))
    }

    pub fn string(self) -> Option<String> {
        self.str().map(Cow::into_owned)
    }

    /// A string, still escaped and not copied, unless it has a lone surrogate escape to replace with U+FFFD.
    pub fn text(self) -> Option<Text> {
        let escaped = self.document.source.slice_ref(self.unquoted()?);
        let suspect = self.kind() == Some(Kind::SurrogateString);
        Some(Text::from_escaped(if suspect { text::mend_surrogates(escaped) } else { escaped }))
    }

    /// A string, or any other value as its JSON source.
    pub(crate) fn source_text(self) -> Text {
        self.text().or_else(|| Some(self.portable()?.to_text())).unwrap_or_default()
    }

    pub fn bool(self) -> Option<bool> {
        self.parsed()
    }

    /// A count, which some servers write as `12.0`.
    pub fn u64(self) -> Option<u64> {
        self.parsed().or_else(|| self.f64().filter(|n| *n >= 0.0 && n.fract() == 0.0).map(|n| n as u64))
    }

    pub fn f64(self) -> Option<f64> {
        self.parsed()
    }

    fn parsed<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    /// The value byte for byte, to be spliced into another body.
    pub fn raw(self) -> Option<Raw> {
        self.node().map(|node| Raw(self.document.source.slice(node.range())))
    }

    /// The value for a translated body: as [`Self::raw`], with lone surrogates replaced and null taken as absent.
    pub fn portable(self) -> Option<Raw> {
        let Raw(bytes) = self.raw().filter(|_| self.is_set())?;
        Some(Raw(if self.document.has_surrogates { text::mend_surrogates(bytes) } else { bytes }))
    }

    /// Every number in this value, at any depth, as the range of the document's bytes that spells it.
    pub fn numbers(self) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
        let end = self.node().map_or(0, |node| node.next as usize);
        let nodes = self.document.nodes.get(self.index..end).unwrap_or_default();
        nodes.iter().filter(|node| node.kind == Kind::Number).map(Node::range)
    }
}

/// One valid JSON value, as bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Raw(Bytes);

impl Raw {
    pub fn of(value: &(impl ToJson + ?Sized)) -> Self {
        Self::written(|writer| writer.value(value))
    }

    /// The one value that `write` writes.
    pub fn written(write: impl FnOnce(&mut Writer)) -> Self {
        let mut writer = Writer::contiguous();
        write(&mut writer);
        Self(std::mem::take(writer.between_values()).into())
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    /// A copy that does not keep its buffer in memory.
    pub(crate) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// Indexes the value again, for the rare item that must be edited.
    pub fn reopen(&self) -> Document {
        let empty = || Document { source: Bytes::new(), nodes: Vec::new(), has_surrogates: false };
        Document::parse_to_depth(self.0.clone(), usize::MAX).unwrap_or_else(|_| empty())
    }

    /// The JSON source itself as the content of a string, the way call arguments travel.
    pub fn to_text(&self) -> Text {
        Text::from(&*String::from_utf8_lossy(&self.0))
    }
}

impl std::fmt::Debug for Raw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

#[cfg(test)]
mod tests;
