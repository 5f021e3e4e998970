//! Applies the client's stop sequences to a translated answer, since some providers take only a few of them or none.

use ferrodex_wire::json::Text;

/// Finds the first stop sequence in text that arrives in pieces.
pub(super) struct StopMatcher {
    /// Sorted, so that those with a given prefix are found by binary search.
    sequences: Vec<String>,
    /// The end of the text so far, which may be the start of a sequence.
    held: String,
}

/// What became of one piece of text.
#[derive(Debug, PartialEq)]
pub(super) struct Scanned {
    /// What can be passed on.
    pub(super) text: String,
    /// A stop sequence follows `text`, so the answer ends here.
    pub(super) has_stopped: bool,
}

impl StopMatcher {
    /// Returns `None` if there is no sequence to look for.
    pub(super) fn new(sequences: &[Text]) -> Option<Self> {
        let mut sequences: Vec<String> =
            sequences.iter().filter(|text| !text.is_empty()).map(Text::to_string).collect();
        sequences.sort_unstable();
        // A sequence that starts with another one can never be the first to match.
        sequences.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
        (!sequences.is_empty()).then_some(Self { sequences, held: String::new() })
    }

    pub(super) fn scan(&mut self, piece: &str) -> Scanned {
        let mut text = std::mem::take(&mut self.held) + piece;
        let mut partial_start = None;
        for (start, _) in text.char_indices() {
            let rest = &text[start..];
            // Only the neighbours of `rest` in the sorted order can be its prefix, or have it as theirs.
            let after = self.sequences.partition_point(|sequence| sequence.as_str() <= rest);
            if self.sequences[..after].last().is_some_and(|sequence| rest.starts_with(sequence.as_str())) {
                text.truncate(start);
                return Scanned { text, has_stopped: true };
            }
            if partial_start.is_none() && self.sequences.get(after).is_some_and(|sequence| sequence.starts_with(rest)) {
                partial_start = Some(start);
            }
        }
        self.held = text.split_off(partial_start.unwrap_or(text.len()));
        Scanned { text, has_stopped: false }
    }

    /// The text that was held back, now that no more of it follows.
    pub(super) fn take_held(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(sequences: &[&str], text: &str, piece_size: usize) -> String {
        let sequences: Vec<Text> = sequences.iter().map(|&sequence| sequence.into()).collect();
        let mut matcher = StopMatcher::new(&sequences).unwrap();
        let mut answer = String::new();
        for piece in text.chars().collect::<Vec<_>>().chunks(piece_size) {
            let scanned = matcher.scan(&piece.iter().collect::<String>());
            answer += &scanned.text;
            if scanned.has_stopped {
                return answer;
            }
        }
        answer + &matcher.take_held()
    }

    #[test]
    fn the_answer_ends_at_the_first_sequence_wherever_its_pieces_end() {
        for size in 1..12 {
            assert_eq!(answer(&["END", "ENDING", "é!"], "EN ENd é ENDING é!", size), "EN ENd é ");
            assert_eq!(answer(&["aab"], "aaab", size), "a");
            assert_eq!(answer(&["END"], "THE EN", size), "THE EN");
        }
    }
}
