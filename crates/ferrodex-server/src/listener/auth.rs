//! Decides who is calling. Only the proxy's own user, or the holder of a client key, is admitted.
//!
//! The own user is recognised by the owner of the connection's other end, and only if the request was not passed on by
//! a reverse proxy. That alone is enough until a client key exists. From then on the user's clients also show the owner
//! token, because a tunnel that the same user runs could otherwise let a key's holder leave the key out.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::access::{KEY_PREFIX, KeyPolicy};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::digest::Digest;
use ferrodex_core::headers::CLIENT_KEY_HEADERS;
use ferrodex_core::routing::Caller;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::reply::ErrorResponse;
use http::{Extensions, HeaderMap, HeaderValue, Request, StatusCode, header};
use jiff::Timestamp;
use tokio::sync::OnceCell;
use tokio::time::sleep;
use url::form_urlencoded;

use crate::api_style::ApiStyle;
use crate::base_path::BasePath;
use crate::secrets::secrets_match;
use crate::socket_owner::OwnerLookup;
use crate::state::State;
use crate::{error_response, paths};

/// How often a tunnel checks that its key is still active.
const ACTIVE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The headers with which a reverse proxy or a tunnel says that it passes on another's request, besides `x-forwarded-*`.
const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

/// The two ends of a client's connection.
pub(super) struct Endpoints {
    peer: SocketAddr,
    local: SocketAddr,
    /// Looked up at the connection's first request that has no key.
    is_peer_ours: OnceCell<bool>,
}

impl Endpoints {
    pub(super) fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        Self { peer, local, is_peer_ours: OnceCell::new() }
    }
}

/// Who sent a request.
#[derive(Clone, Default)]
pub(crate) struct CallerIdentity {
    /// The hash of its client key, if it had one. Each method looks the policy up again, so that revoking a key also
    /// ends its use on a WebSocket that is already open.
    key: Option<(Digest, Arc<State>)>,
    /// It is the proxy's own user, with no client key.
    pub(crate) is_owner: bool,
    /// It is on another machine, or behind a reverse proxy.
    pub(crate) is_remote: bool,
    /// See [`BasePath::closes_native_route`].
    closes_native_route: bool,
}

impl CallerIdentity {
    pub(crate) fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }

    /// What routing may know of this caller and its `headers`.
    pub(crate) fn for_routing(&self, headers: &HeaderMap) -> Caller {
        Caller {
            has_named_key: self.name().is_some(),
            native_route_is_closed: self.closes_native_route,
            ..Caller::of(headers)
        }
    }

    /// The key's current policy, or `None` if the request had no key. The error says why the key no longer works.
    pub(crate) fn policy(&self) -> Result<Option<Arc<KeyPolicy>>, String> {
        let Some((hash, state)) = &self.key else { return Ok(None) };
        let policy = find_policy(hash, state, &state.config.load())
            .ok_or("this client key was removed; ask the gateway's operator for a new one")?;
        match policy.why_inactive(Timestamp::now()) {
            Some(reason) => Err(reason),
            None => Ok(Some(policy)),
        }
    }

    /// The name that owns the request's threads and spend, even if the key is no longer active. The operator's own
    /// token has none.
    pub(crate) fn name(&self) -> Option<String> {
        let (hash, state) = self.key.as_ref()?;
        let policy = find_policy(hash, state, &state.config.load())?;
        (!policy.name.is_empty()).then(|| policy.name.clone())
    }

    /// Whether the key is the operator's: it is in the config or the environment, and has no scope.
    pub(crate) fn is_operators(&self) -> bool {
        let Some((hash, state)) = &self.key else { return false };
        state.config.load().client_key(hash).is_some_and(|key| key.refusal.is_none() && key.policy.is_unscoped())
    }

    /// Completes when the key expires or is revoked. This is for a tunnel, which has no requests at which to check it.
    pub(crate) async fn deactivated(&self) {
        while self.policy().is_ok() {
            sleep(ACTIVE_CHECK_INTERVAL).await;
        }
    }

    pub(crate) fn may_use(&self, target: &Target) -> bool {
        self.allows(&target.provider, &target.profile.model)
    }

    pub(crate) fn allows(&self, provider: &str, model: &str) -> bool {
        match self.policy() {
            Ok(Some(policy)) => policy.allows(provider, model),
            Ok(None) => true,
            Err(_) => false,
        }
    }
}

fn find_policy(hash: &Digest, state: &State, config: &ResolvedConfig) -> Option<Arc<KeyPolicy>> {
    match config.client_key(hash) {
        Some(key) if key.refusal.is_some() => None,
        Some(key) => Some(Arc::clone(&key.policy)),
        None => state.store.key_policy(hash),
    }
}

/// Finds out who is calling, and adds that to the request as a [`CallerIdentity`]. A key that is presented must be
/// valid, even where none is required.
pub(super) async fn authenticate<B>(
    request: &mut Request<B>,
    base_path: BasePath,
    endpoints: &Endpoints,
    state: &Arc<State>,
    config: &ResolvedConfig,
) -> Result<(), ErrorResponse> {
    let is_owner_token =
        |secret: &String| state.owner_token.as_ref().is_some_and(|token| secrets_match(token, secret.as_bytes()));
    let has_owner_token = base_path.secret.as_ref().is_some_and(is_owner_token);
    let key_in_path = base_path.secret.filter(|_| !has_owner_token).map(|key| Digest::of(key.as_bytes()));
    let presented = remove_client_keys(request, config).or(key_in_path);

    let is_health_check = paths::is_health_check(request.uri().path());
    // This key, or the first key of a shared database, may have been issued since the keys were last read.
    let may_be_outdated = match presented {
        Some(hash) => find_policy(&hash, state, config).is_none(),
        None => state.store.location().is_shared() && !state.needs_key(config),
    };
    if may_be_outdated && !is_health_check {
        state.store.read_keys().await;
    }

    let is_owner = presented.is_none()
        && (has_owner_token || !state.needs_owner_token(config))
        && !is_forwarded(request.headers())
        && is_own_user(endpoints, state).await;
    let path = request.uri().path();
    if !is_owner && !is_health_check && !paths::is_dashboard(path) {
        check_key(presented, request.headers(), state, config)?;
    }
    let key = presented.map(|hash| (hash, Arc::clone(state)));
    let is_remote = !endpoints.peer.ip().to_canonical().is_loopback() || is_forwarded(request.headers());
    request.extensions_mut().insert(CallerIdentity {
        key,
        is_owner,
        is_remote,
        closes_native_route: base_path.closes_native_route,
    });
    Ok(())
}

fn is_forwarded(headers: &HeaderMap) -> bool {
    let is_forwarding = |name: &str| name.starts_with("x-forwarded-") || FORWARDING_HEADERS.contains(&name);
    headers.keys().any(|name| is_forwarding(name.as_str()))
}

/// Whether the connection comes from a program of the proxy's own user, given that it has the token if one is needed.
async fn is_own_user(endpoints: &Endpoints, state: &State) -> bool {
    if state.owner_lookup == OwnerLookup::Unavailable {
        return endpoints.peer.ip().to_canonical().is_loopback();
    }
    // The token is not enough here, since other users can see it in a client's arguments.
    *endpoints.is_peer_ours.get_or_init(|| state.owner_lookup.is_ours(endpoints.peer, endpoints.local)).await
}

/// Removes every client key from the request, so that no route can send one upstream. Returns the hash of the first.
fn remove_client_keys<B>(request: &mut Request<B>, config: &ResolvedConfig) -> Option<Digest> {
    let path = request.uri().path();
    // As in OpenCodex, `x-api-key` counts only on the routes that Anthropic's clients call.
    let accepts_x_api_key = path.starts_with("/v1/messages") || path.starts_with("/v1/models");
    let is_client_key =
        |token: &&[u8]| token.starts_with(KEY_PREFIX.as_bytes()) || config.client_key(&Digest::of(token)).is_some();

    // Google's examples put the key in the query. No Gemini route passes its query on.
    let query =
        request.uri().query().filter(|_| ApiStyle::of(request.extensions()) == ApiStyle::Gemini).unwrap_or_default();
    let in_query =
        form_urlencoded::parse(query.as_bytes()).find(|(name, key)| name == "key" && is_client_key(&key.as_bytes()));
    let mut first = in_query.map(|(_, key)| Digest::of(key.as_bytes()));
    for name in CLIENT_KEY_HEADERS.into_iter().chain(["authorization", "x-api-key", "x-goog-api-key"]) {
        let key = request.headers().get_all(name).iter().map(token).find(is_client_key);
        let Some(hash) = key.map(Digest::of) else { continue };
        request.headers_mut().remove(name);
        if first.is_none() && (name != "x-api-key" || accepts_x_api_key) {
            first = Some(hash);
        }
    }
    first
}

fn check_key(
    presented: Option<Digest>,
    headers: &HeaderMap,
    state: &State,
    config: &ResolvedConfig,
) -> Result<(), ErrorResponse> {
    // After a 401, a client that has a login of its own would refresh it again and again, and never show the message.
    let has_login = presented.is_some() && headers.contains_key(header::AUTHORIZATION);
    let status = if has_login { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
    let refuse = |message: &str| Err(error_response::new(status, "invalid_api_key", message));

    if let Some(refusal) = presented.and_then(|hash| config.client_key(&hash)?.refusal.as_ref()) {
        return refuse(refusal);
    }
    if let Some(policy) = presented.and_then(|hash| find_policy(&hash, state, config)) {
        return match policy.why_inactive(Timestamp::now()) {
            Some(reason) => refuse(&reason),
            None => Ok(()),
        };
    }
    if !state.has_loaded_keys() {
        let message = "ferrodex cannot check keys until its database answers; try again";
        return Err(error_response::new(StatusCode::SERVICE_UNAVAILABLE, "keys_unavailable", message));
    }
    refuse(match presented {
        None => {
            "ferrodex needs a key from `ferrodex key create` or its `apiKeys`, as a bearer token or in \
             `x-ferrodex-api-key`. Its own user's Codex and Claude Code need none if `ferrodex start`, `ferrodex codex` \
             or `ferrodex claude` has set them up; restart one that has been open since before the first key. \
             For another agent, run `ferrodex export` again"
        }
        Some(_) if state.store.health().ok => "this client key is not known; check it, or ask for a new one",
        Some(_) => "this client key is not known, and none can be looked up while the database is away",
    })
}

/// The value of a header without its `Bearer` scheme, if it has one.
pub(crate) fn token(value: &HeaderValue) -> &[u8] {
    const SCHEME: &[u8] = b"bearer ";
    match value.as_bytes().split_at_checked(SCHEME.len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(SCHEME) => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}
