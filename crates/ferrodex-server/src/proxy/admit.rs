//! Turns the bytes of a request into an [`AdmittedRequest`]: parses them, learns who is asking, and routes the model.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::config::CODEX_BACKGROUND_MODEL;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::model_id::{is_anthropic_id, is_routed_provider};
use ferrodex_core::routing::{Caller, Route};
use ferrodex_core::thread::ThreadId;
use ferrodex_core::turn::{AdmittedRequest, Client, SideTurn};
use ferrodex_wire::ClientKind;
use ferrodex_wire::ClientProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::{self, Document, Json};
use ferrodex_wire::model::request::ItemKind;
use ferrodex_wire::model::request::Request;
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use http::{StatusCode, header};
use jiff::Timestamp;

use super::INTERNAL_ERROR;
use super::context::{ApiRoute, RequestContext};
use crate::error_response;
use crate::run_models::{MAX_ARRIVAL_GAP, RunId};

/// Two bytes of JSON can make an item that takes some 500 bytes to hold, so the size of a body does not bound its cost.
const MAX_ARRAY_ELEMENTS: usize = 500_000;
/// Where clients put the id of their thread, in order of preference.
const THREAD_ID_NAMES: [&str; 4] = ["thread_id", "thread-id", "session-id", "session_id"];

/// Admits the body of an HTTP request.
pub(super) fn admit_http(
    context: &RequestContext,
    config: &ResolvedConfig,
    body: Bytes,
) -> Result<AdmittedRequest, ErrorResponse> {
    let arrived_at = Timestamp::now();
    let request = read_request(context, parse_json(body, config)?.root())?;
    let is_streamed = request.stream && context.route != ApiRoute::ResponsesCompact;
    let format = if is_streamed { ReplyFormat::Sse } else { ReplyFormat::Json };
    Ok(admit(context, config, request, format, arrived_at))
}

/// Admits a request that has been read. If it cannot be routed, its turn reports that in the client's own protocol.
pub(super) fn admit(
    context: &RequestContext,
    config: &ResolvedConfig,
    request: Request,
    format: ReplyFormat,
    arrived_at: Timestamp,
) -> AdmittedRequest {
    let caller = context.key.for_routing(&context.headers);
    let client = identify_client(context, &request, &caller);
    let route = route(context, config, &request, &client, caller);
    let mut admitted = AdmittedRequest::new(request, client, route, format, arrived_at);
    admitted.arrived_as_zstd = context.zstd_body.is_some();
    admitted
}

/// Turns a panic during admission, when there is no turn to end yet, into a status that clients do not retry.
pub(super) fn catching_panics<T>(admit: impl FnOnce() -> Result<T, ErrorResponse>) -> Result<T, ErrorResponse> {
    catch_unwind(AssertUnwindSafe(admit))
        .unwrap_or_else(|_| Err(error_response::new(StatusCode::BAD_REQUEST, "own_fault", INTERNAL_ERROR)))
}

pub(super) fn parse_json(body: Bytes, config: &ResolvedConfig) -> Result<Document, ErrorResponse> {
    let document = Document::parse_to_depth(body, config.max_nesting).map_err(|error| {
        let fix = if matches!(error, json::Error::TooDeep(_)) { "; raise `maxNesting`" } else { "" };
        error_response::new(StatusCode::BAD_REQUEST, "invalid_json", &format!("Invalid JSON body: {error}{fix}"))
    })?;
    if document.has_more_elements_than(MAX_ARRAY_ELEMENTS) {
        let message = format!("the request's lists have over {MAX_ARRAY_ELEMENTS} entries in all; compact the thread");
        return Err(error_response::new(StatusCode::BAD_REQUEST, "too_many_entries", &message));
    }
    Ok(document)
}

/// Reads a parsed body in the protocol of the route that it came to.
pub(super) fn read_request(context: &RequestContext, body: Json<'_>) -> Result<Request, ErrorResponse> {
    let protocol = context.route.protocol();
    let mut request =
        protocol.read_request(body, &context.headers).map_err(|error| error_response::of_field(&error))?;
    request.compact_route = context.route == ApiRoute::ResponsesCompact;
    Ok(request)
}

fn identify_client(context: &RequestContext, request: &Request, caller: &Caller) -> Client {
    // The body's metadata wins over a header, because on a WebSocket the headers are as old as the upgrade.
    let stated = |name: &str| {
        let in_body = request.metadata(name).filter(|value| !value.is_empty()).map(ToString::to_string);
        in_body.or_else(|| context.header(name).map(str::to_owned))
    };
    let turn_metadata = stated("x-codex-turn-metadata").and_then(|json| Document::parse(json.into()).ok());
    let turn_metadata = turn_metadata.as_ref().map(Document::root);
    let turn_field = |name: &str| turn_metadata?.get(name).string();
    let trigger = turn_metadata.map(|metadata| metadata.get("compaction").get("trigger"));

    let key_name = context.key.name();
    let thread_id = |id: Option<String>| ThreadId::new(key_name.as_deref(), &id?);
    let cache_key = || request.options.cache_key.as_ref().map(ToString::to_string);
    // A Claude subscription's token rotates, and no header names its account.
    let claude_account = caller.has_claude_subscription.then_some("claude subscription");
    Client {
        kind: request.protocol.client_kind(&context.headers),
        thread: thread_id(THREAD_ID_NAMES.into_iter().find_map(stated).or_else(cache_key)),
        parent_thread: thread_id(stated("x-codex-parent-thread-id").or_else(|| turn_field("parent_thread_id"))),
        agent: turn_field("agent_name").or_else(|| stated("x-claude-code-agent-id")),
        installation: turn_field("installation_id").or_else(|| stated("x-codex-installation-id")),
        thread_source: turn_field("thread_source"),
        workspace: turn_metadata.and_then(|metadata| metadata.get("workspaces").fields().next()?.0.string()),
        compaction_trigger: trigger.and_then(|trigger| serde_json::from_slice(trigger.bytes()).ok()),
        account: context.header("chatgpt-account-id").or(claude_account).map(str::to_owned),
        secret: callers_secret(context, request.protocol).map(Into::into),
        key_name,
    }
}

/// The caller's own API key or login token.
fn callers_secret(context: &RequestContext, protocol: ClientProtocol) -> Option<&str> {
    if protocol == ClientProtocol::Anthropic
        && let Some(api_key) = context.header("x-api-key")
    {
        return Some(api_key);
    }
    let authorization = context.header(header::AUTHORIZATION.as_str())?;
    Some(authorization.split_once(' ').map_or(authorization, |(_scheme, token)| token))
}

/// Finds the targets for the request's model, and keeps those that its client key may use.
fn route(
    context: &RequestContext,
    config: &ResolvedConfig,
    request: &Request,
    client: &Client,
    mut caller: Caller,
) -> Result<Route, Failure> {
    caller.speaks_messages = request.protocol == ClientProtocol::Anthropic;
    caller.is_compaction = request.asks_for_compaction();
    caller.premium_tier_protocol = request.protocol.premium_tier_protocol(request);
    caller.trigger = client.compaction_trigger;
    caller.is_subagent = match context.header("x-openai-subagent") {
        // Codex's approval reviews have a parent thread too, but no fallback model may make their judgement.
        Some(kind) => kind == "collab_spawn",
        None => client.parent_thread.is_some(),
    };
    let run_models = &context.state.run_models;
    let (role, run) = role_and_run(context, request, client);
    if role == RequestRole::Background {
        caller.background_model = run_models.routed_model(&run);
    }
    let route = context.state.discovery.route(config, &request.model, &caller)?;
    if role == RequestRole::UsersTurn {
        let is_routed = route.targets().iter().all(|target| is_routed_provider(&target.provider));
        run_models.begin_turn(&run, is_routed.then_some(&request.model), request.warm_up);
    }
    restrict_to_key(route, context, request)
}

fn role_and_run(context: &RequestContext, request: &Request, client: &Client) -> (RequestRole, RunId) {
    let (role, run) = if client.kind == ClientKind::Codex {
        (RequestRole::in_codex(request, client), client.installation.as_deref())
    } else {
        (RequestRole::in_claude_code(request, context), context.header("x-claude-code-session-id"))
    };
    (role, RunId::new(client.key_name.as_deref(), run))
}

/// If this is background work that may have overtaken the user's turn, waits for that turn and routes it again.
pub(super) async fn follow_users_turn(
    context: &RequestContext,
    config: &ResolvedConfig,
    admitted: &mut AdmittedRequest,
) {
    let AdmittedRequest { request, client, .. } = &*admitted;
    let max_age = match client.kind {
        ClientKind::Codex if client.asks_for_title() => MAX_ARRIVAL_GAP,
        // A session's first prompt gives it its title, and all its other background work comes after a turn.
        ClientKind::ClaudeCode => Duration::MAX,
        ClientKind::Codex | ClientKind::Sdk => return,
    };
    let (RequestRole::Background, run) = role_and_run(context, request, client) else { return };
    context.state.run_models.wait_for_turn(&run, max_age).await;
    admitted.route = route(context, config, request, client, context.key.for_routing(&context.headers));
}

/// Routes a request that ferrodex has written itself. The caller's client key limits it as it does any other.
pub(super) fn admit_side_turn(context: &RequestContext, config: &ResolvedConfig, turn: SideTurn) -> AdmittedRequest {
    let SideTurn { mut admitted, needs_routing } = turn;
    let AdmittedRequest { request, client, route, .. } = &admitted;
    let speaks_messages = request.protocol == ClientProtocol::Anthropic;
    let caller = Caller {
        speaks_messages,
        is_side_call_outside_codex: !speaks_messages && client.kind != ClientKind::Codex,
        ..context.key.for_routing(&context.headers)
    };
    let route =
        if needs_routing { context.state.discovery.route(config, &request.model, &caller) } else { route.clone() };
    admitted.route = route.and_then(|route| restrict_to_key(route, context, request));
    admitted
}

fn restrict_to_key(route: Route, context: &RequestContext, request: &Request) -> Result<Route, Failure> {
    match context.key.policy().map_err(|why| Failure::new(FailureKind::Auth, why))? {
        Some(policy) => route.restrict_to(&policy, request),
        None => Ok(route),
    }
}

/// What a request is to the client that sent it.
#[derive(PartialEq, Eq)]
enum RequestRole {
    /// The start of a turn of the user's, or the warm-up before it.
    UsersTurn,
    /// Work for which the client chose a native model by itself.
    Background,
    Other,
}

impl RequestRole {
    /// Claude Code sends the header if `CLAUDE_CODE_GATEWAY_HINT_HEADERS` is set.
    fn in_claude_code(request: &Request, context: &RequestContext) -> Self {
        match context.header("x-claude-code-request-class") {
            Some("main") => Self::UsersTurn,
            Some(_) if is_anthropic_id(&request.model) => Self::Background,
            Some(_) | None => Self::Other,
        }
    }

    fn in_codex(request: &Request, client: &Client) -> Self {
        if client.parent_thread.is_some() {
            return Self::Other;
        }
        let is_background = match client.thread_source.as_deref() {
            Some("user") => false,
            _ => client.asks_for_title() || request.model == CODEX_BACKGROUND_MODEL,
        };
        if is_background {
            return if request.model.contains('/') { Self::Other } else { Self::Background };
        }
        let ends_with_prompt = request.items.last().is_some_and(|item| matches!(item.kind, ItemKind::Message { .. }));
        if ends_with_prompt || request.warm_up { Self::UsersTurn } else { Self::Other }
    }
}
