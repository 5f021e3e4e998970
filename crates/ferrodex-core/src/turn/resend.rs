//! What follows a failure. Every reason to send again is one arm of one match, under one budget.

use std::time::Duration;

use ferrodex_wire::failure::{Failure, Kind, Rejection};
use ferrodex_wire::reply::Notice;
use ferrodex_wire::request::Spot;
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::{Attempt, Phase, Turn, compaction};
use crate::custody::ledger::{Entries, Entry, Slot};
use crate::custody::recovery::Case;
use crate::record::{Reason, Transport, Withheld};

/// A client that was told to wait longer than this would seem to hang, so it is told to stop.
const LONGEST_CLIENT_WAIT: Duration = Duration::from_mins(2);

/// What earlier failures of this request have changed. It belongs to the request, whatever the target.
#[derive(Default)]
pub(super) struct Resends {
    is_repaired: bool,
    pub(super) avoids_sockets: bool,
    pub(super) omits_effort: bool,
    /// How often a compaction's input has been made smaller.
    pub(super) shrinks: usize,
}

enum Step {
    Resend(Reason),
    Withhold(Withheld),
    GiveUp,
}

impl Turn {
    pub(super) fn on_failure(&mut self, mut failure: Failure, attempt: &Attempt, now: Timestamp) {
        let Attempt { to, .. } = attempt;
        let keys = to.key.iter().map(|key| &key.secret).chain(&self.client.credential).map(|it| it.expose_secret());
        failure.redact(keys.chain(to.target.headers.values().filter_map(|value| value.to_str().ok())));

        let marks = failure.rejection.as_ref().map(|it| self.refuse(it, attempt, now)).unwrap_or_default();
        self.journal.send_failed(&failure, marks.len(), &self.request);
        self.chain = None;
        match self.next_step(&failure, attempt, &marks) {
            Step::Resend(reason) => {
                match reason {
                    Reason::OpaqueBlobRejection | Reason::HistoryItemRejection => self.resends.is_repaired = true,
                    Reason::TransportFallback => self.resends.avoids_sockets = true,
                    Reason::EffortRefused => self.resends.omits_effort = true,
                    Reason::CompactionShrunk => self.resends.shrinks += 1,
                    Reason::First | Reason::ContinuationLost => {}
                }
                self.phase = Phase::Due(reason);
            }
            step => {
                if let Step::Withhold(why) = step {
                    self.journal.withheld(why);
                }
                let is_soon = failure.retry_after.is_none_or(|delay| delay <= LONGEST_CLIENT_WAIT);
                let retry = !marks.is_empty() || (failure.kind.is_transient() && is_soon);
                if !(to.is_own_login() && failure.from_upstream) {
                    failure.message = format!("{}: {}", to.target.provider, failure.message);
                }
                self.give_up(Notice { failure, own_login: to.is_own_login(), retry }, now);
            }
        }
        self.out.entries.facts.extend(marks);
    }

    fn next_step(&self, failure: &Failure, attempt: &Attempt, marks: &[Entry]) -> Step {
        let is_on_socket = attempt.transport == Transport::Websocket;
        let is_summary = attempt.answer.as_ref().is_some_and(|answer| answer.is_summary());
        let reason = match failure.kind {
            Kind::Rejected if marks.is_empty() => return Step::Withhold(Withheld::NothingToRepair),
            Kind::Rejected if self.resends.is_repaired => return Step::Withhold(Withheld::AlreadyRepaired),
            Kind::Rejected if marks.iter().all(|mark| mark.slot == Slot::Item) => Reason::HistoryItemRejection,
            Kind::Rejected => Reason::OpaqueBlobRejection,
            Kind::SocketUnusable | Kind::Cut | Kind::Unreachable | Kind::Stalled if is_on_socket => {
                Reason::TransportFallback
            }
            Kind::UnknownContinuation if attempt.skipped.is_some() => Reason::ContinuationLost,
            Kind::Overflow if is_summary && self.resends.shrinks < compaction::MAX_SHRINKS => Reason::CompactionShrunk,
            _ if failure.refuses_effort() && self.can_omit_effort(attempt) => Reason::EffortRefused,
            _ => return Step::GiveUp,
        };
        match reason {
            _ if self.is_committed => Step::Withhold(Withheld::OutputSent),
            _ if self.journal.send_count() >= self.config.send_budget => Step::Withhold(Withheld::BudgetSpent),
            reason => Step::Resend(reason),
        }
    }

    /// A client asks every model for the same effort. One that the config sets is the user's to correct.
    fn can_omit_effort(&self, attempt: &Attempt) -> bool {
        let is_asked = self.request.options.effort.is_some() && !self.resends.omits_effort;
        is_asked && attempt.answer.is_some() && attempt.to.target.profile.effort(None).is_none()
    }

    /// Marks the suspects of a rejection, unless that would leave the body as it was.
    fn refuse(&mut self, rejection: &Rejection, attempt: &Attempt, now: Timestamp) -> Vec<Entry> {
        let Attempt { to, prepared_at, .. } = attempt;
        let sent = self.fit(to, *prepared_at);
        let encoded = self.encode(&sent, to);
        let named = &rejection.named;
        let spots: Vec<Spot> = match (named.position, &sent.translation) {
            (Some((entry, part)), _) => {
                // A socket's upstream may count from the start of the message or from the start of the history.
                let skipped = attempt.skipped.filter(|skipped| entry < sent.cleared.items.len() - skipped);
                encoded.positions.resolve(entry + skipped.unwrap_or(0), part).to_vec()
            }
            (None, Some((dialogue, _))) => {
                let calls = dialogue.calls();
                named.ids.iter().filter_map(|id| calls.get(&id.as_str().into()).copied()).collect()
            }
            (None, None) => Vec::new(),
        };
        let case = Case {
            request: &self.request,
            held: &sent.cleared.held,
            subject: rejection.subject,
            named,
            names_part: named.position.is_some_and(|(_, part)| part.is_some()) && spots.len() == 1,
            spots: &spots,
            knowledge: &self.knowledge,
            to: &self.destination(to, now),
        };
        let marks = Entries { facts: case.marks(), ..Entries::default() };
        self.knowledge.learn(&marks);
        let is_changed = self.encode(&self.fit(to, *prepared_at), to).body.into_bytes() != encoded.body.into_bytes();
        if is_changed { marks.facts } else { Vec::new() }
    }
}
