//! Asks the user which providers to add. Each answer is checked as it is given, and can be typed again.

use std::io::ErrorKind;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use dialoguer::console::Term;
use dialoguer::{Confirm, FuzzySelect, Input, Password, Select};
use ferrodex_core::config::{ConfigError, Preset, ResolvedConfig};
use ferrodex_server::config::file;

use super::{InitRun, ProviderCandidate, detect, sidecars};
use crate::commands::import;
use crate::commands::provider::selection;
use crate::home::Home;
use crate::terminal;

/// The exit code that a shell reports after Ctrl-C.
const INTERRUPTED: i32 = 130;
/// Each protocol's description and adapter.
const PROTOCOLS: [(&str, &str); 4] = [
    ("OpenAI Chat Completions, as most servers do", "openai-chat"),
    ("OpenAI Responses", "openai-responses"),
    ("Anthropic Messages", "anthropic"),
    ("Google Gemini", "google"),
];

/// The providers that have been saved, for the thread that handles Ctrl-C.
static SAVED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Runs the wizard. A prompt hides the cursor, so it is shown again after an error or Ctrl-C.
pub(super) async fn run(init: &mut InitRun<'_>, config: &ResolvedConfig) -> Result<()> {
    exit_on_interrupt()?;
    let outcome = ask_and_add(init, config).await;
    if let Err(error) = &outcome {
        if matches!(error.downcast_ref(), Some(dialoguer::Error::IO(error)) if error.kind() == ErrorKind::Interrupted) {
            exit_after_interrupt();
        }
        let _ = Term::stderr().show_cursor();
    }
    outcome
}

/// Waits for Ctrl-C on another thread, because a prompt blocks this one.
fn exit_on_interrupt() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || {
        if runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            exit_after_interrupt();
        }
    });
    Ok(())
}

/// Both threads may get here. The lock is never released, so only one of them prints.
fn exit_after_interrupt() -> ! {
    let saved = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = Term::stderr().show_cursor();
    let outcome = if saved.is_empty() { "Nothing was saved".to_owned() } else { format!("Saved {}", saved.join(", ")) };
    terminal::eprint(format_args!("\nStopped. {outcome}."));
    std::process::exit(INTERRUPTED)
}

/// Offers each detected provider, and then lets the user pick others from a list.
async fn ask_and_add(init: &mut InitRun<'_>, config: &ResolvedConfig) -> Result<()> {
    if !init.home.config_file().exists() && import::default_source().is_ok_and(|file| file.exists()) {
        terminal::print("OpenCodex has a config here. To import it, press Ctrl-C and run `ferrodex import`.")?;
    }
    for detected in detect::providers(init.args, init.home, config).await {
        let question = format!("Add {}?", terminal::single_line(detected.description));
        if confirm(&question).default(true).interact()? {
            test_and_save(init, detected.candidate).await?;
        }
    }
    while init.added.is_empty() || confirm("Add another provider?").default(false).interact()? {
        let Some(candidate) = pick_provider(init.home)? else { break };
        test_and_save(init, candidate).await?;
    }
    offer_sidecars(init.home)
}

fn offer_sidecars(home: &Home) -> Result<()> {
    for offer in sidecars::offers(home, &*home.read_config()?) {
        let ways = offer.ways.iter().map(|way| terminal::single_line(&way.description));
        let choices = ["Leave it off".to_owned()].into_iter().chain(ways);
        let choice = Select::new().with_prompt(offer.title).items(choices).default(0).interact_opt()?;
        if let Some(way) = choice.and_then(|choice| offer.ways.get(choice.checked_sub(1)?)) {
            file::edit(&home.config_file(), |draft| draft.set(&[offer.key], way.setting.clone()))?;
        }
    }
    Ok(())
}

/// After a failed test, the user can correct the key or the address, and it is tested again.
async fn test_and_save(init: &mut InitRun<'_>, mut candidate: ProviderCandidate) -> Result<()> {
    let many_models = loop {
        match init.test(&candidate).await {
            Ok(outcome) if outcome.has_passed => break outcome.many_models,
            Ok(_) => {}
            Err(error) => terminal::eprint(format_args!("error: {error}")),
        }
        let choices = ["Type the key again", "Change the address", "Save it anyway", "Leave it out"];
        match Select::new().with_prompt("What now?").items(choices).default(0).interact()? {
            0 => candidate.change.api_key = ask_key(init.home, &candidate)?,
            1 => candidate.change.base_url = Some(ask_address(init.home, &candidate)?),
            2 => break None,
            _ => return Ok(()),
        }
    };
    init.save(&candidate)?;
    SAVED.lock().unwrap_or_else(PoisonError::into_inner).push(candidate.name.clone());
    match many_models {
        Some(models) => selection::ask(init.home, &candidate.name, &models),
        None => Ok(()),
    }
}

/// Returns `None` if the user presses Esc.
fn pick_provider(home: &Home) -> Result<Option<ProviderCandidate>> {
    let presets = Preset::all();
    let titles = presets.iter().map(|preset| format!("{} [{}]", preset.title, preset.name));
    let titles = titles.chain(["Other: a server of your own".to_owned()]);
    let list = FuzzySelect::new().with_prompt("Provider (type to search, Esc to finish)").items(titles).default(0);
    let Some(index) = list.max_length(10).interact_opt()? else { return Ok(None) };
    // The last entry, "Other", has no preset.
    let preset = presets.get(index);

    let name = match preset {
        Some(preset) => preset.name.to_owned(),
        None => ask_name(home)?,
    };
    let mut candidate = ProviderCandidate::new(&name, None, None);
    if preset.is_none_or(|preset| !preset.needs_key() || preset.needs_url()) {
        candidate.change.base_url = Some(ask_address(home, &candidate)?);
    }
    if preset.is_none() {
        let descriptions = PROTOCOLS.map(|(description, _)| description);
        let index =
            Select::new().with_prompt("The protocol that it speaks").items(descriptions).default(0).interact()?;
        candidate.change.adapter = Some(PROTOCOLS[index].1.to_owned());
    }
    if preset.is_some_and(Preset::is_cloud) {
        let (prompt, setting) = match name.as_str() {
            "bedrock" => ("Its region, such as us-east-1", &mut candidate.change.region),
            _ => ("The id of your project", &mut candidate.change.project),
        };
        *setting = Some(Input::new().with_prompt(prompt).interact_text()?);
    } else if preset.is_none_or(|preset| preset.needs_key() && preset.key_variable_in(&file::variable).is_none()) {
        candidate.change.api_key = ask_key(home, &candidate)?;
    }
    Ok(Some(candidate))
}

fn ask_name(home: &Home) -> Result<String> {
    let check_name = |name: &String| {
        if home.read_config().is_ok_and(|config| config.providers.contains_key(name.trim())) {
            return Err("a provider has this name; choose another".to_owned());
        }
        // The address has not been asked for yet, and nothing is sent to this one.
        check(home, &ProviderCandidate::new(name.trim(), Some("https://example.invalid".to_owned()), None))
    };
    let name: String = Input::new().with_prompt("A short name for it").validate_with(check_name).interact_text()?;
    Ok(name.trim().to_owned())
}

fn ask_address(home: &Home, candidate: &ProviderCandidate) -> Result<String> {
    let presets_url = Preset::named(&candidate.name).map(|preset| preset.base_url);
    let initial_text = candidate.change.base_url.as_deref().or(presets_url).unwrap_or_default();
    let check_address = |url: &String| check(home, &ProviderCandidate::new(&candidate.name, Some(url.clone()), None));
    Ok(Input::new()
        .with_prompt("Its address")
        .with_initial_text(initial_text)
        .validate_with(check_address)
        .interact_text()?)
}

/// Returns `None` if the user enters none.
fn ask_key(home: &Home, candidate: &ProviderCandidate) -> Result<Option<String>> {
    let question = match Preset::named(&candidate.name).and_then(|preset| preset.key_variables.first()) {
        Some(variable) => format!("API key (or Enter to read {variable} at each start)"),
        None => "API key, or ${NAME} for a variable (or Enter for none)".to_owned(),
    };
    let check_key = |key: &String| {
        check(
            home,
            &ProviderCandidate::new(&candidate.name, candidate.change.base_url.clone(), Some(key.trim().to_owned())),
        )
    };
    let key = Password::new().with_prompt(question).allow_empty_password(true).validate_with(check_key).interact()?;
    Ok(if key.trim().is_empty() { None } else { Some(key) })
}

/// Says why the config would not be valid with `candidate` in it.
fn check(home: &Home, candidate: &ProviderCandidate) -> Result<(), String> {
    let Err(error) = candidate.preview_config(home) else { return Ok(()) };
    let message = error.downcast_ref::<ConfigError>().map_or_else(|| error.to_string(), |error| error.message.clone());
    Err(terminal::single_line(message))
}

fn confirm(question: &str) -> Confirm<'static> {
    Confirm::new().with_prompt(question)
}
