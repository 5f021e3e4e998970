//! Finds where an object or an array ends, in source that may be incomplete or invalid.

/// Tracks the bracket depth of JSON source as its pieces arrive, so that no piece is scanned twice.
#[derive(Default)]
pub(crate) struct Nesting {
    depth: usize,
    has_opened: bool,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    /// The length of the object or array that `source` starts with, or `None` if it is not closed.
    pub(crate) fn length_of_value(source: &[u8]) -> Option<usize> {
        let mut nesting = Self::default();
        let last = source.iter().position(|byte| {
            nesting.scan(&[*byte]);
            nesting.is_closed()
        });
        last.map(|last| last + 1)
    }

    /// Whether every bracket that was opened has been closed.
    pub(crate) fn is_closed(&self) -> bool {
        self.has_opened && self.depth == 0
    }

    pub(crate) fn scan(&mut self, source: &[u8]) {
        for byte in source {
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = *byte == b'\\',
                b'{' | b'[' => {
                    self.depth += 1;
                    self.has_opened = true;
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }
}
