//! Finds the compressed messages among incoming frames.
//!
//! The WebSocket library has no compression, and rejects the flag that marks a compressed message. So that flag is read
//! and cleared before the library sees it.

use std::collections::VecDeque;
use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;

/// The parts of a frame's first byte (RFC 6455, section 5.2).
const COMPRESSED_FLAG: u8 = 0x40;
const OPCODE_MASK: u8 = 0x0f;
const TEXT: u8 = 1;
const BINARY: u8 = 2;

#[derive(Default)]
pub(super) struct FrameScanner {
    /// What has arrived of the next frame's header, which has at most 14 bytes.
    header: Vec<u8>,
    /// How much of the current frame is still to come.
    payload_left: u64,
    /// For each data message that has begun and has not been taken, whether it is compressed.
    messages: VecDeque<bool>,
}

impl FrameScanner {
    /// Takes the next bytes of the connection. A compressed message is made binary, since its bytes are not UTF-8.
    pub(super) fn scan(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            if self.payload_left > 0 {
                let skipped = bytes.len().min(self.payload_left.try_into().unwrap_or(usize::MAX));
                self.payload_left -= skipped as u64;
                bytes = &mut bytes[skipped..];
                continue;
            }
            if self.header.is_empty() && matches!(bytes[0] & OPCODE_MASK, TEXT | BINARY) {
                let is_compressed = bytes[0] & COMPRESSED_FLAG != 0;
                self.messages.push_back(is_compressed);
                if is_compressed {
                    bytes[0] = bytes[0] & !(COMPRESSED_FLAG | OPCODE_MASK) | BINARY;
                }
            }
            self.header.push(bytes[0]);
            bytes = &mut bytes[1..];
            self.payload_left = match FrameHeader::parse(&mut Cursor::new(&self.header)) {
                Ok(None) => continue,
                Ok(Some((_, length))) => length,
                // The library fails at this header too, so nothing after it matters.
                Err(_) => u64::MAX,
            };
            self.header.clear();
        }
    }

    /// Call this once for each data message that the library yields.
    pub(super) fn take_is_compressed(&mut self) -> bool {
        self.messages.pop_front().unwrap_or(false)
    }
}
