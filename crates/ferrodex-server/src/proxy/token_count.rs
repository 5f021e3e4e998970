//! Counts the tokens of a request: the provider's own count if it gives one, and otherwise an estimate.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::Json;
use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::turn::{TokenCount, TurnEnvironment, UpstreamEvent};
use ferrodex_wire::protocols::count;
use ferrodex_wire::reply::ErrorResponse;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::context::ApiRoute;
use super::http::read_and_admit;
use crate::state::{RequestConfig, State};
use crate::upstream::Upstream;
use crate::{blocking, error_response};

/// An exact count is not worth a longer wait than this.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);

/// `POST /v1/messages/count_tokens`.
pub(crate) async fn count_tokens(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    match input_tokens(&state, config, ApiRoute::Messages, request).await {
        Ok(tokens) => Json(json!({"input_tokens": tokens})).into_response(),
        Err(error) => error_response::respond(error),
    }
}

pub(super) async fn input_tokens(
    state: &Arc<State>,
    config: Arc<ResolvedConfig>,
    route: ApiRoute,
    request: Request,
) -> Result<u64, ErrorResponse> {
    let start_count = |admitted, context, environment: TurnEnvironment| {
        let count = TokenCount::new(admitted, Arc::clone(&environment.config))?;
        Ok((count, context, environment.config))
    };
    let (count, context, config) = read_and_admit(state, config, route, request, start_count).await?;
    let size = count.size();
    let ledger = context.store.lookup(count.ledger_query()).await;
    let (request, count) =
        blocking::run(size, move || (count.upstream_request(&ledger, Timestamp::now()), count)).await;

    if let Some(request) = request {
        let upstream = Upstream::send(request, &context.headers, None, state, &config, None);
        if let Ok(Some(tokens)) = timeout(PROVIDER_TIMEOUT, read_count(upstream)).await {
            return Ok(tokens);
        }
    }
    Ok(blocking::run(size, move || count.estimate()).await)
}

async fn read_count(mut upstream: Upstream) -> Option<u64> {
    loop {
        match upstream.next().await {
            UpstreamEvent::Payload(reply) => return count::read(reply),
            UpstreamEvent::Closed | UpstreamEvent::Failed(_) | UpstreamEvent::LocalFault(_) => return None,
            UpstreamEvent::RequestSent | UpstreamEvent::Headers(_) | UpstreamEvent::Activity => {}
        }
    }
}
