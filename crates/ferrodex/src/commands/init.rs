//! `ferrodex init` adds providers to the config, from flags or by asking the user.
//!
//! - [`detect`] finds the providers that are ready to use on this machine.
//! - [`sidecars`] finds the ways to add web search and vision.
//! - [`wizard`] asks the questions.
//!
//! A key from the environment is not sent anywhere until the user has chosen its provider.

mod detect;
mod sidecars;
mod wizard;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{ConfigError, Preset, ResolvedConfig, suggestion};
use ferrodex_server::config::file;
use serde_json::json;

use super::findings::{self, Finding};
use super::output::{OutputFormat, exit_code};
use super::provider_check::ProviderChecker;
use super::{clouds, input, provider};
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Add this preset, or with --base-url a provider of your own. May be repeated
    #[arg(long = "provider", value_name = "NAME")]
    providers: Vec<String>,

    /// Its key, '${NAME}' for an environment variable, or - for standard input [default: the preset's variable]
    #[arg(long, value_name = "KEY", requires = "providers")]
    api_key: Option<String>,

    /// Its address [default: the preset's]
    #[arg(long, value_name = "URL", requires = "providers")]
    base_url: Option<String>,

    /// Add every provider whose key is in the environment, and the local servers that answer
    #[arg(short, long, conflicts_with = "providers")]
    yes: bool,

    /// Save without testing
    #[arg(long)]
    no_test: bool,

    /// Where to look for Ollama [default: localhost:11434]
    #[arg(long, env = "OLLAMA_HOST", value_name = "URL", hide_env_values = true)]
    ollama_url: Option<String>,

    /// Where to look for LM Studio [default: localhost:1234]
    #[arg(long, value_name = "URL")]
    lm_studio_url: Option<String>,

    /// Where to look for llama.cpp [default: localhost:8080]
    #[arg(long, value_name = "URL")]
    llama_cpp_url: Option<String>,

    /// Where to look for vLLM [default: localhost:8000]
    #[arg(long, value_name = "URL")]
    vllm_url: Option<String>,

    #[command(flatten)]
    format: OutputFormat,
}

/// A provider that may be added to the config.
#[derive(Clone)]
struct ProviderCandidate {
    name: String,
    change: ProviderChange,
}

impl ProviderCandidate {
    fn new(name: &str, base_url: Option<String>, api_key: Option<String>) -> Self {
        Self { name: name.to_owned(), change: ProviderChange { base_url, api_key, ..ProviderChange::default() } }
    }

    /// Adds the provider to `draft`. If it is there already, it keeps its other settings.
    fn apply(&self, draft: &mut Draft) -> Result<(), ConfigError> {
        match draft.get(&["providers", &self.name]) {
            Some(_) => draft.edit_provider(&self.name, &self.change),
            None => provider::add_to_draft(draft, &self.name, self.change.clone()),
        }
    }

    /// Returns the config as it would be with this provider, without saving it.
    fn preview_config(&self, home: &Home) -> Result<Arc<ResolvedConfig>> {
        let mut draft = file::draft(&home.config_file())?;
        self.apply(&mut draft)?;
        let (_, config) = draft.finish(&file::variable)?;
        Ok(Arc::new(config))
    }
}

/// One run of the command, with its results so far.
struct InitRun<'a> {
    args: &'a Args,
    home: &'a Home,
    /// The names of the providers that have been saved.
    added: Vec<String>,
    findings: Vec<Finding>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let config = home.read_config()?;
    let mut run = InitRun { args: &args, home, added: Vec::new(), findings: Vec::new() };
    let is_interactive = args.providers.is_empty() && !args.yes;
    if is_interactive {
        ensure!(
            input::is_interactive() && !args.format.json,
            "there is no terminal to ask in; name a provider with --provider, or take those that are found with --yes"
        );
        wizard::run(&mut run, &config).await?;
    } else {
        let candidates = if args.yes {
            detect::providers(&args, home, &config).await.into_iter().map(|detected| detected.candidate).collect()
        } else {
            candidates_from_flags(&args)?
        };
        for mut candidate in candidates {
            clouds::complete(&candidate.name, &mut candidate.change).await;
            if run.test(&candidate).await?.has_passed {
                run.save(&candidate)?;
            }
        }
    }

    // In the wizard, the user has already seen each failure and decided what to do about it.
    let ok = is_interactive || !findings::has_failure(&run.findings);
    let offers = if is_interactive { Vec::new() } else { sidecars::offers(home, &*home.read_config()?) };
    for offer in offers.iter().filter(|_| !args.format.json) {
        terminal::print(offer.to_text())?;
    }
    if args.format.json {
        terminal::print_json(&json!({"ok": ok, "added": run.added, "findings": run.findings, "offers": offers}))?;
    } else if run.added.is_empty() {
        let hint = if ok { "`ferrodex provider presets` lists the providers" } else { "--no-test saves it anyway" };
        terminal::print(format_args!("Nothing was added; {hint}."))?;
    } else {
        terminal::print(format_args!(
            "Saved {} in {}.\nNext: run `ferrodex start`, then `codex` or `claude`, and pick a model with /model.",
            run.added.join(", "),
            home.config_file().display()
        ))?;
    }
    Ok(exit_code(ok))
}

fn candidates_from_flags(args: &Args) -> Result<Vec<ProviderCandidate>> {
    if args.providers.len() > 1 && (args.api_key.is_some() || args.base_url.is_some()) {
        bail!("--api-key and --base-url belong to one --provider; run `ferrodex init` once for each");
    }
    if args.base_url.is_none()
        && let Some(name) = args.providers.iter().find(|name| Preset::named(name).is_none())
    {
        let hint = suggestion(name, Preset::all().iter().map(|preset| preset.name));
        bail!("there is no preset `{name}`{hint}; for a provider of your own, add --base-url");
    }
    let key = input::key_from_flag(args.api_key.clone())?;
    Ok(args.providers.iter().map(|name| ProviderCandidate::new(name, args.base_url.clone(), key.clone())).collect())
}

/// The outcome of testing a provider.
struct TestOutcome {
    has_passed: bool,
    /// Its models, if they are too many for a picker.
    many_models: Option<Vec<String>>,
}

impl InitRun<'_> {
    /// Tests a provider, and prints the findings.
    async fn test(&mut self, candidate: &ProviderCandidate) -> Result<TestOutcome> {
        let config = candidate.preview_config(self.home)?;
        if self.args.no_test {
            return Ok(TestOutcome { has_passed: true, many_models: None });
        }
        let provider = provider::find(&config, &candidate.name)?;
        let checker = ProviderChecker::standalone(self.home, &config);
        let findings = checker.check_all([provider]).await;
        if !self.args.format.json {
            for finding in &findings {
                terminal::print_labelled(finding.to_text())?;
            }
        }
        let has_passed = !findings::has_failure(&findings);
        self.findings.extend(findings);
        Ok(TestOutcome { has_passed, many_models: checker.overlong_list(provider) })
    }

    fn save(&mut self, candidate: &ProviderCandidate) -> Result<()> {
        file::edit(&self.home.config_file(), |draft| candidate.apply(draft))?;
        self.added.push(candidate.name.clone());
        Ok(())
    }
}
