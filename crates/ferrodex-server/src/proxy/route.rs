//! Gathers what routing needs to know about an admitted request, and has it routed.

use std::time::Duration;

use ferrodex_core::config::file::RequestKind;
use ferrodex_core::config::{CODEX_BACKGROUND_MODEL, ResolvedConfig};
use ferrodex_core::model_id::{is_anthropic_id, is_google_id};
use ferrodex_core::routing::{Caller, Route, RoutingMemory};
use ferrodex_core::turn::{AdmittedRequest, Client, SideTurn};
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::request::{ItemKind, Request};
use ferrodex_wire::{ClientKind, ClientProtocol};

use super::context::RequestContext;
use super::{admit, places};
use crate::agent_path::RUN_HEADER;
use crate::run_models::{MAX_ARRIVAL_GAP, RunId};

/// Sets the request's route. If that is a failure, its turn reports it in the client's own protocol.
pub(super) async fn route(context: &RequestContext, config: &ResolvedConfig, admitted: &mut AdmittedRequest) {
    let AdmittedRequest { request, client, .. } = &*admitted;
    let runs = &context.state.run_models;
    let (role, run) = (RequestRole::of(context, request, client), run_of(context, client));
    let mut caller = caller_of(context, request, client, role);
    if role == RequestRole::Background {
        // It may have overtaken the user's turn. A session of Claude Code has only its title asked for so early.
        match client.kind {
            ClientKind::Codex if client.asks_for_title() => runs.wait_for_turn(&run, MAX_ARRIVAL_GAP).await,
            ClientKind::ClaudeCode => runs.wait_for_turn(&run, Duration::MAX).await,
            _ => {}
        }
        caller.background_model = runs.routed_model(&run);
    }
    // Gemini CLI names Google's models for its side requests and its sub-agents, whatever model it runs on.
    if client.kind == ClientKind::GeminiCli {
        let model_of_run = runs.routed_model(&run).or_else(|| gemini_clis_first_model(context));
        caller.background_model = model_of_run.filter(|_| is_google_id(&request.model));
    }
    let mut stored = RoutingMemory::default();
    if config.remembers_routing() {
        caller.content = admitted.content();
        (stored, caller.memory) = recall(context, config, Some(request), client, caller.kind).await;
    }

    let route = context.state.discovery.route(config, &request.model, &caller);
    let mut memory = caller.memory.clone();
    if let Ok(route) = &route
        && config.remembers_routing()
        && !request.warm_up
    {
        memory.record(&request.model, &caller, route);
    }
    if role == RequestRole::UsersTurn {
        // A refused turn's title must follow it too, and be refused.
        let is_routed = route
            .as_ref()
            .map_or(request.model.contains('/'), |route| route.targets().iter().all(|target| target.is_routed()));
        runs.begin_turn(&run, is_routed.then_some(&request.model), memory.clone(), request.warm_up);
    }
    if let Some(thread) = client.thread.as_ref().filter(|_| memory != stored) {
        context.store.record(memory.to_write(thread)).await;
    }
    admitted.route = route.and_then(|route| restrict_to_key(route, context, request));
    admitted.client.routing = memory;
}

/// The caller of a route that is relayed as it is.
pub(super) async fn relayed_caller(context: &RequestContext, config: &ResolvedConfig) -> Caller {
    let mut caller = context.key.for_routing(&context.headers);
    if config.remembers_routing() {
        let client = admit::identify_client(context, None);
        caller.client = Some(client.kind);
        caller.kind = RequestKind::Background;
        (_, caller.memory) = recall(context, config, None, &client, caller.kind).await;
    }
    caller
}

/// Returns the thread's memory as it is stored, and with what this request adds to it.
async fn recall(
    context: &RequestContext,
    config: &ResolvedConfig,
    request: Option<&Request>,
    client: &Client,
    kind: RequestKind,
) -> (RoutingMemory, RoutingMemory) {
    let ledger = context.store.lookup(&RoutingMemory::query(client.thread.iter().chain(&client.parent_thread))).await;
    let stored = client.thread.as_ref().map(|thread| RoutingMemory::load(thread, &ledger)).unwrap_or_default();
    let mut memory = stored.clone();
    if let Some(parent) = &client.parent_thread {
        memory.inherit(&RoutingMemory::load(parent, &ledger));
    }
    // Codex asks for a title under a thread id of its own.
    if kind == RequestKind::Background && memory == RoutingMemory::default() {
        memory.inherit(&context.state.run_models.memory(&run_of(context, client)));
    }
    if config.routes_by_project() {
        places::add_stated(&mut memory, context, request).await;
    }
    (stored, memory)
}

fn caller_of(context: &RequestContext, request: &Request, client: &Client, role: RequestRole) -> Caller {
    let subagent = admit::stated(context, Some(request), "x-openai-subagent");
    let is_subagent = match context.header("x-openai-subagent") {
        // Codex's approval reviews have a parent thread too, but no fallback model may make their judgement.
        Some(kind) => kind == "collab_spawn",
        None => client.parent_thread.is_some(),
    };
    let agent = client.agent.clone().filter(|_| client.kind == ClientKind::ClaudeCode);
    let says_compaction = || {
        admit::turn_metadata(context, Some(request))
            .is_some_and(|metadata| metadata.root().get("request_kind").is("compaction"))
    };
    let kind = match (context.header("x-claude-code-request-class"), subagent.as_deref()) {
        _ if request.asks_for_compaction() || says_compaction() => RequestKind::Compaction,
        (Some("compaction"), _) | (_, Some("compact")) => RequestKind::Compaction,
        (_, Some("guardian" | "review")) => RequestKind::Review,
        (Some("auxiliary"), _) => RequestKind::Background,
        _ if is_subagent || agent.is_some() => RequestKind::Subagent,
        (Some(_), _) if role != RequestRole::UsersTurn => RequestKind::Subagent,
        _ if role == RequestRole::Background || client.asks_for_title() => RequestKind::Background,
        _ => RequestKind::Turn,
    };
    Caller {
        speaks_messages: request.protocol == ClientProtocol::Anthropic,
        is_compaction: request.asks_for_compaction(),
        premium_tier_protocol: request.protocol.premium_tier_protocol(request),
        trigger: client.compaction_trigger,
        client: Some(client.kind),
        is_subagent,
        agent,
        kind,
        ..context.key.for_routing(&context.headers)
    }
}

fn run_of(context: &RequestContext, client: &Client) -> RunId {
    let run = match client.kind {
        ClientKind::Codex => client.installation.as_deref(),
        // Its `User-Agent` has the model that it started on, which keeps runs on different models apart.
        ClientKind::GeminiCli => context.header(RUN_HEADER).or(context.header("user-agent")),
        _ => context.header("x-claude-code-session-id"),
    };
    RunId::new(client.key_name.as_deref(), run)
}

/// The routed model in a `User-Agent` of the form `GeminiCLI/VERSION/MODEL (…)`, for a run that the proxy has forgotten.
fn gemini_clis_first_model(context: &RequestContext) -> Option<String> {
    let product = context.header("user-agent")?.split(' ').next()?;
    product.splitn(3, '/').nth(2).filter(|model| model.contains('/')).map(str::to_owned)
}

/// Routes a request that ferrodex has written itself. The caller's fences and client key limit it as they do any other.
pub(super) fn route_side_turn(context: &RequestContext, config: &ResolvedConfig, turn: SideTurn) -> AdmittedRequest {
    let SideTurn { mut admitted, needs_routing } = turn;
    let AdmittedRequest { request, client, route, .. } = &admitted;
    let caller = Caller {
        speaks_messages: request.protocol == ClientProtocol::Anthropic,
        client: Some(client.kind),
        kind: RequestKind::SideCall,
        memory: client.routing.clone(),
        ..context.key.for_routing(&context.headers)
    };
    let route = if needs_routing {
        context.state.discovery.route(config, &request.model, &caller)
    } else {
        route.clone().and_then(|route| route.within_fences(config, &caller.memory))
    };
    admitted.route = route.and_then(|route| restrict_to_key(route, context, request));
    admitted
}

fn restrict_to_key(route: Route, context: &RequestContext, request: &Request) -> Result<Route, Failure> {
    match context.key.policy().map_err(|why| Failure::new(FailureKind::Auth, why))? {
        Some(policy) => route.restrict_to(&policy, request),
        None => Ok(route),
    }
}

/// What a request is to the run of the client that sent it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestRole {
    /// The start of a turn of the user's, or the warm-up before it.
    UsersTurn,
    /// Work for which the client chose a native model by itself.
    Background,
    Other,
}

impl RequestRole {
    fn of(context: &RequestContext, request: &Request, client: &Client) -> Self {
        match client.kind {
            ClientKind::Codex => Self::in_codex(request, client),
            ClientKind::GeminiCli => Self::in_gemini_cli(request),
            _ => Self::in_claude_code(request, context),
        }
    }

    /// Gemini CLI streams its turns, and none of its side requests.
    fn in_gemini_cli(request: &Request) -> Self {
        match (request.stream, is_google_id(&request.model)) {
            (true, false) => Self::UsersTurn,
            (true, true) => Self::Other,
            (false, _) => Self::Background,
        }
    }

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
