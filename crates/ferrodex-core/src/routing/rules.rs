//! The settings that send a request to other models than the one that it names.

use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};

use super::{Caller, KnownModels, Route, as_named};
use crate::config::ResolvedConfig;
use crate::config::file::Trigger;
use crate::routing::target::Target;

/// The model that Codex asks for titles and commit messages.
const SHADOW_MODEL: &str = "gpt-5.6-luna";

pub fn route(config: &ResolvedConfig, known: &KnownModels, model: &str, caller: &Caller) -> Result<Route, Failure> {
    let (file, detours) = (&config.settings, Detours { config, known, caller });
    if caller.speaks_messages && file.claude_code.enabled == Some(false) {
        return Err(Failure::new(FailureKind::Auth, "`/v1/messages` is turned off; set `claudeCode.enabled` to true"));
    }
    let model = file.claude_code.mapped(model).filter(|_| caller.speaks_messages).unwrap_or(model);
    let shadow = file.shadow_call_intercept.as_ref().filter(|it| it.enabled).and_then(|shadow| {
        let sources = shadow.source_models.as_ref();
        let is_source = sources.map_or(model == SHADOW_MODEL, |sources| sources.iter().any(|source| source == model));
        shadow.model.as_deref().filter(|_| is_source)
    });
    let mut route = detours.unblocked(shadow.unwrap_or(model));
    let summariser = file.compaction_routing.as_ref().filter(|routing| {
        let triggers = routing.triggers.as_deref().unwrap_or(&[Trigger::Manual]);
        caller.is_compaction && caller.trigger.is_none_or(|trigger| triggers.contains(&trigger))
    });
    if let Some(summariser) = summariser {
        let readers = route.map(|route| route.targets).unwrap_or_default();
        route = detours.unblocked(&summariser.model).map(|mut route| {
            let is_read = |writer: &Arc<Target>| {
                readers.iter().all(|reader| reader.base_url.as_str() == writer.base_url.as_str())
            };
            route.wants_summary = !route.targets.iter().all(is_read);
            for target in route.targets.iter_mut().filter(|_| summariser.reasoning_effort.is_some()) {
                Arc::make_mut(target).profile.pinned_effort.clone_from(&summariser.reasoning_effort);
            }
            route
        });
    }
    let mut route = route?;
    if caller.is_subagent {
        let fallbacks = file.subagent_model_fallback_by_model.get(model).into_iter().flatten();
        let usable = fallbacks.chain(&file.subagent_model_fallback).filter_map(|id| detours.unblocked(id).ok());
        usable.for_each(|fallback| route.add(fallback.targets, 0));
    }
    Ok(route)
}

struct Detours<'a> {
    config: &'a ResolvedConfig,
    known: &'a KnownModels,
    caller: &'a Caller,
}

impl Detours<'_> {
    /// A blocked model is replaced under any of its names, and inside a combo too. A replacement is final.
    fn unblocked(&self, id: &str) -> Result<Route, Failure> {
        let redirects = &self.config.settings.blocked_model_redirects;
        let named = |id: &str| as_named(self.config, self.known, id, self.caller);
        if redirects.is_empty() || redirects.contains_key(id) {
            return named(redirects.get(id).map_or(id, String::as_str));
        }
        let mut route = named(id)?;
        for target in std::mem::take(&mut route.targets) {
            let (provider, model, weight) = (&target.provider, &target.profile.model, target.weight);
            let is_combo = |id: &str| self.config.settings.combos.values().any(|it| it.alias.as_deref() == Some(id));
            let replacement = match (redirects.get(&format!("{provider}/{model}")), redirects.get(model)) {
                (None, Some(other)) if !other.contains('/') && !is_combo(other) => {
                    named(&format!("{provider}/{other}"))?
                }
                (Some(other), _) | (None, Some(other)) => named(other)?,
                (None, None) => Route { targets: vec![target], ..Route::default() },
            };
            if route.combo.is_none() {
                return Ok(replacement);
            }
            route.add(replacement.targets, weight);
        }
        Ok(route)
    }
}

impl Route {
    /// Adds those of `targets` that it lacks.
    fn add(&mut self, targets: Vec<Arc<Target>>, weight: u32) {
        for mut target in targets {
            let is_same = |it: &Arc<Target>| it.provider == target.provider && it.profile.model == target.profile.model;
            if !self.targets.iter().any(is_same) {
                Arc::make_mut(&mut target).weight = weight;
                self.targets.push(target);
            }
        }
    }
}
