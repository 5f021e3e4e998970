//! The handlers for conversations over HTTP. Each admits a request, and returns its turn's output as the reply.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{self, Request};
use axum::response::Response;
use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::headers::end_to_end;
use ferrodex_core::turn::{AdmittedRequest, Output, Transcript, TurnEnvironment};
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use futures_util::stream;
use http::{HeaderMap, HeaderValue, header};
use tokio::sync::mpsc;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::admit;
use super::context::{ApiRoute, RequestContext};
use super::driver::{DriverStep, TurnDriver};
use crate::api_style::ApiStyle;
use crate::listener::body;
use crate::saved_responses::ResponseKey;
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
pub(super) async fn run_turn(
    state: &Arc<State>,
    config: Arc<ResolvedConfig>,
    route: ApiRoute,
    request: Request,
) -> Response {
    let style = ApiStyle::of(request.extensions());
    let start = async {
        let start_turn = |admitted, context, environment| Ok(HttpTurn::new(admitted, context, environment));
        let mut turn = read_and_admit(state, config, route, request, start_turn).await?;
        turn.driver.look_up().await;
        Ok(turn)
    };
    let mut turn = match state.concurrency.run(start).await {
        Ok(turn) => turn,
        Err(error) => return error_response::respond_in(style, error),
    };
    let first = turn.next_output().await.expect("every turn has a last output");
    let Output { format, headers, error, frames, is_last } = first;

    let mut response = match error {
        Some(error) => error_response::respond(error),
        // Over HTTP an output has at most one frame.
        None if is_last => success(format, frames.into_iter().next().unwrap_or_default().into()),
        None => success(format, stream_body(frames, turn, &state.tasks)),
    };
    add_upstream_headers(&headers, response.headers_mut());
    response
}

/// A turn, with what is needed to save its response for a request that continues it.
struct HttpTurn {
    driver: Box<TurnDriver>,
    context: Arc<RequestContext>,
    environment: TurnEnvironment,
    key_name: Option<String>,
    continued: Option<ResponseKey>,
}

impl HttpTurn {
    fn new(admitted: AdmittedRequest, context: Arc<RequestContext>, environment: TurnEnvironment) -> Self {
        let (key_name, continued) = (admitted.client.key_name.clone(), continued_response(&admitted));
        let driver = TurnDriver::new(admitted, Arc::clone(&context), environment.clone());
        Self { driver, context, environment, key_name, continued }
    }

    /// The response is saved before its last output is returned, since the client may continue it at once.
    async fn next_output(&mut self) -> Option<Output> {
        let output = self.driver.next_output().await?;
        if output.is_last
            && let DriverStep::Done(transcript) = self.driver.run(pending::<Infallible>()).await
            && let Some((response_id, items)) = blocking::run(transcript.size(), move || transcript.into_saved()).await
        {
            let key = ResponseKey::new(self.key_name.as_deref(), &response_id);
            self.context.state.saved_responses.save(key, self.continued, items, &self.environment);
        }
        Some(output)
    }
}

fn continued_response(admitted: &AdmittedRequest) -> Option<ResponseKey> {
    Some(ResponseKey::new(admitted.client.key_name.as_deref(), admitted.request.previous_response_id.as_ref()?))
}

/// The transcript of the response that `admitted` continues, if that is still saved.
async fn saved_transcript(state: &State, admitted: &AdmittedRequest) -> Option<Transcript> {
    let items = state.saved_responses.find(continued_response(admitted)?)?;
    let response_id = admitted.request.previous_response_id.clone()?;
    Some(blocking::run(items.len(), move || Transcript::from_saved(response_id, items)).await)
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
    let context = RequestContext::new(Arc::clone(state), route, head);
    let size = body.decoded.len();
    let admit = {
        let (context, config) = (Arc::clone(&context), Arc::clone(&environment.config));
        move || admit::admit_http(&context, &config, body.decoded)
    };
    let mut admitted = blocking::run(size, move || admit::catching_panics(admit)).await?;
    admitted.zstd_body = body.zstd_body;
    admitted.transcript = saved_transcript(state, &admitted).await.unwrap_or_default();
    let size = size + admitted.transcript.size();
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
fn stream_body(mut frames: Vec<Bytes>, mut turn: HttpTurn, tasks: &TaskTracker) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tasks.spawn(async move {
        loop {
            for frame in frames {
                if sender.send(frame).await.is_err() {
                    return;
                }
            }
            let Some(output) = turn.next_output().await else { return };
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
