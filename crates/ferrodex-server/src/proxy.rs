//! The routes that take a conversation. Each request is [`admit`]ted, and then an [`TurnDriver`] drives its turn.

mod admit;
mod driver;
pub(crate) mod passthrough;
mod websocket;

use std::convert::Infallible;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use ferrodex_core::routing::target::end_to_end;
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use futures_util::stream;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use super::expired_logins::ExpiredLogins;
use crate::error_response;
use crate::listener::body;
use crate::state::State;
use admit::{ApiRoute, RequestContext};
use driver::TurnDriver;
pub(crate) use websocket::upgrade;

/// Work on a request this large takes milliseconds, so it leaves the thread that serves every stream.
const LARGE_BODY: usize = 2 << 20;
/// What a client is told of a panic.
const OWN_FAULT: &str = "ferrodex met a fault of its own; please report it";

pub(crate) async fn responses(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    answer(state, request, ApiRoute::Responses).await
}

pub(crate) async fn compact(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    answer(state, request, ApiRoute::Compact).await
}

pub(crate) async fn messages(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    answer(state, request, ApiRoute::Messages).await
}

pub(crate) async fn chat(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    answer(state, request, ApiRoute::Chat).await
}

pub(crate) async fn count_tokens(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let counted = async { admitted(state, request, ApiRoute::Messages).await?.count().await };
    counted.await.map_or_else(error_response::respond, |count| Json(json!({"input_tokens": count})).into_response())
}

async fn admitted(state: Arc<State>, request: Request, door: ApiRoute) -> Result<Box<TurnDriver>, ErrorResponse> {
    let (head, body) = request.into_parts();
    let (body, packed) = body::read_keeping_zstd(&head.headers, body, &state).await?;
    state.discovery.warmed().await;
    let visitor = RequestContext::of(head, packed, state);
    off_thread(body.len(), move || or_refusal(|| admit::over_http(visitor, door, body))).await
}

/// The head waits for the first output, so that a failure before it can still have an HTTP status. From then on a
/// task that ends with the reply's body drives the turn: it reads the upstream only as fast as the client reads, and a
/// hang-up drops both.
async fn answer(state: Arc<State>, request: Request, door: ApiRoute) -> Response {
    let taken_in = async {
        let mut exchange = admitted(Arc::clone(&state), request, door).await?;
        exchange.consult().await;
        Ok(exchange)
    };
    let exchange = match state.concurrency.pass(taken_in).await {
        Ok(exchange) => exchange,
        Err(refused) => return error_response::respond(refused),
    };
    let (mut exchange, _) = exchange.advance(pending::<Infallible>()).await;
    let (theirs, refused) = exchange.turn.take_head();
    let mut response = match refused {
        Some(refused) => error_response::respond(refused),
        None => streamed(exchange, &state),
    };
    pass_on(&theirs, response.headers_mut());
    response
}

fn streamed(mut exchange: Box<TurnDriver>, state: &State) -> Response {
    let is_json = exchange.turn.outbox().format() == ReplyFormat::Json;
    let body = if exchange.turn.is_over() {
        exchange.turn.outbox().drain().next().unwrap_or_default().into()
    } else {
        rest(exchange, state)
    };
    let mut response = Response::new(body);
    let content_type = if is_json { "application/json" } else { "text/event-stream" };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// The turn gets a task of its own, which ends with the body. The HTTP server polls a body again as soon as it yields,
/// so inside one the upstream's connection would get no chance to add to a batch.
fn rest(mut exchange: Box<TurnDriver>, state: &State) -> Body {
    let (sender, mut pieces) = mpsc::channel(1);
    let driver = AbortOnDropHandle::new(state.tasks.spawn(async move {
        while let Some(piece) = exchange.turn.outbox().drain().next()
            && sender.send(piece).await.is_ok()
        {
            (exchange, _) = exchange.advance(pending::<Infallible>()).await;
        }
    }));
    Body::from_stream(stream::poll_fn(move |context| {
        let _driver = &driver;
        pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
    }))
}

/// Adds the backend's headers, but for those about its own body, connection or site.
fn pass_on(theirs: &HeaderMap, ours: &mut HeaderMap) {
    let is_its_own = |name: &str| {
        name.starts_with("content-")
            || name.starts_with("access-control-")
            || matches!(name, "set-cookie" | "alt-svc" | "location")
    };
    let kept = end_to_end(theirs).filter(|(name, _)| !is_its_own(name.as_str()) && !ours.contains_key(*name));
    let kept: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    ours.extend(kept);
}

/// A panic before there is a turn to end is still answered, with a status at which clients do not try again.
fn or_refusal<T>(admit: impl FnOnce() -> Result<T, ErrorResponse>) -> Result<T, ErrorResponse> {
    catch_unwind(AssertUnwindSafe(admit))
        .unwrap_or_else(|_| Err(error_response::new(StatusCode::BAD_REQUEST, "own_fault", OWN_FAULT)))
}

async fn off_thread<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if size < LARGE_BODY {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task goes with it.
        Err(Err(_)) => pending().await,
    }
}
