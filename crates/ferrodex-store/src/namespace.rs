//! Gives each client key a ledger of its own.
//!
//! Before a ledger key is stored or looked up, it is XORed with a hash of the client key's name. To reach an entry of
//! another name, a caller would have to find a value that has a chosen hash, which is not feasible.

use std::collections::HashMap;
use std::sync::Arc;

use ferrodex_core::custody::ledger::{LedgerQuery, LedgerView, LedgerWrite};
use ferrodex_core::digest::Digest;

/// The part of the ledger that belongs to one client key name.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub(crate) name: Arc<str>,
    mask: Digest,
}

impl Namespace {
    pub(crate) fn for_client_key(name: &str) -> Self {
        // Stored keys depend on this domain string, so it must not change.
        Self { name: name.into(), mask: Digest::derive("realm", [name.as_bytes()]) }
    }

    /// Converts a caller's key to the stored key. Applying it to a stored key gives the caller's key back.
    pub(crate) fn apply_mask(&self, key: Digest) -> Digest {
        Digest(std::array::from_fn(|index| key.0[index] ^ self.mask.0[index]))
    }

    pub(crate) fn mask_query(&self, query: &LedgerQuery) -> LedgerQuery {
        let masked = |keys: &[Digest]| keys.iter().map(|key| self.apply_mask(*key)).collect();
        LedgerQuery { values: masked(&query.values), marks: masked(&query.marks), reasoning: masked(&query.reasoning) }
    }

    pub(crate) fn mask_write(&self, write: &mut LedgerWrite) {
        for entry in &mut write.facts {
            entry.key = self.apply_mask(entry.key);
        }
        for (key, _) in &mut write.reasoning {
            *key = self.apply_mask(*key);
        }
    }

    /// Converts the answer to a masked query back to the caller's keys.
    pub(crate) fn unmask_view(&self, view: LedgerView) -> LedgerView {
        LedgerView { facts: self.unmask_keys(view.facts), reasoning: self.unmask_keys(view.reasoning) }
    }

    fn unmask_keys<T>(&self, map: HashMap<Digest, T>) -> HashMap<Digest, T> {
        map.into_iter().map(|(key, value)| (self.apply_mask(key), value)).collect()
    }
}
