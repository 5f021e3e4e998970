//! Resolves and checks `routingRules`.

use std::collections::BTreeMap;

use ferrodex_wire::ClientKind;
use glob::Pattern;

use super::{Condition, RoutingRule, RuleAction};
use crate::config::file::{RequestKind, RuleFile};
use crate::config::{ConfigError, Env, ResolvedConfig, check};
use crate::model_id::{ModelId, is_anthropic_id, is_native_id};
use crate::project::ProjectPattern;

const KEY: &str = "routingRules";

pub(super) fn resolve(config: &ResolvedConfig, env: Env<'_>) -> Result<Vec<RoutingRule>, ConfigError> {
    let written = config.settings.routing_rules.iter().enumerate();
    let rules = written
        .map(|(index, rule)| resolve_rule(&index.to_string(), rule, config, env))
        .collect::<Result<Vec<_>, _>>()?;
    check_for_loops(&rules, &config.settings.blocked_model_redirects)?;
    Ok(rules)
}

fn resolve_rule(
    index: &str,
    rule: &RuleFile,
    config: &ResolvedConfig,
    env: Env<'_>,
) -> Result<RoutingRule, ConfigError> {
    let invalid = |key: &str, fix: String| ConfigError::at(&[KEY, index, "when", key], fix);
    let when = &rule.when;
    let mut conditions = vec![Condition::NoEarlierRule];
    if let Some(glob) = &when.model {
        let glob = Pattern::new(&glob.trim().replace("**", "*"));
        let glob = glob.map_err(|error| invalid("model", format!("this is not a valid glob: {}", error.msg)))?;
        conditions.push(Condition::ModelGlob(glob));
    }
    if let Some(glob) = &when.project {
        conditions.push(Condition::Project(ProjectPattern::parse(glob, env).map_err(|fix| invalid("project", fix))?));
    }
    if let Some(name) = &when.client {
        let client = ClientKind::ALL.into_iter().find(|client| client.name() == name);
        let fix = || format!("write one of {}", ClientKind::ALL.map(ClientKind::name).join(", "));
        conditions.push(Condition::Client(client.ok_or_else(|| invalid("client", fix()))?));
    }
    conditions.extend(when.kind.map(Condition::Kind));
    conditions.extend(when.has_image.map(Condition::HasImage));
    conditions.extend(when.min_input_tokens.map(Condition::MinInputTokens));

    let model = rule.model.trim().to_owned();
    check_model(&[KEY, index, "use"], &model, config)?;
    let action = match when.kind {
        Some(RequestKind::Compaction) => RuleAction::CompactWith { model, effort: None },
        _ => RuleAction::UseModel(model),
    };
    Ok(RoutingRule { name: rule.name.clone().unwrap_or_else(|| format!("{KEY}.{index}")), conditions, action })
}

/// Only the provider's own list says whether it has a model, so `doctor` checks that part.
fn check_model(path: &[&str], written: &str, config: &ResolvedConfig) -> Result<(), ConfigError> {
    let id = &*ModelId::parse(written).name;
    let is_in_config = config.settings.combos.values().any(|combo| combo.alias.as_deref() == Some(id))
        || config.providers.values().any(|provider| {
            let is_alias = provider.settings.model_aliases.values().any(|alias| alias.eq_ignore_ascii_case(id));
            is_alias || config.offered_ids(provider).any(|offered| offered == id)
        });
    match id.split_once('/') {
        _ if is_in_config || is_native_id(id) || is_anthropic_id(id) => Ok(()),
        Some(("combo", name)) if config.settings.combos.contains_key(name) => Ok(()),
        Some(("policy", name)) if config.settings.routing_profiles.contains_key(name) => Ok(()),
        Some(("combo", name)) => {
            Err(ConfigError::at(path, format!("there is no combo `{name}`; add it, or name another")))
        }
        Some((prefix, model)) if !model.is_empty() => check::provider_exists(config, path, config.name_behind(prefix)),
        _ => Err(ConfigError::at(path, format!("no provider is known to have `{id}`; write it as PROVIDER/MODEL"))),
    }
}

/// Only one rule applies to a request. So rules that lead back to where they began do not do what they seem to.
fn check_for_loops(rules: &[RoutingRule], redirects: &BTreeMap<String, String>) -> Result<(), ConfigError> {
    let step = |rule: &'_ RoutingRule, model: &str| match (&rule.conditions[..], &rule.action) {
        ([_, Condition::ModelGlob(glob)], RuleAction::UseModel(next)) if glob.matches(model) => Some(next.clone()),
        _ => None,
    };
    let next = |model: &str| {
        let next = rules.iter().find_map(|rule| step(rule, model)).filter(|next| next != model);
        next.or_else(|| redirects.get(model).cloned())
    };
    for (index, rule) in rules.iter().enumerate() {
        let RuleAction::UseModel(start) = &rule.action else { continue };
        let mut path = vec![start.clone()];
        while let Some(model) =
            path.last().and_then(|model| next(model)).filter(|_| path.len() <= rules.len() + redirects.len())
        {
            path.push(model);
            if path.last() == Some(start) && path.len() > 2 {
                let fix = format!("this makes a loop, {}; remove one of its steps", path.join(" to "));
                return Err(ConfigError::at(&[KEY, &index.to_string(), "use"], fix));
            }
        }
    }
    Ok(())
}
