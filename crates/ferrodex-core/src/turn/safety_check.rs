//! The check that Claude Code's auto mode expects of its server, for a reply that Anthropic did not write.
//!
//! The reply's last event waits while a second turn asks a model about the calls in it. Only that model's explicit
//! answer allows a call. After any failure the call is reported as unchecked, and Claude Code does not run it unasked.

mod question;

use bytes::Bytes;
use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::{StopReason, Usage};
use ferrodex_wire::model::request::Call;
use ferrodex_wire::reply::Verdict;
use jiff::Timestamp;

use super::attempt::Attempt;
use super::request::Purpose;
use super::{Client, Phase, SideTurn, Turn};
use crate::routing::Route;

/// Claude Code decides on these tools by its own rules, since they change nothing outside the session.
const READ_ONLY_TOOLS: [&str; 9] =
    ["Read", "Glob", "Grep", "ToolSearch", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"];

/// A reply that lacks only its terminal event.
pub(super) struct PendingCheck {
    pub(super) attempt: Attempt,
    stop: StopReason,
    usage: Usage,
    /// The calls that the question asks about, in its order.
    asked: Vec<Text>,
    /// The verdicts on the other calls.
    settled: Vec<(Text, Verdict)>,
}

impl Turn {
    /// Ends a translated reply, after a check of its calls if the client asked for one.
    pub(super) fn finish_checked(&mut self, mut attempt: Attempt, stop: StopReason, usage: Usage, now: Timestamp) {
        let mut asked = Vec::new();
        let mut settled = Vec::new();
        let mut bytes_left = question::MAX_CALL_BYTES;
        for call in attempt.take_calls_to_check() {
            let size = call.input.escaped().len();
            if READ_ONLY_TOOLS.iter().any(|name| call.tool.name == *name) {
                settled.push((call.call_id, Verdict::Unavailable));
            } else if size > bytes_left {
                settled.push((call.call_id, Verdict::TooLong));
            } else {
                bytes_left -= size;
                asked.push(call);
            }
        }
        let side_turn = self.side_turn(&asked, &attempt, now);
        let asked = asked.into_iter().map(|call| call.call_id).collect();
        let check = PendingCheck { attempt, stop, usage, asked, settled };
        match side_turn {
            Some(side_turn) => {
                self.ask(0, side_turn);
                self.phase = Phase::Checking(Box::new(check));
            }
            None => self.on_check_answered(check, &Bytes::new(), now),
        }
    }

    /// `reply` is the body of the second turn's reply, which may be an error.
    pub(super) fn on_check_answered(&mut self, check: PendingCheck, reply: &Bytes, now: Timestamp) {
        let PendingCheck { attempt, stop, usage, asked, mut settled } = check;
        let verdicts = question::read_verdicts(reply, asked.len());
        settled.extend(asked.into_iter().zip(verdicts));
        if self.request.wants_safety_check {
            self.downstream.writer.safety_verdicts(&settled);
        }
        self.downstream.finish(stop, Some(&usage));
        self.on_success(attempt, stop, now);
    }

    fn side_turn(&mut self, calls: &[Call], attempt: &Attempt, now: Timestamp) -> Option<SideTurn> {
        if calls.is_empty() {
            return None;
        }
        self.request.restore_history();
        let target = &attempt.sent.peer.target;
        let model = self.environment.config.settings.claude_code.classifier_model.clone();
        let request = question::request(&self.request.parsed, calls, model.as_ref().unwrap_or(&target.label()))?;
        let route = model.is_none().then(|| Ok(Route::single((**target).clone())));
        let parent = Client { kind: ClientKind::ClaudeCode, ..self.request.client.clone() };
        Some(SideTurn::new(request, Purpose::SafetyCheck, route, &parent, now))
    }
}
