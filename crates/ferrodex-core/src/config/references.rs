//! Checks the model ids that the config mentions, so that a typo is noticed before a turn fails on it.

use super::{Provider, ResolvedConfig, suggestion};
use crate::model_id::{ModelId, NATIVE, flattens_to, is_pattern, matches_pattern};

/// One place in the config that names a model of a provider.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelReference {
    /// The dotted path of the key.
    key: String,
    /// A provider's name or alias, or `combo`.
    prefix: String,
    model: String,
}

impl ModelReference {
    fn id(&self) -> String {
        format!("{}/{}", self.prefix, self.model)
    }
}

impl ResolvedConfig {
    /// Every id of the form `provider/model` that the config expects to exist.
    pub fn model_references(&self) -> Vec<ModelReference> {
        let file = &self.settings;
        let claude = &file.claude_code;
        let tiers = &claude.tier_models;
        let mut references = Vec::new();
        let mut add = |key: &str, ids: &mut dyn Iterator<Item = &String>| {
            for id in ids {
                if let Some((prefix, model)) = ModelId::parse(id).name.split_once('/') {
                    references.push(ModelReference {
                        key: key.to_owned(),
                        prefix: prefix.to_owned(),
                        model: model.to_owned(),
                    });
                }
            }
        };
        add("subagentModels", &mut file.subagent_models.iter());
        add("subagentModelFallback", &mut file.subagent_model_fallback.iter());
        add("subagentModelFallbackByModel", &mut file.subagent_model_fallback_by_model.values().flatten());
        add("disabledModels", &mut file.disabled_models.iter());
        add("modelPickerOrder", &mut file.model_picker_order.iter());
        add("blockedModelRedirects", &mut file.blocked_model_redirects.values());
        add("compactionRouting.model", &mut file.compaction_routing.iter().map(|routing| &routing.model));
        add("shadowCallIntercept.model", &mut file.shadow_call_intercept.iter().flat_map(|intercept| &intercept.model));
        add("webSearchSidecar.model", &mut file.web_search_sidecar.iter().flat_map(|search| &search.model));
        add("visionSidecar.model", &mut file.vision_sidecar.iter().flat_map(|vision| &vision.model));
        add("routingRules", &mut file.routing_rules.iter().map(|rule| &rule.model));
        add("claudeCode.model", &mut claude.model.iter());
        add("claudeCode.smallFastModel", &mut claude.small_fast_model.iter());
        add("claudeCode.classifierModel", &mut claude.classifier_model.iter());
        add("claudeCode.modelMap", &mut claude.model_map.values());
        add(
            "claudeCode.tierModels",
            &mut [&tiers.opus, &tiers.sonnet, &tiers.haiku, &tiers.fable].into_iter().flatten(),
        );
        for (name, combo) in &file.combos {
            let ids: Vec<String> =
                combo.targets.iter().map(|target| format!("{}/{}", target.provider, target.model)).collect();
            add(&format!("combos.{name}"), &mut ids.iter());
        }
        for (name, provider) in &file.providers {
            for (key, models) in [
                ("selectedModels", provider.selected_models.iter().collect::<Vec<_>>()),
                ("modelAliases", provider.model_aliases.keys().collect()),
                ("modelCosts", provider.model_costs.keys().collect()),
            ] {
                let ids: Vec<String> = models.iter().map(|model| format!("{name}/{model}")).collect();
                add(&format!("providers.{name}.{key}"), &mut ids.iter());
            }
        }
        references
    }

    /// The routed provider that `reference` names, if it is usable.
    pub fn provider_of(&self, reference: &ModelReference) -> Option<&Provider> {
        self.provider(self.name_behind(&reference.prefix)).filter(|provider| !provider.uses_chatgpt_login())
    }

    /// The warning for a reference to a model that is neither in the provider's own list nor declared in the config.
    ///
    /// Without a list, any model may exist, so there is a warning only if the id is near a declared one.
    pub fn check_reference(&self, reference: &ModelReference, listed: Option<&[String]>) -> Option<String> {
        let provider = self.provider_of(reference)?;
        let settings = &provider.settings;
        let custom = self.settings.custom_models.iter().filter(|custom| custom.provider == provider.name);
        let declared =
            settings.default_model.iter().chain(&settings.models).chain(custom.map(|custom| &custom.model_id));
        let models: Vec<&str> = declared.chain(listed.unwrap_or_default()).map(String::as_str).collect();
        let written = &reference.model;
        // Ollama lists `name:latest`, and takes `name` for it.
        let is_meant = |model: &&str| {
            matches_pattern(written, model)
                || flattens_to(model, written)
                || model.strip_suffix(":latest") == Some(written)
        };
        if models.iter().any(is_meant)
            || settings.model_aliases.values().any(|alias| alias.eq_ignore_ascii_case(written))
        {
            return None;
        }
        let hint = suggestion(written, models);
        (listed.is_some() || !hint.is_empty()).then(|| {
            format!(
                "`{}` names `{}`, which `{2}` does not list{hint}; correct it, or if it exists, run `ferrodex models add {2} {written}`",
                reference.key,
                reference.id(),
                provider.name
            )
        })
    }

    /// Describes each combo and default that has no model left, because its providers are disabled.
    pub fn lost_models(&self) -> Vec<String> {
        let is_disabled = |reference: &ModelReference| self.disabled.contains_key(self.name_behind(&reference.prefix));
        let mut lost = Vec::new();
        for same_key in self.model_references().chunk_by(|one, next| one.key == next.key) {
            let key = &same_key[0].key;
            let is_needed =
                !key.starts_with("providers.") && !matches!(key.as_str(), "disabledModels" | "modelPickerOrder");
            if is_needed && same_key.iter().all(is_disabled) {
                let provider = &same_key[0].prefix;
                lost.push(format!(
                    "`{key}` has no model, since `{provider}` is disabled; enable that, or name another"
                ));
            }
        }
        if let Some(provider) = self.settings.default_provider.as_ref().filter(|name| self.disabled.contains_key(*name))
        {
            lost.push(format!(
                "`defaultProvider` has no model, since `{provider}` is disabled; enable that, or name another"
            ));
        }
        lost
    }

    /// Warns of each reference to a provider or combo that does not exist.
    pub(super) fn unknown_prefix_warnings(&self) -> Vec<String> {
        let warning = |reference: ModelReference| {
            let id = reference.id();
            let (kind, name, names): (_, _, Vec<&String>) = match reference.prefix.as_str() {
                "combo" => ("combo", reference.model.as_str(), self.settings.combos.keys().collect()),
                prefix => {
                    let names = self.providers.keys().chain(self.disabled.keys()).chain(self.presets.keys());
                    ("provider", self.name_behind(prefix), names.collect())
                }
            };
            // The whole id may be a gateway's own id for a model, or a combo's alias.
            let is_whole_id =
                self.providers.values().any(|provider| self.offered_ids(provider).any(|model| model == id))
                    || self.settings.combos.values().any(|combo| combo.alias.as_ref() == Some(&id));
            let exists = name == NATIVE
                || name == "policy"
                || is_pattern(name)
                || is_whole_id
                || names.iter().any(|known| *known == name);
            (!exists).then(|| {
                let hint = suggestion(name, names.into_iter().map(String::as_str));
                format!(
                    "`{}` names `{id}`, but there is no {kind} `{name}`{hint}; correct it, or add the {kind}",
                    reference.key
                )
            })
        };
        self.model_references().into_iter().filter_map(warning).collect()
    }

    /// The name of the provider that has this alias, or else `prefix` itself.
    pub(crate) fn name_behind<'a>(&'a self, prefix: &'a str) -> &'a str {
        let mut providers = self.settings.providers.iter();
        let aliased = providers
            .find(|(_, provider)| provider.alias.as_ref().is_some_and(|alias| alias.eq_ignore_ascii_case(prefix)));
        aliased.map_or(prefix, |(name, _)| name)
    }
}
