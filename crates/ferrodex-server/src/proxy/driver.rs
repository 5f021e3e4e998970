//! The one loop that sends. It owns the sockets and the clock of a turn; every decision is the [`Turn`]'s.

mod count;
mod shelf;

use std::borrow::Cow;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::custody::ledger::Issuer;
use ferrodex_core::log::record::Transport;
use ferrodex_core::turn::{Sockets, Turn, UpstreamRequest};
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::profile::Dialect;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::{OWN_FAULT, RequestContext, off_thread};
use crate::upstream::{Upstream, UpstreamEvent, UpstreamSocket};

/// How long a client goes without an event. Codex ignores SSE comments and pings.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long a whole answer waits for its usage or its end marker.
const GRACE: Duration = Duration::from_secs(2);
/// Comments and pings show that an upstream is there, not that it works, so they put a stall off only this many times.
const PADDED_STALLS: u32 = 3;
/// Events that have already arrived share one write, up to this size.
const BATCH_BYTES: usize = 32 << 10;

pub(super) struct TurnDriver {
    pub(super) turn: Turn,
    /// What a client's socket keeps of its upstream from turn to turn.
    pub(super) line: SocketState,
    visitor: Arc<RequestContext>,
    config: Arc<ResolvedConfig>,
    upstream: Upstream,
    /// The issuer of the latest send.
    issuer: Option<Issuer>,
    has_consulted: bool,
    /// The next send waits until then.
    paused_until: Option<Instant>,
    heard_at: Instant,
    /// When the upstream last sent more than padding.
    spoke_at: Instant,
    wrote_at: Instant,
    /// The client has had the outbox since `wrote_at`.
    is_writing: bool,
    /// The request is shelved at most once.
    may_shelve: bool,
    /// Never set later than the next thing that is due, and moved only when it fires.
    timer: Pin<Box<Sleep>>,
}

#[derive(Default)]
pub(super) struct SocketState {
    pub(super) link: Option<Box<UpstreamSocket>>,
    refused: Option<Issuer>,
    /// That refusal was a 401.
    is_unauthorized: bool,
}

impl TurnDriver {
    pub(super) fn new(turn: Turn, visitor: Arc<RequestContext>, config: Arc<ResolvedConfig>) -> Box<Self> {
        let (now, line, upstream) = (Instant::now(), SocketState::default(), Upstream::Idle);
        let timer = Box::pin(sleep_until(now + KEEP_ALIVE));
        visitor.state.metrics.turn_began();
        Box::new(Self {
            turn,
            line,
            visitor,
            config,
            upstream,
            issuer: None,
            has_consulted: false,
            paused_until: None,
            heard_at: now,
            spoke_at: now,
            wrote_at: now,
            is_writing: false,
            may_shelve: true,
            timer,
        })
    }

    /// Runs until the outbox has something, the turn is over, or `aside` is ready. Whatever is then in the outbox may
    /// be sent: the ledger has its entries, and a team's log its row. To drop the future is to cancel the turn.
    pub(super) async fn advance<T>(mut self: Box<Self>, aside: impl Future<Output = T>) -> (Box<Self>, Option<T>) {
        let mut aside = pin!(aside);
        // While a slow client held the loop up, the upstream was not silent but unread.
        if std::mem::take(&mut self.is_writing) {
            let unread = self.wrote_at.elapsed();
            (self.heard_at, self.spoke_at) = (self.heard_at + unread, self.spoke_at + unread);
        }
        loop {
            if let Some(entries) = self.turn.take_entries() {
                self.visitor.store.record(entries).await;
            }
            if self.turn.is_over() || !self.turn.outbox().is_empty() {
                self.settle();
                if self.turn.is_over() {
                    self.visitor.store.wait_for_log().await;
                }
                return (self, None);
            }
            if self.should_shelve() {
                self = self.shelve().await;
            }
            if let Some(pause) = self.turn.take_pause() {
                (self.upstream, self.paused_until) = (Upstream::Idle, Some(Instant::now() + pause));
            }
            if self.turn.is_due() && self.paused_until.is_none() {
                self = self.send().await;
                continue;
            }
            let due_at = self.silence_limit();
            if due_at < self.timer.deadline() {
                self.timer.as_mut().reset(due_at);
            }
            tokio::select! {
                biased;
                aside = &mut aside => return (self, Some(aside)),
                () = &mut self.timer => self.on_timer(),
                signal = self.upstream.next() => self.on_signals(signal).await,
            }
        }
    }

    /// Passes the client's `response.interrupt` to an upstream that can take it, or else ends the turn here.
    pub(super) async fn interrupt(&mut self, message: Bytes) {
        if let Upstream::Socket(link) = &mut self.upstream
            && let Ok(Ok(())) = timeout(GRACE, link.send(message)).await
        {
            return;
        }
        self.upstream = Upstream::Idle;
        self.guarded(Turn::interrupt);
    }

    async fn send(mut self: Box<Self>) -> Box<Self> {
        self.consult().await;
        self.share_news();
        self.upstream = Upstream::Idle;
        self.line.link.take_if(|link| !link.is_fresh());
        let sockets =
            Sockets { open: self.line.link.as_deref().map(UpstreamSocket::issuer), refused: self.line.refused };
        let (mut this, dispatch) = off_thread(self.turn.size(), move || {
            let dispatch = self.guarded(|turn, now| turn.next_send(sockets, now)).flatten().map(|it| self.packed(it));
            (self, dispatch)
        })
        .await;
        dispatch.into_iter().for_each(|dispatch| this.open(dispatch));
        this
    }

    /// Asks the store all that the turn needs, at once: its ledger, other replicas' news, and the limits of its key.
    pub(super) async fn consult(&mut self) {
        if !self.turn.is_due() || std::mem::replace(&mut self.has_consulted, true) {
            return;
        }
        let RequestContext { state, store, key, .. } = &*self.visitor;
        let grant = key.grant().ok().flatten().filter(|_| !self.turn.request().warm_up);
        let meter = OptionFuture::from(grant.as_deref().map(|grant| store.count_request(grant)));
        let topics = self.turn.topics();
        let (knowledge, news, reached) =
            tokio::join!(store.lookup(self.turn.query()), store.health_updates(&topics), meter);
        self.turn.learn(knowledge);
        state.health.adopt(news);
        if let Some(reached) = reached.flatten() {
            self.guarded(|turn, now| turn.limit(reached, now));
        }
    }

    fn share_news(&self) {
        self.visitor.store.publish_health(self.visitor.state.health.take_updates());
    }

    /// Codex compresses what it sends to the backend, since a home's uplink is slow. So the proxy does as it did.
    fn packed(&self, mut dispatch: UpstreamRequest) -> UpstreamRequest {
        let takes_zstd = dispatch.target.profile.dialect == Dialect::ChatGpt && dispatch.transport == Transport::Http;
        let packed = match self.visitor.packed.as_ref().filter(|_| takes_zstd) {
            Some(as_sent) if dispatch.body.is(&self.turn.request().body) => Some(as_sent.clone()),
            Some(_) => zstd::bulk::compress(&dispatch.body.clone().into_bytes(), 1).ok().map(Bytes::from),
            None => None,
        };
        if let Some(packed) = packed {
            dispatch.body = packed.into();
            dispatch.headers.push(("content-encoding", "zstd".to_owned()));
        }
        dispatch
    }

    fn open(&mut self, dispatch: UpstreamRequest) {
        let mut headers = Cow::Borrowed(&self.visitor.headers);
        let link = self.line.link.take_if(|_| dispatch.transport == Transport::Websocket);
        if dispatch.transport == Transport::Http && self.turn.outbox().format() == ReplyFormat::Socket {
            responses::headers::refresh(
                headers.to_mut(),
                &self.turn.request().metadata,
                &dispatch.target.profile.model,
            );
        }
        let now = Instant::now();
        (self.issuer, self.heard_at, self.spoke_at) = (Some(dispatch.issuer), now, now);
        self.upstream = Upstream::send(dispatch, &headers, link, &self.visitor.state);
    }

    /// Takes `first`, and whatever else has arrived with it.
    async fn on_signals(&mut self, first: UpstreamEvent) {
        self.heard_at = Instant::now();
        let mut next = Some(first);
        while let Some(signal) = next {
            self.on_signal(signal);
            if self.turn.is_over() || self.turn.is_due() || self.turn.outbox().len() >= BATCH_BYTES {
                return;
            }
            next = self.upstream.next().now_or_never();
            if next.is_none() {
                // The HTTP client's own task hands over one chunk each time it runs.
                run_others().await;
                next = self.upstream.next().now_or_never();
            }
            next.take_if(|signal| matches!(signal, UpstreamEvent::Alive));
        }
    }

    fn on_signal(&mut self, signal: UpstreamEvent) {
        if let UpstreamEvent::NoSockets(failure) = &signal {
            (self.line.refused, self.line.is_unauthorized) = (self.issuer, failure.status == Some(401));
        }
        if matches!(signal, UpstreamEvent::End(_)) {
            self.upstream = Upstream::Idle;
        }
        let mut is_progress = true;
        self.guarded(|turn, now| match signal {
            UpstreamEvent::Headers(headers) => turn.on_headers(&headers),
            UpstreamEvent::Payload(payload) => is_progress = turn.on_payload(payload, now),
            UpstreamEvent::End(fault) => turn.on_end(fault, now),
            UpstreamEvent::NoSockets(failure) => turn.on_end(Some(failure), now),
            UpstreamEvent::Alive => is_progress = false,
        });
        if is_progress {
            self.spoke_at = self.heard_at;
        }
    }

    /// How long the upstream may now be silent, and the config key that says so.
    fn patience(&self) -> (Duration, &'static str) {
        let (stall, connect) = (self.config.stall_timeout, self.config.connect_timeout);
        match self.upstream {
            Upstream::Opening(_) if connect < stall => (connect, "connectTimeoutMs"),
            _ => (if self.turn.is_answered() { GRACE.min(stall) } else { stall }, "stallTimeoutSec"),
        }
    }

    /// When a pause ends, or else the upstream's time to answer.
    fn silence_limit(&self) -> Instant {
        let (patience, _) = self.patience();
        self.paused_until.unwrap_or_else(|| self.heard_at.min(self.spoke_at + patience * PADDED_STALLS) + patience)
    }

    fn on_timer(&mut self) {
        let now = Instant::now();
        if self.paused_until.take_if(|until| now >= *until).is_some() {
            (self.heard_at, self.spoke_at) = (now, now);
        } else if now >= self.silence_limit() {
            let (patience, key) = self.patience();
            let words =
                format!("nothing came for {} s; if the model needs longer, raise `{key}`", patience.as_secs_f64());
            self.on_signal(UpstreamEvent::End(Some(Failure::new(FailureKind::Stalled, words))));
        }
        if now >= self.wrote_at + KEEP_ALIVE {
            self.wrote_at = now;
            self.guarded(|turn, _| turn.keep_alive());
        }
        let next = self.silence_limit().min(self.wrote_at + KEEP_ALIVE);
        self.timer.as_mut().reset(next);
    }

    /// A panic in one step ends this turn, with a terminal event.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Turn, Timestamp) -> T) -> Option<T> {
        let now = Timestamp::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| step(&mut self.turn, now))).ok();
        if outcome.is_none() {
            self.turn.abort(Failure::new(FailureKind::Invalid, OWN_FAULT), now);
        }
        outcome
    }

    /// Before the client gets the outbox.
    fn settle(&mut self) {
        (self.wrote_at, self.is_writing) = (Instant::now(), true);
        if self.turn.is_over() {
            // After a failure a socket may still owe events, which the next request would take for its own.
            let whole = Some(std::mem::take(&mut self.upstream)).filter(|_| !self.turn.has_failed());
            self.line.link = whole.and_then(Upstream::release).or(self.line.link.take());
            self.log();
        }
    }

    fn log(&mut self) {
        if let Some(record) = self.turn.take_record(Timestamp::now()) {
            if record.status == 401 && self.line.is_unauthorized {
                self.visitor.state.expired_logins.note(&self.visitor.headers);
            }
            self.visitor.state.metrics.observe(&record);
            self.share_news();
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
            self.visitor.store.log(record);
        }
    }
}

impl Drop for TurnDriver {
    fn drop(&mut self) {
        self.visitor.state.metrics.turn_ended();
        self.log();
    }
}

/// Lets the tasks that are ready run once. Unlike `yield_now`, it does not wait for a poll of the operating system.
async fn run_others() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests;
