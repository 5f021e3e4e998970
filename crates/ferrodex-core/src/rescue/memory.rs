//! What is remembered of one thread at one endpoint and model, and which changes its next request restores.
//!
//! The needed changes are found by a binary search that takes one step in each request. The types are a stored format.

use std::collections::HashSet;

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::question::{History, is_users_text};
use super::search::Batch;
use super::steps;
use crate::custody::ledger::expiry;

/// Beyond this many, the oldest are forgotten. A thread that needs them is rescued again.
const MAX_CHANGES: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ThreadMemory {
    /// Within a rescue, those to restore first come first.
    pub changes: Vec<Remembered>,
    /// The latest refusal that was overcome.
    pub refusal: Option<Refusal>,
    pub(super) next_test: NextTest,
    pub(super) size_suspicion: Option<SizeSuspicion>,
    pub(super) refused_request: Option<RefusedRequest>,
    pub(super) repeated_failure: Option<RepeatedFailure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub change: Change,
    pub cause: Cause,
    pub evidence: Evidence,
    /// From then on it is tested again. `None` means never.
    pub expires_at: Option<Timestamp>,
    /// How many times it has expired and been needed still.
    pub(super) renewals: u32,
}

/// Why a change was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// An error in a known wording called for it.
    KnownWording,
    #[default]
    Rescue,
    /// Nothing helped but replacing history that had been accepted before.
    LastResort,
    /// It was new in a request that a content policy refused.
    Policy,
}

/// What has been seen of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// Nothing shows that it is needed.
    Untested,
    /// At least one of the changes with this evidence is needed.
    Suspected,
    /// A request was refused without it, and accepted with it.
    Needed,
}

/// An upstream's refusal, in a form that is safe to store.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// 0 if the error had none.
    pub status: u16,
    pub message: String,
    pub at: Timestamp,
}

/// Which changes the next request may restore.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum NextTest {
    #[default]
    Any,
    /// The last request was rescued, so this one restores only the steps that did not help.
    Untested,
    None,
}

/// A request was accepted only in a smaller form, and none as large has been since. So its size may have been the cause.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SizeSuspicion {
    pub(super) refused_bytes: usize,
    /// How many rescues have fitted that explanation.
    pub(super) rescue_count: u32,
    /// The last request was one of them, and needed notes.
    pub(super) follows_notes: bool,
}

/// The last request failed. This says what may be replaced once the user has written something else.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RefusedRequest {
    pub(super) changes: Vec<Change>,
    pub(super) question: Option<i64>,
    pub(super) is_by_policy: bool,
}

impl RefusedRequest {
    pub(super) fn by_policy(history: &History<'_>, is_new: &[bool], earlier: Option<Self>) -> Option<Self> {
        let mut changes =
            earlier.filter(|earlier| earlier.is_by_policy).map_or_else(Vec::new, |earlier| earlier.changes);
        let known: HashSet<Change> = changes.iter().cloned().collect();
        changes.extend(steps::notes_for_policy(history, is_new).into_iter().filter(|change| !known.contains(change)));
        changes.truncate(MAX_CHANGES);
        Some(Self { changes, question: history.question_id(), is_by_policy: true })
    }

    /// Claude Code adds the user's next words to the message that failed. So its texts are kept, to tell them apart.
    pub(super) fn unanswered(history: &History<'_>, earlier: Option<Self>) -> Option<Self> {
        if history.request.protocol != ClientProtocol::Anthropic
            || earlier.as_ref().is_some_and(|earlier| earlier.is_by_policy)
        {
            return earlier;
        }
        let question = history.question()?;
        let texts = question.kind.parts().iter().filter(|part| is_users_text(part)).take(MAX_CHANGES);
        let ids = texts.filter_map(|part| history.ids().part(question.position, part.position));
        let changes = ids.map(|id| Change::Part(id.own)).collect();
        Some(Self { changes, question: history.question_id(), is_by_policy: false })
    }
}

/// A failure that is taken for a refusal only if the next request meets it too.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RepeatedFailure {
    /// 0 for an error inside a stream.
    pub(super) status: u16,
    /// Identifies the request, if only the same one counts.
    request: Option<u64>,
    /// Plainer forms of the request have failed too.
    is_outage: bool,
}

impl RepeatedFailure {
    /// Local servers answer 500 to what their template cannot render, and firewalls 403 to text that looks like an
    /// attack. A client repeats a request after a 500, but not after a 403.
    pub(super) fn of(failure: &Failure, request: u64) -> Option<Self> {
        let status = failure.status.unwrap_or_default();
        let request = match (failure.kind, status) {
            (FailureKind::Server, 0 | 500) => Some(request),
            (FailureKind::Auth, 403) => None,
            _ => return None,
        };
        (failure.from_upstream && !failure.has_known_cause()).then_some(Self { status, request, is_outage: false })
    }

    pub(super) fn as_outage(self) -> Self {
        Self { is_outage: true, ..self }
    }

    /// What to remember of this failure, given the `earlier` one. In an outage, the client's retries go as they are.
    pub(super) fn after(self, earlier: Option<Self>, was_rescued: bool) -> Self {
        let outage = self.as_outage();
        if self.request.is_some() && (was_rescued || earlier == Some(outage)) { outage } else { self }
    }
}

impl Remembered {
    fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

impl ThreadMemory {
    /// The changes that the next request leaves out as a test. Only those that are `present` can be tested.
    pub(super) fn changes_to_restore(
        &self,
        present: &HashSet<Change>,
        is_last_chance: bool,
        now: Timestamp,
    ) -> Vec<Change> {
        let those = |is_wanted: &dyn Fn(&Remembered) -> bool| -> Vec<Change> {
            let (wanted, staying): (Vec<_>, Vec<_>) = self.changes.iter().partition(|entry| is_wanted(entry));
            let hiding: Vec<_> = staying.into_iter().filter(|entry| entry.change.subject().is_none()).collect();
            let is_testable =
                |change: &&Change| present.contains(change) && !hiding.iter().any(|entry| entry.change.hides(change));
            wanted.into_iter().map(|entry| &entry.change).filter(is_testable).cloned().collect()
        };
        if self.next_test == NextTest::None {
            return Vec::new();
        }
        let expired = those(&|entry| entry.has_expired(now) || (is_last_chance && entry.evidence != Evidence::Needed));
        if !expired.is_empty() {
            return expired;
        }
        let mut suspected = those(&|entry| entry.evidence == Evidence::Suspected);
        if suspected.is_empty() || self.next_test == NextTest::Untested {
            return those(&|entry| entry.evidence == Evidence::Untested);
        }
        // The more changes have proved to be needed, the likelier it is that a large share has one more.
        let share = (those(&|entry| entry.evidence == Evidence::Needed).len() + 1).max(2);
        // A change that hides others has to be restored before them.
        suspected.sort_by_key(|change| *change != Change::FewerNotes);
        suspected.truncate((suspected.len() / share).max(1));
        suspected
    }

    /// Records that a request was refused without the `restored` changes, and accepted with them.
    pub(super) fn note_refused(&mut self, restored: &[Change], now: Timestamp) {
        let restored: HashSet<&Change> = restored.iter().collect();
        if !self.changes.iter().any(|entry| restored.contains(&entry.change)) {
            return;
        }
        for entry in &mut self.changes {
            if restored.contains(&entry.change) {
                entry.evidence = if restored.len() == 1 { Evidence::Needed } else { Evidence::Suspected };
                entry.renewals += u32::from(entry.has_expired(now));
                entry.expires_at = expiry(entry.renewals, now);
            } else if entry.evidence == Evidence::Suspected {
                // The restored changes explain the refusal, so nothing is left against this one.
                entry.evidence = Evidence::Untested;
            }
        }
    }

    /// Adds the changes of an accepted send. The last batch made the difference.
    pub(super) fn add(&mut self, batches: &[Batch], now: Timestamp) {
        let mut known: HashSet<Change> = self.changes.iter().map(|entry| entry.change.clone()).collect();
        for (index, batch) in batches.iter().enumerate() {
            let has_helped = index + 1 == batches.len();
            let is_setting = batch.cause == Cause::KnownWording && batch.changes.iter().all(Change::holds_for_endpoint);
            let evidence = match batch.cause {
                Cause::Policy => Evidence::Needed,
                _ if is_setting || (has_helped && batch.is_named && batch.changes.len() == 1) => Evidence::Needed,
                _ if has_helped => Evidence::Suspected,
                _ => Evidence::Untested,
            };
            let expires_at = expiry(0, now).filter(|_| batch.cause != Cause::Policy);
            let new = batch.changes.iter().filter(|change| known.insert((*change).clone())).cloned();
            self.changes.extend(new.map(|change| Remembered {
                change,
                cause: batch.cause,
                evidence,
                expires_at,
                renewals: 0,
            }));
            self.next_test = NextTest::Untested;
        }
    }

    /// Whether size would explain more than one refusal, or one after which history was replaced.
    pub(super) fn is_likely_at_size_limit(&self) -> bool {
        let has_notes = self.changes.iter().any(|entry| matches!(entry.change, Change::Part(_) | Change::Item(_)));
        self.size_suspicion.is_some_and(|suspicion| suspicion.rescue_count > 1 || has_notes)
    }

    /// Has the changes to fields, schemas and old history tested again.
    pub(super) fn test_again(&mut self) {
        let is_in_doubt =
            |entry: &&mut Remembered| entry.change.holds_for_endpoint() || entry.cause == Cause::LastResort;
        for entry in self.changes.iter_mut().filter(is_in_doubt) {
            entry.evidence = Evidence::Untested;
        }
    }

    /// Forgets the expired changes whose subject has left the history, and the oldest ones beyond the cap.
    pub(super) fn trim(&mut self, present: &HashSet<Change>, now: Timestamp) {
        self.changes.retain(|entry| present.contains(&entry.change) || !entry.has_expired(now));
        self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES));
        if self.changes.is_empty() {
            self.next_test = NextTest::Any;
        }
    }
}
