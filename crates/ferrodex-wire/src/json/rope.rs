//! A request body that is held as a list of shared pieces.

use std::collections::VecDeque;

use bytes::Bytes;

/// Small pieces are gathered into chunks of about this size before they are sent.
const CHUNK_SIZE: usize = 128 << 10;
/// A piece of this size is worth a system call of its own, so it is not copied.
const LARGE_PIECE_SIZE: usize = 64 << 10;
/// A piece over this size is sent in parts. A fast connection would take all of it at once, while other streams wait.
const MAX_CHUNK_SIZE: usize = 512 << 10;

/// A body made of shared pieces, which is never joined in memory on its way to an HTTP upstream.
#[derive(Clone, Default)]
pub struct Rope {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Rope {
    pub(super) fn from_pieces(pieces: VecDeque<Bytes>) -> Self {
        Self { len: pieces.iter().map(Bytes::len).sum(), pieces }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether this rope is the same memory as `buffer`, and not merely equal to it.
    pub fn is(&self, buffer: &Bytes) -> bool {
        self.len == buffer.len() && self.pieces.front().is_some_and(|piece| std::ptr::eq(&**piece, &**buffer))
    }

    pub fn into_chunks(self) -> RopeChunks {
        RopeChunks(self)
    }

    /// Joins the body into one buffer, which a WebSocket message needs.
    pub fn into_bytes(mut self) -> Bytes {
        if self.pieces.len() == 1 {
            return self.pieces.pop_front().unwrap_or_default();
        }
        self.pieces.make_contiguous().concat().into()
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        Self { len: bytes.len(), pieces: VecDeque::from([bytes]) }
    }
}

/// Iterates over a [`Rope`] in chunks that are large enough to be worth a system call each.
pub struct RopeChunks(Rope);

impl RopeChunks {
    /// The number of bytes that have not been yielded yet.
    pub fn remaining(&self) -> usize {
        self.0.len
    }
}

impl Iterator for RopeChunks {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let Rope { pieces, len } = &mut self.0;
        // Count the small pieces at the front that together fill one chunk.
        let mut count = 0;
        let mut size = 0;
        for piece in pieces.iter() {
            if size >= CHUNK_SIZE || piece.len() >= LARGE_PIECE_SIZE {
                break;
            }
            count += 1;
            size += piece.len();
        }
        let first = pieces.front_mut()?;
        let chunk = if first.len() > MAX_CHUNK_SIZE {
            first.split_to(MAX_CHUNK_SIZE)
        } else if count <= 1 {
            pieces.pop_front()?
        } else {
            let mut chunk = Vec::with_capacity(size);
            for piece in pieces.drain(..count) {
                chunk.extend_from_slice(&piece);
            }
            chunk.into()
        };
        *len -= chunk.len();
        Some(chunk)
    }
}
