//! Sends a request to an upstream and reads its reply. HTTP, SSE and WebSocket all yield the same [`UpstreamEvent`]s.

mod errors;
mod http;
mod websocket;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::vec;

use ::http::{HeaderMap, HeaderValue, Method, header};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::issuer::Issuer;
use ferrodex_core::log::record::Transport;
use ferrodex_core::turn::{SocketStatus, UpstreamEvent, UpstreamRequest};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::RequestBuilder;

use crate::capture::Recorder;
use crate::counted_socket::SocketLimits;
use crate::state::State;
use crate::warm_connections;
use http::HttpBody;
use websocket::UpstreamSocket;

const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("ferrodex/", env!("CARGO_PKG_VERSION")));
/// An event of up to this size is read even when the memory is full, so that a running turn is not cut off.
const ALWAYS_READ_BYTES: usize = 1 << 20;

/// The state of one send's reply.
#[derive(Default)]
pub(crate) enum Upstream {
    /// No reply is expected.
    #[default]
    Idle,
    /// The reply has not begun. The future yields the next event and the next state.
    Connecting(BoxFuture<'static, (UpstreamEvent, Upstream)>),
    Body(Box<HttpBody>),
    Socket(Box<UpstreamSocket>),
    /// The connection has nothing more, and these are the last events.
    Ending(vec::IntoIter<UpstreamEvent>),
    /// The upstream answered the WebSocket upgrade with an ordinary HTTP status.
    UpgradeRefused(UpgradeRefusal),
}

#[derive(Clone, Copy)]
pub(crate) struct UpgradeRefusal {
    issuer: Issuer,
    is_unauthorized: bool,
}

impl Upstream {
    /// Starts a send. `caller` is the client's headers, and `open_socket` one that the send may use.
    pub(crate) fn send(
        request: UpstreamRequest,
        caller: &HeaderMap,
        open_socket: Option<Box<UpstreamSocket>>,
        state: &Arc<State>,
        config: &ResolvedConfig,
        recorder: Option<Arc<Recorder>>,
    ) -> Self {
        if let Some(replies) = &state.captured_replies {
            return Self::Ending(replies.next(recorder.as_deref()).into_iter());
        }
        let mut headers = request.authorized_headers(caller);
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        let UpstreamRequest { target, credential, issuer, transport, url, protocol_headers, body, .. } = request;
        let permit = state.memory.permit(config.max_in_flight_bytes);
        let max_event_bytes = config.max_event_bytes;
        let (client, method) = match transport {
            Transport::Http => {
                let method = if body.is_empty() { Method::GET } else { Method::POST };
                http::add_request_headers(&mut headers, protocol_headers, &method);
                warm_connections::keep_open(state, &target);
                (state.clients.client(&target), method)
            }
            Transport::Websocket => (state.clients.socket_client(&target), Method::GET),
        };
        let mut request = reqwest::Request::new(method, url);
        *request.headers_mut() = headers;
        let credentials = Arc::clone(&state.credentials);
        let connecting = async move {
            let token = match credentials.authorize(&mut request, &body, &target, &credential).await {
                Ok(token) => token,
                Err(failure) => return (UpstreamEvent::from(failure), Self::Idle),
            };
            let request = RequestBuilder::from_parts(client, request);
            if transport == Transport::Http {
                let framer = target.protocol.framer(target.profile.host, max_event_bytes);
                return http::send(request, body, token, framer, permit, recorder).await;
            }
            let limits = SocketLimits {
                max_message_bytes: max_event_bytes,
                message_timeout: None,
                permit,
                always_read_bytes: ALWAYS_READ_BYTES,
            };
            websocket::send(open_socket, request, issuer, body.into_bytes(), limits).boxed().await
        };
        Self::Connecting(connecting.boxed())
    }

    /// Waits for the next event, for ever if none is expected. Nothing is lost if this is cancelled.
    pub(crate) async fn next(&mut self) -> UpstreamEvent {
        match self {
            Self::Connecting(connecting) => {
                let (event, next_state) = connecting.await;
                *self = next_state;
                event
            }
            Self::Body(body) => match body.next().await {
                Some(event) => event,
                None => {
                    *self = Self::Ending(body.last_events().into_iter());
                    UpstreamEvent::Activity
                }
            },
            Self::Socket(socket) => socket.next().await,
            Self::Ending(events) => events.next().unwrap_or(UpstreamEvent::Closed),
            Self::Idle | Self::UpgradeRefused(_) => pending().await,
        }
    }

    /// Ends a reply that is complete, and keeps its connection for another send.
    pub(crate) fn release(self, sockets: &mut SocketState) {
        match self {
            Self::Socket(socket) => sockets.open = Some(socket),
            Self::Body(body) => body.return_to_pool(),
            Self::Idle | Self::Connecting(_) | Self::Ending(_) | Self::UpgradeRefused(_) => {}
        }
    }

    /// Ends a reply that has failed or is not wanted. A WebSocket is closed too, because it might still deliver events
    /// that the next request would take for its own.
    pub(crate) fn close(self, sockets: &mut SocketState) {
        if let Self::UpgradeRefused(refusal) = self {
            sockets.refusal = Some(refusal);
        }
    }
}

/// What a client's WebSocket keeps of upstream WebSockets from one turn to the next.
#[derive(Default)]
pub(crate) struct SocketState {
    open: Option<Box<UpstreamSocket>>,
    /// The latest upgrade that was refused. That issuer is not asked again.
    refusal: Option<UpgradeRefusal>,
}

impl SocketState {
    /// What the next send can use. A socket that is too old for another reply is closed first.
    pub(crate) fn status(&mut self) -> SocketStatus {
        if self.open.as_ref().is_some_and(|socket| socket.is_too_old()) {
            self.open = None;
        }
        SocketStatus {
            open: self.open.as_ref().map(|socket| socket.issuer()),
            refused: self.refusal.map(|refusal| refusal.issuer),
        }
    }

    pub(crate) fn take_open(&mut self) -> Option<Box<UpstreamSocket>> {
        self.open.take()
    }

    pub(crate) async fn shrink_buffers(&mut self) {
        if let Some(socket) = self.open.take() {
            self.open = Some(Box::new(socket.shrink_buffers().await));
        }
    }

    /// Whether an upgrade was refused with a 401.
    pub(crate) fn was_login_refused(&self) -> bool {
        self.refusal.is_some_and(|refusal| refusal.is_unauthorized)
    }

    /// Between turns, answers the open socket's pings, and drops it if it closes. This never returns.
    pub(crate) async fn keep_alive(&mut self) -> Infallible {
        if let Some(socket) = &mut self.open {
            while !matches!(socket.next().await, UpstreamEvent::Failed(_) | UpstreamEvent::LocalFault(_)) {}
            self.open = None;
        }
        pending().await
    }
}
