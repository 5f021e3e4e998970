//! Asks which models the picker should show, of a provider that lists very many.

use std::time::Duration;

use anyhow::Result;
use dialoguer::Input;
use ferrodex_core::config::edit::ProviderChange;
use ferrodex_core::config::suggestion;
use ferrodex_core::display::counted;
use ferrodex_core::model_id::matches_pattern;
use ferrodex_server::config::file;
use tokio::time::timeout;

use crate::commands::provider_check::ProviderChecker;
use crate::home::Home;
use crate::terminal::{self, single_line};

const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const EXAMPLE_COUNT: usize = 6;

/// Fetches the models of a provider that is in the config, and asks only if they are many.
pub(super) async fn ask_if_many(home: &Home, name: &str) -> Result<()> {
    let config = home.read_config()?;
    let Some(provider) = config.providers.get(name) else { return Ok(()) };
    let checker = ProviderChecker::standalone(home, &config);
    let _ = timeout(LIST_TIMEOUT, checker.fetch_lists([provider].into_iter())).await;
    match checker.overlong_list(provider) {
        Some(models) => ask(home, name, &models),
        None => Ok(()),
    }
}

/// Asks, and saves the answer as the provider's `selectedModels`.
pub(in crate::commands) fn ask(home: &Home, name: &str, models: &[String]) -> Result<()> {
    let examples: Vec<&str> = models.iter().step_by(models.len().div_ceil(EXAMPLE_COUNT)).map(String::as_str).collect();
    terminal::eprint(format_args!("`{name}` lists {} models, such as {}.", models.len(), examples.join(", ")));
    let check =
        |answer: &String| match split(answer).find(|written| !models.iter().any(|id| matches_pattern(written, id))) {
            Some(written) => {
                let hint = suggestion(written, models.iter().map(String::as_str));
                Err(single_line(format_args!("no model matches `{written}`{hint}")))
            }
            None => Ok(()),
        };
    let question = "Which should the picker show? Ids with commas between them; * stands for any text";
    let answer: String =
        Input::new().with_prompt(question).default("*".to_owned()).validate_with(check).interact_text()?;
    let selected: Vec<String> = split(&answer).map(str::to_owned).collect();
    let shown = models.iter().filter(|id| selected.iter().any(|written| matches_pattern(written, id))).count();
    let change = ProviderChange { selected_models: Some(selected), ..ProviderChange::default() };
    file::edit(&home.config_file(), |draft| draft.edit_provider(name, &change))?;
    terminal::eprint(format_args!(
        "The picker shows {}. `ferrodex provider selected` changes that.",
        counted(shown as u64, "model")
    ));
    Ok(())
}

fn split(answer: &str) -> impl Iterator<Item = &str> {
    answer.split([',', ' ']).filter(|written| !written.is_empty())
}
