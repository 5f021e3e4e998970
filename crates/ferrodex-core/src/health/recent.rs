//! A table that forgets what has not been written for longest.

use std::collections::HashMap;

/// Keeps at least the `room` entries that were written last, and at most twice as many.
pub(super) struct Recent<V> {
    room: usize,
    new: HashMap<u64, V>,
    old: HashMap<u64, V>,
}

impl<V> Recent<V> {
    pub(super) fn new(room: usize) -> Self {
        Self { room, new: HashMap::new(), old: HashMap::new() }
    }

    pub(super) fn get(&self, id: u64) -> Option<&V> {
        self.new.get(&id).or_else(|| self.old.get(&id))
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut V> {
        self.new.get_mut(&id).or_else(|| self.old.get_mut(&id))
    }

    pub(super) fn entry(&mut self, id: u64, make: impl FnOnce() -> V) -> &mut V {
        let kept = self.old.remove(&id);
        if self.new.len() >= self.room && !self.new.contains_key(&id) {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.entry(id).or_insert_with(|| kept.unwrap_or_else(make))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.new.values().chain(self.old.values())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_outlasts_any_number_of_others() {
        let mut table = Recent::new(4);
        for other in 1..=100 {
            *table.entry(0, || 0) += 1;
            table.entry(other, || 0);
            assert!(table.values().count() <= 8);
        }
        assert_eq!((table.get(0), table.get(1), table.get(100)), (Some(&100), None, Some(&0)));
    }
}
