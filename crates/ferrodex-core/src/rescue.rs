//! Keeps a thread going when its provider refuses a request, whatever words the refusal is in.
//!
//! A [`Change`] is one way to make a request plainer, such as leaving out a field or replacing an image with a note.
//!
//! 1. After a refusal, `search` proposes more changes for the next send: those that the error names (`named`), and then
//!    the `steps`, which start with what differs from the last accepted request (the `checkpoint`).
//! 2. If a send is accepted, its changes go into the thread's `memory`. Nothing is learned from a request that fails.
//! 3. Each later request *restores* some of them as a test, and falls back to all of them if it is refused. That goes on
//!    until each change that is left has been seen to be needed. A needed change to a field or a schema becomes one of
//!    the endpoint's `quirks`, and applies to every thread.
//! 4. Every change expires, and is then tested again.
//!
//! [`Rescue`] holds this state for one target of one request. `apply` makes the changes to a history.

mod apply;
mod change;
mod checkpoint;
mod content_ids;
mod display;
mod memory;
mod named;
mod plain_text;
mod question;
mod quirks;
mod search;
mod steps;

use std::collections::HashSet;

use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;

use crate::custody::ledger::{DocumentKind, Fact, LedgerEntry, LedgerView, MarkScope};
use crate::custody::marks_key;
use crate::digest::Digest;
use crate::issuer::Issuer;
pub(crate) use apply::{apply_to_history, system_as_text};
pub use change::Change;
pub(crate) use change::Changes;
pub(crate) use checkpoint::{Checkpoint, Difference, is_instruction, mix};
pub(crate) use content_ids::ContentIds;
pub use memory::{Cause, Evidence, Refusal, Remembered, ThreadMemory};
use memory::{NextTest, RefusedRequest, RepeatedFailure, SizeSuspicion};
pub(crate) use named::NamedItems;
pub(crate) use question::History;
pub use quirks::{EndpointQuirks, Quirk};
use search::{Batch, Search};
pub(crate) use search::{BodyFingerprint, Proposal, RefusedSend};

/// After this many rescues that size would explain, the next one is taken for an overflow.
const RESCUES_BEFORE_OVERFLOW: u32 = 2;

/// The ledger keys of what is known about one endpoint and model.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RescueKeys {
    /// Holds the thread's memory and its checkpoint.
    pub(crate) thread: Digest,
    pub(crate) endpoint: Digest,
}

impl RescueKeys {
    pub(crate) fn new(thread: &str, base_url: &str, model: &str) -> Self {
        let base_url = base_url.trim_end_matches('/');
        Self {
            thread: Digest::derive("rescue", [thread, base_url, model].map(str::as_bytes)),
            endpoint: Digest::derive("quirks", [base_url, model].map(str::as_bytes)),
        }
    }
}

/// How far rescue may go for one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Freedom {
    /// What is remembered applies, but nothing is tested or guessed. An accepted warm-up would prove nothing.
    ApplyOnly,
    /// Only errors in a known wording are acted on. The request has no thread, or `rescue` is off.
    KnownWordings,
    Full,
}

/// What [`Rescue::load`] needs to know of a request and its target.
pub(crate) struct RescueContext<'a> {
    pub(crate) history: History<'a>,
    pub(crate) ledger: &'a LedgerView,
    /// The ledger keys of the history's opaque values and stored reasoning.
    pub(crate) value_keys: [&'a [Digest]; 2],
    pub(crate) thread: &'a str,
    pub(crate) issuer: Issuer,
    pub(crate) model: &'a str,
    pub(crate) keys: RescueKeys,
    pub(crate) freedom: Freedom,
    /// Restore every change that is not known to be needed, since no later request will have these items.
    pub(crate) is_last_chance: bool,
    /// A test takes a second send if it is refused.
    pub(crate) can_afford_test: bool,
    pub(crate) now: Timestamp,
}

/// The changes for one target of one request: those that are remembered, and those that this request is trying.
pub(crate) struct Rescue {
    keys: RescueKeys,
    freedom: Freedom,
    memory: ThreadMemory,
    /// `memory` as the ledger has it, so that it is written only if it changes.
    stored_memory: ThreadMemory,
    quirks: EndpointQuirks,
    /// The remembered changes that apply unless they are being restored.
    remembered: Changes,
    /// Those of them whose subject this request has.
    present: HashSet<Change>,
    search: Search,
    /// The changes for the next send.
    changes: Changes,
}

/// What a request has taught, once a send is accepted.
pub(crate) struct Acceptance<'a> {
    /// The size of the accepted request, if [`Rescue::needs_size`].
    pub(crate) bytes: Option<usize>,
    pub(crate) outcome: AcceptedAs,
    pub(crate) model: &'a str,
    pub(crate) now: Timestamp,
}

/// What an accepted send was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AcceptedAs {
    Turn,
    /// A test before a compaction.
    CompactionTest,
    /// A compaction, or the proof that the thread needs one. Its next turn will be much smaller.
    EndOfHistory,
}

impl Rescue {
    /// Reads what is remembered, and chooses what this request restores. `has_effect` says whether a request with the
    /// first changes differs from one with the second.
    pub(crate) fn load(context: &RescueContext<'_>, has_effect: impl Fn(&Changes, &Changes) -> bool) -> Self {
        let RescueContext { ledger, keys, freedom, now, .. } = *context;
        let memory: ThreadMemory = ledger.parsed_document(&keys.thread, DocumentKind::Changes).unwrap_or_default();
        let quirks: EndpointQuirks = ledger.parsed_document(&keys.endpoint, DocumentKind::Quirks).unwrap_or_default();
        let takes_guesses = freedom != Freedom::KnownWordings;
        let applies = |cause: Cause| takes_guesses || cause == Cause::KnownWording;

        let mut remembered = item_marks(context);
        remembered.extend(memory.changes.iter().filter(|entry| applies(entry.cause)).map(|entry| entry.change.clone()));
        let present = present_changes(&remembered, context);
        remembered.extend(quirks.quirks.iter().filter(|quirk| applies(quirk.cause)).map(|quirk| quirk.change.clone()));

        let mut search = Search::default();
        if freedom == Freedom::Full {
            search.batches.extend(policy_batch(&memory, &context.history));
        }
        if freedom != Freedom::ApplyOnly && context.can_afford_test {
            let is_testable =
                |change: &Change| has_effect(&remembered, &remembered.without(std::slice::from_ref(change)));
            let expired_quirk = quirks.expired(now).find(|change| remembered.contains(change) && is_testable(change));
            search.restored = match expired_quirk {
                Some(change) => vec![change.clone()],
                None => memory.changes_to_restore(&present, context.is_last_chance, now),
            };
        }
        let changes = search.changes(&remembered);
        Self { keys, freedom, stored_memory: memory.clone(), memory, quirks, remembered, present, search, changes }
    }

    pub(crate) fn changes(&self) -> &Changes {
        &self.changes
    }

    /// How many times a history to summarise has been split, in case it was refused for its size.
    pub(crate) fn shrink_count(&self) -> usize {
        self.search.shrink_count
    }

    /// Whether `failure` is a refusal of the request's form or content, which a plainer request could avoid.
    ///
    /// `request` identifies the request, and `was_accepted_before` says that this target has accepted one of its thread.
    pub(crate) fn is_refusal(&self, failure: &Failure, request: u64, was_accepted_before: bool) -> bool {
        if !failure.from_upstream || failure.status.is_some_and(|status| (300..400).contains(&status)) {
            return false;
        }
        if matches!(failure.kind, FailureKind::Invalid | FailureKind::Rejected) {
            return true;
        }
        let Some(suspect) = RepeatedFailure::of(failure, request) else {
            return failure.status == Some(404) && was_accepted_before && !failure.has_known_cause();
        };
        let is_repeated =
            self.memory.repeated_failure == Some(suspect) && (was_accepted_before || suspect.status != 403);
        // Once a provider has refused with such a status, the next one counts at once, unless it was seen to be an outage.
        let restored_quirk = self.quirks.quirks.iter().find(|quirk| self.search.restored.contains(&quirk.change));
        let earlier = restored_quirk.map(|quirk| &quirk.refusal).into_iter().chain(&self.memory.refusal);
        let is_usual = earlier.map(|refusal| refusal.status).any(|status| status == suspect.status)
            && self.memory.repeated_failure != Some(suspect.as_outage());
        is_repeated || is_usual || self.search.has_met_refusal()
    }

    /// Whether the next send restores changes as a test, so that a refusal has a send to fall back to.
    pub(crate) fn is_restoring(&self) -> bool {
        self.search.is_restoring()
    }

    pub(crate) fn has_met_refusal(&self) -> bool {
        self.search.has_met_refusal()
    }

    /// What to send after `refused`. Returns `None` if there is nothing left to try.
    pub(crate) fn propose(&self, refused: &RefusedSend<'_>) -> Option<Proposal> {
        let unanswered = self.memory.refused_request.as_ref().map_or(&[][..], |refused| &refused.changes);
        self.search.after(refused, &self.remembered, unanswered, self.freedom)
    }

    pub(crate) fn adopt(&mut self, proposal: Proposal) {
        self.search = proposal.search;
        self.changes = self.search.changes(&self.remembered);
    }

    /// Whether the size of the next send decides anything.
    pub(crate) fn needs_size(&self) -> bool {
        self.memory.size_suspicion.is_some() || self.search.shrinking_step().is_some()
    }

    /// Whether accepting the next send, of this many `bytes`, would show that the thread has outgrown its model.
    ///
    /// That is so if size explains this refusal and an earlier one, and the thread needs notes in two turns running,
    /// or needs them for old history, or keeps being refused.
    pub(crate) fn would_show_overflow(&self, bytes: usize) -> bool {
        let (Some(suspicion), Some(step)) = (self.memory.size_suspicion, self.search.shrinking_step()) else {
            return false;
        };
        let is_convincing = (suspicion.follows_notes && step.makes_notes())
            || step.is_last_resort()
            || suspicion.rescue_count >= RESCUES_BEFORE_OVERFLOW;
        is_convincing && bytes < suspicion.refused_bytes.min(self.search.last_refused_bytes())
    }

    /// Whether the next send replaces accepted history with notes that are not all known to be needed.
    pub(crate) fn withholds_untested_history(&self) -> bool {
        let is_untested = |entry: &Remembered| {
            entry.cause == Cause::LastResort
                && entry.evidence != Evidence::Needed
                && self.present.contains(&entry.change)
                && self.changes.contains(&entry.change)
        };
        self.memory.changes.iter().any(is_untested)
            || self.search.batches.iter().any(|batch| batch.cause == Cause::LastResort)
    }

    /// Learns from the acceptance of the latest send. Returns the ledger entries that have changed.
    pub(crate) fn accept(&mut self, acceptance: &Acceptance<'_>) -> Vec<LedgerEntry> {
        if self.freedom == Freedom::ApplyOnly {
            return Vec::new();
        }
        let now = acceptance.now;
        let search = std::mem::take(&mut self.search);
        let stored_quirks = self.quirks.clone();
        self.memory.size_suspicion = self.size_suspicion(&search, acceptance);
        self.memory.refused_request = None;
        self.memory.repeated_failure = None;
        self.memory.next_test = NextTest::Any;

        if search.is_restoring() {
            self.memory.changes.retain(|entry| !search.restored.contains(&entry.change));
            self.quirks.quirks.retain(|quirk| !search.restored.contains(&quirk.change));
        } else if !search.has_added_since_fallback() {
            // The refused send and the accepted one differ only in what was restored.
            self.memory.note_refused(&search.restored, now);
            self.quirks.renew(&search.restored, now);
        }
        if let Some(refusal) = &search.first_refusal {
            self.memory.refusal = Some(refusal.clone());
        }
        self.memory.add(&search.batches, now);
        // Near a limit on size, leaving out any field can make the difference. That must not affect other threads.
        let may_be_size = acceptance.outcome != AcceptedAs::Turn || self.memory.is_likely_at_size_limit();
        self.quirks.take_from(&mut self.memory, may_be_size, acceptance.model, now);
        if acceptance.outcome == AcceptedAs::EndOfHistory {
            // A test can have been refused for the size of the history alone, and the next history is small.
            self.memory.test_again();
            self.quirks.test_renewed_again(now);
        }
        self.memory.trim(&self.present, now);

        let mut entries = Vec::from_iter(self.changed_memory());
        if self.quirks != stored_quirks {
            entries.push(LedgerEntry::serialised(self.keys.endpoint, DocumentKind::Quirks, &self.quirks));
        }
        entries
    }

    fn size_suspicion(&self, search: &Search, acceptance: &Acceptance<'_>) -> Option<SizeSuspicion> {
        let bytes = acceptance.bytes.filter(|_| acceptance.outcome == AcceptedAs::Turn)?;
        let holds = |suspicion: &SizeSuspicion| bytes < suspicion.refused_bytes;
        let earlier = self.memory.size_suspicion.filter(holds);
        let new = search.shrinking_step().map(|step| SizeSuspicion {
            refused_bytes: search.last_refused_bytes().min(earlier.map_or(usize::MAX, |earlier| earlier.refused_bytes)),
            rescue_count: earlier.map_or(0, |earlier| earlier.rescue_count) + 1,
            follows_notes: step.makes_notes(),
        });
        new.filter(holds).or(earlier.map(|earlier| SizeSuspicion { follows_notes: false, ..earlier }))
    }

    /// Notes what the next request must know of one that has failed for good at this target. No change is learned.
    ///
    /// `request` identifies the request, and `is_new` says which of its items the target has not accepted before.
    pub(crate) fn fail(
        &mut self,
        failure: &Failure,
        history: &History<'_>,
        request: u64,
        is_new: &[bool],
        is_out_of_sends: bool,
    ) -> Option<LedgerEntry> {
        if self.freedom != Freedom::Full {
            return None;
        }
        if failure.kind == FailureKind::Policy {
            self.memory.refused_request =
                RefusedRequest::by_policy(history, is_new, self.memory.refused_request.take());
        } else if !failure.kind.is_transient() || self.search.has_met_refusal() {
            let earlier = self.memory.refused_request.take();
            self.memory.refused_request = RefusedRequest::unanswered(history, earlier);
        }
        if self.search.was_restore_refused && is_out_of_sends {
            // The test has cost this request a send that it needed.
            self.memory.next_test = NextTest::None;
        }
        let (earlier, was_rescued) = (self.memory.repeated_failure, self.search.first_refusal.is_some());
        self.memory.repeated_failure = RepeatedFailure::of(failure, request).map(|new| new.after(earlier, was_rescued));
        self.changed_memory()
    }

    fn changed_memory(&mut self) -> Option<LedgerEntry> {
        if self.memory == self.stored_memory {
            return None;
        }
        self.stored_memory.clone_from(&self.memory);
        Some(LedgerEntry::serialised(self.keys.thread, DocumentKind::Changes, &self.memory))
    }
}

/// The changes that stand for the marks on ordinary items, which a database may hold from before migration 6.
fn item_marks(context: &RescueContext<'_>) -> Changes {
    let mut changes = Changes::default();
    for fact in context.ledger.facts(&marks_key(context.thread, context.model)) {
        if let Fact::Refused(mark) = fact
            && let MarkScope::Content(hash) = mark.scope
            && mark.issuer == context.issuer
            && !mark.has_expired(context.now)
        {
            changes.extend([Change::Part(hash.short()), Change::AsText(hash.short())]);
        }
    }
    changes
}

/// Those of `changes` that are about the whole request, or about something that its history has.
fn present_changes(changes: &Changes, context: &RescueContext<'_>) -> HashSet<Change> {
    let mut ids = HashSet::new();
    if changes.iter().any(|change| change.subject().is_some()) {
        ids.extend(context.history.ids().all());
        ids.extend(context.value_keys.iter().copied().flatten().map(|key| key.short()));
    }
    changes.iter().filter(|change| change.subject().is_none_or(|id| ids.contains(&id))).cloned().collect()
}

/// The changes that keep out what a policy refused, once the user has written something else.
fn policy_batch(memory: &ThreadMemory, history: &History<'_>) -> Option<Batch> {
    let refused = memory.refused_request.as_ref().filter(|refused| refused.is_by_policy)?;
    let has_new_question = history.question_id().is_some_and(|id| Some(id) != refused.question);
    has_new_question.then(|| Batch { cause: Cause::Policy, changes: refused.changes.clone(), ..Batch::default() })
}
