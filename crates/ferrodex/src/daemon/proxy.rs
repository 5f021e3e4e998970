//! Runs a proxy in this process.

use anyhow::{Result, bail};
use ferrodex_core::display::{self, counted};
use ferrodex_core::thread::short_id;
use ferrodex_server::{OpenTurn, Options, Purpose, Server, StartError};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::instance::{Instance, StartMode};
use super::registration::Registration;
use super::stopping::{Requests, Stop};
use crate::home::Home;
use crate::terminal;

/// How many turns a message names.
const MAX_NAMED_TURNS: usize = 5;
pub(crate) const HOW_NOT_TO_WAIT: &str = "`ferrodex stop --now`, or Ctrl-C in the proxy's terminal, stops at once.";

/// Binds a proxy and registers it. Other commands can find it until the registration is dropped.
pub(crate) async fn bind(
    home: &Home,
    options: Options,
    purpose: Purpose,
    mode: StartMode,
) -> Result<(Server, Registration)> {
    let server = match Server::bind(options, purpose).await {
        Err(StartError::PortInUse { port }) => match Instance::on_port(home, Some(port))?.first() {
            Some(running) => bail!(already_running_message(running)),
            None => bail!("another program uses port {port}; stop it, or choose another port with --port"),
        },
        bound => bound?,
    };
    terminal::log::begin_queueing();
    let registration = Registration::new(home, &server, mode)?;
    Ok((server, registration))
}

pub(crate) fn already_running_message(instance: &Instance) -> String {
    format!(
        "ferrodex is already running at {} (pid {}); use `ferrodex stop` or `ferrodex restart`",
        instance.url(),
        instance.pid
    )
}

/// Serves until `work` is done, and then lets the running turns finish. `work` learns of a request to stop from its
/// argument.
pub(crate) async fn serve_until_stopped<T>(
    server: Server,
    registration: &Registration,
    work: impl AsyncFnOnce(&Stop) -> Result<T>,
) -> Result<T> {
    let requests = Requests::listen(registration)?;
    let handle = server.handle();
    let stop = Stop::default();
    let serving = serve(server, work(&stop), stop.overdue());
    let (outcome, cut_turns) = tokio::select! {
        biased;
        ended = serving => ended,
        () = stop.follow(requests, || handle.config()) => bail!("ferrodex can no longer be stopped"),
    };
    if !cut_turns.is_empty() {
        registration
            .say(&format!("Cut off {}. `shutdownTimeoutMs` sets how long a stop waits.", describe_turns(&cut_turns)));
    }
    outcome
}

/// Serves until `work` is done, and then gives the running turns the shutdown timeout. Signals are left to `work`.
pub(crate) async fn serve_during<T>(server: Server, work: impl Future<Output = T>) -> T {
    let handle = server.handle();
    let overdue = async { sleep(handle.config().shutdown_timeout).await };
    serve(server, work, overdue).await.0
}

/// `work` is polled first, so it runs up to its first wait before any request is served.
async fn serve<T>(
    server: Server,
    work: impl Future<Output = T>,
    overdue: impl Future<Output = ()>,
) -> (T, Vec<OpenTurn>) {
    let (done_sender, done_receiver) = oneshot::channel::<()>();
    let work = async {
        // Dropping the sender at the end of this block stops the server.
        let _done_sender = done_sender;
        work.await
    };
    let done = async {
        let _ = done_receiver.await;
    };
    tokio::join!(biased; work, server.run(done, overdue))
}

/// Says that the stop waits, if any turn is running.
pub(crate) fn say_what_runs(registration: &Registration, turns: &[OpenTurn]) {
    if !turns.is_empty() {
        registration.say(&format!("Waiting for {}. {HOW_NOT_TO_WAIT}", describe_turns(turns)));
    }
}

/// As in `1 running turn (chat/m in thread 6f037b1f, for 12.0 s)`.
pub(crate) fn describe_turns(turns: &[OpenTurn]) -> String {
    let now = Timestamp::now();
    let describe = |turn: &OpenTurn| {
        let thread = turn.thread.as_ref().map(|id| format!(" in thread {}", short_id(id))).unwrap_or_default();
        let age = now.duration_since(turn.started_at).as_millis().try_into().unwrap_or(0);
        let limit_end = turn.waits_until.filter(|until| *until > now);
        let waiting = limit_end.map(|until| format!(", waiting for a limit until {}", display::local_time(until, now)));
        format!("{}{thread}, for {}{}", turn.model, display::millis(age), waiting.unwrap_or_default())
    };
    let mut named: Vec<String> = turns.iter().take(MAX_NAMED_TURNS).map(describe).collect();
    if turns.len() > MAX_NAMED_TURNS {
        named.push("and newer ones".to_owned());
    }
    format!("{} ({})", counted(turns.len() as u64, "running turn"), named.join("; "))
}
