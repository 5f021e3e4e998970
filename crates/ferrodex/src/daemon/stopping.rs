//! Tells a proxy when to stop, and when it may no longer wait for its running turns.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ferrodex_core::config::ResolvedConfig;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::registration::Registration;

/// How often a proxy checks for its stop file, and that its record is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Why a proxy stops. This is also the stored format of `run/ID.stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StopReason {
    /// `ferrodex stop`, or Ctrl-C.
    Stop,
    /// Another proxy is about to take its place.
    Restart,
    /// SIGTERM, after which the system will not wait for long.
    Terminate,
}

/// The contents of `run/ID.stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StopRequest {
    pub(crate) reason: StopReason,
    /// Running turns are cut off at once.
    pub(crate) now: bool,
}

/// How far a proxy is with stopping.
#[derive(Clone, Copy, Default)]
struct Progress {
    reason: Option<StopReason>,
    is_overdue: bool,
}

#[derive(Default)]
pub(crate) struct Stop(watch::Sender<Progress>);

impl Stop {
    pub(crate) async fn requested(&self) -> StopReason {
        let progress =
            self.0.subscribe().wait_for(|progress| progress.reason.is_some()).await.map(|progress| *progress);
        progress.ok().and_then(|progress| progress.reason).unwrap_or(StopReason::Stop)
    }

    /// Completes when running turns must be cut off.
    pub(crate) async fn overdue(&self) {
        let _ = self.0.subscribe().wait_for(|progress| progress.is_overdue).await;
    }

    /// Follows Ctrl-C, SIGTERM and the stop file, and never returns. A second Ctrl-C ends the wait for running turns.
    pub(super) async fn follow(&self, mut requests: Requests<'_>, config: impl Fn() -> Arc<ResolvedConfig>) {
        let deadline_of = |request: StopRequest| {
            let config = config();
            let wait = match request {
                StopRequest { now: true, .. } => Duration::ZERO,
                StopRequest { reason: StopReason::Terminate, .. } => config.drain_delay + config.shutdown_timeout,
                StopRequest { .. } => config.drain_delay + config.stop_timeout,
            };
            Instant::now() + wait
        };
        let first = requests.next().await;
        self.0.send_modify(|progress| progress.reason = Some(first.reason));
        let mut deadline = deadline_of(first);
        loop {
            tokio::select! {
                () = sleep_until(deadline) => break,
                request = requests.next() => deadline = deadline.min(deadline_of(request)),
            }
        }
        self.0.send_modify(|progress| progress.is_overdue = true);
        std::future::pending().await
    }
}

/// The sources of requests to stop. SIGHUP keeps its usual meaning, so that `nohup` works.
pub(super) struct Requests<'a> {
    registration: &'a Registration,
    last_in_file: Option<StopRequest>,
    has_had_request: bool,
    #[cfg(unix)]
    signals: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    signals: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlClose),
}

impl<'a> Requests<'a> {
    /// Installs the signal handlers.
    pub(super) fn listen(registration: &'a Registration) -> Result<Self> {
        #[cfg(unix)]
        let signals = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let signals = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
        Ok(Self { registration, last_in_file: None, has_had_request: false, signals })
    }

    async fn next(&mut self) -> StopRequest {
        let (interrupt, terminate) = &mut self.signals;
        let request = tokio::select! {
            _ = interrupt.recv() => StopRequest { reason: StopReason::Stop, now: self.has_had_request },
            _ = terminate.recv() => StopRequest { reason: StopReason::Terminate, now: false },
            request = next_in_file(self.registration, self.last_in_file) => *self.last_in_file.insert(request),
        };
        self.has_had_request = true;
        request
    }
}

async fn next_in_file(registration: &Registration, last: Option<StopRequest>) -> StopRequest {
    let file = registration.files.path("stop");
    loop {
        if let Ok(bytes) = fs::read(&file) {
            let request =
                serde_json::from_slice(&bytes).unwrap_or(StopRequest { reason: StopReason::Stop, now: false });
            if Some(request) != last {
                return request;
            }
        }
        sleep(POLL_INTERVAL).await;
        registration.restore_files();
    }
}
