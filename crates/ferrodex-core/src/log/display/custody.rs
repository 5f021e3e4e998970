//! Formats the slots and marks of the ledger.

use jiff::Timestamp;

use crate::custody::ledger::{Mark, MarkScope, Slot};
use crate::display::relative;

impl Slot {
    /// Returns what a value in this slot is called, in the singular.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Part => "message part",
            Self::Argument => "call argument",
            Self::Reasoning => "reasoning item",
            Self::Compaction => "compaction",
            Self::Signature => "signature",
            Self::Item => "history item",
        }
    }
}

impl Mark {
    /// Describes where the mark applies, and until when.
    pub fn description(&self, now: Timestamp) -> String {
        let scope = match self.scope {
            MarkScope::Everywhere => "left out of every thread",
            MarkScope::Thread(_) => "left out of its thread, since it may be what was refused",
            MarkScope::Content(_) => "sent as a note in its thread",
        };
        match self.expires_at {
            None => scope.to_owned(),
            Some(expiry) if expiry <= now => format!("the mark expired {}", relative(expiry, now)),
            Some(expiry) => format!("{scope}; tried again {}", relative(expiry, now)),
        }
    }
}
