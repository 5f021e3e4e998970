//! The one walk over a JSON buffer: it validates everything and decodes nothing.
//!
//! A Codex request is almost all string content, so the cost is in finding where strings end. That is done 64 bytes
//! at a time with vector compares, compiled for each instruction set and chosen at run time. A function gets the
//! instructions of its caller only by being inlined into it, hence `inline(always)`.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64};

pub const DEFAULT_MAX_DEPTH: usize = 128;

/// Caps the index at 128 MiB, however dense the input. A 256 MiB Codex history has about a sixth as many values.
const MAX_VALUES: usize = 8 << 20;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Null,
    Bool,
    Number,
    Array,
    Object,
    PlainString,
    EscapedString,
    /// Has a `\uD800` to `\uDFFF` escape, which may lack its other half.
    SurrogateString,
}

/// One value or key. Nodes are in document order, so a container's children follow it.
pub(super) struct Node {
    start: u32,
    end: u32,
    /// The index of the first node after this value and all that it contains.
    pub(super) next: u32,
    pub(super) kind: Kind,
    /// For an object, the [`key_bit`] of each key. Most lookups are for a member that is absent, and end here.
    pub(super) keys: u16,
}

/// One of 16 bits, by the length and the first letter of a key. For a literal it is a constant.
#[inline]
pub(super) fn key_bit(key: &[u8]) -> u16 {
    1 << ((key.len() + key.first().map_or(0, |&first| usize::from(first))) % 16)
}

impl Node {
    pub(super) fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub(super) fn index(source: &[u8], max_depth: usize) -> Result<Vec<Node>, Error> {
    if u32::try_from(source.len()).is_err() {
        return Err(Error::TooLarge);
    }
    let nodes = Vec::with_capacity(40 + source.len() / 128);
    let nodes = dispatch!(Level::new(), simd => Walk { simd, source, at: 0, nodes }.document(max_depth));
    // Text in another encoding may well break the syntax first, and its encoding is the better thing to be told of.
    nodes.map_err(|error| utf8(source).err().unwrap_or(error))
}

fn utf8(bytes: &[u8]) -> Result<(), Error> {
    simdutf8::basic::from_utf8(bytes).map(drop).map_err(|_| Error::NotUtf8)
}

struct Walk<'a, S> {
    simd: S,
    source: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
}

impl<S: Simd> Walk<'_, S> {
    #[inline(always)]
    fn document(mut self, max_depth: usize) -> Result<Vec<Node>, Error> {
        // While a container is open, its `next` holds the index of the container around it.
        let (mut open, mut depth) = (u32::MAX, 0);
        loop {
            match self.peek() {
                Some(bracket @ (b'{' | b'[')) => {
                    if depth == max_depth {
                        return Err(Error::TooDeep(max_depth));
                    }
                    let (kind, closer) = if bracket == b'{' { (Kind::Object, b'}') } else { (Kind::Array, b']') };
                    let parent = std::mem::replace(&mut open, self.nodes.len() as u32);
                    self.push(Node { start: self.at as u32, end: 0, next: parent, kind, keys: 0 })?;
                    depth += 1;
                    self.at += 1;
                    if self.peek() != Some(closer) {
                        if kind == Kind::Object {
                            self.key(open)?;
                        }
                        continue;
                    }
                }
                Some(b'"') => _ = self.string()?,
                Some(b't') => self.literal(b"true", Kind::Bool)?,
                Some(b'f') => self.literal(b"false", Kind::Bool)?,
                Some(b'n') => self.literal(b"null", Kind::Null)?,
                _ => self.number()?,
            }
            loop {
                let (byte, count) = (self.peek(), self.nodes.len() as u32);
                let Some(container) = self.nodes.get_mut(open as usize) else {
                    return if byte.is_none() { Ok(self.nodes) } else { Err(self.unexpected()) };
                };
                match (byte, container.kind) {
                    (Some(b','), kind) => {
                        self.at += 1;
                        if kind == Kind::Object {
                            self.key(open)?;
                        }
                        break;
                    }
                    (Some(b'}'), Kind::Object) | (Some(b']'), Kind::Array) => {
                        self.at += 1;
                        container.end = self.at as u32;
                        open = std::mem::replace(&mut container.next, count);
                        depth -= 1;
                    }
                    _ => return Err(self.unexpected()),
                }
            }
        }
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.source.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    #[cold]
    fn unexpected(&self) -> Error {
        error_at(self.source, self.at)
    }

    #[inline]
    fn push(&mut self, node: Node) -> Result<(), Error> {
        if self.nodes.len() == MAX_VALUES {
            return Err(Error::TooLarge);
        }
        self.nodes.push(node);
        Ok(())
    }

    #[inline]
    fn leaf(&mut self, start: usize, kind: Kind) -> Result<(), Error> {
        self.push(Node { start: start as u32, end: self.at as u32, next: self.nodes.len() as u32 + 1, kind, keys: 0 })
    }

    #[inline(always)]
    fn key(&mut self, object: u32) -> Result<(), Error> {
        if self.peek() != Some(b'"') {
            return Err(self.unexpected());
        }
        let start = self.at;
        let is_plain = self.string()? == Kind::PlainString;
        self.nodes[object as usize].keys |= if is_plain { key_bit(&self.source[start + 1..self.at - 1]) } else { !0 };
        if self.peek() != Some(b':') {
            return Err(self.unexpected());
        }
        self.at += 1;
        Ok(())
    }

    fn literal(&mut self, word: &[u8], kind: Kind) -> Result<(), Error> {
        let start = self.at;
        if word.iter().all(|&byte| self.eat(&[byte])) { self.leaf(start, kind) } else { Err(self.unexpected()) }
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.source.get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<(), Error> {
        let start = self.at;
        while self.source.get(self.at).is_some_and(u8::is_ascii_digit) {
            self.at += 1;
        }
        if self.at == start { Err(self.unexpected()) } else { Ok(()) }
    }

    fn number(&mut self) -> Result<(), Error> {
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"eE") {
            self.eat(b"+-");
            self.digits()?;
        }
        self.leaf(start, Kind::Number)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Kind, Error> {
        let (simd, source, start) = (self.simd, self.source, self.at);
        let (quote, kind) = match short_string_end(simd, source, start + 1) {
            Some(quote) => (quote, Kind::PlainString),
            None => simd.vectorize(
                #[inline(always)]
                || string_end(simd, source, start + 1),
            )?,
        };
        self.at = quote + 1;
        self.leaf(start, kind).map(|()| kind)
    }
}

fn error_at(source: &[u8], at: usize) -> Error {
    if at < source.len() { Error::Syntax(at) } else { Error::Truncated }
}

/// Most keys, names and ids end within 32 bytes, and are ASCII with no escape.
#[inline(always)]
fn short_string_end(simd: impl Simd, source: &[u8], at: usize) -> Option<usize> {
    let bytes = source.get(at..)?.first_chunk::<32>()?;
    let block = u8x32::load_array_ref(simd, bytes);
    let special = block.simd_eq(b'"') | block.simd_eq(b'\\') | (block - b' ').simd_ge(0x80 - b' ');
    let first = special.to_bitmask().trailing_zeros() as usize;
    (bytes.get(first) == Some(&b'"')).then_some(at + first)
}

/// Past the end of the input the block is zeros, which as control characters end the search.
#[inline(always)]
fn block_at<S: Simd>(simd: S, source: &[u8], at: usize) -> u8x64<S> {
    let rest = source.get(at..).unwrap_or_default();
    if let Some(bytes) = rest.first_chunk() {
        return u8x64::load_array_ref(simd, bytes);
    }
    let mut padded = [0; 64];
    padded[..rest.len()].copy_from_slice(rest);
    u8x64::load_array(simd, padded)
}

/// The position of the quote that closes the string whose content starts at `start`.
///
/// Only a string can hold a byte that is not ASCII, so UTF-8 is checked here, while the bytes are in the cache.
#[inline(always)]
fn string_end(simd: impl Simd, source: &[u8], start: usize) -> Result<(usize, Kind), Error> {
    let (mut at, mut kind, mut carry, mut any_escaped) = (start, Kind::PlainString, 0, 0);
    let mut all_bits = u8x64::splat(simd, 0);
    loop {
        let block = block_at(simd, source, at);
        let (quotes, slashes) = (block.simd_eq(b'"').to_bitmask(), block.simd_eq(b'\\').to_bitmask());
        let escaped = escaped_bytes(slashes, &mut carry);
        let stops = quotes & !escaped | block.simd_lt(b' ').to_bitmask();
        let escaped = escaped & stops.wrapping_sub(1) & !stops;
        let letters = block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r');
        let mut unusual = escaped & !(quotes | slashes | letters.to_bitmask());
        while unusual != 0 {
            kind = kind.max(unusual_escape(source, at + unusual.trailing_zeros() as usize)?);
            unusual &= unusual - 1;
        }
        (any_escaped, all_bits) = (any_escaped | escaped, all_bits | block);
        if stops != 0 {
            let stop = at + stops.trailing_zeros() as usize;
            if source.get(stop) != Some(&b'"') {
                return Err(error_at(source, stop));
            }
            if all_bits.simd_ge(0x80).any_true() {
                utf8(&source[start..stop])?;
            }
            return Ok((stop, if any_escaped == 0 { kind } else { kind.max(Kind::EscapedString) }));
        }
        at += 64;
    }
}

/// The bytes of a block that a backslash escapes. `carry` is 1 if the last block ended in an escaping backslash.
///
/// In a run of backslashes every other one escapes. Subtracting the run from an alternating pattern carries through
/// it, which leaves the pattern in step with the run's first byte wherever that falls.
#[inline]
fn escaped_bytes(slashes: u64, carry: &mut u64) -> u64 {
    const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    let runs = slashes & !*carry;
    let in_step = (runs << 1 | ODD).wrapping_sub(runs) ^ ODD;
    let escaped = in_step ^ (slashes | *carry);
    *carry = (in_step & slashes) >> 63;
    escaped
}

#[inline]
fn unusual_escape(source: &[u8], at: usize) -> Result<Kind, Error> {
    match source.get(at..).unwrap_or_default() {
        [b'/' | b'b' | b'f', ..] => Ok(Kind::EscapedString),
        [b'u', digits @ ..] => match super::text::code_unit(digits) {
            Some(0xd800..=0xdfff) => Ok(Kind::SurrogateString),
            Some(_) => Ok(Kind::EscapedString),
            None => Err(Error::Syntax(at)),
        },
        _ => Err(Error::Syntax(at)),
    }
}
