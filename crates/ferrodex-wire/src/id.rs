//! Ids and names that ferrodex mints or makes fit.

use std::hash::{BuildHasher, RandomState};

use crate::json::Text;

/// Follows the prefix of every minted id. Only such ids can have anything stored under them.
const MARK: &str = "fdx";

/// A random id of at most 40 characters, the least that any provider allows. `prefix` is like `call_`.
pub fn mint(prefix: &str) -> Text {
    // The standard library keys each `RandomState` with 128 bits from the operating system.
    let state = RandomState::new();
    Text::from(format!("{prefix}{MARK}{:016x}{:012x}", state.hash_one(0), state.hash_one(1) >> 16))
}

/// Whether [`mint`] may have made `id`. This saves lookups, and proves nothing.
pub fn looks_minted(id: &Text) -> bool {
    id.contains(MARK)
}

fn is_plain_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

/// Whether `name` is 1 to `max` letters, digits, `_` and `-`, which every provider takes in a name or an id.
pub fn is_plain(name: &Text, max: usize) -> bool {
    // With no early exit the loop has no branch to mispredict.
    let name = name.escaped();
    (1..=max).contains(&name.len()) && name.iter().fold(true, |all, &byte| all & is_plain_byte(byte))
}

/// `name` if it is plain, or else a plain stand-in that depends on it alone.
pub fn fit(name: &Text, max: usize) -> Text {
    if is_plain(name, max) { name.clone() } else { tagged(name, &name.decoded_bytes(), max) }
}

/// A plain name that keeps as much of the start and end of `name` as fits beside a hash of `identity`.
pub fn tagged(name: &Text, identity: &[u8], max: usize) -> Text {
    let plain = |&byte: &u8| if is_plain_byte(byte) { char::from(byte) } else { '_' };
    let mut kept: String = name.decoded_bytes().iter().map(plain).collect();
    let room = max.saturating_sub(9);
    if kept.len() > room {
        kept.replace_range(room / 3..kept.len() - (room - room / 3), "");
    }
    Text::from(format!("{kept}_{:.8}", blake3::hash(identity).to_hex()))
}
