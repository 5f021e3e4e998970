//! Works out what caused an upstream to reject a history, so that the next send can leave it out.
//!
//! Recovery has three steps, of which this module does the first two:
//!
//! 1. **Pick the suspects**, as few as possible, because the model loses whatever is left out. `values` does this for
//!    opaque values, and `items` for ordinary items, parts and images.
//! 2. **Mark them as refused** by this issuer. The marks are ledger entries, so they also apply to later turns.
//! 3. **Send again, once.** The turn does that. It filters the history again, and the marks remove the suspects.

mod items;
mod values;

use std::collections::HashSet;

use ferrodex_wire::failure::{RejectionKind, RejectionReference};
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{ItemPosition, Request};
use jiff::{SignedDuration, Timestamp};

use super::filter::SentValue;
use super::ledger::{Fact, LedgerEntry, LedgerView, Mark, MarkScope, Slot};
use super::refused_items;
use super::rule::{Destination, Trust};
use crate::digest::Digest;

/// How long the first mark on a proven value, a compaction or an item lasts. Each renewal lasts twice as long as the last.
const FIRST_MARK_DURATION: SignedDuration = SignedDuration::from_mins(10);
/// The duration stops doubling after this many renewals, so that it cannot overflow.
const MAX_DOUBLINGS: u32 = 20;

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
    /// Returns a mark for each suspect. The list is empty if nothing in the history can be blamed.
    pub(crate) fn marks(&self) -> Vec<LedgerEntry> {
        match self.kind {
            RejectionKind::Parts | RejectionKind::Reasoning => self.mark_values(self.suspect_values()),
            RejectionKind::Item | RejectionKind::Image => {
                // If the rejected item has an opaque value, leaving out that value is enough.
                let suspects = self.suspect_values_in_named_item();
                if suspects.is_empty() {
                    self.suspect_contents().into_iter().map(|content| self.mark_content(content)).collect()
                } else {
                    self.mark_values(suspects)
                }
            }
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
        let renewals = self.renewals_of_next_mark(&value.key, |_| true);
        let expires_at = self.mark_expiry(value, renewals);
        let mark = Mark { issuer: self.destination.issuer, scope, expires_at, renewals };
        LedgerEntry { key: value.key, slot: value.slot, fact: Fact::Refused(mark) }
    }

    /// Returns 0 if this issuer has no such mark under `key`, and otherwise one more than its highest count so far.
    fn renewals_of_next_mark(&self, key: &Digest, is_same: impl Fn(&Mark) -> bool) -> u32 {
        let mut renewals = 0;
        for fact in self.ledger.facts(key) {
            if let Fact::Refused(earlier) = fact
                && earlier.issuer == self.destination.issuer
                && is_same(earlier)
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
        if is_worth_retrying { self.expiry(renewals) } else { None }
    }

    fn expiry(&self, renewals: u32) -> Option<Timestamp> {
        let duration = FIRST_MARK_DURATION * (1 << renewals.min(MAX_DOUBLINGS));
        self.destination.now.checked_add(duration).ok()
    }

    /// Marks an ordinary item or part by the hash of its content, for this thread and model.
    fn mark_content(&self, content: Digest) -> LedgerEntry {
        let Destination { issuer, thread, profile, .. } = *self.destination;
        let key = refused_items::marks_key(thread, &profile.model);
        let scope = MarkScope::Content(content);
        let renewals = self.renewals_of_next_mark(&key, |earlier| earlier.scope == scope);
        let mark = Mark { issuer, scope, expires_at: self.expiry(renewals), renewals };
        LedgerEntry { key, slot: Slot::Item, fact: Fact::Refused(mark) }
    }
}
