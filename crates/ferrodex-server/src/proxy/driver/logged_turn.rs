//! Makes sure that every turn is logged, even if its client hangs up or its code panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrodex_core::display;
use ferrodex_core::log::record::{LogRecord, SendReason, SendRecord};
use ferrodex_core::turn::{Action, AdmittedRequest, Input, Turn, TurnEnvironment};
use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use crate::atomic::{self, Mode};
use crate::capture::Recorder;
use crate::config::file;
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
    /// Fires when the operator ends its wait for a limit.
    pub(super) stop_waiting: CancellationToken,
    clock: Clock,
    context: Arc<RequestContext>,
    pub(super) recorder: Option<Arc<Recorder>>,
    capture_file: Option<PathBuf>,
    /// The caller's `traceparent`, if traces are on.
    trace_parent: Option<String>,
}

impl LoggedTurn {
    pub(super) fn new(
        admitted: AdmittedRequest,
        environment: TurnEnvironment,
        clock: Clock,
        context: Arc<RequestContext>,
        recorder: Option<Arc<Recorder>>,
        capture_file: Option<PathBuf>,
    ) -> Self {
        let description = OpenTurn::of(&admitted);
        let trace_parent = context.state.traces.as_ref().and_then(|_| {
            // On a WebSocket, Codex moves the header into each request.
            let in_body = admitted.request.metadata("ws_request_header_traceparent").map(ToString::to_string);
            in_body.or_else(|| context.header("traceparent").map(str::to_owned))
        });
        let turn = Mutex::new(Turn::new(admitted, environment, clock.now()));
        context.state.metrics.turn_began();
        let (number, stop_waiting) = context.state.open_turns.add(description);
        Self { turn, number, stop_waiting, clock, context, recorder, capture_file, trace_parent }
    }

    pub(super) fn poll(&self, now: Timestamp) -> Action {
        let action = self.lock().poll(now);
        if let Some(recorder) = &self.recorder {
            recorder.on_action(&action);
        }
        action
    }

    /// A panic ends this turn alone, and the client still gets a terminal event.
    pub(super) fn handle(&self, input: Input, now: Timestamp) {
        if let (Some(recorder), Input::Upstream(event)) = (&self.recorder, &input) {
            recorder.on_event(event);
        }
        let mut turn = self.lock();
        if catch_unwind(AssertUnwindSafe(|| turn.handle(input, now))).is_err() {
            turn.handle(Input::Abort(Box::new(Failure::new(FailureKind::Invalid, INTERNAL_ERROR))), now);
        }
    }

    pub(super) fn show_as_waiting(&self, until: Timestamp) {
        tracing::warn!("a turn waits for a limit until {}", display::local_time(until, self.clock.now()));
        self.context.state.open_turns.set_waiting(self.number, until);
    }

    /// Reports a turn that has ended to the metrics, the traces, the process's log and the request log.
    pub(super) fn log(&self, record: LogRecord) {
        let RequestContext { state, store, .. } = &*self.context;
        state.metrics.observe(&record);
        if let Some(traces) = &state.traces {
            traces.add(&record, self.trace_parent.as_deref());
        }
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

    fn save_capture(&mut self) {
        let (Some(recorder), Some(file)) = (self.recorder.take(), self.capture_file.take()) else { return };
        let config_file = self.context.state.options.config_file.clone();
        self.context.state.tasks.spawn_blocking(move || {
            let capture = recorder.finish(&file::bytes(&config_file).unwrap_or_default());
            // The user may have cleared the captures meanwhile.
            if file.exists()
                && let Err(error) = atomic::write(&file, format!("{capture:#}\n").as_bytes(), Mode::Private)
            {
                tracing::warn!("a capture is lost: {error}");
            }
        });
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
                Action::Done(_) => return self.save_capture(),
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
