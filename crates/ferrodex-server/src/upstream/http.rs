//! A send over HTTP, whose reply is usually a stream of server-sent events.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::memory::Permit;
use ferrodex_core::turn::UpstreamEvent;
use ferrodex_wire::failure::Failure;
use ferrodex_wire::framer::{EventTooLarge, Framer};
use ferrodex_wire::json::{Rope, RopeChunks};
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Method, header};
use http_body::{Frame, SizeHint};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::errors::{connection_failure, event_too_large};
use super::{ALWAYS_READ_BYTES, Upstream};
use crate::capture::Recorder;
use crate::credentials::UsedToken;

/// The body of an error is read only up to this size and for this long, and so is whatever follows a complete reply.
const SHORT_BODY_BYTES: usize = 64 << 10;
const SHORT_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// Adds the headers that describe the request's body. One that the provider's config has set is left as it is.
pub(super) fn add_request_headers(
    headers: &mut HeaderMap,
    protocol_headers: Vec<(&'static str, String)>,
    method: &Method,
) {
    for (name, value) in protocol_headers {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.entry(name).or_insert(value);
        }
    }
    if method == Method::POST {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("text/event-stream"));
}

/// Sends the request, and returns the first event with the state that follows.
pub(super) async fn send(
    request: reqwest::RequestBuilder,
    body: Rope,
    token: Option<UsedToken>,
    framer: Box<dyn Framer>,
    permit: Permit,
    recorder: Option<Arc<Recorder>>,
) -> (UpstreamEvent, Upstream) {
    let (until_dropped, body_dropped) = oneshot::channel();
    let body = RopeBody { chunks: body.into_chunks(), must_yield: false, _until_dropped: until_dropped };
    let response = request.body(reqwest::Body::wrap(body)).send();
    let mut reply = read_head(response, token, framer, permit, recorder).boxed();
    tokio::select! {
        biased;
        first_event = &mut reply => first_event,
        _ = body_dropped => (UpstreamEvent::RequestSent, Upstream::Connecting(reply)),
    }
}

async fn read_head(
    response: impl Future<Output = reqwest::Result<reqwest::Response>>,
    token: Option<UsedToken>,
    framer: Box<dyn Framer>,
    permit: Permit,
    recorder: Option<Arc<Recorder>>,
) -> (UpstreamEvent, Upstream) {
    let mut response = match response.await {
        Ok(response) => response,
        Err(error) => return (connection_failure(&error), Upstream::Idle),
    };
    let status = response.status();
    let headers = std::mem::take(response.headers_mut());
    let next_state = if status.is_success() {
        Upstream::Body(Box::new(HttpBody { response, framer, permit, unframed: Bytes::new() }))
    } else {
        let body = read_short_body(response).await;
        if let Some(recorder) = recorder {
            recorder.on_error_status(
                status.as_u16(),
                &body,
                &token.as_ref().map(UsedToken::secrets).unwrap_or_default(),
            );
        }
        let mut failure = Failure::from_http(status.as_u16(), &headers, &body, Timestamp::now());
        if let Some(token) = token {
            token.on_failure(&mut failure);
        }
        Upstream::Ending(vec![UpstreamEvent::from(failure)].into_iter())
    };
    (UpstreamEvent::Headers(headers), next_state)
}

/// The body of a successful reply.
pub(crate) struct HttpBody {
    response: reqwest::Response,
    framer: Box<dyn Framer>,
    /// Counts what the framer holds.
    permit: Permit,
    /// The rest of the chunk that was read last.
    unframed: Bytes,
}

impl HttpBody {
    /// Returns `None` when the body has ended cleanly. Nothing is lost if this is cancelled.
    pub(super) async fn next(&mut self) -> Option<UpstreamEvent> {
        if self.unframed.is_empty() {
            // Even an empty slice keeps the whole buffer that it was cut from.
            self.unframed = Bytes::new();
            match self.response.chunk().await {
                Ok(chunk) => self.unframed = chunk?,
                Err(error) => return Some(connection_failure(&error)),
            }
        }
        let payload = self.framer.next(&mut self.unframed);
        if let Err(full) = self.permit.resize(self.framer.held(), ALWAYS_READ_BYTES) {
            return Some(UpstreamEvent::LocalFault(full.to_string()));
        }
        Some(match payload {
            Ok(Some(payload)) => UpstreamEvent::Payload(payload),
            Ok(None) => UpstreamEvent::Activity,
            Err(EventTooLarge(limit)) => event_too_large(limit),
        })
    }

    /// The payloads that the framer still holds when the body has ended.
    pub(super) fn last_events(&mut self) -> Vec<UpstreamEvent> {
        self.framer.finish().into_iter().map(UpstreamEvent::Payload).collect()
    }

    /// The HTTP client reuses a connection only once its body has been read to the end.
    pub(super) fn return_to_pool(self) {
        tokio::spawn(read_short_body(self.response));
    }
}

async fn read_short_body(mut response: reqwest::Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() < SHORT_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            let room = SHORT_BODY_BYTES - body.len();
            body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        }
    };
    let _ = timeout(SHORT_BODY_TIMEOUT, read).await;
    body
}

/// A request body of known length that is sent chunk by chunk, and never joined in memory.
struct RopeBody {
    chunks: RopeChunks,
    must_yield: bool,
    /// The HTTP client drops the body when it has taken the last chunk.
    _until_dropped: oneshot::Sender<()>,
}

impl http_body::Body for RopeBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // Yielding after each chunk makes the client write it before the next is gathered, so one buffer serves all.
        if self.must_yield {
            self.must_yield = false;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.must_yield = true;
        Poll::Ready(self.chunks.next().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.remaining() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.chunks.remaining() as u64)
    }
}
