//! `ferrodex init`. A key from the environment is sent nowhere until its provider has been chosen.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dialoguer::console::Term;
use dialoguer::{Confirm, FuzzySelect, Input, Password};
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{Preset, ResolvedConfig, suggestion};
use ferrodex_server::Discovery;
use ferrodex_server::config::file;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use super::{import, provider};
use crate::commands::output::Format;
use crate::commands::provider_check::Finding;
use crate::commands::{output, provider_check};
use crate::home::Home;
use crate::terminal;

const LOCAL_PATIENCE: Duration = Duration::from_secs(2);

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

    #[command(flatten)]
    format: Format,
}

#[derive(Clone)]
struct Choice {
    name: String,
    change: ProviderChange,
}

impl Choice {
    fn new(name: &str, base_url: Option<String>, api_key: Option<String>) -> Self {
        Self { name: name.to_owned(), change: ProviderChange { base_url, api_key, ..ProviderChange::default() } }
    }

    /// A provider that the config has keeps its other settings.
    fn apply(&self, draft: &mut Draft) -> Result<(), ferrodex_core::config::ConfigError> {
        match draft.get(&["providers", &self.name]) {
            Some(_) => draft.edit_provider(&self.name, &self.change),
            None => provider::add(draft, &self.name, self.change.clone(), false),
        }
    }

    /// The config as it would be with this provider.
    fn trial(&self, home: &Home) -> Result<Arc<ResolvedConfig>> {
        let mut draft = file::draft(&home.config_file())?;
        self.apply(&mut draft)?;
        Ok(Arc::new(draft.finish(&file::variable)?.1))
    }
}

/// What has come of the run so far.
#[derive(Default)]
struct Outcome {
    added: Vec<String>,
    findings: Vec<Finding>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let config = output::read(home)?;
    let mut outcome = Outcome::default();
    let asks = args.providers.is_empty() && !args.yes;
    if asks {
        ensure!(
            io::stdin().is_terminal() && io::stderr().is_terminal() && !args.format.json,
            "there is no terminal to ask in; name a provider with --provider, or take those that are found with --yes"
        );
        restore_cursor_on_interrupt()?;
        wizard(&args, home, &config, &mut outcome).await.inspect_err(|_| _ = Term::stderr().show_cursor())?;
    } else {
        let choices = if args.yes {
            found(&args, home, &config).await.into_iter().map(|it| it.0).collect()
        } else {
            named(&args)?
        };
        for choice in choices {
            take(&choice, &args, home, &mut outcome, || Ok(false)).await?;
        }
    }

    let ok = asks || !provider_check::has_failure(&outcome.findings);
    if args.format.json {
        terminal::json(&json!({"ok": ok, "added": outcome.added, "findings": outcome.findings}))?;
    } else if outcome.added.is_empty() {
        let hint = if ok { "`ferrodex provider presets` lists the providers" } else { "--no-test saves it anyway" };
        terminal::say(format_args!("Nothing was added; {hint}."))?;
    } else {
        terminal::say(format_args!(
            "Saved {} in {}.\nNext: run `ferrodex start`, then `codex`, and pick a model with /model.",
            outcome.added.join(", "),
            home.config_file().display()
        ))?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn named(args: &Args) -> Result<Vec<Choice>> {
    if args.providers.len() > 1 && (args.api_key.is_some() || args.base_url.is_some()) {
        bail!("--api-key and --base-url belong to one --provider; run `ferrodex init` once for each");
    }
    if let Some(name) = args.providers.iter().find(|name| Preset::named(name).is_none() && args.base_url.is_none()) {
        let hint = suggestion(name, Preset::all().iter().map(|preset| preset.name));
        bail!("there is no preset `{name}`{hint}; for a provider of your own, add --base-url");
    }
    let key = output::key_from_flag(args.api_key.clone())?;
    Ok(args.providers.iter().map(|name| Choice::new(name, args.base_url.clone(), key.clone())).collect())
}

/// Tests a provider and saves it. If the test fails, `anyway` decides.
async fn take(
    choice: &Choice,
    args: &Args,
    home: &Home,
    outcome: &mut Outcome,
    anyway: impl Fn() -> Result<bool>,
) -> Result<()> {
    let config = choice.trial(home)?;
    let mut findings = Vec::new();
    if !args.no_test {
        let discovery = Discovery::alone(config.clone(), home.data_dir());
        findings = provider_check::provider(&discovery, provider::find(&config, &choice.name)?).await;
    }
    if !args.format.json {
        findings.iter().try_for_each(|finding| terminal::say(finding.lines()))?;
    }
    if !provider_check::has_failure(&findings) || anyway()? {
        file::edit(&home.config_file(), |draft| choice.apply(draft))?;
        outcome.added.push(choice.name.clone());
    }
    outcome.findings.extend(findings);
    Ok(())
}

/// The providers that the config lacks and that are ready to use, each with the words that say how it was found.
async fn found(args: &Args, home: &Home, config: &ResolvedConfig) -> Vec<(Choice, String)> {
    let is_new = |name: &str| !config.settings.providers.contains_key(name);
    let mut found = Vec::new();
    // Where presets share a variable, its key goes to the first that has it as its usual one.
    let hosted = || Preset::all().iter().filter(|preset| preset.needs_key() && !preset.needs_url());
    for preset in hosted() {
        let Some(variable) = preset.key_variable_in(&file::variable) else { continue };
        let owner = hosted().find(|other| other.key_variables.first() == Some(&variable)).unwrap_or(preset);
        if owner.name == preset.name && is_new(preset.name) {
            found.push((Choice::new(preset.name, None, None), format!("{}, with the key in {variable}", preset.title)));
        }
    }
    let local = [("ollama", &args.ollama_url, 11434), ("lm-studio", &args.lm_studio_url, 1234)];
    let answering = local.into_iter().filter(|(name, ..)| is_new(name)).map(async |(name, url, port)| {
        let choice =
            Choice::new(name, url.as_deref().filter(|url| !url.is_empty()).map(|url| local_url(url, port)), None);
        // Whatever listens there gets no key before it is chosen.
        let keyless = ProviderChange { auth_mode: Some("local".to_owned()), ..choice.change.clone() };
        let config = Choice { change: keyless, ..choice.clone() }.trial(home).ok()?;
        let (discovery, provider) = (Discovery::alone(config.clone(), home.data_dir()), config.providers.get(name)?);
        timeout(LOCAL_PATIENCE, discovery.probe(provider)).await.ok()?.pop()?.outcome.ok()?;
        Some((choice, format!("{}, running at {}", provider.preset?.title, provider.address.origin())))
    });
    found.extend(join_all(answering).await.into_iter().flatten());
    found
}

/// `OLLAMA_HOST` may leave out the scheme and the port, and may name every interface.
fn local_url(written: &str, port: u16) -> String {
    let written = written.trim().replace("0.0.0.0", "127.0.0.1");
    match (written.contains("://"), written.contains(':')) {
        (true, _) => written,
        (false, true) => format!("http://{written}"),
        (false, false) => format!("http://{written}:{port}"),
    }
}

/// A prompt hides the cursor, and blocks this thread while it does.
fn restore_cursor_on_interrupt() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || {
        if runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            let _ = Term::stderr().show_cursor();
            std::process::exit(130);
        }
    });
    Ok(())
}

async fn wizard(args: &Args, home: &Home, config: &ResolvedConfig, outcome: &mut Outcome) -> Result<()> {
    let confirm = |question: &str, usual| Ok(Confirm::new().with_prompt(question).default(usual).interact()?);
    let anyway = || confirm("Save it anyway?", false);
    if !home.config_file().exists() && import::usual_file().is_ok_and(|file| file.exists()) {
        terminal::say("OpenCodex has a config here. To take that over, press Ctrl-C and run `ferrodex import`.")?;
    }
    for (choice, words) in found(args, home, config).await {
        if confirm(&format!("Add {}?", terminal::one_line(words)), true)? {
            take(&choice, args, home, outcome, anyway).await?;
        }
    }
    while outcome.added.is_empty() || confirm("Add another provider?", false)? {
        let Some(choice) = pick()? else { break };
        if let Err(error) = take(&choice, args, home, outcome, anyway).await {
            terminal::note(format_args!("error: {error}"));
        }
    }
    Ok(())
}

/// `None` if the user has had enough.
fn pick() -> Result<Option<Choice>> {
    let presets = Preset::all();
    let titles = presets.iter().map(|preset| format!("{} [{}]", preset.title, preset.name));
    let titles = titles.chain(["Other: any OpenAI-compatible server".to_owned()]);
    let list = FuzzySelect::new().with_prompt("Provider (type to search, Esc to finish)").items(titles).default(0);
    let Some(at) = list.max_length(10).interact_opt()? else { return Ok(None) };
    let preset = presets.get(at);
    let ask = |question: &str, usual: &str| {
        Input::<String>::new().with_prompt(question).with_initial_text(usual).interact_text()
    };

    let name = preset.map_or_else(|| ask("A short name for it", ""), |preset| Ok(preset.name.to_owned()))?;
    let base_url = match preset {
        Some(preset) if preset.needs_key() && !preset.needs_url() => None,
        _ => Some(ask("Its address", preset.map_or("", |preset| preset.base_url))?),
    };
    let key_question = match preset {
        Some(preset) if !preset.needs_key() || preset.key_variable_in(&file::variable).is_some() => None,
        _ => Some(match preset.and_then(|preset| preset.key_variables.first()) {
            Some(variable) => format!("API key (or Enter to read {variable} at each start)"),
            None => "API key, or ${NAME} for a variable (or Enter for none)".to_owned(),
        }),
    };
    let key = key_question.map(|question| Password::new().with_prompt(question).allow_empty_password(true).interact());
    Ok(Some(Choice::new(name.trim(), base_url, key.transpose()?.filter(|key| !key.trim().is_empty()))))
}
