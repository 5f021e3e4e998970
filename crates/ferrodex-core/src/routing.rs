//! Turns the model id that a client sent into the targets that may serve it.
//!
//! [`route`] first applies the routing `rules`, which may name other models. `lookup` then finds the provider or combo
//! of each id, and `build_target` makes a [`Target`] of each provider and model. `fences` takes out those that the
//! project may not use. A thread's `memory` keeps its project, its login and its moves. Last, the server calls
//! [`Route::restrict_to`] with the request's client key.

mod base_url;
mod build_target;
mod caller;
mod claude_login;
mod content;
mod fences;
mod image_limits;
mod lookup;
mod memory;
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
pub use base_url::BaseUrl;
use build_target::TargetBuilder;
pub use caller::Caller;
pub use content::ContentSummary;
use lookup::ModelLookup;
pub use memory::RoutingMemory;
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
    /// The names of the rules that changed it, in order.
    pub rules: Vec<String>,
    /// The one among them that must go on applying to the thread when its history no longer meets it.
    lasting_rule: Option<String>,
    /// The `project` of each fence that applies.
    pub fences: Vec<String>,
}

impl Route {
    pub(crate) fn single(target: Target) -> Self {
        Self::new(vec![Arc::new(target)], None)
    }

    fn new(targets: Vec<Arc<Target>>, combo: Option<ComboPolicy>) -> Self {
        Self { targets, combo, wants_summary: false, rules: Vec::new(), lasting_rule: None, fences: Vec::new() }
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
    let mut route =
        rules::route(&ModelLookup { config, known, caller }, model)?.within_fences(config, &caller.memory)?;
    // Nothing fails over from one ChatGPT login to another.
    if let Some(login) = route.targets.iter().find(|target| target.is_on_plan()).cloned() {
        route.targets.retain(|target| !target.is_on_plan() || target.provider == login.provider);
    }
    Ok(route)
}

/// The target for Codex's requests that are not turns, which are relayed as they are.
pub fn native(config: &ResolvedConfig, caller: &Caller) -> Option<Arc<Target>> {
    let provider = config
        .providers
        .get(caller.login(config))
        .filter(|provider| provider.protocol == UpstreamProtocol::Responses)?;
    endpoint(config, provider, caller).ok().map(Arc::new)
}

/// Fails if a fence of the caller's project rules `target` out.
pub fn check_fences(config: &ResolvedConfig, target: &Arc<Target>, caller: &Caller) -> Result<(), Failure> {
    Route::new(vec![Arc::clone(target)], None).within_fences(config, &caller.memory).map(drop)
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
