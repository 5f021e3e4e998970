//! The handlers for conversations over HTTP. Each admits a request, and returns its turn's output as the reply.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{self, Request};
use axum::response::Response;
use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::headers::end_to_end;
use ferrodex_core::turn::{AdmittedRequest, Output, TurnEnvironment};
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use futures_util::stream;
use http::{HeaderMap, HeaderValue, header};
use tokio::sync::mpsc;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::admit;
use super::context::{ApiRoute, RequestContext};
use super::driver::TurnDriver;
use crate::listener::body;
use crate::state::{RequestConfig, State};
use crate::{blocking, error_response};

pub(crate) async fn responses(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    run_turn(&state, config, ApiRoute::Responses, request).await
}

pub(crate) async fn compact(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    run_turn(&state, config, ApiRoute::ResponsesCompact, request).await
}

pub(crate) async fn messages(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    run_turn(&state, config, ApiRoute::Messages, request).await
}

pub(crate) async fn chat_completions(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    run_turn(&state, config, ApiRoute::ChatCompletions, request).await
}

/// The reply's status and headers wait for the turn's first output, so that an early failure can still be an HTTP error.
async fn run_turn(state: &Arc<State>, config: Arc<ResolvedConfig>, route: ApiRoute, request: Request) -> Response {
    let start = async {
        let start_turn = |admitted, context, environment| Ok(TurnDriver::new(admitted, context, environment));
        let mut driver = read_and_admit(state, config, route, request, start_turn).await?;
        driver.look_up().await;
        Ok(driver)
    };
    let mut driver = match state.concurrency.run(start).await {
        Ok(driver) => driver,
        Err(error) => return error_response::respond(error),
    };
    let first = driver.next_output().await.expect("every turn has a last output");
    let Output { format, headers, error, frames, is_last } = first;

    let mut response = match error {
        Some(error) => error_response::respond(error),
        // Over HTTP an output has at most one frame.
        None if is_last => success(format, frames.into_iter().next().unwrap_or_default().into()),
        None => success(format, stream_body(frames, driver, &state.tasks)),
    };
    add_upstream_headers(&headers, response.headers_mut());
    response
}

/// Reads and admits the request, and calls `then` with it, all on another thread if the body is large.
pub(super) async fn read_and_admit<T: Send + 'static>(
    state: &Arc<State>,
    config: Arc<ResolvedConfig>,
    route: ApiRoute,
    request: Request,
    then: impl FnOnce(AdmittedRequest, Arc<RequestContext>, TurnEnvironment) -> Result<T, ErrorResponse> + Send + 'static,
) -> Result<T, ErrorResponse> {
    let (head, body) = request.into_parts();
    let environment = state.turn_environment(config);
    let body = body::read(&head.headers, body, &environment.config, &environment.memory).await?;
    state.discovery.wait_for_first_answers().await;
    let context = RequestContext::new(Arc::clone(state), route, head, body.as_zstd);
    let size = body.decoded.len();
    let admit = {
        let (context, config) = (Arc::clone(&context), Arc::clone(&environment.config));
        move || admit::admit_http(&context, &config, body.decoded)
    };
    let mut admitted = blocking::run(size, move || admit::catching_panics(admit)).await?;
    super::route::route(&context, &environment.config, &mut admitted).await;
    blocking::run(size, move || admit::catching_panics(|| then(admitted, context, environment))).await
}

fn success(format: ReplyFormat, body: Body) -> Response {
    let content_type = if format == ReplyFormat::Json { "application/json" } else { "text/event-stream" };
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// A body that starts with `frames` and goes on with the rest of the turn.
///
/// The channel has room for one frame, so the upstream is read only as fast as the client reads. If the client hangs
/// up, the body is dropped, which aborts the task and so cancels the turn. The turn needs a task of its own because the
/// HTTP server polls a body again as soon as it yields, which would leave the upstream's connection no time to fill a
/// batch.
fn stream_body(mut frames: Vec<Bytes>, mut driver: Box<TurnDriver>, tasks: &TaskTracker) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tasks.spawn(async move {
        loop {
            for frame in frames {
                if sender.send(frame).await.is_err() {
                    return;
                }
            }
            let Some(output) = driver.next_output().await else { return };
            frames = output.frames;
        }
    }));
    Body::from_stream(stream::poll_fn(move |context| {
        let _owned_by_the_body = &task;
        receiver.poll_recv(context).map(|frame| frame.map(Ok::<_, Infallible>))
    }))
}

/// Adds the upstream's headers to our reply, except those about the upstream's own body, connection or site.
fn add_upstream_headers(upstream: &HeaderMap, reply: &mut HeaderMap) {
    let is_about_upstream = |name: &str| {
        name.starts_with("content-")
            || name.starts_with("access-control-")
            || matches!(name, "set-cookie" | "alt-svc" | "location")
    };
    let kept = end_to_end(upstream).filter(|(name, _)| !is_about_upstream(name.as_str()) && !reply.contains_key(*name));
    let kept: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    reply.extend(kept);
}
