//! Routing rules: the settings that send a request to another model than the one that it names.
//!
//! Each such setting becomes one entry of an ordered list, which `routing::rules` applies from first to last.
//! The entries of `routingRules` come first.

mod user_rules;

use std::collections::BTreeMap;

use ferrodex_wire::ClientKind;

use super::file::{RequestKind, Trigger};
use super::{ConfigError, Env, ResolvedConfig};
use crate::project::ProjectPattern;

/// The model that Codex asks for titles and commit messages.
pub const CODEX_BACKGROUND_MODEL: &str = "gpt-5.6-luna";

#[derive(Debug, Clone)]
pub(crate) struct RoutingRule {
    /// The user's name for it, or its key in the config.
    pub(crate) name: String,
    /// The rule applies to a request that meets all of these.
    pub(crate) conditions: Vec<Condition>,
    pub(crate) action: RuleAction,
}

#[derive(Debug, Clone)]
pub(crate) enum Condition {
    /// The model id, as the earlier rules have left it, is one of these.
    Model(Vec<String>),
    /// The request came to `/v1/messages`.
    MessagesClient,
    /// The request is a compaction, and it names one of these triggers or none at all.
    Compaction(Vec<Trigger>),
    Subagent,
    /// The request is a client's, and no rule has chosen its model yet.
    NoEarlierRule,
    ModelGlob(glob::Pattern),
    Project(ProjectPattern),
    Client(ClientKind),
    Kind(RequestKind),
    HasImage(bool),
    MinInputTokens(u64),
}

impl Condition {
    /// Whether it can be true of one turn of a thread and false of the next, as after a compaction.
    pub(crate) fn depends_on_history(&self) -> bool {
        matches!(self, Self::HasImage(true) | Self::MinInputTokens(_))
    }
}

#[derive(Debug, Clone)]
pub(crate) enum RuleAction {
    UseModel(String),
    /// Sends background work to the routed model that its run is on, unless an earlier rule has chosen a model.
    FollowRun,
    /// Replaces the model id if the map has it, with or without a date at its end.
    MapModel(BTreeMap<String, String>),
    /// Has this model write the compaction, in place of the thread's own model.
    CompactWith {
        model: String,
        effort: Option<String>,
    },
    /// Adds models that are used only when the request's own targets cannot serve it.
    AddFallbacks(Vec<String>),
    /// Replaces each of these models wherever it would be used: under any of its names, and inside a combo too.
    ReplaceBlocked(BTreeMap<String, String>),
}

/// Call this once the providers are resolved.
pub(super) fn resolve(config: &ResolvedConfig, env: Env<'_>) -> Result<Vec<RoutingRule>, ConfigError> {
    let file = &config.settings;
    let mut rules = user_rules::resolve(config, env)?;
    let mut add =
        |name: &str, conditions, action| rules.push(RoutingRule { name: name.to_owned(), conditions, action });

    if !file.claude_code.model_map.is_empty() {
        add(
            "claudeCode.modelMap",
            vec![Condition::MessagesClient],
            RuleAction::MapModel(file.claude_code.model_map.clone()),
        );
    }
    for (model, fallbacks) in &file.subagent_model_fallback_by_model {
        add(
            "subagentModelFallbackByModel",
            vec![Condition::Subagent, Condition::Model(vec![model.clone()])],
            RuleAction::AddFallbacks(fallbacks.clone()),
        );
    }
    if !file.subagent_model_fallback.is_empty() {
        add(
            "subagentModelFallback",
            vec![Condition::Subagent],
            RuleAction::AddFallbacks(file.subagent_model_fallback.clone()),
        );
    }
    if let Some(intercept) = &file.shadow_call_intercept
        && intercept.enabled
        && let Some(model) = &intercept.model
    {
        let sources = intercept.source_models.clone().unwrap_or_else(|| vec![CODEX_BACKGROUND_MODEL.to_owned()]);
        add("shadowCallIntercept", vec![Condition::Model(sources)], RuleAction::UseModel(model.clone()));
    }
    add("background work follows its run", Vec::new(), RuleAction::FollowRun);
    if let Some(compaction) = &file.compaction_routing {
        let triggers = compaction.triggers.clone().unwrap_or_else(|| vec![Trigger::Manual]);
        let action =
            RuleAction::CompactWith { model: compaction.model.clone(), effort: compaction.reasoning_effort.clone() };
        add("compactionRouting", vec![Condition::Compaction(triggers)], action);
    }
    if !file.blocked_model_redirects.is_empty() {
        add("blockedModelRedirects", Vec::new(), RuleAction::ReplaceBlocked(file.blocked_model_redirects.clone()));
    }
    Ok(rules)
}
