//! Limits a route to what a client key may use.

use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::request::Request;

use super::Route;
use super::target::Target;
use crate::access::KeyPolicy;
use crate::model_id::FAST_SUFFIX;

/// The request fields with which a client can make a provider such as OpenRouter answer with some other model.
const OTHER_MODEL_FIELDS: [&str; 2] = ["models", "fallbacks"];

impl Route {
    /// Keeps only the targets that `policy` allows, and fails if none is left.
    pub fn restrict_to(mut self, policy: &KeyPolicy, request: &Request) -> Result<Self, Failure> {
        self.targets.retain(|target| policy.allows(&target.provider, &target.profile.model));
        let Some(first_allowed) = self.targets.first().cloned() else { return Err(out_of_scope(policy)) };

        if policy.has_budget() {
            // A turn at an unknown price would count as nothing, so the budget would never be reached.
            self.targets.retain(|target| target.has_known_cost());
            if self.targets.is_empty() {
                return Err(unpriced(&first_allowed));
            }
        }
        if policy.allowed_models.is_some() {
            for field in OTHER_MODEL_FIELDS.into_iter().filter(|field| request.field(field).is_some()) {
                for target in &mut self.targets {
                    Arc::make_mut(target).profile.drop_params.push(field.to_owned());
                }
            }
        }
        Ok(self)
    }
}

fn out_of_scope(policy: &KeyPolicy) -> Failure {
    let message = format!(
        "this client key may not use that model, only {}, by its `allowedProviders` and `allowedModels`",
        policy.scope_text()
    );
    Failure::new(FailureKind::Auth, message)
}

fn unpriced(target: &Target) -> Failure {
    let tier = if target.is_premium_tier { FAST_SUFFIX } else { "" };
    let model = format!("{}/{}{tier}", target.provider, target.profile.model);
    let command = if target.is_search_api() {
        "config set webSearchSidecar.costPerSearch DOLLARS".to_owned()
    } else {
        format!("models set-price {model}")
    };
    let message = format!(
        "this client key has a budget, and the price of `{model}` is not known; ask the gateway's operator to run \
         `ferrodex {command}`"
    );
    Failure::new(FailureKind::Auth, message)
}
