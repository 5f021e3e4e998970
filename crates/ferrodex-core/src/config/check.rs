//! The checks that the types of the file cannot express: names, ranges, and references from one key to another.

use std::collections::BTreeSet;

use ferrodex_wire::profile::EFFORTS;

use super::{Address, ConfigError, PROFILE_PREFIX, ResolvedConfig, suggestion};
use crate::model_id::is_native_id;

/// Deeper JSON could overflow a thread's stack.
const NESTING_CEILING: usize = 512;

pub(super) fn all(config: &ResolvedConfig) -> Result<(), ConfigError> {
    let file = &config.settings;
    if config.max_nesting > NESTING_CEILING {
        return Err(ConfigError::at(&["maxNesting"], format!("write at most {NESTING_CEILING}")));
    }
    if config.hostname.is_empty() || config.hostname.contains(['/', ' ']) {
        return Err(ConfigError::at(&["hostname"], "write an address such as 127.0.0.1, with no scheme or port"));
    }
    provider_exists(config, &["defaultProvider"], &config.default_provider)?;
    effort(&["effortCap"], file.effort_cap.as_deref())?;
    effort(&["subagentEffortCap"], file.subagent_effort_cap.as_deref())?;
    if let Some(name) = &file.chatgpt_login
        && file.providers.get(name).is_none_or(|provider| provider.auth_mode.as_deref() != Some("chatgpt"))
    {
        return Err(ConfigError::at(
            &["chatgptLogin"],
            format!("there is no such login; run `ferrodex account add {name}`"),
        ));
    }
    for name in file.spend.providers.keys() {
        provider_exists(config, &["spend", "providers", name], name)?;
    }
    for (model, pinned) in &file.model_pinned_efforts {
        effort(&["modelPinnedEfforts", model], Some(pinned))?;
    }
    if let Some(compaction) = &file.compaction_routing {
        effort(&["compactionRouting", "reasoningEffort"], compaction.reasoning_effort.as_deref())?;
    }
    if let Some(search) = &file.web_search_sidecar {
        effort(&["webSearchSidecar", "reasoning"], search.reasoning.as_deref())?;
        if search.cost_per_search.is_some_and(|cost| cost < 0.0) {
            return Err(ConfigError::at(&["webSearchSidecar", "costPerSearch"], "write a cost of 0 or more"));
        }
    }
    if let Some(url) = &file.model_facts_url {
        Address::parse(url).map_err(|fix| ConfigError::at(&["modelFactsUrl"], fix))?;
    }
    providers(config)?;
    combos(config)
}

fn providers(config: &ResolvedConfig) -> Result<(), ConfigError> {
    let providers = &config.settings.providers;
    let mut prefixes: BTreeSet<_> = providers.keys().map(|name| name.to_lowercase()).collect();
    prefixes.extend(["combo".to_owned(), crate::model_id::NATIVE.to_owned()]);
    for (name, provider) in providers {
        plain_name(&["providers", name], name)?;
        if name == "combo" {
            return Err(ConfigError::at(&["providers", name], "this name is kept for combos; choose another"));
        }
        if let Some(alias) = provider.alias.as_ref().filter(|alias| !alias.eq_ignore_ascii_case(name)) {
            plain_name(&["providers", name, "alias"], alias)?;
            unique(&["providers", name, "alias"], alias.to_lowercase(), &mut prefixes)?;
        }
        for (model, price) in &provider.model_costs {
            if price.has_negative_part() {
                return Err(ConfigError::at(&["providers", name, "modelCosts", model], "write prices of 0 or more"));
            }
        }
        let mut aliases = BTreeSet::new();
        for (model, alias) in &provider.model_aliases {
            unique(&["providers", name, "modelAliases", model], alias.to_lowercase(), &mut aliases)?;
        }
    }
    Ok(())
}

fn combos(config: &ResolvedConfig) -> Result<(), ConfigError> {
    let mut aliases = BTreeSet::new();
    for (id, combo) in &config.settings.combos {
        let profile = id.strip_prefix(PROFILE_PREFIX).filter(|id| config.settings.routing_profiles.contains_key(*id));
        let [section, id, targets] =
            profile.map_or(["combos", id, "targets"], |id| ["routingProfiles", id, "candidates"]);
        plain_name(&[section, id], id)?;
        if combo.targets.is_empty() {
            return Err(ConfigError::at(&[section, id, targets], "list at least one `provider` and `model`"));
        }
        let mut logins = BTreeSet::new();
        for (index, target) in combo.targets.iter().enumerate() {
            let path = [section, id, targets, &index.to_string(), "provider"];
            provider_exists(config, &path, &target.provider)?;
            logins.extend(
                config
                    .provider(&target.provider)
                    .filter(|provider| provider.uses_chatgpt_login())
                    .map(|provider| &provider.name),
            );
            if logins.len() > 1 {
                let fix = "OpenAI's terms forbid moving to another ChatGPT login at a limit; keep one login in a combo";
                return Err(ConfigError::at(&path, fix));
            }
        }
        effort(&["combos", id, "defaultEffort"], combo.default_effort.as_deref())?;
        if let Some(alias) = &combo.alias {
            unique(&[section, id, "alias"], alias.clone(), &mut aliases)?;
            if is_native_id(alias) && !combo.native_alias {
                let fix = "this is the name of a native model; choose another, or set `nativeAlias` to true";
                return Err(ConfigError::at(&[section, id, "alias"], fix));
            }
        }
    }
    Ok(())
}

pub(super) fn provider_exists(config: &ResolvedConfig, path: &[&str], name: &str) -> Result<(), ConfigError> {
    if config.provider(name).is_some() || config.disabled.contains_key(name) {
        return Ok(());
    }
    let hint = suggestion(name, config.providers.keys().map(String::as_str));
    Err(ConfigError::at(path, format!("there is no provider `{name}`{hint}; add it, or name another")))
}

fn plain_name(path: &[&str], name: &str) -> Result<(), ConfigError> {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    if !is_plain {
        return Err(ConfigError::at(path, "write a name of letters, digits, `.`, `_` and `-`"));
    }
    Ok(())
}

/// Adds `name` to `taken`, and fails if it was there already.
fn unique(path: &[&str], name: String, taken: &mut BTreeSet<String>) -> Result<(), ConfigError> {
    if name.trim().is_empty() || !taken.insert(name) {
        return Err(ConfigError::at(path, "this name is empty or taken; choose another"));
    }
    Ok(())
}

fn effort(path: &[&str], effort: Option<&str>) -> Result<(), ConfigError> {
    if effort.is_some_and(|effort| !EFFORTS.contains(&effort)) {
        return Err(ConfigError::at(path, format!("write one of {}", EFFORTS.join(", "))));
    }
    Ok(())
}
