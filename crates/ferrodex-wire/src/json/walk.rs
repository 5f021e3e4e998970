//! The JSON parser. It makes one pass over a buffer, validates everything, decodes nothing, and builds an index.
//!
//! A Codex request is almost all string content, so most of the time goes into finding where strings end. That is done
//! 64 bytes at a time with SIMD comparisons, which are compiled for each instruction set and chosen at run time. A
//! function can use its caller's instruction set only if it is inlined into the caller, hence `inline(always)`.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64};

/// How deeply JSON may be nested, unless the caller sets another limit.
pub const DEFAULT_MAX_DEPTH: usize = 128;

/// Caps the index at 128 MiB, however dense the input. A 256 MiB Codex history has about a sixth as many values.
const MAX_VALUES: usize = 8 << 20;

/// Why a buffer could not be parsed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("invalid JSON at byte {0}")]
    Syntax(usize),
    #[error("the JSON ends before its last value does")]
    Truncated,
    #[error("the JSON is not UTF-8")]
    NotUtf8,
    #[error("the JSON is nested more than {0} levels deep")]
    TooDeep(usize),
    #[error("the JSON has more than {MAX_VALUES} values, or 4 GiB")]
    TooLarge,
}

/// The type of a value. The string kinds are ordered by how much work they need, so `max` combines them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeKind {
    Null,
    Bool,
    Number,
    Array,
    Object,
    /// A string with no escape.
    PlainString,
    EscapedString,
    /// A string with a `\uD800` to `\uDFFF` escape, which may lack the other half of its pair.
    SurrogateString,
}

/// One value or key. Nodes are in document order, so a container's children follow it.
pub(super) struct Node {
    start: u32,
    end: u32,
    /// The index of the first node after this value and all that it contains.
    pub(super) next: u32,
    pub(super) kind: NodeKind,
    /// For an object, the [`key_bit`] of each key, as a small Bloom filter. Most lookups are for an absent field, and
    /// this answers them without a search.
    pub(super) key_bits: u16,
}

/// Hashes a key to one of 16 bits, by its length and last letter. For a literal key this compiles to a constant.
#[inline]
pub(super) fn key_bit(key: &[u8]) -> u16 {
    1 << ((key.len() + key.last().map_or(0, |&last| usize::from(last))) % 16)
}

impl Node {
    pub(super) fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What the parser has found in a buffer.
#[derive(Default)]
pub(super) struct Index {
    /// One for each value and key.
    pub(super) nodes: Vec<Node>,
    /// How many elements all the arrays have, at any depth.
    pub(super) element_count: usize,
    /// Whether any string has a surrogate escape. If none has, nothing needs to be checked for lone surrogates.
    pub(super) has_surrogates: bool,
}

/// Validates and indexes `source`.
pub(super) fn index(source: &[u8], max_depth: usize) -> Result<Index, Error> {
    if u32::try_from(source.len()).is_err() {
        return Err(Error::TooLarge);
    }
    let index = Index { nodes: Vec::with_capacity(40 + source.len() / 128), ..Index::default() };
    let parsed = dispatch!(Level::new(), simd => Parser { simd, source, offset: 0, index }.parse_document(max_depth));
    // Text in another encoding often breaks the syntax first, but the encoding is the more useful error to report.
    parsed.map_err(|error| check_utf8(source).err().unwrap_or(error))
}

fn check_utf8(bytes: &[u8]) -> Result<(), Error> {
    simdutf8::basic::from_utf8(bytes).map(drop).map_err(|_| Error::NotUtf8)
}

struct Parser<'a, S> {
    simd: S,
    source: &'a [u8],
    offset: usize,
    index: Index,
}

impl<S: Simd> Parser<'_, S> {
    #[inline(always)]
    fn parse_document(mut self, max_depth: usize) -> Result<Index, Error> {
        // `open` is the index of the innermost container that has not been closed. While a container is open, its
        // `next` holds the index of its parent, so no separate stack is needed.
        let mut open = u32::MAX;
        let mut depth = 0;
        loop {
            // Read one value, or the start of a container.
            match self.peek() {
                Some(bracket @ (b'{' | b'[')) => {
                    if depth == max_depth {
                        return Err(Error::TooDeep(max_depth));
                    }
                    let (kind, closer) =
                        if bracket == b'{' { (NodeKind::Object, b'}') } else { (NodeKind::Array, b']') };
                    let parent = open;
                    open = self.index.nodes.len() as u32;
                    self.push(Node { start: self.offset as u32, end: 0, next: parent, kind, key_bits: 0 })?;
                    depth += 1;
                    self.offset += 1;
                    if self.peek() != Some(closer) {
                        self.start_member(open, kind)?;
                        continue;
                    }
                }
                Some(b'"') => _ = self.read_string()?,
                Some(b't') => self.read_literal(b"true", NodeKind::Bool)?,
                Some(b'f') => self.read_literal(b"false", NodeKind::Bool)?,
                Some(b'n') => self.read_literal(b"null", NodeKind::Null)?,
                _ => self.read_number()?,
            }
            // Close containers until a comma announces another value, or the document ends.
            loop {
                let byte = self.peek();
                let node_count = self.index.nodes.len() as u32;
                let Some(container) = self.index.nodes.get_mut(open as usize) else {
                    return if byte.is_none() { Ok(self.index) } else { Err(self.unexpected()) };
                };
                match (byte, container.kind) {
                    (Some(b','), kind) => {
                        self.offset += 1;
                        self.start_member(open, kind)?;
                        break;
                    }
                    (Some(b'}'), NodeKind::Object) | (Some(b']'), NodeKind::Array) => {
                        self.offset += 1;
                        container.end = self.offset as u32;
                        open = container.next;
                        container.next = node_count;
                        depth -= 1;
                    }
                    _ => return Err(self.unexpected()),
                }
            }
        }
    }

    /// Skips white space, and returns the next byte without consuming it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.source.get(self.offset) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.offset += 1,
                other => return other.copied(),
            }
        }
    }

    #[cold]
    fn unexpected(&self) -> Error {
        error_at(self.source, self.offset)
    }

    #[inline]
    fn push(&mut self, node: Node) -> Result<(), Error> {
        if self.index.nodes.len() == MAX_VALUES {
            return Err(Error::TooLarge);
        }
        self.index.nodes.push(node);
        Ok(())
    }

    /// Adds the node of a value with no children, which runs from `start` to the current offset.
    #[inline]
    fn push_leaf(&mut self, start: usize, kind: NodeKind) -> Result<(), Error> {
        self.push(Node {
            start: start as u32,
            end: self.offset as u32,
            next: self.index.nodes.len() as u32 + 1,
            kind,
            key_bits: 0,
        })
    }

    /// Reads the key of an object's next member, or counts an array's next element. `container` is the node of either.
    #[inline(always)]
    fn start_member(&mut self, container: u32, kind: NodeKind) -> Result<(), Error> {
        if kind == NodeKind::Object {
            return self.read_key(container);
        }
        self.index.element_count += 1;
        Ok(())
    }

    /// Reads a key of the object whose node is at `object`, and the colon after it.
    #[inline(always)]
    fn read_key(&mut self, object: u32) -> Result<(), Error> {
        if self.peek() != Some(b'"') {
            return Err(self.unexpected());
        }
        let start = self.offset;
        let is_plain = self.read_string()? == NodeKind::PlainString;
        // A key with an escape could decode to anything, so it sets every bit.
        let bits = if is_plain { key_bit(&self.source[start + 1..self.offset - 1]) } else { u16::MAX };
        self.index.nodes[object as usize].key_bits |= bits;
        if self.peek() != Some(b':') {
            return Err(self.unexpected());
        }
        self.offset += 1;
        Ok(())
    }

    fn read_literal(&mut self, word: &[u8], kind: NodeKind) -> Result<(), Error> {
        let start = self.offset;
        for &byte in word {
            if !self.consume(&[byte]) {
                return Err(self.unexpected());
            }
        }
        self.push_leaf(start, kind)
    }

    /// Consumes the next byte if it is one of `any_of`, and returns whether it was.
    fn consume(&mut self, any_of: &[u8]) -> bool {
        let found = self.source.get(self.offset).is_some_and(|byte| any_of.contains(byte));
        self.offset += usize::from(found);
        found
    }

    fn read_digits(&mut self) -> Result<(), Error> {
        let start = self.offset;
        while self.source.get(self.offset).is_some_and(u8::is_ascii_digit) {
            self.offset += 1;
        }
        if self.offset == start { Err(self.unexpected()) } else { Ok(()) }
    }

    fn read_number(&mut self) -> Result<(), Error> {
        let start = self.offset;
        self.consume(b"-");
        if !self.consume(b"0") {
            self.read_digits()?;
        }
        if self.consume(b".") {
            self.read_digits()?;
        }
        if self.consume(b"eE") {
            self.consume(b"+-");
            self.read_digits()?;
        }
        self.push_leaf(start, NodeKind::Number)
    }

    #[inline(always)]
    fn read_string(&mut self) -> Result<NodeKind, Error> {
        let simd = self.simd;
        let source = self.source;
        let start = self.offset;
        let (quote, kind) = match short_string_end(simd, source, start + 1) {
            Some(quote) => (quote, NodeKind::PlainString),
            None => simd.vectorize(
                #[inline(always)]
                || string_end(simd, source, start + 1),
            )?,
        };
        self.index.has_surrogates |= kind == NodeKind::SurrogateString;
        self.offset = quote + 1;
        self.push_leaf(start, kind)?;
        Ok(kind)
    }
}

fn error_at(source: &[u8], offset: usize) -> Error {
    if offset < source.len() { Error::Syntax(offset) } else { Error::Truncated }
}

/// The fast path for keys, names and ids. Returns the offset of the closing quote if the string ends within 32 bytes,
/// and is ASCII with no escape.
#[inline(always)]
fn short_string_end(simd: impl Simd, source: &[u8], offset: usize) -> Option<usize> {
    let bytes = source.get(offset..)?.first_chunk::<32>()?;
    let block = u8x32::load_array_ref(simd, bytes);
    let special = block.simd_eq(b'"') | block.simd_eq(b'\\') | (block - b' ').simd_ge(0x80 - b' ');
    let first = special.to_bitmask().trailing_zeros() as usize;
    (bytes.get(first) == Some(&b'"')).then_some(offset + first)
}

/// Loads 64 bytes. Past the end of the input it pads with zeros, which are control characters and so end the search.
#[inline(always)]
fn block_at<S: Simd>(simd: S, source: &[u8], offset: usize) -> u8x64<S> {
    let rest = source.get(offset..).unwrap_or_default();
    if let Some(bytes) = rest.first_chunk() {
        return u8x64::load_array_ref(simd, bytes);
    }
    let mut padded = [0; 64];
    padded[..rest.len()].copy_from_slice(rest);
    u8x64::load_array(simd, padded)
}

/// Finds the quote that closes the string whose content begins at `start`. Returns its offset and the string's kind.
///
/// Only a string can hold a byte that is not ASCII, so UTF-8 is checked here, while the bytes are in the cache.
#[inline(always)]
fn string_end(simd: impl Simd, source: &[u8], start: usize) -> Result<(usize, NodeKind), Error> {
    let mut offset = start;
    let mut kind = NodeKind::PlainString;
    let mut carry = 0;
    let mut any_escaped = 0;
    // Every block so far, combined with OR. A high bit here means that some byte is not ASCII.
    let mut all_bits = u8x64::splat(simd, 0);
    loop {
        let block = block_at(simd, source, offset);
        // Each mask has one bit for each byte of the block.
        let quotes = block.simd_eq(b'"').to_bitmask();
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = escaped_bytes(backslashes, &mut carry);
        // The search stops at an unescaped quote, or at a control character, which is an error.
        let stops = quotes & !escaped | block.simd_lt(b' ').to_bitmask();
        // Only the escapes before the first stop belong to this string.
        let escaped = escaped & stops.wrapping_sub(1) & !stops;
        let letters = block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r');
        // The common escapes need no further check. The others are validated one at a time.
        let mut uncommon = escaped & !(quotes | backslashes | letters.to_bitmask());
        while uncommon != 0 {
            kind = kind.max(check_uncommon_escape(source, offset + uncommon.trailing_zeros() as usize)?);
            uncommon &= uncommon - 1;
        }
        any_escaped |= escaped;
        all_bits |= block;
        if stops != 0 {
            let stop = offset + stops.trailing_zeros() as usize;
            if source.get(stop) != Some(&b'"') {
                return Err(error_at(source, stop));
            }
            if all_bits.simd_ge(0x80).any_true() {
                check_utf8(&source[start..stop])?;
            }
            return Ok((stop, if any_escaped == 0 { kind } else { kind.max(NodeKind::EscapedString) }));
        }
        offset += 64;
    }
}

/// Returns the mask of the bytes in a block that a backslash escapes. `carry` is 1 if the previous block ended in an
/// escaping backslash, and is updated for the next block.
///
/// In a run of backslashes, every other one is an escape. Subtracting the run from an alternating bit pattern borrows
/// through the run, which aligns the pattern with the run's first byte, whether that is at an odd or an even offset.
#[inline]
fn escaped_bytes(backslashes: u64, carry: &mut u64) -> u64 {
    const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    let runs = backslashes & !*carry;
    let in_step = (runs << 1 | ODD).wrapping_sub(runs) ^ ODD;
    let escaped = in_step ^ (backslashes | *carry);
    *carry = (in_step & backslashes) >> 63;
    escaped
}

/// Validates the escape whose letter is at `offset`, and returns the kind of string that it implies.
#[inline]
fn check_uncommon_escape(source: &[u8], offset: usize) -> Result<NodeKind, Error> {
    match source.get(offset..).unwrap_or_default() {
        [b'/' | b'b' | b'f', ..] => Ok(NodeKind::EscapedString),
        [b'u', digits @ ..] => match super::text::code_unit(digits) {
            Some(0xd800..=0xdfff) => Ok(NodeKind::SurrogateString),
            Some(_) => Ok(NodeKind::EscapedString),
            None => Err(Error::Syntax(offset)),
        },
        _ => Err(Error::Syntax(offset)),
    }
}
