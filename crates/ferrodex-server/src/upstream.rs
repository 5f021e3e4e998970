//! The transports to an upstream. HTTP, SSE and WebSocket all come out as the same [`UpstreamEvent`]s.

pub(crate) mod clients;
mod websocket;

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::log::record::Transport;
use ferrodex_core::turn::UpstreamRequest;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::framer::{EventTooLarge, Framer};
use ferrodex_wire::json::Chunks;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, header};
use http_body::{Frame, SizeHint};
use jiff::Timestamp;
use tokio::time::timeout;

use crate::state::State;
use crate::upstream::clients::root_cause;
pub(crate) use websocket::UpstreamSocket;

/// An error's body is read up to this size, and so is what follows a reply's terminal event.
const MAX_ERROR_BYTES: usize = 64 << 10;
const TRAILER_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) enum UpstreamEvent {
    Headers(HeaderMap),
    Payload(Bytes),
    /// Bytes came that complete no payload.
    Alive,
    /// With no failure, the body ended in good order.
    End(Option<Failure>),
    /// The upstream answered the upgrade with an ordinary status, which the failure has if it was 401.
    NoSockets(Failure),
}

#[derive(Default)]
pub(crate) enum Upstream {
    #[default]
    Idle,
    Opening(BoxFuture<'static, (UpstreamEvent, Upstream)>),
    Body(Box<Body>),
    Socket(Box<UpstreamSocket>),
    /// What is left to tell, the last first.
    Ending(Vec<UpstreamEvent>),
}

pub(crate) struct Body {
    response: reqwest::Response,
    reader: Box<dyn Framer>,
    chunk: Bytes,
}

impl Upstream {
    /// Starts a send. `caller` is the client's headers, and `link` an open socket that the send may use.
    pub(crate) fn send(
        dispatch: UpstreamRequest,
        caller: &HeaderMap,
        link: Option<Box<UpstreamSocket>>,
        state: &State,
    ) -> Self {
        let UpstreamRequest { target, key, issuer, transport, url, headers: own, body } = dispatch;
        let max_event = state.config.load().max_event_bytes;
        let mut headers = target.headers_for(key.as_ref(), caller);
        let agent = HeaderValue::from_static(concat!("ferrodex/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(agent);
        if transport == Transport::Websocket {
            let upgrade = state.clients.socket_client(&target).get(url).headers(headers);
            return Self::Opening(websocket::send(link, upgrade, issuer, body.into_bytes(), max_event).boxed());
        }
        for (name, value) in own {
            if let Ok(value) = HeaderValue::try_from(value) {
                headers.entry(name).or_insert(value);
            }
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("text/event-stream"));
        let request = state.clients.client(&target).post(url).headers(headers);
        Self::Opening(
            post(
                request.body(reqwest::Body::wrap(Pieces { chunks: body.into_chunks(), is_unflushed: false })),
                target.protocol.framer(max_event),
            )
            .boxed(),
        )
    }

    /// Loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> UpstreamEvent {
        match self {
            Self::Opening(opening) => {
                let signal;
                (signal, *self) = opening.await;
                signal
            }
            Self::Body(body) => match body.next().await {
                Ok(Some(signal)) => signal,
                Ok(None) => {
                    let mut left: Vec<UpstreamEvent> = body
                        .reader
                        .finish()
                        .into_iter()
                        .map(UpstreamEvent::Payload)
                        .chain([UpstreamEvent::End(None)])
                        .collect();
                    left.reverse();
                    *self = Self::Ending(left);
                    UpstreamEvent::Alive
                }
                Err(failure) => UpstreamEvent::End(Some(failure)),
            },
            Self::Socket(link) => link.next().await,
            Self::Ending(left) => left.pop().unwrap_or(UpstreamEvent::End(None)),
            Self::Idle => std::future::pending().await,
        }
    }

    /// Ends a reply that was whole, and keeps its connection for another send.
    pub(crate) fn release(self) -> Option<Box<UpstreamSocket>> {
        match self {
            Self::Socket(link) => return Some(link),
            // The pool takes a connection back only once its body has been read to the end.
            Self::Body(body) => _ = tokio::spawn(read_short(body.response)),
            _ => {}
        }
        None
    }
}

impl Body {
    async fn next(&mut self) -> Result<Option<UpstreamEvent>, Failure> {
        if self.chunk.is_empty() {
            let Some(chunk) = self.response.chunk().await.map_err(|error| failure_of(&error))? else { return Ok(None) };
            self.chunk = chunk;
        }
        match self.reader.next(&mut self.chunk) {
            Ok(payload) => Ok(Some(payload.map_or(UpstreamEvent::Alive, UpstreamEvent::Payload))),
            Err(EventTooLarge(limit)) => Err(too_large(limit)),
        }
    }
}

async fn post(request: reqwest::RequestBuilder, reader: Box<dyn Framer>) -> (UpstreamEvent, Upstream) {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) => return (UpstreamEvent::End(Some(failure_of(&error))), Upstream::Idle),
    };
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    if status.is_success() {
        let body = Body { response, reader, chunk: Bytes::new() };
        return (UpstreamEvent::Headers(headers), Upstream::Body(Box::new(body)));
    }
    let failure = Failure::from_http(status.as_u16(), &headers, &read_short(response).await, Timestamp::now());
    (UpstreamEvent::Headers(headers), Upstream::Ending(vec![UpstreamEvent::End(Some(failure))]))
}

/// As much of a body as comes soon and fits [`MAX_ERROR_BYTES`].
async fn read_short(mut response: reqwest::Response) -> Vec<u8> {
    let mut body = Vec::new();
    let reading = async {
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk[..chunk.len().min(MAX_ERROR_BYTES - body.len())]);
        }
    };
    let _ = timeout(TRAILER_PATIENCE, reading).await;
    body
}

fn failure_of(error: &reqwest::Error) -> Failure {
    let cause = root_cause(error);
    if cause.contains("UnknownIssuer") {
        Failure::new(
            FailureKind::Unreachable,
            format!("{cause}; if your network has its own CA, name it in SSL_CERT_FILE"),
        )
    } else if error.is_connect() || error.is_builder() {
        Failure::new(
            FailureKind::Unreachable,
            format!("cannot connect: {cause}; check that it is up, and its `baseUrl`"),
        )
    } else {
        Failure::new(FailureKind::Cut, format!("the connection broke: {cause}"))
    }
}

fn too_large(limit: usize) -> Failure {
    Failure::new(
        FailureKind::Invalid,
        format!("an event of the reply is over ferrodex's limit of {limit} bytes; raise `maxEventBytes`"),
    )
}

/// A request body of known length that is never joined in memory.
struct Pieces {
    chunks: Chunks,
    is_unflushed: bool,
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // A pause makes the client write each chunk before the next is gathered, so one buffer serves them all.
        if std::mem::take(&mut self.is_unflushed) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.is_unflushed = true;
        Poll::Ready(self.chunks.next().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.remaining() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.chunks.remaining() as u64)
    }
}
