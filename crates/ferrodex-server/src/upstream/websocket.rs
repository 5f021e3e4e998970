//! A send over a WebSocket. The HTTP client makes the upgrade, so that the same proxies and certificates apply.

use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::issuer::Issuer;
use ferrodex_core::turn::UpstreamEvent;
use ferrodex_wire::failure::{Failure, FailureKind};
use http::{HeaderValue, StatusCode, header};
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::errors::{connection_failure, event_too_large};
use super::{UpgradeRefusal, Upstream};
use crate::counted_socket::{CountedSocket, DEFLATE_OFFER, DeflateTerms, ReadError, SocketLimits};
use crate::suspend::SuspendDetector;

/// OpenAI closes a socket after an hour, even in the middle of an answer. An older one than this starts no new reply.
const MAX_AGE: Duration = Duration::from_mins(45);
const BETA_HEADER: HeaderValue = HeaderValue::from_static("responses_websockets=2026-02-06");

pub(crate) struct UpstreamSocket {
    socket: CountedSocket<reqwest::Upgraded>,
    issuer: Issuer,
    opened: Instant,
    since_opened: SuspendDetector,
}

enum UpgradeError {
    /// The upstream answered with this ordinary status.
    Refused(StatusCode),
    Connection(reqwest::Error),
}

/// Sends `message` over `open_socket`, or over a new socket if that one is missing or leads to another issuer. Returns
/// the first event of the reply with the state that follows.
pub(super) async fn send(
    open_socket: Option<Box<UpstreamSocket>>,
    upgrade: reqwest::RequestBuilder,
    issuer: Issuer,
    message: Bytes,
    limits: SocketLimits,
) -> (UpstreamEvent, Upstream) {
    let (mut socket, first_event) = match open_socket.filter(|socket| socket.issuer == issuer) {
        Some(socket) => (socket, UpstreamEvent::Activity),
        None => match connect(upgrade, issuer, limits).await {
            Ok(connected) => connected,
            Err(UpgradeError::Refused(status)) => return refused(status, issuer),
            Err(UpgradeError::Connection(error)) => {
                return (connection_failure(&error), Upstream::Idle);
            }
        },
    };
    match socket.send(message).await {
        Ok(()) => (first_event, Upstream::Socket(socket)),
        Err(error) => (broken(&error), Upstream::Idle),
    }
}

/// Opens a socket, and returns it with the headers of the upgrade's reply.
async fn connect(
    upgrade: reqwest::RequestBuilder,
    issuer: Issuer,
    limits: SocketLimits,
) -> Result<(Box<UpstreamSocket>, UpstreamEvent), UpgradeError> {
    let key = generate_key();
    let (client, request) = upgrade
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, 13)
        .header(header::SEC_WEBSOCKET_KEY, &key)
        .build_split();
    let mut request = request.map_err(UpgradeError::Connection)?;
    request.headers_mut().entry("openai-beta").or_insert(BETA_HEADER);
    request.headers_mut().insert(header::SEC_WEBSOCKET_EXTENSIONS, DEFLATE_OFFER);
    let response = client.execute(request).await.map_err(UpgradeError::Connection)?;

    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
    let is_accepted = accept.is_some_and(|accept| *accept == derive_accept_key(key.as_bytes()));
    if response.status() != StatusCode::SWITCHING_PROTOCOLS || !is_accepted {
        return Err(UpgradeError::Refused(response.status()));
    }
    let headers = response.headers().clone();
    let deflate = DeflateTerms::from_answer(&headers).map_err(|_| UpgradeError::Refused(response.status()))?;
    let connection = response.upgrade().await.map_err(UpgradeError::Connection)?;
    let socket = CountedSocket::new(connection, Role::Client, limits, deflate).await;
    let socket = UpstreamSocket { socket, issuer, opened: Instant::now(), since_opened: SuspendDetector::start() };
    Ok((Box::new(socket), UpstreamEvent::Headers(headers)))
}

/// The reason for a refusal is not read. The turn falls back to HTTP, and gets it there in a form that clients know.
fn refused(status: StatusCode, issuer: Issuer) -> (UpstreamEvent, Upstream) {
    let message = format!("the WebSocket upgrade was answered with HTTP {}", status.as_u16());
    let is_unauthorized = status == StatusCode::UNAUTHORIZED;
    let mut failure = Failure::new(FailureKind::SocketUnusable, message);
    failure.status = is_unauthorized.then_some(status.as_u16());
    (UpstreamEvent::from(failure), Upstream::UpgradeRefused(UpgradeRefusal { issuer, is_unauthorized }))
}

fn broken(error: &Error) -> UpstreamEvent {
    UpstreamEvent::from(Failure::new(FailureKind::Cut, format!("the socket broke: {error}")))
}

impl UpstreamSocket {
    pub(super) fn issuer(&self) -> Issuer {
        self.issuer
    }

    pub(super) fn is_too_old(&self) -> bool {
        self.opened.elapsed() >= MAX_AGE || self.since_opened.was_suspended()
    }

    pub(crate) async fn send(&mut self, message: Bytes) -> Result<(), Error> {
        self.socket.send_texts([message]).await
    }

    pub(super) async fn shrink_buffers(self) -> Self {
        Self { socket: self.socket.shrink_buffers().await, ..self }
    }

    /// A socket outlasts its replies, so its closing is always a failure.
    pub(super) async fn next(&mut self) -> UpstreamEvent {
        // From here on, the turn counts what it keeps of a message.
        match self.socket.next().await.map(|(message, _permit)| message) {
            Ok(Message::Text(text)) => UpstreamEvent::Payload(text.into()),
            Ok(Message::Binary(bytes)) => UpstreamEvent::Payload(bytes),
            Ok(Message::Close(Some(close))) => {
                UpstreamEvent::from(Failure::from_close(close.code.into(), &close.reason))
            }
            Ok(Message::Close(None)) => broken(&Error::ConnectionClosed),
            Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => UpstreamEvent::Activity,
            Err(ReadError::TooLarge(limit)) => event_too_large(limit),
            Err(ReadError::MemoryFull(full)) => UpstreamEvent::LocalFault(full.to_string()),
            Err(ReadError::Broken(error)) => broken(&error),
        }
    }
}
