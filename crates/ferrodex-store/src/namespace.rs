//! Gives each client key a ledger of its own.
//!
//! Every ledger key is masked with a hash of the client key's name on its way in. To reach another name's entry, a
//! caller would need a value with a hash of its own choosing.

use std::collections::HashMap;

use ferrodex_core::custody::ledger::{Digest, LedgerQuery, LedgerView, LedgerWrite};

#[derive(Clone, Copy)]
pub(crate) struct Realm(Digest);

impl Realm {
    pub(crate) fn of(name: &str) -> Self {
        Self(Digest::derive("realm", [name.as_bytes()]))
    }

    /// It is its own inverse.
    fn mask(self, key: Digest) -> Digest {
        Digest(std::array::from_fn(|at| key.0[at] ^ self.0.0[at]))
    }

    pub(crate) fn query(self, query: &LedgerQuery) -> LedgerQuery {
        let masked = |keys: &[Digest]| keys.iter().map(|key| self.mask(*key)).collect();
        LedgerQuery { values: masked(&query.values), marks: masked(&query.marks), reasoning: masked(&query.reasoning) }
    }

    pub(crate) fn knowledge(self, known: LedgerView) -> LedgerView {
        LedgerView { facts: self.table(known.facts), reasoning: self.table(known.reasoning) }
    }

    fn table<T>(self, table: HashMap<Digest, T>) -> HashMap<Digest, T> {
        table.into_iter().map(|(key, value)| (self.mask(key), value)).collect()
    }

    pub(crate) fn entries(self, entries: &mut LedgerWrite) {
        let facts = entries.facts.iter_mut().map(|entry| &mut entry.key);
        facts.chain(entries.reasoning.iter_mut().map(|(key, _)| key)).for_each(|key| *key = self.mask(*key));
    }
}
