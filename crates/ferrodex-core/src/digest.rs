//! The hash that is stored and compared in place of a value or a secret.

use std::fmt;

use ferrodex_wire::json::Text;

/// A BLAKE3 hash. Digests are stored, so the way in which each is computed must never change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Hashes `value` as it is. The ledger key of an opaque value is this hash of its decoded text.
    pub fn of(value: &[u8]) -> Self {
        Self(*blake3::hash(value).as_bytes())
    }

    /// Hashes a JSON string after decoding it, so that the result does not depend on how the string was escaped.
    pub fn of_text(value: &Text) -> Self {
        Self::of(&value.decoded_bytes())
    }

    /// Hashes a list of fields. `purpose` keeps the digests of different kinds of thing apart.
    ///
    /// The input starts with the byte 0xff, which UTF-8 never has, so the result cannot be the digest of any text.
    pub fn derive<'a>(purpose: &'a str, fields: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[0xff]);
        for field in [purpose.as_bytes()].into_iter().chain(fields) {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        Self(*hasher.finalize().as_bytes())
    }

    /// Returns the first 64 bits, which fit in an integer column of the database.
    pub fn short(self) -> i64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        i64::from_le_bytes([a, b, c, d, e, f, g, h])
    }
}

impl std::hash::Hash for Digest {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_i64(self.short());
    }
}

/// Writes all 32 bytes in hexadecimal.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({:.8})", self.to_string())
    }
}
