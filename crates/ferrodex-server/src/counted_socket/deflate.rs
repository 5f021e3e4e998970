//! Compresses and decompresses the messages of one WebSocket (RFC 7692).

use std::io::{self, ErrorKind};

use bytes::{Buf, Bytes};
use ferrodex_core::memory::Permit;
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::ReadError;
use super::negotiation::DeflateTerms;

/// Every compressed message would end in these bytes, so the sender leaves them out.
const MESSAGE_END: [u8; 4] = [0, 0, 0xff, 0xff];
/// The most that one step decompresses. It takes about a millisecond.
const MAX_STEP_BYTES: usize = 1 << 20;
const MIN_STEP_BYTES: usize = 1 << 10;

pub(super) struct Compressor {
    stream: Compress,
    keeps_context: bool,
}

impl Compressor {
    /// Returns `None` if messages are to be sent as they are.
    pub(super) fn new(terms: DeflateTerms) -> Option<Self> {
        let stream = Compress::new_with_window_bits(Compression::default(), false, terms.window_bits?);
        Some(Self { stream, keeps_context: terms.keeps_context })
    }

    pub(super) fn compress(&mut self, mut message: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        // The flush is complete only once it leaves room in the output.
        while !message.is_empty() || output.len() == output.capacity() {
            output.reserve(MIN_STEP_BYTES + message.len() / 3);
            let read_before = self.stream.total_in();
            self.stream.compress_vec(message, &mut output, FlushCompress::Sync)?;
            message.advance((self.stream.total_in() - read_before) as usize);
        }
        output.truncate(output.len().saturating_sub(MESSAGE_END.len()));
        if !self.keeps_context {
            self.stream.reset();
        }
        Ok(output)
    }
}

pub(super) struct Decompressor {
    stream: Decompress,
    max_message_bytes: usize,
    always_read_bytes: usize,
    message: Option<PartialMessage>,
}

/// A message that is being decompressed.
struct PartialMessage {
    input: bytes::buf::Chain<Bytes, &'static [u8]>,
    input_size: usize,
    output: Vec<u8>,
    /// Counts both buffers.
    permit: Permit,
}

impl Decompressor {
    pub(super) fn new(max_message_bytes: usize, always_read_bytes: usize) -> Self {
        Self { stream: Decompress::new(false), max_message_bytes, always_read_bytes, message: None }
    }

    pub(super) fn begin(&mut self, compressed: Bytes, permit: Permit) {
        let input_size = compressed.len();
        self.message =
            Some(PartialMessage { input: compressed.chain(&MESSAGE_END[..]), input_size, output: Vec::new(), permit });
    }

    /// Returns the message that was begun, if there is one. Other tasks run between the steps of a large message, and
    /// nothing is lost if this is cancelled.
    pub(super) async fn finish(&mut self) -> Result<Option<(Bytes, Permit)>, ReadError> {
        while let Some(mut message) = self.message.take() {
            if self.step(&mut message)? {
                let PartialMessage { output, mut permit, input_size, .. } = message;
                drop(permit.split_off(input_size));
                return Ok(Some((output.into(), permit)));
            }
            let is_large = message.output.len() >= MAX_STEP_BYTES;
            self.message = Some(message);
            if is_large {
                tokio::task::yield_now().await;
            }
        }
        Ok(None)
    }

    /// Returns whether the message is complete.
    fn step(&mut self, message: &mut PartialMessage) -> Result<bool, ReadError> {
        let PartialMessage { input, input_size, output, permit } = message;
        let start = output.len();
        let room = start.max(4 * input.remaining()).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES);
        output.resize(start + room, 0);
        let (read_before, written_before) = (self.stream.total_in(), self.stream.total_out());
        let status = self.stream.decompress(input.chunk(), &mut output[start..], FlushDecompress::Sync);
        let status = status.map_err(|error| ReadError::Broken(io::Error::new(ErrorKind::InvalidData, error).into()))?;
        let written = (self.stream.total_out() - written_before) as usize;
        input.advance((self.stream.total_in() - read_before) as usize);
        output.truncate(start + written);

        if output.len() > self.max_message_bytes {
            return Err(ReadError::TooLarge(self.max_message_bytes));
        }
        permit.resize(*input_size + output.len(), self.always_read_bytes).map_err(ReadError::MemoryFull)?;
        // A sender may end its stream with a message, and then starts a new one with the next.
        if status == Status::StreamEnd {
            self.stream.reset(false);
            return Ok(true);
        }
        Ok(!input.has_remaining() && written < room)
    }
}
