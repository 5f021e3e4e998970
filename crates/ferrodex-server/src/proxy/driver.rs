//! The one loop that runs a turn. It performs each [`Action`] that the turn asks for, and decides nothing itself.

mod clock;
mod logged_turn;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::log::record::{LogRecord, Transport};
use ferrodex_core::turn::{
    Action, AdmittedRequest, Input, Lookup, LookupResult, Output, SideTurn, Transcript, TurnEnvironment,
    UpstreamRequest,
};
use ferrodex_wire::failure::{Failure, FailureKind};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::context::RequestContext;
use super::{compress, route};
use crate::capture::Recorder;
use crate::upstream::{SocketState, Upstream};
use crate::{blocking, warm_connections};
use clock::Clock;
use logged_turn::LoggedTurn;

/// How long an upstream's WebSocket has to take an interrupt.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(2);

/// Owns the connections and the clock of one turn. Dropping it cancels the turn, which is then logged as cancelled.
pub(super) struct TurnDriver {
    turn: Arc<LoggedTurn>,
    context: Arc<RequestContext>,
    environment: TurnEnvironment,
    clock: Clock,
    /// The time when the driver last waited or worked. Events that arrive together share one reading of the clock.
    now: Timestamp,
    /// The reply that is being read.
    upstream: Upstream,
    /// A client's WebSocket lends this to each of its turns.
    pub(super) sockets: SocketState,
    timer: Pin<Box<Sleep>>,
    /// The end of the latest limit that the turn has waited for.
    limit_ends_at: Option<Timestamp>,
    /// The turns that [`Action::Ask`] started. Dropping them cancels them.
    side_turns: FuturesUnordered<BoxFuture<'static, Input>>,
}

/// Why [`TurnDriver::run`] has returned.
pub(super) enum DriverStep<T> {
    /// This is for the client. Run the driver again once the client has taken it.
    Output(Output),
    /// The caller's own future finished while the turn was waiting.
    Client(T),
    Done(Transcript),
}

impl TurnDriver {
    /// Starts a turn. This takes time in proportion to the request.
    pub(super) fn new(
        admitted: AdmittedRequest,
        context: Arc<RequestContext>,
        environment: TurnEnvironment,
    ) -> Box<Self> {
        let state = &context.state;
        let capture_file = state.captures.claim(&admitted);
        let start_recorder =
            || Recorder::new(&admitted, &context.headers, Arc::clone(&environment.config), state.discovery.known());
        let recorder = capture_file.is_some().then(start_recorder);
        Self::with_recorder(admitted, context, environment, recorder, capture_file)
    }

    /// With a `capture_file`, what `recorder` has collected is written there when the turn ends.
    pub(super) fn with_recorder(
        admitted: AdmittedRequest,
        context: Arc<RequestContext>,
        environment: TurnEnvironment,
        recorder: Option<Arc<Recorder>>,
        capture_file: Option<PathBuf>,
    ) -> Box<Self> {
        let clock = Clock::start();
        let turn = LoggedTurn::new(admitted, environment.clone(), clock, Arc::clone(&context), recorder, capture_file);
        Box::new(Self {
            turn: Arc::new(turn),
            context,
            environment,
            clock,
            now: clock.now(),
            upstream: Upstream::Idle,
            sockets: SocketState::default(),
            timer: Box::pin(sleep(Duration::MAX)),
            limit_ends_at: None,
            side_turns: FuturesUnordered::new(),
        })
    }

    /// Performs only the turn's first action, which is its lookup in the store, or its log row if it has failed already.
    pub(super) async fn look_up(&mut self) {
        self.perform(self.turn.poll(self.now), pin!(pending::<Infallible>())).await;
    }

    /// Runs the turn until it has something for the caller. While the turn waits, `client` is polled too.
    pub(super) async fn run<T>(&mut self, client: impl Future<Output = T>) -> DriverStep<T> {
        let mut client = pin!(client);
        self.now = self.clock.now();
        loop {
            if let Some(step) = self.perform(self.turn.poll(self.now), client.as_mut()).await {
                return step;
            }
        }
    }

    /// Runs the turn for a client that sends nothing more. Returns `None` once the turn is done.
    pub(super) async fn next_output(&mut self) -> Option<Output> {
        match self.run(pending::<Infallible>()).await {
            DriverStep::Output(output) => Some(output),
            DriverStep::Done(_) => None,
        }
    }

    /// Passes the client's `response.interrupt` message on to an upstream's WebSocket, which then ends the reply.
    /// Without such a socket, the turn ends it.
    pub(super) async fn interrupt(&mut self, message: Bytes) {
        if let Upstream::Socket(socket) = &mut self.upstream
            && let Ok(Ok(())) = timeout(INTERRUPT_TIMEOUT, socket.send(message)).await
        {
            return;
        }
        self.handle(Input::Interrupt);
    }

    async fn perform<T>(&mut self, action: Action, client: Pin<&mut impl Future<Output = T>>) -> Option<DriverStep<T>> {
        match action {
            Action::Lookup(lookup) => {
                // This future is large, and unless it is boxed a turn holds room for it until it ends.
                let result = Box::pin(look_up(&self.context, *lookup)).await;
                self.handle(Input::LookupDone(Box::new(result)));
            }
            Action::Compute { bytes } => {
                let turn = Arc::clone(&self.turn);
                let sockets = self.sockets.status();
                let clock = self.clock;
                blocking::run(bytes, move || turn.handle(Input::Compute(sockets), clock.now())).await;
            }
            Action::Send(request) => self.send(*request).await,
            Action::Connect(_) if self.context.state.captured_replies.is_some() => {}
            Action::Connect(target) => warm_connections::connect(&self.context.state, target),
            Action::ReadBuffered => {
                self.read_buffered().await;
                return None;
            }
            Action::Wait { until } => return self.wait(until, client).await.map(DriverStep::Client),
            Action::WaitsForLimit { until } => {
                self.limit_ends_at = Some(until);
                self.turn.show_as_waiting(until);
            }
            Action::ReleaseUpstream => std::mem::take(&mut self.upstream).release(&mut self.sockets),
            Action::DropUpstream => {
                std::mem::take(&mut self.upstream).close(&mut self.sockets);
                // Other replicas should hear of a new cooldown now, and not only when this turn ends.
                self.context.store.publish_health(self.environment.health.take_updates());
            }
            Action::Compress { body, zstd_body } => {
                if let Some(restore) = compress::in_memory(body, zstd_body, &self.context, &self.environment).await {
                    self.handle(Input::Compressed(restore));
                }
            }
            Action::Spawn(admitted) => spawn(*admitted, Arc::clone(&self.context), self.environment.clone()),
            Action::Ask { id, turn } => {
                let reply = ask(*turn, Arc::clone(&self.context), self.environment.clone());
                // In a task of its own it goes on while a slow client holds up this turn. It may hold a lock of the store.
                let task = AbortOnDropHandle::new(self.context.state.tasks.spawn(reply));
                self.side_turns
                    .push(task.map(move |body| Input::Answered { id, body: body.unwrap_or_default() }).boxed());
            }
            Action::Store(write) => self.context.store.record(write).await,
            Action::StoreWithLog(write) => self.context.store.record_with_log(write),
            Action::Log(record) => self.log(*record).await,
            Action::Write(output) => return Some(DriverStep::Output(*output)),
            Action::Done(transcript) => return Some(DriverStep::Done(*transcript)),
        }
        self.now = self.clock.now();
        None
    }

    /// Passes in what has happened after a wait.
    fn handle(&mut self, input: Input) {
        self.now = self.clock.now();
        self.turn.handle(input, self.now);
    }

    async fn send(&mut self, mut request: UpstreamRequest) {
        compress::for_upstream(&mut request).await;
        let open_socket = match request.transport {
            Transport::Websocket => self.sockets.take_open(),
            Transport::Http => None,
        };
        let state = &self.context.state;
        self.upstream = Upstream::send(
            request,
            &self.context.headers,
            open_socket,
            state,
            &self.environment.config,
            self.turn.recorder.clone(),
        );
    }

    async fn read_buffered(&mut self) {
        let mut event = self.upstream.next().now_or_never();
        if event.is_none() {
            // The HTTP client reads in a task of its own, which hands over one chunk each time that it runs.
            run_ready_tasks().await;
            event = self.upstream.next().now_or_never();
        }
        self.turn.handle(event.map_or(Input::NothingBuffered, Input::Upstream), self.now);
    }

    /// Waits for the client, the deadline or the upstream. Returns the client's result if that came first.
    async fn wait<T>(&mut self, until: Timestamp, client: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        // Nearly every event moves the deadline later. Resetting the timer each time would cost more than letting it
        // fire early now and then, which the turn ignores.
        let deadline = self.clock.instant_at(until);
        if deadline < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(deadline);
        }
        let (upstream, side_turns) = (&mut self.upstream, &mut self.side_turns);
        let waits_for_limit = self.limit_ends_at > Some(self.now);
        let stopping = &self.context.state.draining;
        let stop_waiting = &self.turn.stop_waiting;
        let next_input = async {
            if waits_for_limit {
                let (kind, message) = tokio::select! {
                    () = stopping.cancelled() => (FailureKind::Server, "ferrodex was stopped while this turn waited for a limit"),
                    () = stop_waiting.cancelled() => (FailureKind::Invalid, "this turn was stopped in the dashboard while it waited for a limit"),
                };
                return Input::Abort(Box::new(Failure::new(kind, message)));
            }
            if !side_turns.is_empty()
                && let Some(answered) = side_turns.next().await
            {
                return answered;
            }
            Input::Upstream(upstream.next().await)
        };
        let input = tokio::select! {
            biased;
            result = client => return Some(result),
            () = &mut self.timer => Input::Timeout,
            input = next_input => input,
        };
        self.handle(input);
        None
    }

    async fn log(&mut self, record: LogRecord) {
        if record.status == 401 && self.sockets.was_login_refused() {
            self.context.state.expired_logins.record(&self.context.headers);
        }
        self.turn.log(record);
        self.context.store.wait_for_log().await;
    }
}

/// Runs a turn that has no client. A shutdown waits for it as for any other.
fn spawn(admitted: AdmittedRequest, context: Arc<RequestContext>, environment: TurnEnvironment) {
    let state = Arc::clone(&context.state);
    let run = async move {
        let size = admitted.request.body.len();
        let mut driver = blocking::run(size, move || TurnDriver::new(admitted, context, environment)).await;
        while driver.next_output().await.is_some() {}
    };
    state.tasks.spawn(state.overdue.clone().run_until_cancelled_owned(run));
}

/// Runs a turn of ferrodex's own, and returns the body of its reply or of its error.
pub(super) fn ask(
    turn: SideTurn,
    context: Arc<RequestContext>,
    environment: TurnEnvironment,
) -> BoxFuture<'static, Bytes> {
    let admitted = route::route_side_turn(&context, &environment.config, turn);
    let mut driver = TurnDriver::new(admitted, context, environment);
    Box::pin(async move {
        let mut frames = Vec::new();
        while let Some(output) = driver.next_output().await {
            frames.extend(output.error.map(|error| error.body));
            frames.extend(output.frames);
        }
        frames.concat().into()
    })
}

/// Asks the store all at once for the ledger's entries, other replicas' health updates, the key's limits and the spend.
async fn look_up(context: &RequestContext, lookup: Lookup) -> LookupResult {
    let store = &context.store;
    let check_limits = async {
        let policy = context.key.policy().ok().flatten()?;
        if lookup.counts_toward_limits { store.count_request(&policy).await } else { None }
    };
    let read_spent = async { store.spent(lookup.spend.as_ref()?).await };
    let (ledger, health, limit_reached, spent) =
        tokio::join!(store.lookup(&lookup.ledger), store.health_updates(&lookup.health), check_limits, read_spent);
    LookupResult { ledger, health, limit_reached, spent }
}

/// Lets the tasks that are ready run once. Unlike `yield_now`, it does not also wait for a poll of the operating system.
async fn run_ready_tasks() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests;
