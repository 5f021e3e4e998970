//! From the bytes of a request to a turn: reads it, learns who is asking, and routes it.

use std::sync::Arc;

use bytes::Bytes;
use ferrodex_core::custody::ledger::Digest;
use ferrodex_core::routing::{Caller, Route};
use ferrodex_core::turn::{self, Client, Transcript, Turn};
use ferrodex_store::Store;
use ferrodex_wire::ClientProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::{self, Document, Json};
use ferrodex_wire::model::request::Request;
use ferrodex_wire::protocols::{anthropic, chat, responses};
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat, ReplyWriter};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;

use super::TurnDriver;
use crate::error_response;
use crate::listener::auth::AuthenticatedKey;
use crate::state::State;

/// Two bytes can spell an item that takes some 500 to hold, so the size of a body alone does not bound its cost.
const MAX_ELEMENTS: usize = 500_000;
const MAX_THREAD_BYTES: usize = 128;

/// The route that a request came to, which says how to read it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ApiRoute {
    Responses,
    Compact,
    Messages,
    Chat,
}

/// What is known of a request before its body. All the requests of one socket share it.
pub(super) struct RequestContext {
    pub(super) state: Arc<State>,
    pub(super) headers: HeaderMap,
    /// The body of an HTTP request as it came, if that was zstd.
    pub(super) packed: Option<Bytes>,
    pub(super) key: AuthenticatedKey,
    /// The store, with the ledger of that key.
    pub(super) store: Store,
}

impl RequestContext {
    pub(super) fn of(head: Parts, packed: Option<Bytes>, state: Arc<State>) -> Arc<Self> {
        let key = AuthenticatedKey::of(&head.extensions);
        let store = key.name().map_or_else(|| state.store.clone(), |name| state.store.for_client_key(&name));
        Arc::new(Self { state, key, store, headers: head.headers, packed })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok()).filter(|value| !value.is_empty())
    }

    pub(super) fn parse(&self, body: Bytes) -> Result<Document, ErrorResponse> {
        let document = Document::parse_to_depth(body, self.state.config.load().max_nesting).map_err(|error| {
            let fix = if matches!(error, json::Error::TooDeep(_)) { "; raise `maxNesting`" } else { "" };
            error_response::new(StatusCode::BAD_REQUEST, "invalid_json", &format!("Invalid JSON body: {error}{fix}"))
        })?;
        if document.has_more_elements_than(MAX_ELEMENTS) {
            let message = format!("the request's lists have over {MAX_ELEMENTS} entries in all; compact the thread");
            return Err(error_response::new(StatusCode::BAD_REQUEST, "too_many_entries", &message));
        }
        Ok(document)
    }

    pub(super) fn read(&self, door: ApiRoute, body: Json<'_>) -> Result<Request, ErrorResponse> {
        let read = match door {
            ApiRoute::Responses => responses::read_request(body),
            ApiRoute::Compact => {
                responses::read_request(body).map(|request| Request { compact_route: true, ..request })
            }
            ApiRoute::Messages => anthropic::read_request(body, &self.headers),
            ApiRoute::Chat => chat::read_request(body),
        };
        read.map_err(|error| error_response::of_field(&error))
    }

    fn reply(&self, request: &Request, now: Timestamp) -> Box<dyn ReplyWriter> {
        request.protocol.reply_writer(request, request.protocol.client_kind(&self.headers), now)
    }

    /// On a socket the body's metadata is fresh, and the headers are those of the upgrade.
    fn client(&self, request: &Request) -> Client {
        let stated = |key: &str| request.metadata(key).filter(|it| !it.is_empty()).map(ToString::to_string);
        let said = |name: &str| stated(name).or_else(|| self.header(name).map(str::to_owned));
        let turn = said("x-codex-turn-metadata").and_then(|json| Document::parse(json.into()).ok());
        let of_turn = |key: &str| turn.as_ref().and_then(|turn| turn.root().get(key).string());
        let trigger = turn.as_ref().map(|turn| turn.root().get("compaction").get("trigger")).filter(|it| it.is_set());
        let thread = ["thread_id", "thread-id", "session-id", "session_id"].into_iter().find_map(said);
        let bearer =
            self.header(header::AUTHORIZATION.as_str()).map(|it| it.split_once(' ').map_or(it, |(_, token)| token));
        // A Claude subscription's token rotates, and no header names its account.
        let subscription = bearer.filter(|token| token.starts_with("sk-ant-oat")).map(|_| "claude subscription");
        let thread = thread.or_else(|| request.options.cache_key.as_ref().map(ToString::to_string));
        Client {
            thread: thread.map(storable).unwrap_or_default(),
            parent_thread: said("x-codex-parent-thread-id").or_else(|| of_turn("parent_thread_id")).map(storable),
            key: self.key.name(),
            agent: of_turn("agent_name").or_else(|| said("x-claude-code-agent-id")),
            trigger: trigger.and_then(|trigger| serde_json::from_slice(trigger.bytes()).ok()),
            account: self.header("chatgpt-account-id").or(subscription).map(str::to_owned),
            credential: self
                .header("x-api-key")
                .filter(|_| request.protocol == ClientProtocol::Anthropic)
                .or(bearer)
                .map(Into::into),
        }
    }

    fn route(
        &self,
        request: &Request,
        client: &Client,
        config: &ferrodex_core::config::ResolvedConfig,
    ) -> Result<Route, Failure> {
        let caller = Caller {
            speaks_messages: request.protocol == ClientProtocol::Anthropic,
            is_compaction: request.asks_for_compaction(),
            trigger: client.trigger,
            // Codex's approval reviews have a parent too, but no other model may stand in for their judgement.
            is_subagent: self
                .header("x-openai-subagent")
                .map_or(client.parent_thread.is_some(), |it| it == "collab_spawn"),
            ..Caller::of(&self.headers)
        };
        let mut route = self.state.discovery.route(config, &request.model, &caller)?;
        if let Some(grant) = self.key.grant().map_err(|lapse| Failure::new(FailureKind::Auth, lapse))? {
            grant.confine(&mut route.targets, request);
            if route.targets.is_empty() {
                let words = format!(
                    "this client key may not use that model, only {}, by its `allowedProviders` and `allowedModels`",
                    grant.scope_words()
                );
                return Err(Failure::new(FailureKind::Auth, words));
            }
        }
        Ok(route)
    }
}

/// A thread's id goes into indexes, which take neither any length nor every character. A hash stands for such an id.
fn storable(thread: String) -> String {
    let fits = thread.len() <= MAX_THREAD_BYTES && !thread.contains('\0');
    if fits { thread } else { Digest::derive("thread", [thread.as_bytes()]).to_string() }
}

pub(super) fn over_http(
    visitor: Arc<RequestContext>,
    door: ApiRoute,
    body: Bytes,
) -> Result<Box<TurnDriver>, ErrorResponse> {
    let arrived = Timestamp::now();
    let request = visitor.read(door, visitor.parse(body)?.root())?;
    let framing = if request.stream && door != ApiRoute::Compact { ReplyFormat::Sse } else { ReplyFormat::Json };
    Ok(exchange(visitor, request, framing, Transcript::default(), arrived))
}

pub(super) fn exchange(
    visitor: Arc<RequestContext>,
    request: Request,
    framing: ReplyFormat,
    transcript: Transcript,
    arrived: Timestamp,
) -> Box<TurnDriver> {
    let config = visitor.state.config.load_full();
    let client = visitor.client(&request);
    let admitted = turn::Admitted {
        route: visitor.route(&request, &client, &config),
        client,
        roster: Arc::clone(&visitor.state.health),
        reply: visitor.reply(&request, arrived),
        request,
        framing,
        transcript,
        arrived,
    };
    TurnDriver::new(Turn::new(admitted, Arc::clone(&config), Timestamp::now()), visitor, config)
}
