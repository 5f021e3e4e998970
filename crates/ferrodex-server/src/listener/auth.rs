//! Finds the client key of a request, and checks it against the keys in the config and those that were issued.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::access::{KEY_PREFIX, KeyPolicy};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::digest::Digest;
use ferrodex_core::headers::CLIENT_KEY_HEADERS;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::reply::ErrorResponse;
use http::{Extensions, HeaderMap, HeaderValue, Request, StatusCode, header};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::state::State;
use crate::{error_response, paths};

/// How often a tunnel checks that its key is still active.
const ACTIVE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The client key that a request came with, if it had one.
///
/// It holds the key's hash and not its policy. Each method looks the policy up again, so that revoking a key also ends
/// its use on a WebSocket that is already open.
#[derive(Clone, Default)]
pub(crate) struct AuthenticatedKey(Option<(Digest, Arc<State>)>);

impl AuthenticatedKey {
    pub(crate) fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }

    /// The key's current policy, or `None` if the request had no key. The error says why the key no longer works.
    pub(crate) fn policy(&self) -> Result<Option<Arc<KeyPolicy>>, String> {
        let Some((hash, state)) = &self.0 else { return Ok(None) };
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
        let (hash, state) = self.0.as_ref()?;
        let policy = find_policy(hash, state, &state.config.load())?;
        (!policy.name.is_empty()).then(|| policy.name.clone())
    }

    /// Whether the key is the operator's: it is in the config or the environment, and has no scope.
    pub(crate) fn is_operators(&self) -> bool {
        let Some((hash, state)) = &self.0 else { return false };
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

/// Checks the request's client key, and adds it to the request as an [`AuthenticatedKey`]. A key that is presented must
/// be valid, even where none is required.
pub(super) async fn authenticate<B>(
    request: &mut Request<B>,
    state: &Arc<State>,
    config: &ResolvedConfig,
) -> Result<(), ErrorResponse> {
    let presented = remove_client_keys(request, config);
    let path = request.uri().path();
    if !paths::is_health_check(path) {
        // This key, or the first key of a shared database, may have been issued since the keys were last read.
        let may_be_outdated = match presented {
            Some(hash) => find_policy(&hash, state, config).is_none(),
            None => state.store.location().is_shared() && !state.needs_key(config),
        };
        if may_be_outdated {
            state.store.read_keys().await;
        }
        if !paths::is_dashboard(path) {
            check_key(presented, request.headers(), state, config)?;
        }
    }
    if let Some(hash) = presented {
        request.extensions_mut().insert(AuthenticatedKey(Some((hash, Arc::clone(state)))));
    }
    Ok(())
}

/// Removes every client key from the request, so that no route can send one upstream. Returns the hash of the first.
fn remove_client_keys<B>(request: &mut Request<B>, config: &ResolvedConfig) -> Option<Digest> {
    let path = request.uri().path();
    // As in OpenCodex, `x-api-key` counts only on the routes that Anthropic's clients call.
    let accepts_x_api_key = path.starts_with("/v1/messages") || path.starts_with("/v1/models");
    let is_client_key =
        |token: &&[u8]| token.starts_with(KEY_PREFIX.as_bytes()) || config.client_key(&Digest::of(token)).is_some();

    let mut first = None;
    for name in CLIENT_KEY_HEADERS.into_iter().chain(["authorization", "x-api-key"]) {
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
    if presented.is_none() && !state.needs_key(config) {
        return Ok(());
    }
    if !state.has_loaded_keys() {
        let message = "ferrodex cannot check keys until its database answers; try again";
        return Err(error_response::new(StatusCode::SERVICE_UNAVAILABLE, "keys_unavailable", message));
    }
    refuse(match presented {
        None => {
            "ferrodex needs a key from `ferrodex key create` or its `apiKeys`, as a bearer token or in \
             `x-ferrodex-api-key`"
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

/// 192 random bits, in hexadecimal.
pub fn new_secret() -> std::io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}
