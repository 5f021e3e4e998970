//! Makes sure that every turn is logged, even if its client hangs up or its code panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrodex_core::display;
use ferrodex_core::log::record::{LogRecord, SendReason, SendRecord};
use ferrodex_core::turn::{Action, Input, Turn};
use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;

use super::clock::Clock;
use crate::open_turns::OpenTurn;
use crate::proxy::INTERNAL_ERROR;
use crate::proxy::context::RequestContext;

/// A turn that writes its log row when it is dropped, if it has not done so by then.
///
/// The lock is never contended. It lets the driver lend the turn to another thread for a long computation.
pub(super) struct LoggedTurn {
    turn: Mutex<Turn>,
    /// Its number among the open turns.
    number: u64,
    clock: Clock,
    context: Arc<RequestContext>,
}

impl LoggedTurn {
    pub(super) fn new(turn: Turn, description: OpenTurn, clock: Clock, context: Arc<RequestContext>) -> Self {
        context.state.metrics.turn_began();
        let number = context.state.open_turns.add(description);
        Self { turn: Mutex::new(turn), number, clock, context }
    }

    pub(super) fn poll(&self, now: Timestamp) -> Action {
        self.lock().poll(now)
    }

    /// A panic ends this turn alone, and the client still gets a terminal event.
    pub(super) fn handle(&self, input: Input, now: Timestamp) {
        let mut turn = self.lock();
        if catch_unwind(AssertUnwindSafe(|| turn.handle(input, now))).is_err() {
            turn.handle(Input::Abort(Failure::new(FailureKind::Invalid, INTERNAL_ERROR)), now);
        }
    }

    pub(super) fn show_as_waiting(&self, until: Timestamp) {
        tracing::warn!("a turn waits for a limit until {}", display::local_time(until, self.clock.now()));
        self.context.state.open_turns.set_waiting(self.number, until);
    }

    /// Reports a turn that has ended to the metrics, the process's log and the request log.
    pub(super) fn log(&self, record: LogRecord) {
        let RequestContext { state, store, .. } = &*self.context;
        state.metrics.observe(&record);
        tracing::info!(
            id = record.id,
            key = record.client_key,
            thread = record.thread,
            model = record.target(),
            status = record.status,
            sends = record.send_count,
            ms = record.duration_ms,
            cost = record.cost,
            "a request ended"
        );
        warn_of_trouble(&record);
        store.publish_health(state.health.take_updates());
        store.log(record);
    }

    fn lock(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for LoggedTurn {
    fn drop(&mut self) {
        self.context.state.metrics.turn_ended();
        self.context.state.open_turns.remove(self.number);
        let now = self.clock.now();
        self.handle(Input::ClientGone, now);
        loop {
            match self.poll(now) {
                Action::Log(record) => self.log(*record),
                Action::Done(_) => return,
                // The client gets nothing more, so nothing more needs to be stored or written.
                _ => {}
            }
        }
    }
}

/// Someone who watches the proxy's terminal should see a failure or a change of target. Both messages are free of
/// conversation text.
fn warn_of_trouble(record: &LogRecord) {
    if let Some(error) = &record.error {
        tracing::warn!("a request for {:?} failed: {:?}", record.requested_model, error.message);
    } else if record.recovery_kinds.contains(&SendReason::NextTarget)
        && let Some(SendRecord { provider, model, error: Some(error), .. }) = record.sends.first()
    {
        let failed = format!("{provider}/{model}");
        tracing::warn!("a request moved from {failed:?} to {:?}: {}", record.target(), error.title());
    }
}
