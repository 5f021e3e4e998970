//! Turns the bytes of a request into an [`AdmittedRequest`]: parses them, and learns who is asking.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::routing::{Caller, RoutingMemory};
use ferrodex_core::thread::{ThreadId, derived_id};
use ferrodex_core::turn::{AdmittedRequest, Client};
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::{self, Document, Json};
use ferrodex_wire::model::request::Request;
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use ferrodex_wire::{ClientKind, ClientProtocol};
use http::{StatusCode, header};
use jiff::Timestamp;

use super::INTERNAL_ERROR;
use super::context::{ApiRoute, GeminiReply, PathModel, RequestContext};
use crate::agent_path::{self, RUN_HEADER};
use crate::error_response;

/// Two bytes of JSON can make an item that takes some 500 bytes to hold, so the size of a body does not bound its cost.
const MAX_ARRAY_ELEMENTS: usize = 500_000;
/// Where clients put the id of their thread, in order of preference.
const THREAD_ID_NAMES: [&str; 7] = [
    "thread_id",
    "thread-id",
    "session-id",
    "session_id",
    "x-opencode-session-id",
    "x-session-id",
    "x-session-affinity",
];
/// Where Codex and OpenCode put the id of the thread that started a sub-agent.
const PARENT_ID_NAMES: [&str; 2] = ["x-codex-parent-thread-id", "x-parent-session-id"];

/// Admits the body of an HTTP request.
pub(super) fn admit_http(
    context: &RequestContext,
    config: &ResolvedConfig,
    body: Bytes,
) -> Result<AdmittedRequest, ErrorResponse> {
    let arrived_at = Timestamp::now();
    let request = read_request(context, parse_json(body, config)?.root())?;
    let is_streamed =
        request.stream && !matches!(context.route, ApiRoute::ResponsesCompact | ApiRoute::Gemini(GeminiReply::List));
    let format = if is_streamed { ReplyFormat::Sse } else { ReplyFormat::Json };
    Ok(admit(context, request, format, arrived_at))
}

/// Admits a request that has been read. [`super::route::route`] must be called on it next.
pub(super) fn admit(
    context: &RequestContext,
    request: Request,
    format: ReplyFormat,
    arrived_at: Timestamp,
) -> AdmittedRequest {
    let client = identify_client(context, Some(&request));
    let not_routed = Err(Failure::new(FailureKind::Invalid, "the request was not routed"));
    AdmittedRequest::new(request, client, not_routed, format, arrived_at)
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
    if document.element_count() > MAX_ARRAY_ELEMENTS {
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
    if let (ApiRoute::Gemini(reply), Some(PathModel(model))) = (context.route, &context.path_model) {
        request.model.clone_from(model);
        request.stream = reply != GeminiReply::Whole;
    }
    Ok(request)
}

/// What the client says under `name`. The body wins, because on a WebSocket the headers are as old as the upgrade.
pub(super) fn stated(context: &RequestContext, request: Option<&Request>, name: &str) -> Option<String> {
    let in_body = request.and_then(|request| request.metadata(name)).filter(|value| !value.is_empty());
    in_body.map(ToString::to_string).or_else(|| context.header(name).map(str::to_owned))
}

pub(super) fn turn_metadata(context: &RequestContext, request: Option<&Request>) -> Option<Document> {
    Document::parse(stated(context, request, "x-codex-turn-metadata")?.into()).ok()
}

/// A relayed route has no `request`, and only its headers are read.
pub(super) fn identify_client(context: &RequestContext, request: Option<&Request>) -> Client {
    let stated = |name: &str| stated(context, request, name);
    let protocol = context.route.protocol();
    let turn_metadata = turn_metadata(context, request);
    let turn_metadata = turn_metadata.as_ref().map(Document::root);
    let turn_field = |name: &str| turn_metadata?.get(name).string();
    let trigger = turn_metadata.map(|metadata| metadata.get("compaction").get("trigger"));

    let key_name = context.key.name();
    let thread_id = |id: Option<String>| ThreadId::new(key_name.as_deref(), &id?);
    let cache_key = || request?.options.cache_key.as_ref().map(ToString::to_string);
    let kind = ClientKind::of(protocol, &context.headers, request);
    let project = agent_path::project(&context.headers);
    // Aider rewrites the start of its conversation as it goes, and has only one in a run.
    let aiders_run = || stated(RUN_HEADER).filter(|_| kind == ClientKind::Aider).map(|run| format!("aider-{run}"));
    let stated_thread = THREAD_ID_NAMES.into_iter().find_map(stated).or_else(|| turn_field("thread_id"));
    let thread = stated_thread.or_else(cache_key).or_else(aiders_run);
    let thread = thread.or_else(|| derived_id(kind, request?, key_name.as_deref(), project));
    let codex_workspace = turn_metadata.and_then(|metadata| metadata.get("workspaces").fields().next()?.0.string());
    // A Claude subscription's token rotates, and no header names its account.
    let claude_account = Caller::of(&context.headers).has_claude_subscription.then_some("claude subscription");
    Client {
        kind,
        thread: thread_id(thread),
        parent_thread: thread_id(
            PARENT_ID_NAMES.into_iter().find_map(stated).or_else(|| turn_field("parent_thread_id")),
        ),
        agent: turn_field("agent_name").or_else(|| stated("x-claude-code-agent-id")),
        installation: turn_field("installation_id").or_else(|| stated("x-codex-installation-id")),
        thread_source: turn_field("thread_source"),
        workspace: codex_workspace.or(project.map(str::to_owned)),
        compaction_trigger: trigger.and_then(|trigger| serde_json::from_slice(trigger.bytes()).ok()),
        account: context.header("chatgpt-account-id").or(claude_account).map(str::to_owned),
        secret: callers_secret(context, protocol).map(Into::into),
        routing: RoutingMemory::default(),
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
