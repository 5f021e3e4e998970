//! Tells the operator, at the start, which models the client keys with a budget will be refused.

use std::sync::Arc;

use ferrodex_core::model_list::{self, Visibility};
use ferrodex_core::routing::{self, Caller};
use jiff::Timestamp;

use crate::state::State;

const MAX_KEYS: u32 = 1000;
/// A gateway can list hundreds of models, so only this many are named for each key.
const MAX_NAMED_MODELS: usize = 5;

pub(crate) async fn warn_of_unpriced_models(state: Arc<State>) {
    if state.store.has_keys() != Some(true) {
        return;
    }
    let now = Timestamp::now();
    let Ok(mut database) = state.store.database().await else { return };
    let Ok(mut keys) = database.keys(MAX_KEYS, now).await else { return };
    drop(database);
    keys.retain(|(policy, _)| policy.has_budget() && policy.why_inactive(now).is_none());
    if keys.is_empty() {
        return;
    }

    let known = state.discovery.wait_for_all().await;
    let config = state.config.load_full();
    let mut unpriced = model_list::entries(&config, &known);
    unpriced.retain(|entry| {
        let route = routing::route(&config, &known, &entry.id, &Caller::default());
        entry.visibility == Visibility::Listed
            && route.is_ok_and(|route| !route.targets().iter().any(|target| target.has_known_cost()))
    });
    for (policy, _) in keys {
        let allowed = unpriced
            .iter()
            .filter(|entry| entry.targets.iter().any(|(provider, model)| policy.allows(provider, model)));
        let ids: Vec<&str> = allowed.map(|entry| entry.id.as_str()).collect();
        if ids.is_empty() {
            continue;
        }
        let named = &ids[..ids.len().min(MAX_NAMED_MODELS)];
        let rest =
            if ids.len() > named.len() { format!(" and {} more", ids.len() - named.len()) } else { String::new() };
        tracing::warn!(
            "the key `{}` has a budget, so it is refused these models, whose price is not known: {}{rest}; run \
             `ferrodex models set-price` for each",
            policy.name,
            named.join(", ")
        );
    }
}
