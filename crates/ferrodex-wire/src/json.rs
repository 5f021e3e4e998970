//! Reads JSON in one pass, and writes it again without decoding or copying its long strings.
//!
//! [`Document::parse`] validates a buffer and indexes its values, and a [`Json`] is a view into that index. A value
//! that must outlive the document is taken as a [`Text`] or a [`Raw`]. Both are reference-counted slices of the buffer,
//! still escaped, and a [`Writer`] puts those slices into the next body.

pub mod loose;
mod nesting;
mod rope;
mod text;
mod walk;
mod writer;

use std::borrow::Cow;

use bytes::Bytes;

pub(crate) use nesting::Nesting;
pub use rope::{Rope, RopeChunks};
pub use text::{Text, TextBuffer};
pub use walk::{DEFAULT_MAX_DEPTH, Error};
use walk::{Index, Node, NodeKind};
pub(crate) use writer::Plain;
pub use writer::{Joined, ToJson, Writer};

/// The index of a [`Json`] that stands for a missing value. No node has it.
const ABSENT: usize = usize::MAX;

/// A valid JSON buffer and the index of its values.
pub struct Document {
    source: Bytes,
    index: Index,
}

impl Document {
    /// Parses JSON that is nested at most [`DEFAULT_MAX_DEPTH`] levels deep.
    pub fn parse(source: Bytes) -> Result<Self, Error> {
        Self::parse_to_depth(source, DEFAULT_MAX_DEPTH)
    }

    /// Accepts what `serde_json` accepts as a `RawValue`, lone surrogate escapes included, up to `max_depth` levels.
    pub fn parse_to_depth(source: Bytes, max_depth: usize) -> Result<Self, Error> {
        let index = walk::index(&source, max_depth)?;
        Ok(Self { source, index })
    }

    /// How many elements all the document's arrays have, at any depth.
    pub fn element_count(&self) -> usize {
        self.index.element_count
    }

    pub fn root(&self) -> Json<'_> {
        Json { document: self, index: 0 }
    }
}

/// A value in a [`Document`], or the absence of one. Reading a value that is absent or has another type gives `None` or
/// an empty iterator, so lookups can be chained: `event.get("response").get("id").text()`.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document,
    index: usize,
}

impl<'a> Json<'a> {
    #[inline]
    fn node(self) -> Option<&'a Node> {
        self.document.index.nodes.get(self.index)
    }

    #[inline]
    fn kind(self) -> Option<NodeKind> {
        self.node().map(|node| node.kind)
    }

    fn with_index(self, index: usize) -> Self {
        Self { index, ..self }
    }

    /// The direct children of this value if it is a `container`. Those of an object alternate between key and value.
    fn children(self, container: NodeKind) -> impl Iterator<Item = Json<'a>> {
        let end = self.node().filter(|node| node.kind == container).map_or(0, |node| node.next as usize);
        let mut next = self.index.saturating_add(1);
        std::iter::from_fn(move || {
            if next >= end {
                return None;
            }
            let child = self.with_index(next);
            next = child.node()?.next as usize;
            Some(child)
        })
    }

    /// The value of the first field named `key`.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let object = self.node().filter(|node| node.key_bits & walk::key_bit(key.as_bytes()) != 0);
        let index = object.and_then(|object| self.find_field(key, object.next as usize));
        self.with_index(index.unwrap_or(ABSENT))
    }

    /// Returns the index of the value of `key` in this object, whose nodes stop before `end`.
    fn find_field(self, key: &str, end: usize) -> Option<usize> {
        let mut index = self.index + 1;
        while let Some([name, value, ..]) = self.document.index.nodes.get(index..end) {
            if self.node_decodes_to(name, key) {
                return Some(index + 1);
            }
            index = value.next as usize;
        }
        None
    }

    /// The first element of an array.
    pub fn first(self) -> Self {
        self.elements().next().unwrap_or(self.with_index(ABSENT))
    }

    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.children(NodeKind::Array)
    }

    /// The keys and values of an object, in the order that they were written.
    pub fn fields(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        let mut children = self.children(NodeKind::Object);
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// This value, or `other` if this one is absent or null.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    pub fn exists(self) -> bool {
        self.node().is_some()
    }

    /// Whether the value is present and not null.
    pub fn is_set(self) -> bool {
        self.kind().is_some_and(|kind| kind != NodeKind::Null)
    }

    pub fn is_object(self) -> bool {
        self.kind() == Some(NodeKind::Object)
    }

    pub fn is_array(self) -> bool {
        self.kind() == Some(NodeKind::Array)
    }

    pub fn is_string(self) -> bool {
        matches!(self.kind(), Some(NodeKind::PlainString | NodeKind::EscapedString | NodeKind::SurrogateString))
    }

    /// Whether this is a string that decodes to `expected`.
    #[inline]
    pub fn is(self, expected: &str) -> bool {
        self.node().is_some_and(|node| self.node_decodes_to(node, expected))
    }

    /// Whether `node` is a string that decodes to `expected`. The length alone settles nearly every comparison.
    #[inline]
    fn node_decodes_to(self, node: &Node, expected: &str) -> bool {
        let content = || &self.document.source[node.range().start + 1..node.range().end - 1];
        match node.kind {
            NodeKind::PlainString => node.range().len() == expected.len() + 2 && content() == expected.as_bytes(),
            NodeKind::EscapedString | NodeKind::SurrogateString => text::decodes_to(content(), expected),
            _ => false,
        }
    }

    /// The value's source, exactly as it was written. It is empty if the value is absent.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.node().and_then(|node| self.document.source.get(node.range())).unwrap_or_default()
    }

    /// The content of a string, without its quotes. The type is taken from the index, because reading the ends of a
    /// long string would miss the CPU cache.
    fn unquoted(self) -> Option<&'a [u8]> {
        let quoted = self.bytes();
        self.is_string().then(|| &quoted[1..quoted.len() - 1])
    }

    /// Decodes a string. Use this for names and codes; conversation text should stay a [`Text`].
    pub fn str(self) -> Option<Cow<'a, str>> {
        let content = self.unquoted()?;
        if self.kind() == Some(NodeKind::PlainString) {
            return str::from_utf8(content).ok().map(Cow::Borrowed);
        }
        Some(text::unescape(content))
    }

    pub fn string(self) -> Option<String> {
        self.str().map(Cow::into_owned)
    }

    /// Returns a string still escaped. It is copied only if it has a lone surrogate escape, which becomes U+FFFD.
    pub fn text(self) -> Option<Text> {
        let escaped = self.document.source.slice_ref(self.unquoted()?);
        if self.kind() == Some(NodeKind::SurrogateString) {
            return Some(Text::from_escaped(text::replace_lone_surrogates(escaped)));
        }
        Some(Text::from_escaped(escaped))
    }

    /// Returns the content of a string, or the JSON source of any other value. It is empty for null and absent values.
    pub(crate) fn source_text(self) -> Text {
        self.text().or_else(|| Some(self.portable()?.to_text())).unwrap_or_default()
    }

    pub fn bool(self) -> Option<bool> {
        self.parsed()
    }

    /// Reads a non-negative integer. Some servers write counts as `12.0`, so that form is accepted too.
    pub fn u64(self) -> Option<u64> {
        self.parsed().or_else(|| {
            let number = self.f64()?;
            (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
        })
    }

    pub fn f64(self) -> Option<f64> {
        self.parsed()
    }

    fn parsed<T: std::str::FromStr>(self) -> Option<T> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    /// Returns the value byte for byte, to be spliced into another body.
    pub fn raw(self) -> Option<Raw> {
        self.node().map(|node| Raw(self.document.source.slice(node.range())))
    }

    /// Returns the value for use in a translated body. Unlike [`Self::raw`], this replaces lone surrogates, which some
    /// providers refuse, and treats null as absent.
    pub fn portable(self) -> Option<Raw> {
        let Raw(bytes) = self.raw().filter(|_| self.is_set())?;
        Some(Raw(if self.document.index.has_surrogates { text::replace_lone_surrogates(bytes) } else { bytes }))
    }

    /// The byte range in the document of every number in this value, at any depth.
    pub fn numbers(self) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
        let end = self.node().map_or(0, |node| node.next as usize);
        let nodes = self.document.index.nodes.get(self.index..end).unwrap_or_default();
        nodes.iter().filter(|node| node.kind == NodeKind::Number).map(Node::range)
    }
}

/// One valid JSON value, as bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Raw(Bytes);

impl Raw {
    /// Serializes `value`.
    pub fn of(value: &(impl ToJson + ?Sized)) -> Self {
        Self::written(|writer| writer.value(value))
    }

    /// Captures the single value that `write` writes.
    pub fn written(write: impl FnOnce(&mut Writer)) -> Self {
        let mut writer = Writer::contiguous();
        write(&mut writer);
        Self(std::mem::take(writer.raw_buffer()).into())
    }

    /// Joins keys and their values into an object.
    pub fn object(fields: impl IntoIterator<Item = (impl AsRef<str>, Self)>) -> Self {
        let field = |(key, value): (_, Self)| [Self::of(AsRef::<str>::as_ref(&key)).0, value.0].join(&b':');
        let fields: Vec<Vec<u8>> = fields.into_iter().map(field).collect();
        Self([b"{", &fields.join(&b',')[..], b"}"].concat().into())
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.0
    }

    /// Copies the value, so that the copy does not keep the whole source buffer in memory.
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// Parses the value again, for the rare case in which it must be read or edited.
    pub fn reopen(&self) -> Document {
        let empty = || Document { source: Bytes::new(), index: Index::default() };
        Document::parse_to_depth(self.0.clone(), usize::MAX).unwrap_or_else(|_| empty())
    }

    /// Turns the JSON source into the content of a string, which is how most protocols carry a call's arguments.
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
