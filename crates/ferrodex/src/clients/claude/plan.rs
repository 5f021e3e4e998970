//! Which variables and settings point Claude Code at a proxy.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use ferrodex_core::config::claude_code::{ClaudeAuth, ClaudeCode};
use ferrodex_core::log::display::counted;
use ferrodex_server::config::file::variable;
use serde_json::{Map, Value, json};

use super::Claude;
use crate::clients::gateway::Gateway;
use crate::daemon::proxy;
use crate::terminal;

pub(super) const BASE_URL: &str = "ANTHROPIC_BASE_URL";
pub(super) const PICKER: &str = "modelPicker";
/// Each sends Claude Code to a cloud's own endpoint, whatever the base URL.
const CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
/// Claude Code takes a model that it does not know to have this window, and so it takes its default model.
const ASSUMED_WINDOW: u64 = 1_000_000;
/// More entries than this would not fit a command line on Windows. `/model ID` takes the others.
const MAX_PICKER_ENTRIES: usize = 50;

#[derive(Clone, Copy)]
pub(crate) enum Proxy<'a> {
    /// At this URL, for one run.
    Local(&'a str),
    /// For good, so what this shell says of models is no guide.
    Team(&'a Gateway),
}

impl Proxy<'_> {
    fn url(&self) -> &str {
        match self {
            Self::Local(url) => url,
            Self::Team(gateway) => &gateway.url,
        }
    }

    async fn describe(self, model: &str) -> Option<Value> {
        match self {
            Self::Local(url) => proxy::describe(url, Some(model)).await,
            Self::Team(gateway) => gateway.describe(model).await,
        }
    }
}

/// Whether Claude Code would fail on `model` with no proxy.
pub(super) fn is_routed(model: &str) -> bool {
    let name = tier_of(model);
    let is_tier = tiers(&ClaudeCode::default()).iter().any(|(tier, _)| *tier == name);
    !is_tier && (!name.starts_with("claude-") || name.starts_with("claude-ocx") || name.contains('/'))
}

/// The tier that one of Claude Code's own names stands for. Any other id stays as it is, less its window.
fn tier_of(model: &str) -> &str {
    let name = model.trim_end_matches("[1m]");
    if matches!(name, "default" | "best" | "opusplan") { "opus" } else { name }
}

/// Each of Claude Code's names for a model, with the model that the config puts behind it.
fn tiers(settings: &ClaudeCode) -> [(&'static str, Option<&str>); 4] {
    let tiers = &settings.tier_models;
    let haiku = tiers.haiku.as_ref().or(settings.small_fast_model.as_ref());
    [
        ("opus", tiers.opus.as_ref()),
        ("sonnet", tiers.sonnet.as_ref()),
        ("haiku", haiku),
        ("fable", tiers.fable.as_ref()),
    ]
    .map(|(name, model)| (name, model.map(String::as_str).filter(|model| !model.is_empty())))
}

struct Routed<'a> {
    id: &'a str,
    window: u64,
}

impl<'a> Routed<'a> {
    fn read(model: &'a Value) -> Option<Self> {
        Some(Self { id: model["id"].as_str()?, window: model["context_length"].as_u64()? })
    }
}

pub(crate) struct Launch<'a> {
    claude: &'a Claude,
    settings: &'a ClaudeCode,
    proxy: Proxy<'a>,
    /// Claude Code sends its own credential, so its own models stay within reach.
    pub(crate) keeps_login: bool,
    routed: Vec<Routed<'a>>,
}

impl<'a> Launch<'a> {
    /// `list` is the proxy's list of models.
    pub(crate) fn new(claude: &'a Claude, settings: &'a ClaudeCode, proxy: Proxy<'a>, list: &'a Value) -> Self {
        let keeps_login = settings.auth_mode.map_or(claude.has_login, |mode| mode == ClaudeAuth::Subscription);
        // Only routed models have a window there.
        let routed = list["data"].as_array().into_iter().flatten().filter_map(Routed::read).collect();
        Self { claude, settings, proxy, keeps_login, routed }
    }

    pub(crate) fn count_routed(&self) -> String {
        counted(self.routed.len() as u64, "routed model")
    }

    /// `flag` is the model that Claude Code's command line chooses.
    pub(crate) async fn variables(&self, flag: Option<&str>) -> BTreeMap<String, String> {
        let for_this_run = |name| variable(name).filter(|_| matches!(self.proxy, Proxy::Local(_)));
        let (from_shell, settings) = (for_this_run("ANTHROPIC_MODEL"), self.settings);
        let stated = [flag, from_shell.as_deref(), settings.model.as_deref()].into_iter().flatten();
        let stated = stated.filter(|model| !model.is_empty());
        let main = self.main_model(stated.clone());
        let window = self.window(main).await;
        let tokens = for_this_run("CLAUDE_CODE_MAX_CONTEXT_TOKENS").or(window.map(|tokens| tokens.to_string()));

        let mut variables = BTreeMap::new();
        let mut set = |name: &str, value: Option<&str>| variables.extend(value.map(|it| (name.into(), it.into())));
        set(BASE_URL, Some(self.proxy.url()));
        for cloud in CLOUDS.into_iter().filter(|name| self.claude.variable(name).is_some()) {
            set(cloud, Some(""));
        }
        set("ANTHROPIC_MODEL", stated.clone().next());
        set("ANTHROPIC_SMALL_FAST_MODEL", settings.small_fast_model.as_deref().filter(|model| !model.is_empty()));
        set("CLAUDE_CODE_MAX_CONTEXT_TOKENS", tokens.as_deref());
        // With no login, a name that is left to mean a Claude model would lead nowhere.
        for (name, model) in tiers(settings) {
            let model = model.or(main.filter(|_| !self.keeps_login));
            set(&format!("ANTHROPIC_DEFAULT_{}_MODEL", name.to_uppercase()), model);
        }
        let is_default_routed = !self.keeps_login || settings.tier_models.opus.is_some();
        if is_default_routed && window.is_some_and(|window| window < ASSUMED_WINDOW) {
            set("CLAUDE_CODE_DISABLE_1M_CONTEXT", Some("1"));
        }
        if !self.keeps_login {
            set("ANTHROPIC_AUTH_TOKEN", Some("ferrodex"));
            set("ANTHROPIC_API_KEY", Some(""));
            set("CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY", Some("1"));
        } else if self.claude.variable("ANTHROPIC_AUTH_TOKEN").is_some_and(|token| !token.starts_with("sk-ant-")) {
            // It is another gateway's, and would take the place of the login.
            set("ANTHROPIC_AUTH_TOKEN", Some(""));
        }
        variables
    }

    /// The id behind the first choice that has one. What one of Claude Code's own names means, only the config says.
    fn main_model<'m>(&'m self, stated: impl Iterator<Item = &'m str>) -> Option<&'m str> {
        let tiers = tiers(self.settings);
        let mut meant = stated.chain(self.claude.saved_model()).chain(["default"]).filter_map(|model| {
            let name = tier_of(model);
            tiers.iter().find(|(tier, _)| *tier == name).map_or(Some(model), |(_, behind)| *behind)
        });
        let main = meant.next().or(self.routed.first().map(|model| model.id).filter(|_| !self.keeps_login));
        if main.is_none() && !self.keeps_login {
            let fix = if matches!(self.proxy, Proxy::Local(_)) { "run `ferrodex init`" } else { "tell its operator" };
            terminal::note(format_args!("warning: Claude Code has no login, and ferrodex has no model for it; {fix}"));
        }
        main
    }

    /// One window serves for every model that Claude Code does not know. If it starts on its own, the least is safe.
    async fn window(&self, main: Option<&str>) -> Option<u64> {
        let described = match main {
            Some(main) => self.proxy.describe(self.settings.mapped(main).unwrap_or(main)).await,
            None => None,
        };
        let known = described.as_ref().and_then(Routed::read).map(|model| model.window);
        let least = self.routed.iter().map(|model| model.window).min();
        self.settings.max_context_tokens.map(NonZeroU64::get).or(known).or(least)
    }

    /// Settings for this one run, if the environment cannot say it all.
    pub(crate) fn overlay(&self, variables: &BTreeMap<String, String>) -> Option<Value> {
        let mut overlay = Map::new();
        if variables.keys().any(|name| self.claude.overrides(name)) {
            overlay.insert("env".into(), json!(variables));
        }
        overlay.extend(self.picker().map(|picker| (PICKER.into(), picker)));
        (!overlay.is_empty()).then(|| overlay.into())
    }

    /// The routed models for `/model`. On a subscription Claude Code does not fetch the proxy's list.
    pub(crate) fn picker(&self) -> Option<Value> {
        let options = self.routed.iter().take(MAX_PICKER_ENTRIES).map(|it| json!({"model": it.id, "label": it.id}));
        (self.keeps_login && !self.routed.is_empty()).then(|| json!({"options": Value::from_iter(options)}))
    }
}
