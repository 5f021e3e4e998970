//! A client's WebSocket: one request after another, each routed by its own model.

use std::sync::Arc;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{self, FromRequestParts, Request};
use axum::response::Response;
use bytes::Bytes;
use ferrodex_core::turn::Transcript;
use ferrodex_wire::json::{Document, Raw};
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use futures_util::SinkExt;
use futures_util::future::OptionFuture;
use http::StatusCode;
use jiff::Timestamp;

use super::driver::{SocketState, TurnDriver};
use super::{ApiRoute, RequestContext, admit, off_thread, or_refusal};
use crate::error_response;
use crate::state::State;

/// A longer message is not a `response.interrupt`, so it is not read until its turn comes.
const MAX_INTERRUPT_BYTES: usize = 4096;

/// At a 426 Codex goes to HTTP at once and in silence.
pub(crate) async fn upgrade(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (mut head, _) = request.into_parts();
    let config = state.config.load_full();
    let upgrade = match WebSocketUpgrade::from_request_parts(&mut head, &()).await {
        Ok(upgrade) if config.websockets => upgrade,
        asked => {
            let message = if asked.is_ok() { "`websockets` is off; use POST" } else { "use POST, or a WebSocket" };
            return error_response::respond(error_response::new(
                StatusCode::UPGRADE_REQUIRED,
                "upgrade_required",
                message,
            ));
        }
    };
    if state.expired_logins.refuses(&head.headers) {
        let message = "the ChatGPT backend refused this login; refresh it, or run `codex login`";
        return error_response::respond(error_response::new(StatusCode::UNAUTHORIZED, "login_expired", message));
    }
    let limit = config.max_body_bytes;
    let (tracked, overdue) = (state.tasks.token(), state.overdue.clone());
    state.discovery.warmed().await;
    let visitor = RequestContext::of(head, None, state);
    upgrade.read_buffer_size(16 << 10).max_message_size(limit).max_frame_size(limit).on_upgrade(async move |socket| {
        let _tracked = tracked;
        let session =
            Session { socket, visitor, transcript: Transcript::default(), line: SocketState::default(), waiting: None };
        overdue.run_until_cancelled(session.run()).await;
    })
}

struct Session {
    socket: WebSocket,
    visitor: Arc<RequestContext>,
    transcript: Transcript,
    line: SocketState,
    /// A request that came during the turn before it.
    waiting: Option<Bytes>,
}

/// The socket is finished, with the close code to send if the client may still hear it.
struct Closed(Option<u16>);

impl From<axum::Error> for Closed {
    fn from(error: axum::Error) -> Self {
        // At 1009 Codex goes to HTTP, where the refusal names the limit.
        let cause = error.into_inner();
        let is_too_large = matches!(cause.downcast_ref(), Some(tokio_tungstenite::tungstenite::Error::Capacity(_)));
        Self(is_too_large.then_some(close_code::SIZE))
    }
}

impl Session {
    async fn run(mut self) {
        let Closed(code) = loop {
            if let Err(closed) = self.serve().await {
                break closed;
            }
        };
        let _ = match code {
            Some(code) => self.socket.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await,
            None => self.socket.close().await,
        };
    }

    async fn serve(&mut self) -> Result<(), Closed> {
        let message = match self.waiting.take() {
            Some(message) => message,
            None => self.idle().await?,
        };
        let state = &self.visitor.state;
        let mut share = state.memory.share(state.config.load().max_in_flight_bytes);
        if let Err(refused) = share.grow_to(message.len()) {
            return self.refuse(refused).await;
        }
        let (visitor, mut transcript) = (Arc::clone(&self.visitor), std::mem::take(&mut self.transcript));
        let size = message.len() + transcript.size();
        let admitted;
        (admitted, self.transcript) =
            off_thread(size, move || (or_refusal(|| admit(visitor, message, &mut transcript)), transcript)).await;
        match admitted {
            Ok(Some(exchange)) => self.drive(exchange).await,
            Ok(None) => Ok(()),
            Err(refused) => self.refuse(refused).await,
        }
    }

    /// Waits for the next message, and keeps the upstream's socket alive meanwhile.
    async fn idle(&mut self) -> Result<Bytes, Closed> {
        loop {
            let link = OptionFuture::from(self.line.link.as_mut().map(|link| link.idle()));
            tokio::select! {
                message = receive(&mut self.socket) => return message,
                Some(()) = link => self.line.link = None,
                () = self.visitor.state.stopping.cancelled() => return Err(Closed(Some(close_code::AWAY))),
            }
        }
    }

    async fn drive(&mut self, mut exchange: Box<TurnDriver>) -> Result<(), Closed> {
        exchange.line = std::mem::take(&mut self.line);
        loop {
            let (socket, has_room) = (&mut self.socket, self.waiting.is_none());
            let aside;
            (exchange, aside) = exchange
                .advance(async { if has_room { receive(socket).await } else { std::future::pending().await } })
                .await;
            match aside.transpose()? {
                Some(message) if is_interrupt(&message) => exchange.interrupt(message).await,
                Some(message) => self.waiting = Some(message),
                None => {
                    for event in exchange.turn.outbox().drain() {
                        self.socket.feed(text(event)).await?;
                    }
                    self.socket.flush().await?;
                    if exchange.turn.is_over() {
                        (self.line, self.transcript) =
                            (std::mem::take(&mut exchange.line), exchange.turn.take_transcript());
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Codex ignores an error that has no status.
    async fn refuse(&mut self, refused: ErrorResponse) -> Result<(), Closed> {
        let body = Document::parse(refused.body).ok();
        let event = Raw::written(|writer| {
            writer.object(|writer| {
                writer.field("type", "error");
                writer.field("status", &refused.status);
                writer.optional("error", &body.as_ref().map(|body| body.root().get("error")));
            });
        });
        Ok(self.socket.send(text(event.as_bytes().clone())).await?)
    }
}

/// `None` for a message that asks for no response, such as an interrupt that came too late.
fn admit(
    visitor: Arc<RequestContext>,
    message: Bytes,
    transcript: &mut Transcript,
) -> Result<Option<Box<TurnDriver>>, ErrorResponse> {
    let arrived = Timestamp::now();
    let message = visitor.parse(message)?;
    match message.root().get("type").str().as_deref() {
        Some("response.create") => {
            let request = visitor.read(ApiRoute::Responses, message.root())?;
            Ok(Some(admit::exchange(visitor, request, ReplyFormat::Socket, std::mem::take(transcript), arrived)))
        }
        Some(_) => Ok(None),
        None => {
            Err(error_response::new(StatusCode::BAD_REQUEST, "invalid_request", "`type` must be `response.create`"))
        }
    }
}

fn is_interrupt(message: &Bytes) -> bool {
    let parsed = (message.len() <= MAX_INTERRUPT_BYTES).then(|| Document::parse(message.clone()));
    matches!(parsed, Some(Ok(message)) if message.root().get("type").is("response.interrupt"))
}

/// Loses nothing if it is cancelled.
async fn receive(socket: &mut WebSocket) -> Result<Bytes, Closed> {
    loop {
        match socket.recv().await.ok_or(Closed(None))?? {
            Message::Text(text) => return Ok(text.into()),
            Message::Binary(bytes) => return Ok(bytes),
            Message::Close(_) => return Err(Closed(None)),
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
}

/// Every event is JSON that was checked or written here, so it is UTF-8.
fn text(event: Bytes) -> Message {
    Message::Text(event.try_into().unwrap_or_default())
}
