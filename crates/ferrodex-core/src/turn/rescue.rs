//! Connects a turn to [`crate::rescue`]: loads what is remembered, asks for a plainer form, and stores what is learned.

use ferrodex_wire::failure::{ClassifiedFailure, Failure, FailureKind};
use jiff::Timestamp;
use twox_hash::XxHash3_64;

use super::attempt::Attempt;
use super::prepare::{self, PreparedForm, PreparedHistory, Preparer};
use super::request::{Purpose, rescue_keys};
use super::selector::PeerId;
use super::summary_pieces::SummaryProgress;
use super::{Action, Turn};
use crate::custody::ledger::{DocumentKind, LedgerEntry, LedgerWrite};
use crate::rescue::{
    Acceptance, AcceptedAs, BodyFingerprint, Changes, Checkpoint, Difference, Freedom, Proposal, RefusedSend, Rescue,
    RescueContext,
};

/// The most sends that one compaction makes to find out which of its notes are needed.
const MAX_COMPACTION_TESTS: usize = 32;

/// What a rescue needs to know of a send once it is accepted.
#[derive(Default)]
pub(super) struct RescueSend {
    /// The size of the whole request, if that decides anything.
    bytes: Option<usize>,
    /// Set if the reply is to be dropped as soon as it begins.
    pub(super) test: Option<TestPurpose>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TestPurpose {
    /// If the send is accepted, the thread has outgrown its model, and the client is told to compact.
    Overflow,
    /// A summary replaces the history for good. So it is not written until the notes in that history are all needed.
    Compaction,
}

impl Turn {
    /// Loads what is remembered of the peer's target, unless that has been done.
    pub(super) fn load_rescue(&mut self, id: PeerId, now: Timestamp) {
        if self.selector.target_state(id).rescue.is_some() {
            return;
        }
        let preparer = self.preparer(id, now);
        let query = &self.request.ledger_keys.query;
        let context = RescueContext {
            history: self.request.history(),
            ledger: &self.ledger,
            value_keys: [&query.values, &query.reasoning],
            thread: self.request.custody_thread.id(),
            issuer: preparer.peer.issuer,
            model: preparer.peer.model(),
            keys: rescue_keys(&self.request.custody_thread, &preparer.peer.target),
            freedom: self.freedom(),
            is_last_chance: self.request.parsed.asks_for_compaction() && self.retries.compaction_test_count == 0,
            can_afford_test: self.sends_left() > 1,
            now,
        };
        let has_effect = |one: &Changes, other: &Changes| body_with(preparer, one) != body_with(preparer, other);
        let rescue = Rescue::load(&context, has_effect);
        self.selector.target_state_mut(id).rescue = Some(Box::new(rescue));
    }

    fn freedom(&self) -> Freedom {
        // A sidecar's request has no history to save, and a plainer form of it would ask for something else.
        if !self.environment.config.rescues || self.request.client.thread.is_none() || self.request.purpose.is_sidecar()
        {
            Freedom::KnownWordings
        } else if self.request.parsed.warm_up || matches!(self.request.purpose, Purpose::PlainSummary(_)) {
            Freedom::ApplyOnly
        } else {
            Freedom::Full
        }
    }

    fn rescue(&self, id: PeerId) -> Option<&Rescue> {
        self.selector.target_state(id).rescue.as_deref()
    }

    pub(super) fn rescue_of_send(&self, id: PeerId, prepared: &PreparedHistory, now: Timestamp) -> RescueSend {
        let Some(rescue) = self.rescue(id).filter(|_| self.freedom() == Freedom::Full) else {
            return RescueSend::default();
        };
        if self.request.parsed.asks_for_compaction() {
            let has_more_pieces =
                matches!(prepared.form, PreparedForm::Translated { piece: Some(piece), .. } if !piece.is_last());
            let may_test = !has_more_pieces && self.retries.compaction_test_count < MAX_COMPACTION_TESTS;
            let test = (may_test && rescue.withholds_untested_history()).then_some(TestPurpose::Compaction);
            return RescueSend { bytes: None, test };
        }
        let bytes = rescue.needs_size().then(|| self.preparer(id, now).whole_request(prepared).body.len());
        let test = bytes.is_some_and(|bytes| rescue.would_show_overflow(bytes)).then_some(TestPurpose::Overflow);
        RescueSend { bytes, test }
    }

    /// What to send to the same peer after this failure, if it is a refusal that a plainer form could avoid.
    pub(super) fn plainer_form(
        &self,
        attempt: &Attempt,
        classified: &ClassifiedFailure,
        now: Timestamp,
    ) -> Option<Proposal> {
        let id = attempt.sent.peer_id;
        let failure = &classified.failure;
        let rescue = self.rescue(id).filter(|_| !attempt.sent.peer.target.is_search_api())?;
        let accepted = self.accepted_checkpoint(id);
        let fails_test = failure.kind == FailureKind::Policy && rescue.is_restoring();
        let is_refusal = rescue.is_refusal(failure, self.request_id(), accepted.is_some());
        if !(fails_test || is_refusal) || self.prefers_failover(id, rescue, failure) {
            return None;
        }

        let preparer = self.preparer(id, attempt.sent.sent_at);
        let prepared = preparer.prepare();
        let encoded = preparer.whole_request(&prepared);
        let named = |rejection| prepare::named_items(rejection, &prepared, &encoded, attempt.sent.omitted_items);
        let named_items = failure.rejection.as_ref().map(named).unwrap_or_default();
        let body = encoded.body.into_bytes();
        let field_rules = preparer.field_rules();
        let unsplit = Preparer { shrink_count: preparer.adjustments.shrink_count(), ..preparer };
        rescue.propose(&RefusedSend {
            failure,
            log_message: &super::error::logged_error(failure, &classified.log_message).message,
            history: self.request.history(),
            difference: &self.difference_from(accepted.as_ref()),
            filtered: &preparer.filter(),
            body: fingerprint(&body),
            optional: &field_rules.optional_parts(body),
            named_items: &named_items,
            profile: field_rules.profile,
            is_spliced: field_rules.is_spliced,
            is_summary: attempt.is_summary(),
            may_describe_images: self.vision_sidecar().is_some() && !attempt.sent.peer.target.takes_images,
            body_with: &|changes| body_with(unsplit, changes),
            sends_left: self.sends_left().max(1),
            now,
        })
    }

    /// A failure that may be the peer's own is first taken to another peer, which costs the thread nothing.
    fn prefers_failover(&self, id: PeerId, rescue: &Rescue, failure: &Failure) -> bool {
        let alternatives = self.selector.alternatives(id);
        let has_alternative = match failure.kind {
            FailureKind::Auth => alternatives.has_untried_peer,
            FailureKind::Server | FailureKind::UnknownModel => alternatives.has_untried_target,
            _ => false,
        };
        has_alternative && !rescue.has_met_refusal() && !rescue.is_restoring()
    }

    pub(super) fn adopt_plainer_form(&mut self, id: PeerId, proposal: Proposal) {
        let target = self.selector.target_state_mut(id);
        if let Some(rescue) = &mut target.rescue {
            rescue.adopt(proposal);
        }
        // The pieces of a history are counted in its text, which has changed.
        target.summary = SummaryProgress::default();
    }

    /// Stores what the acceptance of `attempt` has taught, and its request as the checkpoint.
    pub(super) fn learn_from_acceptance(&mut self, attempt: &Attempt, now: Timestamp) {
        let sent = &attempt.sent;
        let outcome = match sent.rescue.test {
            Some(TestPurpose::Compaction) => AcceptedAs::CompactionTest,
            None if !self.request.parsed.asks_for_compaction() => AcceptedAs::Turn,
            Some(TestPurpose::Overflow) | None => AcceptedAs::EndOfHistory,
        };
        let acceptance = Acceptance { bytes: sent.rescue.bytes, outcome, model: sent.peer.model(), now };
        let Some(rescue) = &mut self.selector.target_state_mut(sent.peer_id).rescue else { return };
        let mut learned = LedgerWrite { facts: rescue.accept(&acceptance), ..LedgerWrite::default() };
        let key = rescue_keys(&self.request.custody_thread, &sent.peer.target).thread;
        if self.request.client.thread.is_none() {
            // No other request can name this one's thread.
            learned.facts.retain(|entry| entry.key != key);
        }
        self.ledger.apply(&learned);
        self.downstream.ledger_write.facts.append(&mut learned.facts);

        if let (Some(checkpoint), Freedom::Full, None) = (&self.request.checkpoint, self.freedom(), sent.rescue.test) {
            let entry = LedgerEntry::document(key, DocumentKind::Checkpoint, checkpoint.to_document());
            let write = LedgerWrite {
                thread: self.request.custody_thread.id().to_owned(),
                provider: sent.peer.provider().to_owned(),
                facts: vec![entry],
                reasoning: Vec::new(),
            };
            self.ledger.apply(&write);
            self.queued.push_back(Action::StoreWithLog(write));
        }
    }

    /// Stores what the thread's next request needs to know of one that the peer's target will not get again.
    pub(super) fn note_final_failure(&mut self, id: PeerId, failure: &Failure, is_out_of_sends: bool) {
        let is_new = self.difference_from(self.accepted_checkpoint(id).as_ref()).is_new;
        let request_id = self.request_id();
        if let Some(rescue) = &mut self.selector.target_state_mut(id).rescue {
            self.downstream.ledger_write.facts.extend(rescue.fail(
                failure,
                &self.request.history(),
                request_id,
                &is_new,
                is_out_of_sends,
            ));
        }
    }

    fn request_id(&self) -> u64 {
        self.request.checkpoint.as_ref().map_or(0, Checkpoint::id)
    }

    pub(super) fn accepted_checkpoint(&self, id: PeerId) -> Option<Checkpoint> {
        let key = rescue_keys(&self.request.custody_thread, &self.selector.peer(id).target).thread;
        Checkpoint::from_document(self.ledger.document(&key, DocumentKind::Checkpoint)?)
    }

    fn difference_from(&self, accepted: Option<&Checkpoint>) -> Difference {
        let none = Checkpoint::default();
        self.request.checkpoint.as_ref().unwrap_or(&none).difference_from(accepted, &self.request.parsed.items)
    }
}

fn body_with(preparer: Preparer<'_>, changes: &Changes) -> BodyFingerprint {
    let preparer = Preparer { changes, summary_progress: &SummaryProgress::default(), ..preparer };
    fingerprint(&preparer.whole_request(&preparer.prepare()).body.into_bytes())
}

fn fingerprint(body: &[u8]) -> BodyFingerprint {
    BodyFingerprint { hash: XxHash3_64::oneshot(body), bytes: body.len() }
}
