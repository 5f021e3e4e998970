//! Ids that ferrodex mints.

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
