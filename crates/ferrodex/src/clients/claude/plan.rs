//! Decides which variables and settings point Claude Code at a proxy or a gateway.
//!
//! Claude Code has its own names for models, such as `opus` and `haiku`. They are called tiers here, and the config can
//! map each tier to any model.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use ferrodex_core::config::file::claude_code::{ClaudeAuth, ClaudeCode};
use ferrodex_core::model_id::is_anthropic_id;
use ferrodex_server::config::file;
use serde_json::{Value, json};

use super::ClaudeSettings;
use super::{ANTHROPIC_KEY_PREFIX, ClaudeInstall, wiring};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::picks::Pick;
use crate::home::Home;
use crate::terminal;

pub(super) const BASE_URL: &str = "ANTHROPIC_BASE_URL";
pub(super) const PICKER: &str = "modelPicker";
/// Each of these sends Claude Code to a cloud's own endpoint, regardless of the base URL.
const CLOUD_VARIABLES: [&str; 5] = [
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
];
/// The context window that Claude Code assumes for its default model, and for any model that it does not know.
const ASSUMED_WINDOW: u64 = 1_000_000;
/// Keeps the settings file readable. The other models can be chosen with `/model ID`.
const MAX_PICKER_ENTRIES: usize = 100;

/// The variable with which the user sends Claude Code to an endpoint of their own, if there is one.
pub(crate) fn other_endpoint_variable(claude: &ClaudeInstall, home: &Home) -> Option<&'static str> {
    let is_on = |value: String| !matches!(value.trim().to_lowercase().as_str(), "" | "0" | "false" | "no" | "off");
    let cloud = CLOUD_VARIABLES.into_iter().find(|name| claude.variable(name).is_some_and(is_on));
    cloud
        .or_else(|| claude.variable(BASE_URL).is_some_and(|url| endpoint::is_elsewhere(&url, home)).then_some(BASE_URL))
}

/// Whether Claude Code goes through no proxy and no cloud.
pub(crate) fn points_at_anthropic(claude: &ClaudeInstall, home: &Home) -> bool {
    claude.variable(BASE_URL).is_none_or(|url| url.is_empty()) && other_endpoint_variable(claude, home).is_none()
}

/// Whether Claude Code would fail on `model` without a proxy.
pub(super) fn is_routed(model: &str) -> bool {
    let name = canonical_name(model);
    let is_tier = tiers(&ClaudeCode::default()).iter().any(|tier| tier.name == name);
    !is_tier && !is_anthropic_id(name)
}

/// Removes the `[1m]` suffix, and turns Claude Code's other names for the `opus` tier into that name.
fn canonical_name(model: &str) -> &str {
    let name = model.trim_end_matches("[1m]");
    if matches!(name, "default" | "best" | "opusplan") { "opus" } else { name }
}

/// One of Claude Code's names for a model, with the model that the config maps it to.
struct ModelTier<'a> {
    name: &'static str,
    model: Option<&'a str>,
}

fn tiers(config: &ClaudeCode) -> [ModelTier<'_>; 4] {
    let models = &config.tier_models;
    let haiku = models.haiku.as_deref().or(config.small_fast_model.as_deref());
    [
        ModelTier { name: "opus", model: non_empty(models.opus.as_deref()) },
        ModelTier { name: "sonnet", model: non_empty(models.sonnet.as_deref()) },
        ModelTier { name: "haiku", model: non_empty(haiku) },
        ModelTier { name: "fable", model: non_empty(models.fable.as_deref()) },
    ]
}

fn non_empty(model: Option<&str>) -> Option<&str> {
    model.filter(|model| !model.is_empty())
}

/// A routed model in the proxy's list.
struct RoutedModel<'a> {
    id: &'a str,
    context_window: u64,
    description: Option<&'a str>,
}

impl<'a> RoutedModel<'a> {
    /// Returns `None` for any other entry. The proxy lists a context window only for routed models.
    fn from_json(model: &'a Value) -> Option<Self> {
        let context_window = model["context_length"].as_u64()?;
        Some(Self { id: model["id"].as_str()?, context_window, description: model["description"].as_str() })
    }
}

/// Works out Claude Code's variables and settings from the config, its login and the proxy's models.
pub(crate) struct ClaudePlanner<'a> {
    claude: &'a ClaudeInstall,
    /// The `claudeCode` section of ferrodex's config.
    config: &'a ClaudeCode,
    endpoint: ProxyEndpoint<'a>,
    /// Whether Claude Code sends its own credential, so that Anthropic's models remain usable.
    pub(crate) keeps_login: bool,
    /// The user's work is bound to an endpoint of their own, so no model may be chosen for them.
    has_other_endpoint: bool,
    routed_models: Vec<RoutedModel<'a>>,
    /// The routed model that the user last picked, which comes back in place of the one in its settings.
    pub(crate) pick: Option<Pick>,
}

impl<'a> ClaudePlanner<'a> {
    /// `model_list` is the body of the proxy's `/v1/models`.
    pub(crate) fn new(
        claude: &'a ClaudeInstall,
        config: &'a ClaudeCode,
        endpoint: ProxyEndpoint<'a>,
        model_list: &'a Value,
    ) -> Self {
        let keeps_login = config.auth_mode.map_or(claude.has_login, |mode| mode == ClaudeAuth::Subscription);
        let routed_models =
            model_list["data"].as_array().into_iter().flatten().filter_map(RoutedModel::from_json).collect();
        Self { claude, config, endpoint, keeps_login, has_other_endpoint: false, routed_models, pick: None }
    }

    /// Plans for a run in which Anthropic's own models are off.
    pub(crate) fn without_native_route(self) -> Self {
        Self { keeps_login: false, has_other_endpoint: true, ..self }
    }

    pub(crate) fn routed_model_count(&self) -> usize {
        self.routed_models.len()
    }

    /// The environment variables for Claude Code. `model_flag` is the value of its own `--model` flag.
    pub(crate) async fn variables(&self, model_flag: Option<&str>) -> BTreeMap<String, String> {
        let shell_model = self.shell_variable("ANTHROPIC_MODEL");
        let chosen_models: Vec<&str> = [model_flag, shell_model.as_deref(), self.config.model.as_deref()]
            .into_iter()
            .filter_map(non_empty)
            .collect();
        let main_model = self.main_model(&chosen_models);
        if main_model.is_none() && !self.keeps_login && !self.has_other_endpoint {
            self.warn_of_no_model();
        }
        let window = self.context_window(main_model).await;
        let max_tokens =
            self.shell_variable("CLAUDE_CODE_MAX_CONTEXT_TOKENS").or(window.map(|tokens| tokens.to_string()));

        let mut variables = BTreeMap::new();
        let mut set = |name: &str, value: &str| {
            variables.insert(name.to_owned(), value.to_owned());
        };
        set(BASE_URL, self.endpoint.url());
        // With these headers the proxy can tell background work from the user's turns, and keep it on the same model.
        set("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1");
        for name in CLOUD_VARIABLES {
            if self.claude.variable(name).is_some() {
                set(name, "");
            }
        }
        if let Some(model) = chosen_models.first() {
            set("ANTHROPIC_MODEL", model);
        }
        if let Some(model) = non_empty(self.config.small_fast_model.as_deref()) {
            set("ANTHROPIC_SMALL_FAST_MODEL", model);
        }
        if let Some(tokens) = &max_tokens {
            set("CLAUDE_CODE_MAX_CONTEXT_TOKENS", tokens);
        }
        // Titles, sub-agents and other background work ask for a tier. Without a login, an unmapped tier would be an
        // Anthropic model that cannot be reached. With one, it would send a routed run's files to Anthropic.
        // After a pick the tiers stay as they are, so that the user can pick one again. The proxy then keeps
        // background work on the model of the session's turns.
        let is_routed_run = matches!(self.endpoint, ProxyEndpoint::OneRun(_))
            && self.pick.is_none()
            && main_model.is_some_and(|model| is_routed(self.config.mapped(model).unwrap_or(model)));
        let tier_fallback = if self.keeps_login && !is_routed_run { None } else { main_model };
        for tier in tiers(self.config) {
            if let Some(model) = tier.model.or(tier_fallback) {
                set(&format!("ANTHROPIC_DEFAULT_{}_MODEL", tier.name.to_uppercase()), model);
            }
        }
        let is_default_model_routed = !self.keeps_login || self.config.tier_models.opus.is_some();
        if is_default_model_routed && window.is_some_and(|window| window < ASSUMED_WINDOW) {
            set("CLAUDE_CODE_DISABLE_1M_CONTEXT", "1");
        }
        if !self.keeps_login {
            set("ANTHROPIC_AUTH_TOKEN", "ferrodex");
            set("ANTHROPIC_API_KEY", "");
            set("CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY", "1");
        } else if self
            .claude
            .variable("ANTHROPIC_AUTH_TOKEN")
            .is_some_and(|token| !token.starts_with(ANTHROPIC_KEY_PREFIX))
        {
            // This token is for another gateway, and Claude Code would send it instead of the login.
            set("ANTHROPIC_AUTH_TOKEN", "");
        }
        variables
    }

    /// Reads a variable of this shell. What is written to Claude Code's settings applies in other shells too, so it
    /// ignores them.
    fn shell_variable(&self, name: &str) -> Option<String> {
        match self.endpoint {
            ProxyEndpoint::OneRun(_) => file::variable(name),
            ProxyEndpoint::Wired(_) | ProxyEndpoint::Gateway(_) => None,
        }
    }

    /// The id of the model that Claude Code starts with, if it is known.
    ///
    /// The candidates are `chosen_models`, the model saved in its settings, and its default. A tier counts only if the
    /// config maps it to a model. Without a login, the last resort is the first routed model.
    fn main_model<'m>(&'m self, chosen_models: &[&'m str]) -> Option<&'m str> {
        let tiers = tiers(self.config);
        let saved_model = self.pick.as_ref().map(|pick| pick.model.as_str()).or(self.claude.saved_model());
        for candidate in chosen_models.iter().copied().chain(saved_model).chain(["default"]) {
            let Some(tier) = tiers.iter().find(|tier| tier.name == canonical_name(candidate)) else {
                return Some(candidate);
            };
            if tier.model.is_some() {
                return tier.model;
            }
        }
        if self.keeps_login || self.has_other_endpoint {
            return None;
        }
        self.routed_models.first().map(|model| model.id)
    }

    fn warn_of_no_model(&self) {
        let fix = match self.endpoint {
            ProxyEndpoint::OneRun(_) | ProxyEndpoint::Wired(_) => "run `ferrodex init`",
            ProxyEndpoint::Gateway(_) => "tell its operator",
        };
        terminal::eprint(format_args!("warning: Claude Code has no login, and ferrodex has no model for it; {fix}"));
    }

    /// The one context window that Claude Code will use for every model that it does not know.
    ///
    /// The config decides first, and then the main model. If that is not a routed model, the smallest window is used,
    /// because it is safe for whichever model the user switches to.
    async fn context_window(&self, main_model: Option<&str>) -> Option<u64> {
        let description = match main_model {
            Some(model) => self.endpoint.describe_model(self.config.mapped(model).unwrap_or(model)).await,
            None => None,
        };
        let main_window = description.as_ref().and_then(RoutedModel::from_json).map(|model| model.context_window);
        let smallest_window = self.routed_models.iter().map(|model| model.context_window).min();
        self.config.max_context_tokens.map(NonZeroU64::get).or(main_window).or(smallest_window)
    }

    /// The contents of a file for Claude Code's `--settings` flag.
    ///
    /// It holds the picker and the pick, and `variables` too if the user's settings would override one of them. Only the
    /// last such flag counts, so it also holds what the user's own flag gave.
    pub(crate) fn settings_for_run(&self, variables: &BTreeMap<String, String>) -> String {
        let is_overridden = variables.keys().any(|name| self.claude.settings_define(name));
        let variables = if is_overridden { variables } else { &BTreeMap::new() };
        let mut changes = wiring::changes(variables, self.picker());
        changes.extend(self.pick.iter().flat_map(Pick::changes::<ClaudeSettings>));
        let mut settings = Value::Object(self.claude.flag_settings.clone());
        for change in changes {
            if let Some(value) = change.value {
                *change.path.iter().fold(&mut settings, |object, key| {
                    if !object.is_object() {
                        *object = json!({});
                    }
                    &mut object[key]
                }) = value;
            }
        }
        settings.to_string()
    }

    /// The setting that lists the routed models in `/model`, unless the user has their own.
    ///
    /// Without a login it replaces Claude Code's own entries, each of which would stand for the same routed model.
    pub(crate) fn picker(&self) -> Option<Value> {
        if self.routed_models.is_empty() || self.claude.has_users_picker() {
            return None;
        }
        let option = |model: &RoutedModel<'_>| json!({"model": model.id, "label": model.id, "description": model.description.unwrap_or("Through ferrodex")});
        let options: Vec<Value> = self.routed_models.iter().take(MAX_PICKER_ENTRIES).map(option).collect();
        Some(json!({"options": options, "replaceBuiltInOptions": !self.keeps_login}))
    }
}
