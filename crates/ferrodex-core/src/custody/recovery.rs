//! Works out which opaque value caused an upstream to reject a history, so that the next send can leave it out.
//!
//! Recovery has three steps, of which this module does the first two:
//!
//! 1. **Pick the suspects**, as few as possible, because the model loses whatever is left out. `values` does this.
//! 2. **Mark them as refused** by this issuer. The marks are ledger entries, so they also apply to later turns.
//! 3. **Send again, once.** The turn does that. It filters the history again, and the marks remove the suspects.

mod values;

use std::collections::HashSet;

use ferrodex_wire::failure::{RejectionKind, RejectionReference};
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{ItemPosition, Request};
use jiff::Timestamp;

use super::filter::SentValue;
use super::ledger::{Fact, LedgerEntry, LedgerView, Mark, MarkScope, Slot, expiry};
use super::rule::{Destination, Trust};
use crate::digest::Digest;

/// A send whose history the upstream rejected, and what the error says about the cause.
pub(crate) struct RejectedSend<'a> {
    /// The client's request.
    pub(crate) request: &'a Request,
    /// The opaque values that the send included.
    pub(crate) sent_values: &'a [SentValue],
    pub(crate) kind: RejectionKind,
    /// How the error identifies what was rejected, if it does.
    pub(crate) reference: &'a RejectionReference,
    /// The places in the client's request that correspond to the index or call id in the error.
    pub(crate) positions: &'a [ItemPosition],
    /// The error points to one part of an item, and not only to the item.
    pub(crate) names_part: bool,
    pub(crate) ledger: &'a LedgerView,
    pub(crate) destination: &'a Destination<'a>,
}

/// An opaque value that may have caused the rejection.
struct Suspect<'a> {
    value: &'a SentValue,
    certainty: Certainty,
}

#[derive(Clone, Copy)]
enum Certainty {
    /// The error identified this value, so its mark applies in every thread.
    Identified,
    /// The value may be valid, so its mark applies only in this thread.
    Guessed,
}

impl RejectedSend<'_> {
    /// Returns a mark for each suspect. The list is empty if no opaque value can be blamed.
    pub(crate) fn marks(&self) -> Vec<LedgerEntry> {
        match self.kind {
            RejectionKind::Parts | RejectionKind::Reasoning => self.mark_values(self.suspect_values()),
            // If the rejected item has an opaque value, leaving out that value is enough.
            RejectionKind::Item | RejectionKind::Image => self.mark_values(self.suspect_values_in_named_item()),
        }
    }

    /// Whether the error mentions this item id or call id.
    fn names_id(&self, id: Option<&Text>) -> bool {
        id.is_some_and(|id| self.reference.ids.iter().any(|named| *id == &**named))
    }

    /// Marks each value once. If a value is listed twice, its first listing decides the scope of the mark.
    fn mark_values(&self, suspects: Vec<Suspect<'_>>) -> Vec<LedgerEntry> {
        let mut marked_keys = HashSet::new();
        let mut marks = Vec::new();
        for suspect in suspects {
            if marked_keys.insert(suspect.value.key) {
                marks.push(self.mark_value(&suspect));
            }
        }
        marks
    }

    fn mark_value(&self, suspect: &Suspect<'_>) -> LedgerEntry {
        let value = suspect.value;
        let scope = match suspect.certainty {
            Certainty::Identified => MarkScope::Everywhere,
            Certainty::Guessed => MarkScope::Thread(self.destination.thread.to_owned()),
        };
        let renewals = self.renewals_of_next_mark(&value.key);
        let expires_at = self.mark_expiry(value, renewals);
        let mark = Mark { issuer: self.destination.issuer, scope, expires_at, renewals };
        LedgerEntry { key: value.key, slot: value.slot, fact: Fact::Refused(mark) }
    }

    /// Returns 0 if this issuer has no mark under `key`, and otherwise one more than its highest count so far.
    fn renewals_of_next_mark(&self, key: &Digest) -> u32 {
        let mut renewals = 0;
        for fact in self.ledger.facts(key) {
            if let Fact::Refused(earlier) = fact
                && earlier.issuer == self.destination.issuer
            {
                renewals = renewals.max(earlier.renewals.saturating_add(1));
            }
        }
        renewals
    }

    /// Returns when a mark on `value` expires, or `None` if it is permanent.
    ///
    /// The rejection may come from a temporary fault of the upstream. That must not permanently cost a value that is
    /// known to be valid, or a compaction, which holds all the earlier context of its thread.
    fn mark_expiry(&self, value: &SentValue, renewals: u32) -> Option<Timestamp> {
        let is_worth_retrying = value.trust == Trust::Proven || value.slot == Slot::Compaction;
        if is_worth_retrying { expiry(renewals, self.destination.now) } else { None }
    }
}
