//! One request's search for a form that its target accepts.

use std::collections::HashSet;

use ferrodex_wire::failure::{Failure, FailureKind, RejectionKind};
use ferrodex_wire::optional_fields::OptionalParts;
use ferrodex_wire::profile::Profile;
use jiff::Timestamp;

use super::Freedom;
use super::change::{Change, Changes};
use super::checkpoint::Difference;
use super::memory::{Cause, Refusal};
use super::named::{self, NamedItems};
use super::question::History;
use super::steps::{FIRST_NOTES_STEP, STEPS, Step, StepKind};
use crate::custody::FilteredHistory;
use crate::log::record::SendReason;

/// The sends that are kept for the steps, however many more things the errors name.
const SENDS_KEPT_FOR_STEPS: usize = 2;
/// A history to summarise is split at most this often on a guess.
const MAX_SHRINKS: usize = 3;
/// A piece that is smaller than this is not taken to be too large.
const SMALL_PIECE_BYTES: usize = 32 << 10;

/// Identifies the body that a set of changes gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BodyFingerprint {
    pub(crate) hash: u64,
    pub(crate) bytes: usize,
}

/// All that the search may know of a send that was refused.
pub(crate) struct RefusedSend<'a> {
    pub(crate) failure: &'a Failure,
    /// The error's message without conversation text.
    pub(crate) log_message: &'a str,
    pub(crate) history: History<'a>,
    pub(crate) difference: &'a Difference,
    /// The history as it was sent.
    pub(crate) filtered: &'a FilteredHistory,
    pub(crate) optional: &'a OptionalParts,
    pub(crate) named_items: &'a NamedItems,
    pub(crate) profile: &'a Profile,
    pub(crate) is_spliced: bool,
    /// The send asked a routed model to summarise the history.
    pub(crate) is_summary: bool,
    /// Images can be described, and the model is not known to take them.
    pub(crate) may_describe_images: bool,
    pub(crate) body: BodyFingerprint,
    /// The body that other changes would give, without any split of the history that the search has made.
    pub(crate) body_with: &'a dyn Fn(&Changes) -> BodyFingerprint,
    /// At least 1.
    pub(crate) sends_left: usize,
    pub(crate) now: Timestamp,
}

/// The changes that one send added.
#[derive(Debug, Clone, Default)]
pub(super) struct Batch {
    pub(super) changes: Vec<Change>,
    pub(super) cause: Cause,
    /// The error pointed to them.
    pub(super) is_named: bool,
    /// The last of the [`STEPS`] that it has.
    pub(super) step: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Search {
    /// The remembered changes that the first send left out, as a test.
    pub(super) restored: Vec<Change>,
    pub(super) was_restore_refused: bool,
    /// How many batches there were then.
    batches_at_fallback: usize,
    pub(super) batches: Vec<Batch>,
    pub(super) shrink_count: usize,
    /// The first refusal that a test does not explain.
    pub(super) first_refusal: Option<Refusal>,
    next_step: usize,
    refused_bodies: Vec<BodyFingerprint>,
}

/// The search as it would be after one more send.
pub(crate) struct Proposal {
    pub(super) search: Search,
    pub(crate) reason: SendReason,
    /// How many changes the send adds.
    pub(crate) change_count: usize,
}

impl Search {
    pub(super) fn changes(&self, remembered: &Changes) -> Changes {
        let mut changes = remembered.without(if self.is_restoring() { &self.restored } else { &[] });
        changes.extend(self.batches.iter().flat_map(|batch| &batch.changes).cloned());
        changes
    }

    pub(super) fn is_restoring(&self) -> bool {
        !self.restored.is_empty() && !self.was_restore_refused
    }

    pub(super) fn has_met_refusal(&self) -> bool {
        !self.refused_bodies.is_empty()
    }

    pub(super) fn has_added_since_fallback(&self) -> bool {
        self.batches.len() > self.batches_at_fallback || self.shrink_count > 0
    }

    /// The latest step, if it could have helped only by making the request smaller.
    pub(super) fn shrinking_step(&self) -> Option<&'static Step> {
        let step = &STEPS[self.batches.last()?.step?];
        (step.makes_notes() || step.kind == StepKind::Settings).then_some(step)
    }

    pub(super) fn last_refused_bytes(&self) -> usize {
        self.refused_bodies.last().map_or(0, |body| body.bytes)
    }

    /// What to send after `send` was refused.
    pub(super) fn after(
        &self,
        send: &RefusedSend<'_>,
        remembered: &Changes,
        unanswered: &[Change],
        freedom: Freedom,
    ) -> Option<Proposal> {
        let mut next = self.clone();
        let status = send.failure.status.unwrap_or_default();
        next.refused_bodies.push(send.body);
        let is_in_known_words = send.failure.kind == FailureKind::Policy
            || send
                .failure
                .rejection
                .as_ref()
                .is_some_and(|rejection| matches!(rejection.kind, RejectionKind::Parts | RejectionKind::Reasoning));
        let may_guess = freedom == Freedom::Full && !is_in_known_words;

        // A summary of everything in pieces is better than one without what the test has restored.
        if may_guess && next.should_shrink(send) {
            next.shrink_count += 1;
            return Some(Proposal { search: next, reason: SendReason::CompactionShrunk, change_count: 0 });
        }
        if next.shrink_count > 0 {
            next.shrink_count = 0;
            next.refused_bodies.push((send.body_with)(&self.changes(remembered)));
        }
        if next.is_restoring() {
            next.was_restore_refused = true;
            next.batches_at_fallback = next.batches.len();
            if next.is_new_body(send, remembered) {
                return Some(Proposal { search: next, reason: SendReason::RestoreRefused, change_count: 0 });
            }
        }
        if is_in_known_words || freedom == Freedom::ApplyOnly {
            return None;
        }
        next.first_refusal.get_or_insert_with(|| Refusal {
            status,
            message: send.log_message.to_owned(),
            at: send.now,
        });

        let has_room_for_named = !may_guess || send.sends_left > SENDS_KEPT_FOR_STEPS || next.batches.is_empty();
        if has_room_for_named && let Some(proposal) = next.with_named(send, remembered, may_guess) {
            return Some(proposal);
        }
        if may_guess { next.with_steps(send, remembered, unanswered) } else { None }
    }

    /// The pieces are made smaller only at the start of the search, and only if the error points to nothing.
    fn should_shrink(&self, send: &RefusedSend<'_>) -> bool {
        let is_first_guess = self.first_refusal.is_none() && !self.was_restore_refused;
        let may_be_too_large = self.shrink_count < MAX_SHRINKS && send.body.bytes > SMALL_PIECE_BYTES;
        let points_to_something =
            send.failure.rejection.is_some() || send.failure.refuses_effort() || !named::fields(send).is_empty();
        send.is_summary
            && is_first_guess
            && (self.shrink_count == 0 || may_be_too_large)
            && !points_to_something
            && send.sends_left > SENDS_KEPT_FOR_STEPS
    }

    fn is_new_body(&self, send: &RefusedSend<'_>, remembered: &Changes) -> bool {
        !self.refused_bodies.contains(&(send.body_with)(&self.changes(remembered)))
    }

    /// Adds the first kind of change that the error points to and that alters the body.
    fn with_named(&self, send: &RefusedSend<'_>, remembered: &Changes, may_guess: bool) -> Option<Proposal> {
        let current = self.changes(remembered);
        let guessed = |changes: fn(&RefusedSend<'_>) -> Vec<Change>| if may_guess { changes(send) } else { Vec::new() };
        // Without rescue, a request is sent again only once for a rejected item.
        let has_replaced_item =
            self.batches.iter().flat_map(|batch| &batch.changes).any(|change| change.subject().is_some());
        let items = if may_guess || !has_replaced_item { named::items(send, &current) } else { Vec::new() };
        let candidates = [
            (named::effort(send), Cause::KnownWording, SendReason::EffortRefused),
            (named::output_limit(send, &current), Cause::KnownWording, SendReason::LimitLowered),
            (named::form(send), Cause::KnownWording, SendReason::FormRefused),
            (named::no_images(send), Cause::KnownWording, SendReason::FormRefused),
            (guessed(named::image_count), Cause::Rescue, SendReason::Rescue),
            (guessed(named::fields), Cause::Rescue, SendReason::Rescue),
            (items, Cause::KnownWording, SendReason::HistoryItemRejection),
        ];
        candidates.into_iter().find_map(|(changes, cause, reason)| {
            let batch = Batch { changes, cause, is_named: true, step: None };
            self.clone().with_batch(batch, reason, send, remembered)
        })
    }

    /// Adds the next steps: one if the sends that are left allow that, and otherwise several.
    ///
    /// A step that does not alter the body joins the next one, since it may matter there. For example, plain text
    /// joins neighbouring messages, and a later step can turn a compaction into a message.
    fn with_steps(mut self, send: &RefusedSend<'_>, remembered: &Changes, unanswered: &[Change]) -> Option<Proposal> {
        let has_taken_step = self.next_step > 0;
        let mut without_effect = Vec::new();
        while self.next_step < STEPS.len() {
            if self.next_step > FIRST_NOTES_STEP {
                self.take_back_first_notes(send, unanswered);
            }
            let pending = self.pending_steps(send, remembered, unanswered);
            let count = steps_in_next_send(&pending, send.sends_left, has_taken_step)?;
            let last = pending[count - 1].0;
            self.next_step = last + 1;
            // The steps that lose the most are restored first.
            let taken = pending.into_iter().take(count).rev();
            let mut changes: Vec<Change> = taken
                .filter(|(step, _)| *step != FIRST_NOTES_STEP || *step == last)
                .flat_map(|(_, changes)| changes)
                .collect();
            changes.extend(without_effect.iter().cloned());
            let cause = if STEPS[last].is_last_resort() { Cause::LastResort } else { Cause::Rescue };
            let batch = Batch { changes, cause, is_named: false, step: Some(last) };
            if let Some(proposal) = self.clone().with_batch(batch.clone(), SendReason::Rescue, send, remembered) {
                return Some(proposal);
            }
            if last != FIRST_NOTES_STEP {
                without_effect = batch.changes;
            }
        }
        None
    }

    fn take_back_first_notes(&mut self, send: &RefusedSend<'_>, unanswered: &[Change]) {
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.step == Some(FIRST_NOTES_STEP)) else { return };
        let notes: HashSet<Change> = STEPS[FIRST_NOTES_STEP].changes(send, unanswered).into_iter().collect();
        batch.changes.retain(|change| !notes.contains(change));
        batch.step = None;
    }

    /// Each step that is left and has changes which no earlier one has, with those changes.
    fn pending_steps(
        &self,
        send: &RefusedSend<'_>,
        remembered: &Changes,
        unanswered: &[Change],
    ) -> Vec<(usize, Vec<Change>)> {
        let mut known: HashSet<Change> = self.changes(remembered).iter().cloned().collect();
        let mut pending = Vec::new();
        for (index, step) in STEPS.iter().enumerate().skip(self.next_step) {
            let mut changes = step.changes(send, unanswered);
            changes.retain(|change| !known.contains(change));
            if index != FIRST_NOTES_STEP {
                known.extend(changes.iter().cloned());
            }
            if !changes.is_empty() {
                pending.push((index, changes));
            }
        }
        pending
    }

    /// Returns `None` if the batch would give a body that has been refused.
    fn with_batch(
        mut self,
        mut batch: Batch,
        reason: SendReason,
        send: &RefusedSend<'_>,
        remembered: &Changes,
    ) -> Option<Proposal> {
        let mut known: HashSet<Change> = self.changes(remembered).iter().cloned().collect();
        batch.changes.retain(|change| known.insert(change.clone()));
        let change_count = batch.changes.len();
        self.batches.push(batch);
        (change_count > 0 && self.is_new_body(send, remembered)).then_some(Proposal {
            search: self,
            reason,
            change_count,
        })
    }
}

/// How many of the `pending` steps the next send takes. Returns `None` if there are none.
///
/// The last send takes all that are left, unless it is the only send that the steps get. That one goes as far as the
/// likeliest step, so that a small `sendBudget` does not cost a thread its history.
fn steps_in_next_send(pending: &[(usize, Vec<Change>)], sends_left: usize, has_taken_step: bool) -> Option<usize> {
    let last = pending.len().checked_sub(1)?;
    let mut ends: Vec<usize> = (0..last).collect();
    ends.sort_by_key(|&index| std::cmp::Reverse(STEPS[pending[index].0].priority));
    ends.truncate(if has_taken_step { sends_left - 1 } else { (sends_left - 1).max(1) });
    Some(ends.into_iter().min().unwrap_or(last) + 1)
}
