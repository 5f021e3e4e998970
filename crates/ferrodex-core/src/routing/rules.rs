//! Applies the routing rules to a request, and builds the route that they ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrodex_wire::failure::Failure;

use super::lookup::ModelLookup;
use super::target::Target;
use super::{Caller, Route};
use crate::config::file::RequestKind;
use crate::config::rules::{Condition, RuleAction};
use crate::model_id::{self, ModelId};

/// What the rules have decided for one request, in model ids that are yet to be looked up.
struct Plan<'a> {
    model: &'a str,
    /// A rule has chosen `model`.
    is_redirected: bool,
    compactor: Option<Compactor<'a>>,
    fallbacks: Vec<&'a str>,
    /// The replacement of each blocked model.
    replacements: Option<&'a BTreeMap<String, String>>,
    /// The names of the rules that have changed the plan.
    applied: Vec<String>,
}

/// The model that writes a compaction in place of the thread's own.
struct Compactor<'a> {
    model: &'a str,
    effort: Option<&'a str>,
}

pub(super) fn route(lookup: &ModelLookup<'_>, model: &str) -> Result<Route, Failure> {
    let caller = lookup.caller;
    let mut plan = Plan {
        model,
        is_redirected: false,
        compactor: None,
        fallbacks: Vec::new(),
        replacements: None,
        applied: Vec::new(),
    };
    let mut lasting_rule = None;
    for rule in &lookup.config.routing_rules {
        let was_moved = caller.memory.was_moved(&rule.name, model, caller);
        let is_met =
            |condition: &Condition| (was_moved && condition.depends_on_history()) || plan.meets(condition, caller);
        if rule.conditions.iter().all(is_met) && plan.apply(&rule.action, caller) {
            plan.applied.push(rule.name.clone());
            let is_of_thread = matches!(caller.kind, RequestKind::Turn | RequestKind::Subagent);
            if is_of_thread && rule.conditions.iter().any(Condition::depends_on_history) {
                lasting_rule = Some(rule.name.clone());
            }
        }
    }
    let mut route = plan.build_route(lookup)?;
    route.rules.splice(0..0, plan.applied);
    Ok(Route { lasting_rule, ..route })
}

impl<'a> Plan<'a> {
    fn meets(&self, condition: &Condition, caller: &Caller) -> bool {
        match condition {
            Condition::Model(ids) => ids.iter().any(|id| id == self.model),
            Condition::MessagesClient => caller.speaks_messages,
            Condition::Compaction(triggers) => {
                caller.is_compaction && caller.trigger.is_none_or(|trigger| triggers.contains(&trigger))
            }
            Condition::Subagent => caller.is_subagent,
            Condition::NoEarlierRule => {
                caller.client.is_some() && caller.kind != RequestKind::SideCall && self.applied.is_empty()
            }
            // Claude Code's id for a routed model starts with `claude` too, and counts as the model that it stands for.
            Condition::ModelGlob(glob) => glob.matches(&ModelId::parse(self.model).name),
            Condition::Project(pattern) => pattern.matches(caller.memory.places()),
            Condition::Client(client) => caller.client == Some(*client),
            Condition::Kind(kind) => caller.kind == *kind,
            Condition::HasImage(has_image) => caller.content.has_image == *has_image,
            Condition::MinInputTokens(tokens) => caller.content.input_tokens >= *tokens,
        }
    }

    /// Returns whether that has changed where the request goes.
    fn apply(&mut self, action: &'a RuleAction, caller: &'a Caller) -> bool {
        let model = match action {
            RuleAction::UseModel(model) => Some(model.as_str()),
            RuleAction::FollowRun => caller.background_model.as_deref(),
            RuleAction::MapModel(map) => model_id::look_up_undated(map, self.model),
            RuleAction::CompactWith { .. } if self.compactor.is_some() => return false,
            RuleAction::CompactWith { model, effort } => {
                self.compactor = Some(Compactor { model, effort: effort.as_deref() });
                return true;
            }
            RuleAction::AddFallbacks(models) => {
                self.fallbacks.extend(models.iter().map(String::as_str));
                return true;
            }
            RuleAction::ReplaceBlocked(replacements) => {
                self.replacements = Some(replacements);
                return false;
            }
        };
        let Some(model) = model.filter(|_| !self.is_redirected) else { return false };
        self.model = model;
        self.is_redirected = matches!(action, RuleAction::UseModel(_));
        true
    }

    fn build_route(&self, lookup: &ModelLookup<'_>) -> Result<Route, Failure> {
        let mut route = match &self.compactor {
            Some(compactor) => self.compaction_route(lookup, compactor)?,
            None => self.unblocked_route(lookup, self.model)?,
        };
        for model in &self.fallbacks {
            // A fallback that cannot be routed must not fail a request whose own model can serve it.
            if let Ok(fallback) = self.unblocked_route(lookup, model) {
                add_new_targets(&mut route.targets, fallback.targets, 0);
            }
        }
        Ok(route)
    }

    fn compaction_route(&self, lookup: &ModelLookup<'_>, compactor: &Compactor<'_>) -> Result<Route, Failure> {
        let mut route = self.unblocked_route(lookup, compactor.model)?;
        // An encrypted compaction can be read only at the endpoint that wrote it.
        if let Ok(thread_route) = self.unblocked_route(lookup, self.model) {
            let is_elsewhere = |writer: &Arc<Target>| {
                thread_route.targets.iter().any(|reader| reader.base_url.as_str() != writer.base_url.as_str())
            };
            route.wants_summary = lookup.caller.is_compaction && route.targets.iter().any(is_elsewhere);
        }
        if let Some(effort) = compactor.effort {
            for target in &mut route.targets {
                Arc::make_mut(target).profile.pinned_effort = Some(effort.to_owned());
            }
        }
        Ok(route)
    }

    /// The route of `id`, with each blocked model replaced. A replacement is not checked again, so there is no loop.
    fn unblocked_route(&self, lookup: &ModelLookup<'_>, id: &str) -> Result<Route, Failure> {
        let Some(replacements) = self.replacements else { return lookup.route(id) };
        let redirected = |route| Route { rules: vec!["blockedModelRedirects".to_owned()], ..route };
        if let Some(replacement) = replacements.get(id) {
            return lookup.route(replacement).map(redirected);
        }
        let route = lookup.route(id)?;
        let mut targets = Vec::new();
        for target in &route.targets {
            let replacing_targets = match replacement_id(lookup, replacements, target) {
                Some(replacement) if route.combo.is_none() => return lookup.route(&replacement).map(redirected),
                Some(replacement) => lookup.route(&replacement)?.targets,
                None => vec![Arc::clone(target)],
            };
            add_new_targets(&mut targets, replacing_targets, target.weight);
        }
        Ok(Route { targets, ..route })
    }
}

/// The id of the model that replaces `target`, if `target` is blocked.
fn replacement_id(
    lookup: &ModelLookup<'_>,
    replacements: &BTreeMap<String, String>,
    target: &Target,
) -> Option<String> {
    let Target { provider, profile, .. } = target;
    if let Some(replacement) = replacements.get(&format!("{provider}/{}", profile.model)) {
        return Some(replacement.clone());
    }
    let replacement = replacements.get(&profile.model)?;
    // Where one bare model replaces another, the request stays at the same provider.
    let is_bare_model = !replacement.contains('/') && lookup.combo_with_alias(replacement).is_none();
    Some(if is_bare_model { format!("{provider}/{replacement}") } else { replacement.clone() })
}

/// Appends those of `candidates` that `targets` lacks, each with `weight`.
fn add_new_targets(targets: &mut Vec<Arc<Target>>, candidates: Vec<Arc<Target>>, weight: u32) {
    for mut candidate in candidates {
        let is_same = |target: &Arc<Target>| {
            target.provider == candidate.provider && target.profile.model == candidate.profile.model
        };
        if !targets.iter().any(is_same) {
            Arc::make_mut(&mut candidate).weight = weight;
            targets.push(candidate);
        }
    }
}
