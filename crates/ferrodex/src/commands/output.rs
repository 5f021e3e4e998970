//! What the commands that show and change the config share. They work on the file, and a running proxy follows it.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::{ConfigError, ResolvedConfig};
use ferrodex_server::config::file;
use serde::Serialize;
use serde_json::json;

use crate::home::Home;
use crate::terminal;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// The arguments of a command with several verbs, one of which is its default.
#[derive(clap::Args)]
pub(crate) struct Verbs<Verb: clap::Subcommand> {
    #[command(flatten)]
    pub(crate) format: Format,

    #[command(subcommand)]
    pub(crate) verb: Option<Verb>,
}

impl Format {
    /// Prints `rows` as a table of the cells that `cells` gives, or says `if_none`.
    pub(crate) fn list<Row: Serialize, const N: usize>(
        self,
        rows: &[Row],
        header: [&str; N],
        cells: impl Fn(&Row) -> [String; N],
        if_none: &str,
    ) -> Result<ExitCode> {
        match rows {
            _ if self.json => terminal::json(&rows)?,
            [] => terminal::say(if_none)?,
            _ => terminal::table(&header, rows.iter().map(cells))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Saves a change, and prints the words that it returns with any warning that it brought about.
    pub(crate) fn edit(
        self,
        home: &Home,
        change: impl FnOnce(&mut Draft) -> Result<String, ConfigError>,
    ) -> Result<ExitCode> {
        let before = read(home).map(|config| config.warnings.clone()).unwrap_or_default();
        let (words, mut config) = file::edit(&home.config_file(), change)?;
        config.warnings.retain(|warning| !before.contains(warning));
        self.done(&words, &config.warnings)
    }

    pub(crate) fn done(self, words: &str, warnings: &[String]) -> Result<ExitCode> {
        if self.json {
            terminal::json(&json!({"ok": true, "message": words, "warnings": warnings}))?;
        } else {
            terminal::say(words)?;
            warnings.iter().for_each(|warning| terminal::note(format_args!("warning: {warning}")));
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(crate) fn read(home: &Home) -> Result<Arc<ResolvedConfig>> {
    Ok(Arc::new(file::read(&home.config_file())?))
}

/// A key from standard input, where neither the shell's history nor the list of processes shows it.
pub(crate) fn key_from_stdin() -> Result<String> {
    let key = match io::stdin().is_terminal() {
        true => dialoguer::Password::new().with_prompt("API key").interact()?,
        false => io::read_to_string(io::stdin()).context("cannot read the key from standard input")?,
    };
    ensure!(!key.trim().is_empty(), "standard input held no key");
    Ok(key.trim().to_owned())
}

/// The value of `--api-key`, where `-` stands for standard input.
pub(crate) fn key_from_flag(flag: Option<String>) -> Result<Option<String>> {
    flag.map(|key| if key == "-" { key_from_stdin() } else { Ok(key) }).transpose()
}

/// The items of a flag that takes `a,b`. An empty flag gives an empty list.
pub(crate) fn items(flag: Option<Vec<String>>) -> Option<Vec<String>> {
    Some(flag?.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
