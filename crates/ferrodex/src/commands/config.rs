//! `ferrodex config`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use ferrodex_core::config::edit::{Draft, keys_of};
use ferrodex_core::config::{ConfigError, HIDDEN, ResolvedConfig};
use ferrodex_server::config::file;
use serde_json::{Value, json};

use crate::atomic::{self, Mode};
use crate::commands::output::Format;
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = crate::commands::output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Print the config, with its keys hidden
    Show,
    /// Print one value, such as providers.groq.baseUrl. Exits with 1 if the file does not set it
    Get { path: String },
    /// Set one value
    Set {
        path: String,
        /// JSON, or else text
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove one value
    Unset { path: String },
    /// Check the config, or another file. Exits with 1 if it is invalid
    Validate {
        /// - reads standard input
        file: Option<PathBuf>,
    },
    /// Copy the config to a file, keys included. With no file, the same as `show`
    Export { file: Option<PathBuf> },
    /// Replace the config with a file, keeping a copy of the old one
    Import {
        /// - reads standard input
        file: PathBuf,
        /// OpenCodex's flag; nothing is asked anyway
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
    /// Print where the config is
    Path,
    /// Print the JSON Schema of the config, for editors
    Schema,
}

pub(crate) fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    let own = home.config_file();
    match verb.unwrap_or(Verb::Show) {
        Verb::Export { file: Some(file) } if file != Path::new("-") => {
            atomic::write(&file, &read(&own)?, Mode::Private)?;
            return format.done(&format!("Wrote {}, with your keys in it.", file.display()), &[]);
        }
        Verb::Show | Verb::Export { .. } => terminal::json(shown(&own)?.value())?,
        Verb::Get { path } => match with_keys(&path, |keys| shown(&own).map(|draft| draft.get(keys).cloned()))? {
            Some(Value::String(text)) if !format.json => terminal::say(text)?,
            value => terminal::json(&value.with_context(|| not_set(&path))?)?,
        },
        Verb::Set { path, value } => {
            let value = serde_json::from_str(&value).unwrap_or(Value::String(value));
            return format.edit(home, |draft| {
                with_keys(&path, |keys| draft.set(keys, value)).map(|()| format!("Set `{path}`."))
            });
        }
        Verb::Unset { path } => {
            let missing = || ConfigError { line: None, path: Vec::new(), message: not_set(&path) };
            let unset = |draft: &mut Draft| with_keys(&path, |keys| draft.unset(keys)).ok_or_else(missing);
            return format.edit(home, |draft| unset(draft).map(|_| format!("Removed `{path}`.")));
        }
        Verb::Validate { file: None } if !own.exists() => {
            return format.done(&format!("There is no {}, so the defaults hold.", own.display()), &[]);
        }
        Verb::Validate { file } => return validate(format, &file.unwrap_or(own)),
        Verb::Import { file, .. } => return import(format, &file, &own),
        Verb::Path if format.json => terminal::json(&json!({"path": own.to_string_lossy()}))?,
        Verb::Path => terminal::say(own.display())?,
        Verb::Schema => terminal::json(&ResolvedConfig::schema())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn with_keys<T>(dotted: &str, work: impl FnOnce(&[&str]) -> T) -> T {
    work(&keys_of(dotted).iter().map(String::as_str).collect::<Vec<_>>())
}

fn not_set(path: &str) -> String {
    format!("the config does not set `{path}`; `ferrodex config show` prints what it does")
}

fn shown(file: &Path) -> Result<Draft> {
    let draft = if file.exists() { file::draft(file)? } else { Draft::open(b"{}")? };
    Ok(draft.redacted())
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file == Path::new("-") {
        true => io::Read::read_to_end(&mut io::stdin(), &mut bytes).map(|_| bytes),
        false => fs::read(file),
    }
    .with_context(|| format!("cannot read {}", file.display()))
}

fn validate(format: Format, file: &Path) -> Result<ExitCode> {
    match ResolvedConfig::parse(&read(file)?, &file::variable) {
        Ok(config) => format.done(&format!("{} is valid.", file.display()), &config.warnings),
        Err(ConfigError { line, path, message }) if format.json => {
            let error =
                json!({"file": file.to_string_lossy(), "line": line, "key": path.join("."), "message": message});
            terminal::json(&json!({"ok": false, "error": error})).map(|()| ExitCode::FAILURE)
        }
        Err(error) => Err(anyhow!("{}: {error}", file.display())),
    }
}

fn import(format: Format, file: &Path, own: &Path) -> Result<ExitCode> {
    let bytes = read(file)?;
    ensure!(!bytes.trim_ascii().is_empty(), "{} is empty; nothing was changed", file.display());
    let draft = ResolvedConfig::parse(&bytes, &file::variable).and_then(|_| Draft::open(&bytes));
    let draft = draft.map_err(|error| anyhow!("{}: {error}", file.display()))?;
    ensure!(
        !draft.value().to_string().contains(HIDDEN),
        "{} has its keys hidden, as `config show` prints them; `ferrodex config export FILE` makes a whole copy",
        file.display()
    );
    let (copy, config) = file::replace(own, draft)?;
    let kept = copy.map(|copy| format!(" The old one is in {}.", copy.display())).unwrap_or_default();
    format.done(&format!("Replaced the config.{kept}"), &config.warnings)
}
