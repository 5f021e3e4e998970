//! Turns the model id that a client sent into the targets that may serve it.
//!
//! [`route`] first applies the routing `rules`, which may name other models. `lookup` then finds the provider or combo
//! of each id, and `build_target` makes a [`Target`] of each provider and model. Last, the server calls
//! [`Route::restrict_to`] with the request's client key.

mod base_url;
mod build_target;
mod caller;
mod claude_login;
mod image_limits;
mod lookup;
mod profile;
mod rules;
mod scope;
mod search;
pub mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};

use crate::catalog::KnownModels;
use crate::config::{ComboPolicy, Provider, ResolvedConfig};
use crate::model_id::NATIVE;
pub use base_url::BaseUrl;
use build_target::TargetBuilder;
pub use caller::Caller;
use lookup::ModelLookup;
pub(crate) use profile::quirks;
pub(crate) use search::search_api_route;
pub use search::vendor_searches;
use target::Target;

/// Where one request may be sent.
#[derive(Debug, Clone)]
pub struct Route {
    /// Never empty.
    targets: Vec<Arc<Target>>,
    /// Set if the model id names a combo.
    pub combo: Option<ComboPolicy>,
    /// The thread's own model could not read a compaction that these targets encrypted, so they must write plain text.
    pub(crate) wants_summary: bool,
}

impl Route {
    pub(crate) fn single(target: Target) -> Self {
        Self { targets: vec![Arc::new(target)], combo: None, wants_summary: false }
    }

    /// There is at least one. A combo gives its usable targets in their configured order.
    pub fn targets(&self) -> &[Arc<Target>] {
        &self.targets
    }
}

pub fn route(config: &ResolvedConfig, known: &KnownModels, model: &str, caller: &Caller) -> Result<Route, Failure> {
    if caller.speaks_messages && !config.serves_messages {
        return Err(Failure::new(FailureKind::Auth, "`/v1/messages` is turned off; set `claudeCode.enabled` to true"));
    }
    rules::route(&ModelLookup { config, known, caller }, model)
}

/// The target for Codex's requests that are not turns, which are relayed as they are.
pub fn native(config: &ResolvedConfig, caller: &Caller) -> Option<Arc<Target>> {
    let provider = config.providers.get(NATIVE).filter(|provider| provider.protocol == UpstreamProtocol::Responses)?;
    endpoint(config, provider, caller).ok().map(Arc::new)
}

/// A target with a provider's address and credentials, but no model.
pub fn endpoint(config: &ResolvedConfig, provider: &Provider, caller: &Caller) -> Result<Target, Failure> {
    TargetBuilder { config, known: &KnownModels::default(), caller, is_fast: false }.build(provider, "")
}

fn native_route_closed(model: &str) -> Failure {
    let message = format!(
        "`{model}` was not sent, because this client's own settings name another endpoint than its vendor's. To use \
         that endpoint through ferrodex, run `ferrodex provider add NAME --base-url URL` and pick the model \
         `NAME/{model}`. To use the vendor, remove the endpoint from the client's settings"
    );
    Failure::new(FailureKind::UnknownModel, message)
}
