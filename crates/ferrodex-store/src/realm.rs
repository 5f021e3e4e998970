//! Gives each client key a ledger of its own.
//!
//! Every ledger key is masked with a hash of the client key's name on its way in. To reach another name's entry, a
//! caller would need a value with a hash of its own choosing.

use std::collections::HashMap;

use ferrodex_core::custody::ledger::{Entries, Key, Knowledge, Query};

#[derive(Clone, Copy)]
pub(crate) struct Realm(Key);

impl Realm {
    pub(crate) fn of(name: &str) -> Self {
        Self(Key::derive("realm", [name.as_bytes()]))
    }

    /// It is its own inverse.
    fn mask(self, key: Key) -> Key {
        Key(std::array::from_fn(|at| key.0[at] ^ self.0.0[at]))
    }

    pub(crate) fn query(self, query: &Query) -> Query {
        let masked = |keys: &[Key]| keys.iter().map(|key| self.mask(*key)).collect();
        Query { values: masked(&query.values), marks: masked(&query.marks), anchors: masked(&query.anchors) }
    }

    pub(crate) fn knowledge(self, known: Knowledge) -> Knowledge {
        Knowledge { facts: self.table(known.facts), trails: self.table(known.trails) }
    }

    fn table<T>(self, table: HashMap<Key, T>) -> HashMap<Key, T> {
        table.into_iter().map(|(key, value)| (self.mask(key), value)).collect()
    }

    pub(crate) fn entries(self, entries: &mut Entries) {
        let facts = entries.facts.iter_mut().map(|entry| &mut entry.key);
        facts.chain(entries.trails.iter_mut().map(|(key, _)| key)).for_each(|key| *key = self.mask(*key));
    }
}
