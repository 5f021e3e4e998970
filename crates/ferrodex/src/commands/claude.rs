//! `ferrodex claude`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use ferrodex_core::config::claude_code::{ClaudeAuth, ClaudeCode};
use ferrodex_server::config_file::{self, variable};
use serde_json::{Map, Value, json};

use crate::claude::Claude;
use crate::home::Home;
use crate::{proxy, terminal};

/// Claude Code takes a model that it does not know to have this window, and so it takes its default model.
const ASSUMED_WINDOW: u64 = 1_000_000;
/// More entries than this would not fit a command line on Windows. `/model ID` takes the others.
const MAX_PICKER_ENTRIES: usize = 50;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Passed to Claude Code as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let claude = Claude::locate()?;
    let settings = config_file::read(&home.config_file())?.settings.claude_code;
    ensure!(settings.enabled != Some(false), "`claudeCode.enabled` is false in the config; set it to true");
    proxy::run_client(home, async |url| {
        let keeps_login = settings.auth_mode.map_or(claude.has_login, |mode| mode == ClaudeAuth::Subscription);
        let list = proxy::describe(url, None).await.unwrap_or_default();
        // Only routed models have a window there.
        let routed = list["data"].as_array().into_iter().flatten().filter_map(Routed::read).collect();
        let launch = Launch { claude: &claude, settings: &settings, url, keeps_login, routed };
        let variables = launch.variables(chosen_model(&args.args)).await;
        let mut command = Command::new(&claude.program);
        if let Some(overlay) = launch.overlay(&variables) {
            command.arg("--settings").arg(overlay.to_string());
        }
        command.envs(variables).args(args.args);
        Ok(command)
    })
    .await
}

/// The model that Claude Code's own flag chooses.
fn chosen_model(args: &[OsString]) -> Option<&str> {
    let args = args.iter().map(|arg| arg.to_str().unwrap_or_default()).take_while(|arg| *arg != "--");
    let flagged = [""].into_iter().chain(args.clone()).zip(args);
    flagged.filter_map(|(flag, arg)| if flag == "--model" { Some(arg) } else { arg.strip_prefix("--model=") }).last()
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

struct Launch<'a> {
    claude: &'a Claude,
    settings: &'a ClaudeCode,
    url: &'a str,
    /// Claude Code sends its own credential, so its own models stay within reach.
    keeps_login: bool,
    routed: Vec<Routed<'a>>,
}

impl Launch<'_> {
    async fn variables(&self, flag: Option<&str>) -> BTreeMap<String, String> {
        let (from_shell, settings) = (variable("ANTHROPIC_MODEL"), self.settings);
        let stated = [flag, from_shell.as_deref(), settings.model.as_deref()].into_iter().flatten();
        let stated = stated.filter(|model| !model.is_empty());
        let main = self.main_model(stated.clone());
        let window = self.window(main).await;
        let tokens = variable("CLAUDE_CODE_MAX_CONTEXT_TOKENS").or(window.map(|tokens| tokens.to_string()));

        let mut variables = BTreeMap::new();
        let mut set = |name: &str, value: Option<&str>| variables.extend(value.map(|it| (name.into(), it.into())));
        set("ANTHROPIC_BASE_URL", Some(self.url));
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
        } else if variable("ANTHROPIC_AUTH_TOKEN").is_some_and(|token| !token.starts_with("sk-ant-")) {
            // It is another gateway's, and would take the place of the login.
            set("ANTHROPIC_AUTH_TOKEN", Some(""));
        }
        variables
    }

    /// The id behind the first choice that has one. What one of Claude Code's own names means, only the config says.
    fn main_model<'m>(&'m self, stated: impl Iterator<Item = &'m str>) -> Option<&'m str> {
        let tiers = tiers(self.settings);
        let mut meant = stated.chain(self.claude.saved_model()).chain(["default"]).filter_map(|model| {
            let name = model.trim_end_matches("[1m]");
            let name = if matches!(name, "default" | "best" | "opusplan") { "opus" } else { name };
            tiers.iter().find(|(tier, _)| *tier == name).map_or(Some(model), |(_, behind)| *behind)
        });
        let main = meant.next().or(self.routed.first().map(|model| model.id).filter(|_| !self.keeps_login));
        if main.is_none() && !self.keeps_login {
            terminal::note("warning: Claude Code has no login, and ferrodex has no model for it; run `ferrodex init`");
        }
        main
    }

    /// One window serves for every model that Claude Code does not know. If it starts on its own, the least is safe.
    async fn window(&self, main: Option<&str>) -> Option<u64> {
        let described = match main {
            Some(main) => proxy::describe(self.url, Some(self.settings.mapped(main).unwrap_or(main))).await,
            None => None,
        };
        let known = described.as_ref().and_then(Routed::read).map(|model| model.window);
        let least = self.routed.iter().map(|model| model.window).min();
        self.settings.max_context_tokens.map(NonZeroU64::get).or(known).or(least)
    }

    /// Settings for this one run, if the environment cannot say it all.
    fn overlay(&self, variables: &BTreeMap<String, String>) -> Option<Value> {
        let mut overlay = Map::new();
        if variables.keys().any(|name| self.claude.overrides(name)) {
            overlay.insert("env".into(), json!(variables));
        }
        // On a subscription Claude Code does not fetch the proxy's list.
        if self.keeps_login && !self.routed.is_empty() {
            let options = self.routed.iter().take(MAX_PICKER_ENTRIES).map(|it| json!({"model": it.id, "label": it.id}));
            overlay.insert("modelPicker".into(), json!({"options": Value::from_iter(options)}));
        }
        (!overlay.is_empty()).then(|| overlay.into())
    }
}
