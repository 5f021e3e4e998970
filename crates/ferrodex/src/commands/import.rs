//! `ferrodex import`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::config::edit::{Draft, Omission};
use ferrodex_server::config::file;
use serde_json::json;

use crate::commands::output::Format;
use crate::home::{Home, folder_from_env};
use crate::terminal::{self, one_line};

/// What OpenCodex keeps beside its config.
const OTHER_FILES: [(&str, &str); 3] = [
    ("auth.json", "ferrodex does not use other clients' logins; give those providers an API key"),
    ("codex-accounts.json", "ChatGPT account pools are not supported yet; Codex's own login is used"),
    ("usage.jsonl", "`ferrodex usage` counts from today"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// OpenCodex's config.json, or its folder [default: $OPENCODEX_HOME, else ~/.opencodex]
    #[arg(value_name = "PATH")]
    from: Option<PathBuf>,

    /// Replace the config that ferrodex has, keeping a copy, where otherwise only what it lacks is added
    #[arg(long)]
    force: bool,

    /// Print the report, and save nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: Format,
}

/// Where OpenCodex keeps its config, whether or not there is one.
pub(super) fn usual_file() -> Result<PathBuf> {
    let folder = folder_from_env("OPENCODEX_HOME")?.or_else(|| Some(env::home_dir()?.join(".opencodex")));
    Ok(folder.context("cannot find your home folder; name OpenCodex's config.json")?.join("config.json"))
}

pub(crate) fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let from = match args.from {
        Some(folder) if folder.is_dir() => folder.join("config.json"),
        Some(file) => file,
        None => usual_file()?,
    };
    let (own, shown) = (home.config_file(), from.display());
    let bytes = fs::read(&from)
        .with_context(|| format!("cannot read OpenCodex's config at {shown}; name it with `ferrodex import PATH`"))?;
    ensure!(!bytes.trim_ascii().is_empty(), "{shown} is empty, so there is nothing to import");
    ensure!(fs::canonicalize(&from).ok() != fs::canonicalize(&own).ok(), "{shown} is the config of ferrodex itself");
    let (theirs, mut omissions) =
        Draft::from_opencodex(&bytes, &file::variable).map_err(|error| anyhow!("{shown}: {error}"))?;

    let replaces = args.force || !own.exists();
    let (mut kept, mut copy) = (Vec::new(), None);
    let config;
    match (replaces, args.dry_run) {
        (true, true) => config = theirs.finish(&file::variable)?.1,
        (true, false) => (copy, config) = file::replace(&own, theirs)?,
        (false, true) => {
            let mut draft = file::draft(&own)?;
            kept = draft.absorb(&theirs)?;
            config = draft.finish(&file::variable)?.1;
        }
        (false, false) => (kept, config) = file::edit(&own, |draft| draft.absorb(&theirs))?,
    }
    let why = "ferrodex has its own; `ferrodex import --force` takes OpenCodex's";
    omissions.extend(kept.into_iter().map(|key| Omission { key, why: why.to_owned() }));
    let beside = OTHER_FILES.into_iter().filter(|(name, _)| from.with_file_name(name).exists());
    omissions.extend(beside.map(|(name, why)| Omission { key: name.to_owned(), why: why.to_owned() }));

    let (providers, combos): (Vec<_>, Vec<_>) =
        (config.providers.keys().collect(), config.settings.combos.keys().collect());
    let notes = notes(&config);
    if args.format.json {
        terminal::json(
            &json!({"ok": true, "saved": !args.dry_run, "from": from.to_string_lossy(), "to": own.to_string_lossy(),
            "backup": copy.map(|copy| copy.to_string_lossy().into_owned()), "providers": providers, "combos": combos,
            "notCarried": omissions, "notes": notes}),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let verb = if args.dry_run { "Would import" } else { "Imported" };
    let mut lines = vec![format!("{verb} {shown} into {}. OpenCodex's files are untouched.", own.display())];
    lines.extend(copy.map(|copy| format!("The earlier config is in {}.", copy.display())));
    lines.push("\nCarried over, with every setting that is not named below:".to_owned());
    for (kind, names) in [("providers", providers), ("combos", combos)] {
        let names: Vec<_> = names.into_iter().map(String::as_str).collect();
        lines.extend((!names.is_empty()).then(|| format!("  {kind}: {}", names.join(", "))));
    }
    lines.extend((!omissions.is_empty()).then(|| "\nNot carried over:".to_owned()));
    for group in omissions.chunk_by(|one, next| one.why == next.why) {
        let keys: Vec<_> = group.iter().map(|omission| omission.key.as_str()).collect();
        lines.push(format!("  {}: {}", one_line(keys.join(", ")), one_line(&group[0].why)));
    }
    lines.extend((!notes.is_empty()).then(|| "\nTo see to:".to_owned()));
    lines.extend(notes.iter().map(|note| format!("  {}", one_line(note))));
    lines.push("\nNext: stop OpenCodex with `ocx stop`, then run `ferrodex start`.".to_owned());
    terminal::say(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn notes(config: &ResolvedConfig) -> Vec<String> {
    let mut notes: Vec<_> = config.providers.values().filter_map(|provider| provider.access.clone().err()).collect();
    if !config.websockets {
        notes.push(
            "`websockets` is off, as is usual in OpenCodex; `ferrodex config unset websockets` turns it on".into(),
        );
    }
    notes
}
