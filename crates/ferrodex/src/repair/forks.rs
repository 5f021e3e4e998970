//! Which of Codex's thread files continue which. A file is known here by its place in the list of all.

use std::collections::HashMap;

/// How many threads that replay one history are asked about. The nearest forks count first.
const MAX_REPLAYING: usize = 256;

pub(super) struct Forks {
    /// For each file, the one that holds its earlier history.
    bases: Vec<Option<usize>>,
    /// For each file, those that name it as their base.
    forks: Vec<Vec<usize>>,
}

impl Forks {
    /// Takes each file's name, and the id with which the name of its base ends.
    pub(super) fn index(files: &[(&str, Option<&str>)]) -> Self {
        let mut forks_by_base_id: HashMap<&str, Vec<usize>> = HashMap::new();
        for (fork, (_, base_id)) in files.iter().enumerate() {
            if let Some(base_id) = base_id {
                forks_by_base_id.entry(base_id).or_default().push(fork);
            }
        }
        let mut index = Self { bases: vec![None; files.len()], forks: vec![Vec::new(); files.len()] };
        for (base, (name, _)) in files.iter().enumerate() {
            let endings = name.match_indices(['-', '_']).map(|(separator, _)| &name[separator + 1..]);
            for &fork in endings.filter_map(|id| forks_by_base_id.get(id)).flatten().filter(|fork| **fork != base) {
                index.bases[fork].get_or_insert(base);
                index.forks[base].push(fork);
            }
        }
        index
    }

    pub(super) fn base_of(&self, file: usize) -> Option<usize> {
        self.bases[file]
    }

    pub(super) fn has_forks(&self, file: usize) -> bool {
        !self.forks[file].is_empty()
    }

    /// Returns `file`, its forks, their forks and so on.
    pub(super) fn with_descendants(&self, file: usize) -> Vec<usize> {
        let mut found = vec![file];
        let mut visited_count = 0;
        while let Some(&base) = found.get(visited_count) {
            // Each file has one base, so damaged files that form a loop can only lead back to the first.
            let forks = self.forks[base].iter().filter(|fork| self.bases[**fork] == Some(base) && **fork != file);
            let room = MAX_REPLAYING - found.len();
            found.extend(forks.take(room));
            visited_count += 1;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forks_are_followed_through_chains_and_loops() {
        let files = [("r-a", None), ("r-b", Some("a")), ("r-c", Some("b")), ("r-x", Some("y")), ("r-y", Some("x"))];
        let forks = Forks::index(&files);
        assert_eq!(forks.with_descendants(0), [0, 1, 2]);
        assert_eq!(forks.with_descendants(3), [3, 4]);
        assert_eq!((forks.base_of(2), forks.has_forks(2)), (Some(1), false));
    }

    #[test]
    fn a_long_chain_costs_each_file_a_bounded_number_of_steps() {
        let ids: Vec<String> = (0..1000).map(|number| format!("r-{number}")).collect();
        let files: Vec<_> = ids.windows(2).map(|pair| (&*pair[1], Some(&pair[0][2..]))).collect();
        assert_eq!(Forks::index(&files).with_descendants(0).len(), MAX_REPLAYING);
    }
}
