//! From the model id that a client sent to the targets that may serve it.

mod base_url;
mod claude_login;
mod model_id;
mod profile;
mod rules;
mod scope;
pub mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};

pub use crate::catalog::KnownModels;
use crate::config::file::{Combo, EffortMode, Trigger};
use crate::config::{ComboPolicy, NATIVE, Preset, Provider, ResolvedConfig, suggestion};
use crate::routing::target::Target;
pub use base_url::BaseUrl;
use model_id::ModelId;
pub(crate) use model_id::flattens_to;
pub use model_id::{claude_id, is_native_id};
pub(crate) use profile::quirks;
pub use rules::route;

#[derive(Debug, Clone, Copy, Default)]
pub struct Caller {
    /// It sent a bearer token and no `chatgpt-account-id`.
    pub has_api_key: bool,
    pub has_chatgpt_login: bool,
    pub has_anthropic_credential: bool,
    /// That credential is the token of a Claude subscription, and not an API key.
    pub has_claude_subscription: bool,
    /// It came to `/v1/messages`.
    pub speaks_messages: bool,
    pub is_compaction: bool,
    /// What caused the compaction, if the client says.
    pub trigger: Option<Trigger>,
    pub is_subagent: bool,
}

impl Caller {
    pub fn of(headers: &http::HeaderMap) -> Self {
        let has_chatgpt_login = headers.contains_key("chatgpt-account-id");
        Self {
            has_api_key: headers.contains_key("authorization") && !has_chatgpt_login,
            has_chatgpt_login,
            has_anthropic_credential: claude_login::has_token(headers, claude_login::ANY_TOKEN),
            has_claude_subscription: claude_login::has_token(headers, claude_login::SUBSCRIPTION_TOKEN),
            ..Self::default()
        }
    }

    /// Whether its credential is, or may be, meant for Anthropic or a gateway of Anthropic's protocol.
    fn is_foreign_to_openai(&self) -> bool {
        self.has_anthropic_credential || (self.speaks_messages && !self.has_chatgpt_login)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Route {
    /// Never empty. A combo gives its usable targets, in order.
    pub targets: Vec<Arc<Target>>,
    /// Set if the model id names a combo.
    pub combo: Option<ComboPolicy>,
    /// The thread's own model could not read a compaction that these targets encrypted, so they are to write text.
    pub wants_summary: bool,
}

fn as_named(config: &ResolvedConfig, known: &KnownModels, model: &str, caller: &Caller) -> Result<Route, Failure> {
    let id = ModelId::read(model);
    let router = Router { config, known, caller, is_fast: id.is_fast };
    if let Some((name, combo)) = router.combo(&id.name)? {
        return Ok(Route {
            targets: router.combo_targets(combo)?,
            combo: Some(ComboPolicy::resolve(name, combo)),
            ..Route::default()
        });
    }
    if let Some(target) = claude_login::target(config, &id.name, caller) {
        return Ok(Route { targets: vec![Arc::new(target)], ..Route::default() });
    }
    let (provider, model) = match id.name.split_once('/') {
        Some((prefix, rest)) => router.prefixed(&id.name, prefix, rest)?,
        None => router.bare(&id.name)?,
    };
    if model.is_empty() {
        return Err(unknown("the request names no model; `ferrodex models list` shows them"));
    }
    Ok(Route { targets: vec![Arc::new(router.target(provider, model)?)], ..Route::default() })
}

/// Where Codex's other routes are relayed.
pub fn native(config: &ResolvedConfig, caller: &Caller) -> Option<Arc<Target>> {
    let provider = config.providers.get(NATIVE).filter(|provider| provider.protocol == UpstreamProtocol::Responses)?;
    endpoint(config, provider, caller).ok().map(Arc::new)
}

/// A provider's address and credential, with no model.
pub fn endpoint(config: &ResolvedConfig, provider: &Provider, caller: &Caller) -> Result<Target, Failure> {
    Router { config, known: &KnownModels::default(), caller, is_fast: false }.target(provider, "")
}

fn unknown(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::UnknownModel, message)
}

struct Router<'a> {
    config: &'a ResolvedConfig,
    known: &'a KnownModels,
    caller: &'a Caller,
    is_fast: bool,
}

type Choice<'a> = (&'a Provider, &'a str);

impl<'a> Router<'a> {
    fn combo(&self, id: &str) -> Result<Option<(&'a str, &'a Combo)>, Failure> {
        let combos = &self.config.settings.combos;
        let found = match id.strip_prefix("combo/") {
            None => combos.iter().find(|(_, combo)| combo.alias.as_deref() == Some(id)),
            Some(name) => Some(combos.get_key_value(name).ok_or_else(|| {
                let hint = suggestion(name, combos.keys().map(String::as_str));
                unknown(format!("there is no combo `{name}`{hint}; `ferrodex combo list` shows them"))
            })?),
        };
        Ok(found.map(|(name, combo)| (name.as_str(), combo)))
    }

    fn combo_targets(&self, combo: &'a Combo) -> Result<Vec<Arc<Target>>, Failure> {
        let (mut targets, mut first_fault) = (Vec::new(), None);
        for member in &combo.targets {
            match self.named(&member.provider).and_then(|p| self.target(p, self.model_at(p, &member.model))) {
                Ok(mut target) => {
                    let effort = match combo.default_effort_mode {
                        EffortMode::Fallback => &mut target.profile.default_effort,
                        EffortMode::Force => &mut target.profile.pinned_effort,
                    };
                    *effort = combo.default_effort.clone().or(effort.take());
                    target.weight = member.weight.map_or(1, u32::from);
                    targets.push(Arc::new(target));
                }
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        first_fault.filter(|_| targets.is_empty()).map_or(Ok(targets), Err)
    }

    fn prefixed(&self, id: &'a str, prefix: &str, rest: &'a str) -> Result<Choice<'a>, Failure> {
        let written = &self.config.settings.providers;
        let aliased = written.iter().find(|(_, p)| p.alias.as_ref().is_some_and(|a| a.eq_ignore_ascii_case(prefix)));
        let name = aliased.map_or(prefix, |(name, _)| name);
        let is_configured = name == NATIVE || written.contains_key(name);
        if !is_configured {
            // The whole id may be a gateway's own name for a model, such as `vendor/model`.
            let has_key = self.config.presets.get(name).is_some_and(|preset| preset.access.is_ok());
            let discovered = || self.in_order().find(|p| !has_key && self.known.ids(p).any(|listed| listed == id));
            if let Some(provider) = self.offering(id).or_else(discovered) {
                return Ok((provider, id));
            }
        }
        let provider = self.named(name)?;
        Ok((provider, self.model_at(provider, rest)))
    }

    fn bare(&self, id: &'a str) -> Result<Choice<'a>, Failure> {
        if is_native_id(id) {
            return match (self.named(NATIVE), self.offering(id)) {
                (Ok(native), _) | (Err(_), Some(native)) => Ok((native, id)),
                (Err(_), None) if self.caller.is_compaction => {
                    let provider = self.named(&self.config.default_provider)?;
                    Ok((provider, provider.settings.default_model.as_deref().unwrap_or(id)))
                }
                (Err(disabled), None) => Err(disabled),
            };
        }
        let by_default = || self.in_order().find(|provider| provider.settings.default_model.as_deref() == Some(id));
        let by_family = || {
            let family = model_id::family(id)?;
            self.in_order().find(|provider| provider.name.split('-').next() == Some(family))
        };
        if let Some(provider) = by_default().or_else(by_family).or_else(|| self.offering(id)) {
            return Ok((provider, id));
        }
        let mut aliased = self.in_order().filter_map(|provider| Some((provider, aliased_model(provider, id)?)));
        match (aliased.next(), aliased.next()) {
            (Some((one, _)), Some((other, _))) => {
                let (one, other) = (&one.name, &other.name);
                Err(unknown(format!("two providers have the alias `{id}`; write `{one}/{id}` or `{other}/{id}`")))
            }
            (Some(choice), None) => Ok(choice),
            (None, _) => Ok((self.named(&self.config.default_provider)?, id)),
        }
    }

    /// The configured providers, the default one first.
    fn in_order(&self) -> impl Iterator<Item = &'a Provider> + use<'a> {
        let ResolvedConfig { providers, default_provider, .. } = self.config;
        let others = providers.values().filter(move |provider| provider.name != *default_provider);
        providers.get(default_provider).into_iter().chain(others)
    }

    fn offering(&self, id: &str) -> Option<&'a Provider> {
        self.in_order().find(|provider| self.config.offered_ids(provider).any(|offered| offered == id))
    }

    fn named(&self, name: &str) -> Result<&'a Provider, Failure> {
        let ResolvedConfig { providers, disabled, .. } = self.config;
        self.config.provider(name).ok_or_else(|| match (disabled.get(name), Preset::named(name)) {
            (Some(why), _) => unknown(why),
            (None, Some(_)) => {
                unknown(format!("`{name}` needs an address; run `ferrodex provider add {name} --base-url URL`"))
            }
            (None, None) => {
                let names = || providers.keys().map(String::as_str);
                let hint = suggestion(name, Preset::all().iter().map(|preset| preset.name).chain(names()));
                let names = names().collect::<Vec<_>>().join(", ");
                unknown(format!(
                    "there is no provider `{name}`{hint}; the config has {names}, and `ferrodex provider add` adds one"
                ))
            }
        })
    }

    /// The provider's own id for `written`, which may be an alias, or an id with each `/` written as `-`.
    fn model_at(&self, provider: &'a Provider, written: &'a str) -> &'a str {
        let listed = self.known.listed.get(&provider.name);
        let seen = self.config.settings.model_discovery.known_models.get(&provider.name);
        let offered = || self.config.offered_ids(provider);
        if listed.is_some_and(|models| models.contains_key(written)) || offered().any(|id| id == written) {
            return written;
        }
        let seen = seen.into_iter().flat_map(|seen| &seen.ids).map(String::as_str);
        let mut ids = offered().chain(self.known.ids(provider)).chain(seen);
        aliased_model(provider, written)
            .or_else(|| ids.find(|id| model_id::flattens_to(id, written)))
            .unwrap_or(written)
    }
}

fn aliased_model<'a>(provider: &'a Provider, alias: &str) -> Option<&'a str> {
    let mut aliases = provider.settings.model_aliases.iter();
    aliases.find(|(_, known)| known.eq_ignore_ascii_case(alias)).map(|(model, _)| model.as_str())
}
