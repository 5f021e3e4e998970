//! `ferrodex config` shows, changes, validates, exports and imports the config file.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dialoguer::{Confirm, Editor};
use ferrodex_core::config::edit::{Draft, keys_of};
use ferrodex_core::config::{ConfigError, Fault, HIDDEN, ResolvedConfig, faults, schema};
use ferrodex_server::atomic::{self, Mode};
use ferrodex_server::config::file;
use serde_json::{Value, json};

use super::output::OutputFormat;
use super::{config_edit, input};
use crate::clients::files;
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = super::input::SubcommandArgs<ConfigCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum ConfigCommand {
    /// Print the config, with its keys hidden
    Show,
    /// Print one value, such as providers.groq.baseUrl. Exits with 1 if the file does not set it
    Get {
        /// The keys that lead to the value, with dots between them
        path: String,
    },
    /// Set one value
    Set {
        /// The keys that lead to the value, with dots between them
        path: String,
        /// The value as JSON. Anything else is taken as a string
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove one value
    Unset {
        /// The keys that lead to the value, with dots between them
        path: String,
    },
    /// Open the config in your editor, and save it only if it is valid
    Edit,
    /// Check the config, or another file. Exits with 1 if it is invalid
    Validate {
        /// The file, or - for standard input
        file: Option<PathBuf>,
    },
    /// Copy the config to a file, keys included. With no file, the same as `show`
    Export {
        /// The file to write
        file: Option<PathBuf>,
    },
    /// Replace the config with a file, keeping a copy of the old one
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Accepted for compatibility with OpenCodex. ferrodex never asks for confirmation
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
    /// Print where the config is
    Path,
    /// Print the JSON Schema of the config, for editors
    Schema,
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    let config_file = home.config_file();
    match command.unwrap_or(ConfigCommand::Show) {
        ConfigCommand::Export { file: Some(file) } if file != Path::new("-") => export(format, &config_file, &file),
        ConfigCommand::Show | ConfigCommand::Export { .. } => {
            terminal::print_json(redacted(&config_file)?.value())?;
            Ok(ExitCode::SUCCESS)
        }
        ConfigCommand::Get { path } => get(format, &config_file, &path),
        ConfigCommand::Set { path, value } => {
            let value = serde_json::from_str(&value).unwrap_or(Value::String(value));
            format
                .edit_config(home, |draft| {
                    draft.set(&as_strs(&keys_of(&path)), value)?;
                    Ok(format!("Set `{path}`."))
                })
                .await
        }
        ConfigCommand::Unset { path } => {
            format
                .edit_config(home, |draft| match draft.unset(&as_strs(&keys_of(&path))) {
                    Some(_) => Ok(format!("Removed `{path}`.")),
                    None => Err(ConfigError { line: None, path: Vec::new(), message: not_set_message(&path) }),
                })
                .await
        }
        ConfigCommand::Validate { file: None } if !config_file.exists() => {
            format.print_done(&format!("There is no {}, so the defaults apply.", config_file.display()), &[])
        }
        ConfigCommand::Validate { file } => validate(format, &file.unwrap_or(config_file)),
        ConfigCommand::Edit => edit(format, home).await,
        ConfigCommand::Import { file, .. } => import(format, &file, &config_file),
        ConfigCommand::Path => {
            if format.json {
                terminal::print_json(&json!({"path": config_file.to_string_lossy()}))?;
            } else {
                terminal::print(config_file.display())?;
            }
            Ok(ExitCode::SUCCESS)
        }
        ConfigCommand::Schema => {
            terminal::print_json(&schema())?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn get(format: OutputFormat, config_file: &Path, path: &str) -> Result<ExitCode> {
    let config = redacted(config_file)?;
    let value = config.get(&as_strs(&keys_of(path))).with_context(|| not_set_message(path))?;
    match value {
        Value::String(text) if !format.json => terminal::print(text)?,
        value => terminal::print_json(value)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn validate(format: OutputFormat, file: &Path) -> Result<ExitCode> {
    let bytes = read_file_or_stdin(file)?;
    if let Ok(config) = ResolvedConfig::parse(&bytes, &file::variable) {
        return format.print_done(&format!("{} is valid.", file.display()), &config.warnings);
    }
    let faults = faults(&bytes, &file::variable);
    if format.json {
        let to_json = |Fault { error: ConfigError { line, path, message }, .. }: &Fault| json!({"file": file.to_string_lossy(), "line": line, "key": path.join("."), "message": message});
        let errors: Vec<Value> = faults.iter().map(to_json).collect();
        terminal::print_json(&json!({"ok": false, "error": errors.first(), "errors": errors}))?;
    } else {
        print_faults(file, &faults);
    }
    Ok(ExitCode::FAILURE)
}

fn print_faults(file: &Path, faults: &[Fault]) {
    for Fault { error, line_text } in faults {
        terminal::eprint(format_args!("error: {}: {error}", file.display()));
        if let Some((number, text)) = error.line.zip(line_text.as_ref()) {
            terminal::eprint(format_args!("{number:>6} | {text}"));
        }
    }
}

/// The editor works on a copy, so that a running proxy never sees a half-finished config.
async fn edit(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let config_file = home.config_file();
    let old_config = home.read_config().unwrap_or_default();
    let before = files::read_if_exists(&config_file)?.unwrap_or_default();
    let mut text = if before.trim().is_empty() { "{\n}\n".to_owned() } else { before.clone() };
    loop {
        let editor = Editor::default().extension(".json").require_save(false).trim_newlines(false).edit(&text);
        text = editor.context("cannot run your editor; name it in VISUAL or EDITOR")?.unwrap_or(text);
        let faults = faults(text.as_bytes(), &file::variable);
        print_faults(&config_file, &faults);
        let ask = || Confirm::new().with_prompt("Edit it again?").default(true).interact().unwrap_or(false);
        if faults.is_empty() || !input::is_interactive() || !ask() {
            break;
        }
    }
    let saved = file::save_text(&config_file, &before, &text);
    if saved.is_err() && text != before {
        let rejected = config_file.with_added_extension("rejected");
        atomic::write(&rejected, text.as_bytes(), Mode::Private)?;
        terminal::eprint(format_args!("Your version is in {}.", rejected.display()));
    }
    let warnings = config_edit::new_warnings(home, &old_config, &Arc::new(saved?)).await;
    format.print_done(&format!("Saved {}.", config_file.display()), &warnings)
}

fn export(format: OutputFormat, config_file: &Path, destination: &Path) -> Result<ExitCode> {
    atomic::write(destination, &read_file_or_stdin(config_file)?, Mode::Private)?;
    format.print_done(&format!("Wrote {}, with your keys in it.", destination.display()), &[])
}

fn import(format: OutputFormat, source: &Path, config_file: &Path) -> Result<ExitCode> {
    let bytes = read_file_or_stdin(source)?;
    ensure!(!bytes.trim_ascii().is_empty(), "{} is empty; nothing was changed", source.display());
    let name_source = |error: ConfigError| anyhow!("{}: {error}", source.display());
    ResolvedConfig::parse(&bytes, &file::variable).map_err(name_source)?;
    let draft = Draft::open(&bytes).map_err(name_source)?;
    ensure!(
        !draft.value().to_string().contains(HIDDEN),
        "{} has its keys hidden, as `config show` prints them; `ferrodex config export FILE` makes a complete copy",
        source.display()
    );
    let (backup, config) = file::replace(config_file, draft)?;
    let backup_note = backup.map(|backup| format!(" The old one is in {}.", backup.display())).unwrap_or_default();
    format.print_done(&format!("Replaced the config.{backup_note}"), &config.warnings)
}

/// Reads the config as it is written, with its keys hidden.
fn redacted(config_file: &Path) -> Result<Draft> {
    let draft = if config_file.exists() { file::draft(config_file)? } else { Draft::open(b"{}")? };
    Ok(draft.redacted())
}

/// Reads a file, or standard input if the name is `-`.
fn read_file_or_stdin(file: &Path) -> Result<Vec<u8>> {
    let cannot_read = || format!("cannot read {}", file.display());
    if file != Path::new("-") {
        return fs::read(file).with_context(cannot_read);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).with_context(cannot_read)?;
    Ok(bytes)
}

fn as_strs(keys: &[String]) -> Vec<&str> {
    keys.iter().map(String::as_str).collect()
}

fn not_set_message(path: &str) -> String {
    format!("the config does not set `{path}`; `ferrodex config show` prints what it does")
}
