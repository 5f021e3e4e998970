//! Recognises the format of OpenAI's ciphertext, which is a Fernet token (<https://github.com/fernet/spec>).
//!
//! Anyone can write text in this format, so it never proves where a value came from. It only helps to decide about
//! values that the ledger does not know.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use memchr::memmem;

/// How every token starts until the year 4147. It encodes the version byte and the high bytes of the timestamp.
pub(super) const PREFIX: &str = "gAAAA";

const VERSION_BYTE: u8 = 0x80;
/// The size of everything but the ciphertext: the version (1 byte), timestamp (8), IV (16) and HMAC (32).
const OVERHEAD_BYTES: usize = 57;
const CIPHER_BLOCK_BYTES: usize = 16;

/// A run of base64url characters that is shorter than this is taken for an ordinary word.
const MIN_PIECE_LENGTH: usize = 32;

/// Whether `value` is a token in canonical form: padded base64url of the version byte, a timestamp, an IV, one or
/// more cipher blocks and an HMAC. The token's age is not checked.
pub fn is_canonical(value: &[u8]) -> bool {
    // The version byte always encodes to `g`, so most text is ruled out without decoding it.
    if !value.starts_with(b"g") {
        return false;
    }
    // This engine rejects missing padding and stray bits, so whatever it decodes would encode back to the same text.
    let Ok(bytes) = URL_SAFE.decode(value) else { return false };
    bytes.len() > OVERHEAD_BYTES
        && bytes[0] == VERSION_BYTE
        && (bytes.len() - OVERHEAD_BYTES).is_multiple_of(CIPHER_BLOCK_BYTES)
}

fn is_base64url(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// Whether `value` is not empty and consists of base64url characters and padding.
pub(super) fn has_only_token_characters(value: &[u8]) -> bool {
    !value.is_empty() && value.iter().all(|byte| is_base64url(byte) || *byte == b'=')
}

/// Whether `value` may be a token or a piece of one. A piece from the middle must be long and have both upper and
/// lower case, which tells it from a word or a hexadecimal hash.
pub(super) fn may_be_piece(value: &[u8]) -> bool {
    let has_mixed_case = || value.iter().any(u8::is_ascii_uppercase) && value.iter().any(u8::is_ascii_lowercase);
    has_only_token_characters(value)
        && (value.starts_with(PREFIX.as_bytes()) || (value.len() >= MIN_PIECE_LENGTH && has_mixed_case()))
}

/// Returns the ranges of `text` that look like a token, or like the start of one that was cut off.
pub(super) fn find_candidates(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut cursor = 0;
    std::iter::from_fn(move || {
        loop {
            let start = cursor + memmem::find(&text[cursor..], PREFIX.as_bytes())?;
            let body_length = text[start..].iter().take_while(|byte| is_base64url(byte)).count();
            let padding_length = text[start + body_length..].iter().take(2).take_while(|byte| **byte == b'=').count();
            cursor = start + body_length + padding_length;
            if cursor - start >= MIN_PIECE_LENGTH {
                return Some(start..cursor);
            }
        }
    })
}

#[cfg(test)]
pub(crate) mod tests;
