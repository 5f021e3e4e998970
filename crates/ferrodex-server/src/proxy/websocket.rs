//! The Responses protocol over a WebSocket: one request after another, each routed by its own model.

use std::future::pending;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{self, Request};
use axum::response::Response;
use bytes::Bytes;
use ferrodex_core::memory::Evictable;
use ferrodex_core::turn::{Transcript, TurnEnvironment};
use ferrodex_wire::json::{Document, Raw};
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use http::{StatusCode, header};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio_tungstenite::tungstenite::handshake::server::create_response;

use super::admit;
use super::client_socket::{ClientMessage, ClientSocket, SocketEnd};
use super::context::{ApiRoute, RequestContext};
use super::driver::{DriverStep, TurnDriver};
use crate::counted_socket::DeflateTerms;
use crate::listener::body;
use crate::state::{RequestConfig, State};
use crate::upstream::SocketState;
use crate::{blocking, error_response};

/// A longer message is not a `response.interrupt`, so it is not parsed until the running turn has ended.
const MAX_INTERRUPT_BYTES: usize = 4096;

/// `GET /v1/responses`. If this answers 426, Codex falls back to HTTP at once and says nothing to the user.
pub(crate) async fn upgrade(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    let refuse = |status, code, message| error_response::respond(error_response::new(status, code, message));
    let mut request = request.map(drop);
    let on_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let (Ok(mut response), Some(on_upgrade)) = (create_response(&request), on_upgrade) else {
        return refuse(StatusCode::UPGRADE_REQUIRED, "upgrade_required", "use POST, or a WebSocket");
    };
    if !config.websockets {
        return refuse(StatusCode::UPGRADE_REQUIRED, "upgrade_required", "`websockets` is off; use POST");
    }
    if state.expired_logins.take_refusal(request.headers()) {
        let message = "the ChatGPT backend refused this login; refresh it, or run `codex login`";
        return refuse(StatusCode::UNAUTHORIZED, "login_expired", message);
    }

    state.discovery.wait_for_first_answers().await;
    let permit = state.memory.permit(config.max_in_flight_bytes);
    let context = RequestContext::new(Arc::clone(&state), ApiRoute::Responses, request.into_parts().0);
    // Between two programs on one machine, compression only costs time.
    let offer = DeflateTerms::accept_offer(&context.headers).filter(|_| context.key.is_remote);
    let (deflate, answer) = offer.unzip();
    response.headers_mut().extend(answer.map(|answer| (header::SEC_WEBSOCKET_EXTENSIONS, answer)));
    state.tasks.spawn(state.overdue.clone().run_until_cancelled_owned(async move {
        let Ok(connection) = on_upgrade.await else { return };
        let socket = ClientSocket::new(TokioIo::new(connection), &config, permit, deflate).await;
        drop(config);
        let upstream_sockets = SocketState::default();
        SocketSession { socket, context, transcript: None, upstream_sockets, next_message: None }.run().await;
    }));
    response.map(|()| Body::empty())
}

/// A client's WebSocket, and what it keeps from one turn to the next.
struct SocketSession {
    socket: ClientSocket<TokioIo<Upgraded>>,
    context: Arc<RequestContext>,
    /// If this is evicted, the client is told that its last response is not known, and sends the whole history.
    transcript: Option<Evictable<Transcript>>,
    upstream_sockets: SocketState,
    /// A message that arrived during the previous turn. The socket is not read further until it has been served.
    next_message: Option<ClientMessage>,
}

impl SocketSession {
    async fn run(mut self) {
        let end = loop {
            if let Err(end) = self.serve_next_message().await {
                break end;
            }
            self.socket = self.socket.shrink_buffers().await;
            self.upstream_sockets.shrink_buffers().await;
        };
        let error = match end {
            SocketEnd::MemoryFull(full) => Some(error_response::of_full_memory(full)),
            SocketEnd::MessageOverdue => Some(body::overdue(&self.context.state.config.load())),
            SocketEnd::Disconnected | SocketEnd::MessageTooLarge | SocketEnd::Stopping => None,
        };
        if let Some(error) = error {
            let _ = self.send_error(error).await;
        }
        self.socket.close(end).await;
    }

    async fn serve_next_message(&mut self) -> Result<(), SocketEnd> {
        let ClientMessage { bytes, permit } = match self.next_message.take() {
            Some(message) => message,
            None => self.wait_for_message().await?,
        };
        // The socket reads a small message even when the memory is full. To become a turn, it has to fit.
        drop(permit);
        // A socket outlives many reloads, so each of its turns loads the config anew.
        let state = &self.context.state;
        let environment = state.turn_environment(state.config.load_full());
        let mut permit = environment.memory.permit(environment.config.max_in_flight_bytes);
        if let Err(full) = permit.grow_to(bytes.len()) {
            return self.send_error(error_response::of_full_memory(full)).await;
        }

        match self.start_turn(permit.attach_to(bytes), environment).await {
            Ok(Some(driver)) => self.run_turn(driver).await,
            Ok(None) => Ok(()),
            Err(error) => self.send_error(error).await,
        }
    }

    /// Meanwhile it answers the pings of an upstream's WebSocket, to keep that open.
    async fn wait_for_message(&mut self) -> Result<ClientMessage, SocketEnd> {
        tokio::select! {
            message = self.socket.receive_or_ping() => message,
            never = self.upstream_sockets.keep_alive() => match never {},
            () = self.context.state.stopping.cancelled() => Err(SocketEnd::Stopping),
        }
    }

    /// Returns `None` for a message that asks for no response, such as an interrupt that came too late.
    async fn start_turn(
        &mut self,
        message: Bytes,
        environment: TurnEnvironment,
    ) -> Result<Option<Box<TurnDriver>>, ErrorResponse> {
        let arrived_at = Timestamp::now();
        let message_size = message.len();
        let context = Arc::clone(&self.context);
        let config = Arc::clone(&environment.config);
        let admit_message = move || {
            let message = admit::parse_json(message, &config)?;
            match message.root().get("type").str().as_deref() {
                Some("response.create") => {
                    let request = admit::read_request(&context, message.root())?;
                    Ok(Some(admit::admit(&context, request, ReplyFormat::Socket, arrived_at)))
                }
                Some(_) => Ok(None),
                None => Err(error_response::new(
                    StatusCode::BAD_REQUEST,
                    "invalid_request",
                    "`type` must be `response.create`",
                )),
            }
        };
        let admitted = blocking::run(message_size, move || admit::catching_panics(admit_message)).await?;
        let Some(mut admitted) = admitted else { return Ok(None) };
        admitted.transcript = self.transcript.take().and_then(Evictable::take).unwrap_or_default();
        super::route::route(&self.context, &environment.config, &mut admitted).await;
        let history_size = message_size + admitted.transcript.size();
        let context = Arc::clone(&self.context);
        let start = move || Ok(Some(TurnDriver::new(admitted, context, environment)));
        blocking::run(history_size, move || admit::catching_panics(start)).await
    }

    async fn run_turn(&mut self, mut driver: Box<TurnDriver>) -> Result<(), SocketEnd> {
        driver.sockets = std::mem::take(&mut self.upstream_sockets);
        let transcript = loop {
            let may_read = self.next_message.is_none();
            let socket = &mut self.socket;
            let from_client = async { if may_read { socket.receive().await } else { pending().await } };
            match driver.run(from_client).await {
                DriverStep::Output(output) => self.socket.send(output.frames).await?,
                DriverStep::Client(message) => {
                    let message = message?;
                    if is_interrupt(&message.bytes) {
                        driver.interrupt(message.bytes).await;
                    } else {
                        self.next_message = Some(message);
                    }
                }
                DriverStep::Done(transcript) => break transcript,
            }
        };
        self.upstream_sockets = std::mem::take(&mut driver.sockets);
        let size = transcript.size();
        self.transcript = Some(self.context.state.memory.keep_evictable(transcript, size));
        Ok(())
    }

    /// Sends an HTTP error as an `error` event. It must have a status, or Codex ignores it.
    async fn send_error(&mut self, error: ErrorResponse) -> Result<(), SocketEnd> {
        let body = Document::parse(error.body).ok();
        let event = Raw::written(|writer| {
            writer.object(|writer| {
                writer.field("type", "error");
                writer.field("status", &error.status);
                writer.optional("error", &body.as_ref().map(|body| body.root().get("error")));
            });
        });
        self.socket.send([event.as_bytes().clone()]).await
    }
}

fn is_interrupt(message: &Bytes) -> bool {
    message.len() <= MAX_INTERRUPT_BYTES
        && Document::parse(message.clone()).is_ok_and(|message| message.root().get("type").is("response.interrupt"))
}
