//! The routes that call a sidecar outside a turn: Codex's own search route, and the operator's test.

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use ferrodex_core::config::{ResolvedConfig, SearchSidecar};
use ferrodex_core::sidecar::search::{CodexSearch, SearchQuery};
use ferrodex_core::sidecar::vision::{self, Image};
use ferrodex_core::turn::{AdmittedRequest, Client, SideTurn};
use ferrodex_wire::model::search::SearchOptions;
use ferrodex_wire::protocols::side_reply::SideReply;
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use futures_util::future::{OptionFuture, join_all};
use http::{HeaderMap, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::context::{ApiRoute, RequestContext};
use super::{admit, driver, passthrough};
use crate::error_response;
use crate::listener::body;
use crate::state::{RequestConfig, State};

const TEST_QUERY: &str = "Rust programming language";

/// `POST /v1/alpha/search`. OpenAI's own models keep OpenAI's search.
pub(crate) async fn codex_search(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    let response = match &config.sidecars.search {
        Some(sidecar) if !sidecar.needs_login() => search_or_relay(&state, &config, sidecar, request).await,
        _ => passthrough::relay(&state, &config, request).await,
    };
    response.unwrap_or_else(error_response::respond)
}

async fn search_or_relay(
    state: &Arc<State>,
    config: &Arc<ResolvedConfig>,
    sidecar: &SearchSidecar,
    request: Request,
) -> Result<Response, ErrorResponse> {
    let (mut head, body) = request.into_parts();
    let body = body::read(&head.headers, body, config, &state.memory).await?.decoded;
    let context = RequestContext::new(Arc::clone(state), ApiRoute::Responses, head.clone());
    let document = admit::parse_json(body.clone(), config)?;
    let request = admit::read_request(&context, document.root())?;
    let mut admitted = admit::admit(&context, request, ReplyFormat::Json, Timestamp::now());
    super::route::route(&context, config, &mut admitted).await;
    let AdmittedRequest { client, route, .. } = admitted;
    if route
        .is_ok_and(|route| route.targets().iter().all(|target| target.uses_callers_credential() || target.is_on_plan()))
    {
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.remove(header::CONTENT_LENGTH);
        return passthrough::relay(state, config, Request::from_parts(head, body.into())).await;
    }

    let search = CodexSearch::read(document.root(), sidecar);
    let run = async |query: &SearchQuery| {
        let turn = SideTurn::search(query, sidecar, config, &client, Timestamp::now());
        query.result(&ask(turn, &context, config).await)
    };
    let results = join_all(search.queries.iter().map(run)).await;
    Ok(Json(search.reply(&results)).into_response())
}

async fn ask(turn: SideTurn, context: &Arc<RequestContext>, config: &Arc<ResolvedConfig>) -> Bytes {
    driver::ask(turn, Arc::clone(context), context.state.turn_environment(Arc::clone(config))).await
}

/// What one real call of each sidecar gave. It is `None` for one that is off, or that needs Codex's login.
#[derive(Default, Serialize, Deserialize)]
pub struct SidecarTest {
    /// How many sources the search found.
    pub search: Option<Result<usize, String>>,
    /// The description of a red square.
    pub vision: Option<Result<String, String>>,
}

/// `POST /api/sidecars/test`.
pub(crate) async fn test(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Json<SidecarTest> {
    state.discovery.wait_for_first_answers().await;
    let (mut head, _) = request.into_parts();
    // These hold the admin token, which is for no upstream.
    head.headers = HeaderMap::new();
    let context = RequestContext::new(state, ApiRoute::Responses, head);
    let (client, now) = (Client::default(), Timestamp::now());
    let search = config.sidecars.search.as_ref().filter(|search| !search.needs_login()).map(async |sidecar| {
        let query = SearchQuery::new(TEST_QUERY, SearchOptions::default());
        let reply = ask(SideTurn::search(&query, sidecar, &config, &client, now), &context, &config).await;
        SideReply::read(&reply).map(|reply| reply.sources.len())
    });
    let vision = config.sidecars.vision.as_ref().filter(|vision| !vision.model.needs_login).map(async |sidecar| {
        let reply = ask(SideTurn::description(&Image::for_test(), sidecar, &client, now), &context, &config).await;
        vision::read_description(&reply)
    });
    let (search, vision) = tokio::join!(OptionFuture::from(search), OptionFuture::from(vision));
    Json(SidecarTest { search, vision })
}
