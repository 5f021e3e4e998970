//! Asks the user which providers to add.

use anyhow::Result;
use dialoguer::console::Term;
use dialoguer::{Confirm, FuzzySelect, Input, Password};
use ferrodex_core::config::{Preset, ResolvedConfig};
use ferrodex_server::config::file;

use super::{InitRun, ProviderCandidate, detect};
use crate::commands::import;
use crate::terminal;

/// The exit code that a shell reports after Ctrl-C.
const INTERRUPTED: i32 = 130;

/// Runs the wizard. A prompt hides the cursor, so it is shown again after an error or Ctrl-C.
pub(super) async fn run(init: &mut InitRun<'_>, config: &ResolvedConfig) -> Result<()> {
    show_cursor_on_interrupt()?;
    let outcome = ask_and_add(init, config).await;
    if outcome.is_err() {
        let _ = Term::stderr().show_cursor();
    }
    outcome
}

/// Waits for Ctrl-C on another thread, because a prompt blocks this one.
fn show_cursor_on_interrupt() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || {
        if runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            let _ = Term::stderr().show_cursor();
            std::process::exit(INTERRUPTED);
        }
    });
    Ok(())
}

/// Offers each detected provider, and then lets the user pick others from a list.
async fn ask_and_add(init: &mut InitRun<'_>, config: &ResolvedConfig) -> Result<()> {
    let save_anyway = || Ok(confirm("Save it anyway?").default(false).interact()?);
    if !init.home.config_file().exists() && import::default_source().is_ok_and(|file| file.exists()) {
        terminal::print("OpenCodex has a config here. To import it, press Ctrl-C and run `ferrodex import`.")?;
    }
    for detected in detect::providers(init.args, init.home, config).await {
        let question = format!("Add {}?", terminal::single_line(detected.description));
        if confirm(&question).default(true).interact()? {
            init.test_and_save(&detected.candidate, save_anyway).await?;
        }
    }
    while init.added.is_empty() || confirm("Add another provider?").default(false).interact()? {
        let Some(candidate) = pick_provider()? else { break };
        if let Err(error) = init.test_and_save(&candidate, save_anyway).await {
            terminal::eprint(format_args!("error: {error}"));
        }
    }
    Ok(())
}

/// Returns `None` if the user presses Esc.
fn pick_provider() -> Result<Option<ProviderCandidate>> {
    let presets = Preset::all();
    let titles = presets.iter().map(|preset| format!("{} [{}]", preset.title, preset.name));
    let titles = titles.chain(["Other: any OpenAI-compatible server".to_owned()]);
    let list = FuzzySelect::new().with_prompt("Provider (type to search, Esc to finish)").items(titles).default(0);
    let Some(index) = list.max_length(10).interact_opt()? else { return Ok(None) };
    // The last entry, "Other", has no preset.
    let preset = presets.get(index);

    let name = match preset {
        Some(preset) => preset.name.to_owned(),
        None => ask_text("A short name for it", "")?,
    };
    let base_url = match preset {
        Some(preset) if preset.needs_key() && !preset.needs_url() => None,
        _ => Some(ask_text("Its address", preset.map_or("", |preset| preset.base_url))?),
    };
    Ok(Some(ProviderCandidate::new(name.trim(), base_url, ask_key(preset)?)))
}

/// Returns `None` if the preset needs no key, if its key is in the environment, or if the user enters none.
fn ask_key(preset: Option<&Preset>) -> Result<Option<String>> {
    if preset.is_some_and(|preset| !preset.needs_key() || preset.key_variable_in(&file::variable).is_some()) {
        return Ok(None);
    }
    let question = match preset.and_then(|preset| preset.key_variables.first()) {
        Some(variable) => format!("API key (or Enter to read {variable} at each start)"),
        None => "API key, or ${NAME} for a variable (or Enter for none)".to_owned(),
    };
    let key = Password::new().with_prompt(question).allow_empty_password(true).interact()?;
    Ok(if key.trim().is_empty() { None } else { Some(key) })
}

fn confirm(question: &str) -> Confirm<'static> {
    Confirm::new().with_prompt(question)
}

fn ask_text(question: &str, initial_text: &str) -> Result<String> {
    Ok(Input::<String>::new().with_prompt(question).with_initial_text(initial_text).interact_text()?)
}
