//! Finds the combo, or the provider and model, that a model id names.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};

use super::build_target::TargetBuilder;
use super::target::Target;
use super::{Caller, Route, claude_login};
use crate::catalog::KnownModels;
use crate::config::file::{Combo, ComboTarget, EffortMode, Requirements};
use crate::config::{ComboPolicy, PROFILE_PREFIX, Preset, Provider, ResolvedConfig, nearest_names, suggestion};
use crate::model_id::{self, ModelId, NATIVE, is_codex_picker_id, is_native_id};

pub(super) struct ModelLookup<'a> {
    pub(super) config: &'a ResolvedConfig,
    pub(super) known: &'a KnownModels,
    pub(super) caller: &'a Caller,
}

/// A provider, and its own id for a model.
type ProviderModel<'a> = (&'a Provider, &'a str);
/// A combo's name and its settings.
type NamedCombo<'a> = (&'a String, &'a Combo);

impl<'a> ModelLookup<'a> {
    /// The route of exactly the model that `written` names. No routing rule is applied.
    pub(super) fn route(&self, written: &str) -> Result<Route, Failure> {
        let id = ModelId::parse(written);
        let builder =
            TargetBuilder { config: self.config, known: self.known, caller: self.caller, is_fast: id.is_fast };
        if let Some((name, combo)) = self.find_combo(&id.name)? {
            let targets = self.combo_targets(&builder, combo)?;
            return Ok(Route::new(targets, Some(ComboPolicy::resolve(name, combo))));
        }
        if let Some(target) = claude_login::target(self.config, &id.name, self.caller) {
            self.config.proxy.as_ref().map_err(|message| Failure::new(FailureKind::Auth, message))?;
            return Ok(Route::single(target));
        }
        let (provider, model) = match id.name.split_once('/') {
            Some((prefix, rest)) => self.find_prefixed(&id.name, prefix, rest)?,
            None => {
                let (provider, model) = self.find_bare(&id.name)?;
                (self.on_threads_login(provider)?, model)
            }
        };
        if model.is_empty() {
            return Err(unknown_model("the request names no model; `ferrodex models list` shows them"));
        }
        Ok(Route::single(builder.build(provider, model)?))
    }

    pub(super) fn combo_with_alias(&self, alias: &str) -> Option<NamedCombo<'a>> {
        self.config.settings.combos.iter().find(|(_, combo)| combo.alias.as_deref() == Some(alias))
    }

    fn find_combo(&self, id: &str) -> Result<Option<NamedCombo<'a>>, Failure> {
        let combos = &self.config.settings.combos;
        let Some(name) = id.strip_prefix("combo/") else {
            let profile = || combos.get_key_value(&format!("{PROFILE_PREFIX}{}", id.strip_prefix("policy/")?));
            return Ok(self.combo_with_alias(id).or_else(profile));
        };
        if let Some(combo) = combos.get_key_value(name) {
            return Ok(Some(combo));
        }
        let hint = suggestion(name, combos.keys().map(String::as_str));
        Err(unknown_model(format!("there is no combo `{name}`{hint}; `ferrodex combo list` shows them")))
    }

    /// Leaves out the targets that cannot be used, such as one with no key. Fails only if that leaves none.
    fn combo_targets(&self, builder: &TargetBuilder<'_>, combo: &Combo) -> Result<Vec<Arc<Target>>, Failure> {
        let mut targets = Vec::new();
        let mut first_failure = None;
        for entry in &combo.targets {
            match self.combo_target(builder, combo, entry) {
                Ok(target) => targets.push(Arc::new(target)),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        match first_failure {
            Some(failure) if targets.is_empty() => Err(failure),
            _ => Ok(targets),
        }
    }

    fn combo_target(&self, builder: &TargetBuilder<'_>, combo: &Combo, entry: &ComboTarget) -> Result<Target, Failure> {
        let provider = self.on_threads_login(self.provider_named(&entry.provider)?)?;
        let mut target = builder.build(provider, self.providers_own_id(provider, &entry.model))?;
        if !meets(&target, provider, combo.require) {
            return Err(unknown_model(format!(
                "`{}` is not known to meet the combo's `require`; lower that, or add a target",
                target.label()
            )));
        }
        target.weight = entry.weight.map_or(1, u32::from);
        if let Some(effort) = combo.default_effort.clone() {
            match combo.default_effort_mode {
                EffortMode::Fallback => target.profile.default_effort = Some(effort),
                EffortMode::Force => target.profile.pinned_effort = Some(effort),
            }
        }
        Ok(target)
    }

    /// The named login that takes the place of Codex's own for this thread, or else `provider`.
    fn on_threads_login<'s>(&'s self, provider: &'s Provider) -> Result<&'s Provider, Failure> {
        if provider.is_forward() { self.provider_named(self.caller.login(self.config)) } else { Ok(provider) }
    }

    /// Looks up an `id` of the form `prefix/rest`. The prefix is usually the name or alias of a provider.
    fn find_prefixed<'s>(&'s self, id: &'s str, prefix: &'s str, rest: &'s str) -> Result<ProviderModel<'s>, Failure> {
        let in_file = &self.config.settings.providers;
        let name = self.config.name_behind(prefix);

        // The whole id may be a gateway's own id for a model, as `vendor/model` is at OpenRouter.
        if name != NATIVE && !in_file.contains_key(name) {
            if let Some(provider) = self.provider_configured_with(id)? {
                return Ok((provider, id));
            }
            let is_usable_preset = self.config.presets.get(name).is_some_and(|preset| preset.access.is_ok());
            if !is_usable_preset && let Some(provider) = self.provider_listing(id)? {
                return Ok((provider, id));
            }
        }
        let provider = self.provider_named(name)?;
        Ok((provider, self.providers_own_id(provider, rest)))
    }

    /// Looks up an id that has no `/`. A model's name alone never decides which vendor gets the conversation.
    fn find_bare<'s>(&'s self, id: &'s str) -> Result<ProviderModel<'s>, Failure> {
        let native = self.provider_named(NATIVE);
        let is_listed_as_native = self.known.native_ids.contains(id);
        // Codex names a routed model with its provider. So a model from its own picker stays on the user's login, even
        // if a gateway offers the same id.
        let is_from_codex_picker = self.caller.has_chatgpt_login && (is_listed_as_native || is_codex_picker_id(id));
        if is_from_codex_picker && let Ok(native) = native {
            return Ok((native, id));
        }
        if let Some(provider) = self.provider_configured_with(id)? {
            return Ok((provider, id));
        }
        if let Some(found) = self.find_alias(id)? {
            return Ok(found);
        }
        let is_native = is_listed_as_native || is_native_id(id);
        if self.caller.native_route_is_closed && (is_native || id.starts_with("claude")) {
            return Err(super::native_route_closed(id));
        }
        match self.provider_listing(id) {
            // A gateway's list is no reason to take a native id from a caller that has its own credential for it.
            _ if is_native && native.is_ok() && self.caller.has_api_key && is_codex_picker_id(id) => {}
            Ok(Some(provider)) => return Ok((provider, id)),
            Err(ambiguous) if !is_native => return Err(ambiguous),
            Ok(None) | Err(_) => {}
        }

        let default_provider = self.config.settings.default_provider.as_deref();
        match (native, default_provider) {
            (Ok(native), _) if is_native => Ok((native, id)),
            // Codex compacts with a native model even in a routed thread.
            (Err(_), Some(name)) if is_native && self.caller.is_compaction => {
                let provider = self.provider_named(name)?;
                Ok((provider, provider.settings.default_model.as_deref().unwrap_or(id)))
            }
            (Err(disabled), _) if is_native => Err(disabled),
            (_, Some(name)) => Ok((self.provider_named(name)?, id)),
            (_, None) => Err(self.no_such_model(id)),
        }
    }

    fn no_such_model(&self, id: &str) -> Failure {
        let mut provider_by_model = BTreeMap::new();
        for provider in self.providers() {
            for model in self.config.offered_ids(provider).chain(self.known.ids(provider)) {
                provider_by_model.entry(model).or_insert(&provider.name);
            }
        }
        let nearest = nearest_names(id, provider_by_model.keys().copied());
        let nearest: Vec<String> =
            nearest.iter().map(|model| format!("`{}/{model}`", provider_by_model[model])).collect();
        let hint =
            if nearest.is_empty() { String::new() } else { format!(" (did you mean {}?)", nearest.join(" or ")) };
        unknown_model(format!(
            "no provider is known to have the model `{id}`{hint}, so nothing was sent; write it as PROVIDER/MODEL \
             (`ferrodex models list` shows them), or send all such ids to one provider with `defaultProvider`"
        ))
    }

    /// Fails if two providers have the alias.
    fn find_alias(&self, alias: &str) -> Result<Option<ProviderModel<'a>>, Failure> {
        let mut matches = self.providers().filter_map(|provider| Some((provider, aliased_model(provider, alias)?)));
        match (matches.next(), matches.next()) {
            (Some((first, _)), Some((second, _))) => Err(unknown_model(format!(
                "two providers have the alias `{alias}`; write `{}/{alias}` or `{}/{alias}`",
                first.name, second.name
            ))),
            (only, _) => Ok(only),
        }
    }

    /// The configured providers, with the default one first.
    fn providers(&self) -> impl Iterator<Item = &'a Provider> + use<'a> {
        let ResolvedConfig { providers, default_provider, .. } = self.config;
        let others = providers.values().filter(move |provider| provider.name != *default_provider);
        providers.get(default_provider).into_iter().chain(others)
    }

    /// The provider that the config gives this model.
    fn provider_configured_with(&self, model: &str) -> Result<Option<&'a Provider>, Failure> {
        let is_default_model = |provider: &Provider| provider.settings.default_model.as_deref() == Some(model);
        if let Some(provider) = self.only_provider(model, is_default_model)? {
            return Ok(Some(provider));
        }
        self.only_provider(model, |provider| self.config.offered_ids(provider).any(|id| id == model))
    }

    /// The provider whose own list of models has this one.
    fn provider_listing(&self, model: &str) -> Result<Option<&'a Provider>, Failure> {
        self.only_provider(model, |provider| self.known.ids(provider).any(|id| id == model))
    }

    /// The one provider that `has_model`. If several have, only `defaultProvider` can settle it.
    fn only_provider(
        &self,
        model: &str,
        has_model: impl Fn(&Provider) -> bool,
    ) -> Result<Option<&'a Provider>, Failure> {
        let mut matches = self.providers().filter(|provider| has_model(provider));
        match (matches.next(), matches.next()) {
            (Some(first), Some(second)) if self.config.settings.default_provider.as_ref() != Some(&first.name) => {
                Err(unknown_model(format!(
                    "several providers have the model `{model}`, so nothing was sent; write `{}/{model}` or `{}/{model}`",
                    first.name, second.name
                )))
            }
            (only, _) => Ok(only),
        }
    }

    fn provider_named(&self, name: &str) -> Result<&'a Provider, Failure> {
        if self.caller.has_named_key && self.config.is_unmentioned_preset(name) {
            return Err(unknown_model(format!(
                "the provider `{name}` is not offered to client keys; the gateway's operator can offer it with \
                 `ferrodex provider add {name}`"
            )));
        }
        if let Some(provider) = self.config.provider(name) {
            return Ok(provider);
        }
        if let Some(reason) = self.config.disabled.get(name).or(self.config.refused_presets.as_ref()) {
            return Err(unknown_model(reason));
        }
        if Preset::named(name).is_some() {
            let message = format!("`{name}` needs an address; run `ferrodex provider add {name} --base-url URL`");
            return Err(unknown_model(message));
        }
        let configured: Vec<&str> = self.config.providers.keys().map(String::as_str).collect();
        let presets = Preset::all().iter().map(|preset| preset.name);
        let hint = suggestion(name, presets.chain(configured.iter().copied()));
        Err(unknown_model(format!(
            "there is no provider `{name}`{hint}; the config has {}, and `ferrodex provider add` adds one",
            configured.join(", ")
        )))
    }

    /// The provider's own id for `written`, which may be an alias, or an id with each `/` written as `-`.
    fn providers_own_id<'s>(&'s self, provider: &'s Provider, written: &'s str) -> &'s str {
        let is_listed = self.known.listed.get(&provider.name).is_some_and(|models| models.contains_key(written));
        if is_listed || self.config.offered_ids(provider).any(|id| id == written) {
            return written;
        }
        if let Some(model) = aliased_model(provider, written) {
            return model;
        }
        let seen_before = self.config.settings.model_discovery.known_models.get(&provider.name);
        let seen_before = seen_before.into_iter().flat_map(|seen| &seen.ids).map(String::as_str);
        let mut ids = self.config.offered_ids(provider).chain(self.known.ids(provider)).chain(seen_before);
        ids.find(|id| model_id::flattens_to(id, written)).unwrap_or(written)
    }
}

fn meets(target: &Target, provider: &Provider, require: Requirements) -> bool {
    let must_be_local = require.local_only || require.remote_allowed == Some(false);
    target.profile.context_window >= require.min_context_window
        && (target.takes_images || !require.image_input)
        && (target.takes_tools || !require.tools)
        && !(target.profile.quirks.no_json_schema && require.structured_output)
        && (!must_be_local || (provider.address.is_local() && !provider.uses_chatgpt_login()))
}

fn aliased_model<'a>(provider: &'a Provider, alias: &str) -> Option<&'a str> {
    let mut aliases = provider.settings.model_aliases.iter();
    let (model, _) = aliases.find(|(_, candidate)| candidate.eq_ignore_ascii_case(alias))?;
    Some(model)
}

fn unknown_model(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::UnknownModel, message)
}
