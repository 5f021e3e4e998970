//! Generates ids, and turns ids and names that a provider would refuse into ones that it accepts.

use std::hash::{BuildHasher, RandomState};

use crate::json::Text;

/// This follows the prefix of every id that ferrodex generates. Only such ids can have anything stored under them.
const GENERATED_MARKER: &str = "fdx";

/// Generates a random id that starts with `prefix`, such as `call_`. The id has at most 40 characters, which is the
/// strictest limit of any provider.
pub fn mint(prefix: &str) -> Text {
    // The standard library keys each `RandomState` with 128 bits from the operating system.
    let state = RandomState::new();
    Text::from(format!("{prefix}{GENERATED_MARKER}{:016x}{:012x}", state.hash_one(0), state.hash_one(1) >> 16))
}

/// Whether [`mint`] may have generated `id`. This avoids needless lookups, but proves nothing: a client can forge it.
pub fn looks_minted(id: &Text) -> bool {
    id.contains(GENERATED_MARKER)
}

fn is_plain_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

/// Whether `name` is 1 to `max` letters, digits, `_` and `-`. Every provider accepts those in a name or an id.
pub fn is_plain(name: &Text, max: usize) -> bool {
    // `fold` is used in place of `all`, because a loop with no early exit has no branch to mispredict.
    let name = name.escaped();
    (1..=max).contains(&name.len()) && name.iter().fold(true, |all, &byte| all & is_plain_byte(byte))
}

/// Returns `name` if it is plain. Otherwise returns a plain replacement, which is always the same for the same name.
pub fn fit(name: &Text, max: usize) -> Text {
    if is_plain(name, max) { name.clone() } else { tagged(name, &name.decoded_bytes(), max) }
}

/// Nine letters and digits derived from `id`, which is the only form of a call's id that Mistral's models take.
pub(crate) fn for_mistral(id: &Text) -> Text {
    const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let hash = blake3::hash(&id.decoded_bytes());
    let letters = hash.as_bytes().iter().take(9).map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]));
    letters.collect::<String>().into()
}

/// Builds a plain name of at most `max` bytes that ends in a hash of `identity`. If `name` is too long for that, its
/// middle is cut out.
pub fn tagged(name: &Text, identity: &[u8], max: usize) -> Text {
    /// An underscore and eight hexadecimal digits.
    const SUFFIX_LENGTH: usize = 9;
    let plain = |&byte: &u8| if is_plain_byte(byte) { char::from(byte) } else { '_' };
    let mut kept: String = name.decoded_bytes().iter().map(plain).collect();
    let room = max.saturating_sub(SUFFIX_LENGTH);
    if kept.len() > room {
        let head_length = room / 3;
        let tail_length = room - head_length;
        kept.replace_range(head_length..kept.len() - tail_length, "");
    }
    Text::from(format!("{kept}_{:.8}", blake3::hash(identity).to_hex()))
}
