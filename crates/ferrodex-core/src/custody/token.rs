//! The shape of OpenAI's ciphertext. Shape filters history of unknown origin; it proves nothing.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use memchr::memmem;

/// How the version byte and the high bytes of the time are spelled, until the year 4147.
pub(super) const START: &str = "gAAAA";

/// A shorter run of base64url is taken for a word.
const SHORTEST_PIECE: usize = 32;

/// Whether `value` is a Fernet token in its one spelling: padded base64url of the version byte `0x80`, a time, an IV,
/// one or more blocks and an HMAC. Its age is not checked.
pub fn is_canonical(value: &[u8]) -> bool {
    // This engine refuses missing padding and stray bits, so whatever it decodes would encode back to itself.
    value.starts_with(b"g")
        && URL_SAFE
            .decode(value)
            .is_ok_and(|bytes| bytes[0] == 0x80 && bytes.len() > 57 && (bytes.len() - 57) % 16 == 0)
}

fn is_base64url(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// Whether `value` has only characters that a token has.
pub(super) fn is_encoded(value: &[u8]) -> bool {
    !value.is_empty() && value.iter().all(|byte| is_base64url(byte) || *byte == b'=')
}

/// Whether `value` is, or may be a piece of, a token.
pub(super) fn may_be_piece(value: &[u8]) -> bool {
    let is_mixed = || value.iter().any(u8::is_ascii_uppercase) && value.iter().any(u8::is_ascii_lowercase);
    is_encoded(value) && (value.starts_with(START.as_bytes()) || (value.len() >= SHORTEST_PIECE && is_mixed()))
}

/// The stretches of `text` that start as a token does, whole or not.
pub(super) fn runs(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + memmem::find(&text[from..], START.as_bytes())?;
            from = start + text[start..].iter().take_while(|byte| is_base64url(byte)).count();
            from += text[from..].iter().take(2).take_while(|byte| **byte == b'=').count();
            if from - start >= SHORTEST_PIECE {
                return Some(start..from);
            }
        }
    })
}

#[cfg(test)]
pub(crate) mod tests;
