//! Encrypts conversation text for the store, under a secret that only the thread holds.
//!
//! The secret is a value in the client's history, such as a compaction's blob. The store has only a hash of that
//! value, so the database alone reveals nothing.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// Returns base64 of a nonce and the ciphertext. This is a stored format.
pub(crate) fn seal(text: &str, secret: &[u8]) -> Option<String> {
    // The nonce is a keyed hash of the text, so two texts never share one, and no random source is needed.
    let nonce_key = blake3::derive_key("ferrodex sealed text nonce", secret);
    let nonce = *blake3::keyed_hash(&nonce_key, text.as_bytes()).as_bytes().first_chunk::<NONCE_LEN>()?;
    let mut ciphertext = text.as_bytes().to_vec();
    key(secret)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut ciphertext).ok()?;
    Some(STANDARD.encode([&nonce[..], &ciphertext].concat()))
}

/// Returns `None` if `sealed` is damaged, or was sealed under another secret.
pub(crate) fn open(sealed: &str, secret: &[u8]) -> Option<String> {
    let mut bytes = STANDARD.decode(sealed).ok()?;
    let (nonce, ciphertext) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let text = key(secret)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), ciphertext).ok()?;
    String::from_utf8(text.to_vec()).ok()
}

fn key(secret: &[u8]) -> Option<LessSafeKey> {
    let key = UnboundKey::new(&CHACHA20_POLY1305, &blake3::derive_key("ferrodex sealed text key", secret));
    key.ok().map(LessSafeKey::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_opens_a_text() {
        let sealed = seal("The plan is to rewrite the parser.", b"blob").unwrap();
        assert_eq!(open(&sealed, b"blob").as_deref(), Some("The plan is to rewrite the parser."));
        assert_eq!(open(&sealed, b"other"), None);
        assert_eq!(open(&sealed[4..], b"blob"), None);
        assert!(!String::from_utf8_lossy(&STANDARD.decode(sealed).unwrap()).contains("parser"));
    }
}
