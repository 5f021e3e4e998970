//! A WebSocket to an upstream. It is opened by the HTTP client, so that proxies and certificates apply alike.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrodex_core::custody::ledger::Issuer;
use ferrodex_wire::failure::{Failure, FailureKind};
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{Upstream, UpstreamEvent, failure_of, too_large};

/// OpenAI ends a socket after an hour, in mid-answer too.
const LIFETIME: Duration = Duration::from_mins(45);
const BETA: &str = "responses_websockets=2026-02-06";

pub(crate) struct UpstreamSocket {
    socket: WebSocketStream<reqwest::Upgraded>,
    issuer: Issuer,
    opened: Instant,
}

/// Sends `message` over `link`, or over a new socket if that one is missing or leads elsewhere.
pub(super) async fn send(
    link: Option<Box<UpstreamSocket>>,
    upgrade: reqwest::RequestBuilder,
    issuer: Issuer,
    message: Bytes,
    max_event: usize,
) -> (UpstreamEvent, Upstream) {
    let (mut link, greeting) = match link.filter(|link| link.issuer == issuer) {
        Some(link) => (link, UpstreamEvent::Alive),
        None => match open(upgrade, issuer, max_event).await {
            Ok((link, headers)) => (link, UpstreamEvent::Headers(headers)),
            Err(signal) => return (signal, Upstream::Idle),
        },
    };
    match link.send(message).await {
        Ok(()) => (greeting, Upstream::Socket(link)),
        Err(error) => (broken(&error), Upstream::Idle),
    }
}

async fn open(
    upgrade: reqwest::RequestBuilder,
    issuer: Issuer,
    max_event: usize,
) -> Result<(Box<UpstreamSocket>, HeaderMap), UpstreamEvent> {
    let unreached = |error| UpstreamEvent::End(Some(failure_of(&error)));
    let key = generate_key();
    let upgrade = upgrade.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket");
    let (client, request) =
        upgrade.header(header::SEC_WEBSOCKET_VERSION, 13).header(header::SEC_WEBSOCKET_KEY, &key).build_split();
    let mut request = request.map_err(unreached)?;
    request.headers_mut().entry("openai-beta").or_insert(HeaderValue::from_static(BETA));
    let response = client.execute(request).await.map_err(unreached)?;

    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS
        || accept.is_none_or(|it| *it != derive_accept_key(key.as_bytes()))
    {
        // Whatever the reason, the same request over HTTP gets it in a form that every client knows.
        let words = format!("the WebSocket upgrade was answered with HTTP {}", response.status().as_u16());
        let status = Some(response.status().as_u16()).filter(|status| *status == 401);
        return Err(UpstreamEvent::NoSockets(Failure { status, ..Failure::new(FailureKind::SocketUnusable, words) }));
    }
    let headers = response.headers().clone();
    let limits = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_message_size(Some(max_event))
        .max_frame_size(Some(max_event));
    let socket =
        WebSocketStream::from_raw_socket(response.upgrade().await.map_err(unreached)?, Role::Client, Some(limits))
            .await;
    Ok((Box::new(UpstreamSocket { socket, issuer, opened: Instant::now() }), headers))
}

fn broken(error: &Error) -> UpstreamEvent {
    UpstreamEvent::End(Some(Failure::new(FailureKind::Cut, format!("the socket broke: {error}"))))
}

impl UpstreamSocket {
    pub(crate) fn issuer(&self) -> Issuer {
        self.issuer
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.opened.elapsed() < LIFETIME
    }

    pub(crate) async fn send(&mut self, message: Bytes) -> Result<(), Error> {
        self.socket.send(Message::Text(message.try_into()?)).await
    }

    pub(super) async fn next(&mut self) -> UpstreamEvent {
        match self.socket.next().await {
            Some(Ok(Message::Text(text))) => UpstreamEvent::Payload(text.into()),
            Some(Ok(Message::Binary(bytes))) => UpstreamEvent::Payload(bytes),
            Some(Ok(Message::Close(Some(close)))) => {
                UpstreamEvent::End(Some(Failure::from_close(close.code.into(), &close.reason)))
            }
            Some(Ok(Message::Close(None))) | None => broken(&Error::ConnectionClosed),
            Some(Ok(_)) => UpstreamEvent::Alive,
            Some(Err(Error::Capacity(_))) => {
                UpstreamEvent::End(Some(too_large(self.socket.get_config().max_message_size.unwrap_or(0))))
            }
            Some(Err(error)) => broken(&error),
        }
    }

    /// Answers pings between turns, and returns once the socket is of no more use.
    pub(crate) async fn idle(&mut self) {
        while !matches!(self.next().await, UpstreamEvent::End(_)) {}
    }
}
