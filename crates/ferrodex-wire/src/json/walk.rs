//! The one walk over a JSON buffer: it validates everything and decodes nothing.
//!
//! A Codex request is almost all string content, so the cost is in finding where strings end. That is done 64 bytes
//! at a time with vector compares.

use std::ops::Range;

use wide::u8x16;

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
    simdutf8::basic::from_utf8(source).map_err(|_| Error::NotUtf8)?;
    let mut walk = Walk { source, at: 0, nodes: Vec::with_capacity(40 + source.len() / 256) };
    walk.document(max_depth)?;
    Ok(walk.nodes)
}

struct Walk<'a> {
    source: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
}

impl Walk<'_> {
    fn document(&mut self, max_depth: usize) -> Result<(), Error> {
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
                    self.push(Node { start: self.at as u32, end: 0, next: parent, kind })?;
                    depth += 1;
                    self.at += 1;
                    if self.peek() != Some(closer) {
                        if kind == Kind::Object {
                            self.key()?;
                        }
                        continue;
                    }
                }
                Some(b'"') => self.string()?,
                Some(b't') => self.literal(b"true", Kind::Bool)?,
                Some(b'f') => self.literal(b"false", Kind::Bool)?,
                Some(b'n') => self.literal(b"null", Kind::Null)?,
                _ => self.number()?,
            }
            loop {
                let (byte, count) = (self.peek(), self.nodes.len() as u32);
                let Some(container) = self.nodes.get_mut(open as usize) else {
                    return if byte.is_none() { Ok(()) } else { Err(self.unexpected()) };
                };
                match (byte, container.kind) {
                    (Some(b','), kind) => {
                        self.at += 1;
                        if kind == Kind::Object {
                            self.key()?;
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
        self.push(Node { start: start as u32, end: self.at as u32, next: self.nodes.len() as u32 + 1, kind })
    }

    #[inline]
    fn key(&mut self) -> Result<(), Error> {
        if self.peek() != Some(b'"') {
            return Err(self.unexpected());
        }
        self.string()?;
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

    #[inline]
    fn string(&mut self) -> Result<(), Error> {
        let start = self.at;
        let (quote, kind) = match short_string_end(self.source, start + 1) {
            Some(quote) => (quote, Kind::PlainString),
            None => string_end(self.source, start + 1)?,
        };
        self.at = quote + 1;
        self.leaf(start, kind)
    }
}

fn error_at(source: &[u8], at: usize) -> Error {
    if at < source.len() { Error::Syntax(at) } else { Error::Truncated }
}

#[inline]
fn equal(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

#[inline]
fn control(lane: u8x16) -> u8x16 {
    equal(lane & u8x16::splat(0xe0), 0)
}

/// Most keys and names end within 16 bytes and have no escape.
#[inline]
fn short_string_end(source: &[u8], at: usize) -> Option<usize> {
    let bytes = source.get(at..)?.first_chunk::<16>()?;
    let lane = u8x16::from_array(*bytes);
    let first = (equal(lane, b'"') | equal(lane, b'\\') | control(lane)).to_bitmask().trailing_zeros() as usize;
    (bytes.get(first) == Some(&b'"')).then_some(at + first)
}

struct Block([u8x16; 4]);

impl Block {
    /// Past the end of the input the block is zeros, which as control characters end the search.
    #[inline]
    fn load(source: &[u8], at: usize) -> Self {
        let rest = source.get(at..).unwrap_or_default();
        let bytes = rest.first_chunk::<64>().copied().unwrap_or_else(|| {
            let mut padded = [0; 64];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let (lanes, _) = bytes.as_chunks::<16>();
        Self(std::array::from_fn(|lane| u8x16::from_array(lanes[lane])))
    }

    /// One bit for each byte that passes `test`.
    #[inline]
    fn mask(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        self.0.iter().rev().fold(0, |mask, &lane| mask << 16 | u64::from(test(lane).to_bitmask()))
    }
}

/// The position of the quote that closes the string whose content starts at `at`.
fn string_end(source: &[u8], mut at: usize) -> Result<(usize, Kind), Error> {
    let (mut kind, mut carry) = (Kind::PlainString, 0);
    loop {
        let block = Block::load(source, at);
        let (quotes, slashes) = (block.mask(|lane| equal(lane, b'"')), block.mask(|lane| equal(lane, b'\\')));
        let escaped = escaped_bytes(slashes, &mut carry);
        let stops = quotes & !escaped | block.mask(control);
        let before_stop = stops.wrapping_sub(1) & !stops;
        if escaped & before_stop != 0 {
            kind = kind.max(Kind::EscapedString);
            let usual = quotes | slashes | block.mask(|lane| equal(lane, b'n') | equal(lane, b't') | equal(lane, b'r'));
            let mut unusual = escaped & before_stop & !usual;
            while unusual != 0 {
                kind = kind.max(unusual_escape(source, at + unusual.trailing_zeros() as usize)?);
                unusual &= unusual - 1;
            }
        }
        if stops != 0 {
            let stop = at + stops.trailing_zeros() as usize;
            return if source.get(stop) == Some(&b'"') { Ok((stop, kind)) } else { Err(error_at(source, stop)) };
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
