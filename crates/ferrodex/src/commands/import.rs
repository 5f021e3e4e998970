//! `ferrodex import` takes over the config of OpenCodex or claude-code-router, and reports what could not be carried over.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use ferrodex_core::config::edit::{Draft, Omission, POOLS};
use ferrodex_core::config::file::Combo;
use ferrodex_core::config::{ResolvedConfig, SearchSidecar, Sidecars};
use ferrodex_server::config::file;
use serde_json::json;

use super::output::OutputFormat;
use crate::home::{Home, folder_from_env};
use crate::terminal::{self, single_line};

/// The other files in OpenCodex's folder, each with the reason why it is not imported.
const OTHER_FILES: [(&str, &str); 3] = [
    ("auth.json", "ferrodex does not use other clients' logins; give those providers an API key"),
    ("codex-accounts.json", POOLS),
    ("usage.jsonl", "`ferrodex usage` counts from today"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Its config.json, or its folder [default: $OPENCODEX_HOME, else ~/.opencodex; for claude-code-router, ~/.claude-code-router]
    path: Option<PathBuf>,

    /// The program whose config it is
    #[arg(long, value_name = "PROGRAM", default_value = "opencodex")]
    from: Program,

    /// Replace ferrodex's config and keep a backup. By default, only the settings that it lacks are added
    #[arg(long)]
    force: bool,

    /// Print the report, and save nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Program {
    Opencodex,
    ClaudeCodeRouter,
}

impl Program {
    fn title(self) -> &'static str {
        match self {
            Self::Opencodex => "OpenCodex",
            Self::ClaudeCodeRouter => "claude-code-router",
        }
    }

    fn stop_command(self) -> &'static str {
        match self {
            Self::Opencodex => "ocx stop",
            Self::ClaudeCodeRouter => "ccr stop",
        }
    }
}

/// Where OpenCodex keeps its config, whether or not there is one.
pub(super) fn default_source() -> Result<PathBuf> {
    let folder = folder_from_env("OPENCODEX_HOME")?.or_else(|| Some(env::home_dir()?.join(".opencodex")));
    Ok(folder.context("cannot find your home folder; name OpenCodex's config.json")?.join("config.json"))
}

/// The result of an import, or with `--dry-run`, what the result would be.
struct ImportReport {
    config: ResolvedConfig,
    /// The copy of the config that was replaced.
    backup: Option<PathBuf>,
    /// What was not carried over, and why.
    omissions: Vec<Omission>,
}

pub(crate) fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let source = match &args.path {
        Some(folder) if folder.is_dir() => folder.join("config.json"),
        Some(file) => file.clone(),
        None if args.from == Program::ClaudeCodeRouter => env::home_dir()
            .context("cannot find your home folder; name the config.json")?
            .join(".claude-code-router/config.json"),
        None => default_source()?,
    };
    let config_file = home.config_file();
    let report = import(&source, &config_file, &args)?;
    if args.format.json {
        terminal::print_json(&json!({
            "ok": true,
            "saved": !args.dry_run,
            "from": source.to_string_lossy(),
            "to": config_file.to_string_lossy(),
            "backup": report.backup.as_ref().map(|backup| backup.to_string_lossy()),
            "providers": report.provider_names(),
            "combos": report.combo_names(),
            "notCarried": report.omissions,
            "notes": follow_ups(&report.config),
        }))?;
    } else {
        let verb = if args.dry_run { "Would import" } else { "Imported" };
        terminal::print(format_args!(
            "{verb} {} into {}. {}'s files are untouched.\n{}",
            source.display(),
            config_file.display(),
            args.from.title(),
            report.to_text(args.from)
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn import(source: &Path, config_file: &Path, args: &Args) -> Result<ImportReport> {
    let source_name = source.display();
    let bytes = fs::read(source).with_context(|| {
        format!("cannot read {}'s config at {source_name}; name it with `ferrodex import PATH`", args.from.title())
    })?;
    ensure!(!bytes.trim_ascii().is_empty(), "{source_name} is empty, so there is nothing to import");
    let is_own_config = fs::canonicalize(source).ok() == fs::canonicalize(config_file).ok();
    ensure!(!is_own_config, "{source_name} is the config of ferrodex itself");
    let read = match args.from {
        Program::Opencodex => Draft::from_opencodex,
        Program::ClaudeCodeRouter => Draft::from_claude_code_router,
    };
    let (imported, omissions) = read(&bytes, &file::variable).map_err(|error| anyhow!("{source_name}: {error}"))?;

    let mut report = if args.force || !config_file.exists() {
        replace(config_file, imported, omissions, args)?
    } else {
        merge(config_file, &imported, omissions, args)?
    };
    for (name, reason) in OTHER_FILES {
        if source.with_file_name(name).exists() {
            report.omissions.push(Omission { key: name.to_owned(), why: reason.to_owned() });
        }
    }
    Ok(report)
}

/// Replaces ferrodex's config with the imported one.
fn replace(config_file: &Path, imported: Draft, omissions: Vec<Omission>, args: &Args) -> Result<ImportReport> {
    if args.dry_run {
        let (_, config) = imported.finish(&file::variable)?;
        return Ok(ImportReport { config, backup: None, omissions });
    }
    let (backup, config) = file::replace(config_file, imported)?;
    Ok(ImportReport { config, backup, omissions })
}

/// Adds the imported settings that ferrodex's config lacks, and reports the conflicting ones as omitted.
fn merge(config_file: &Path, imported: &Draft, mut omissions: Vec<Omission>, args: &Args) -> Result<ImportReport> {
    let (conflicting_keys, config) = if args.dry_run {
        let mut draft = file::draft(config_file)?;
        let conflicting_keys = draft.absorb(imported)?;
        let (_, config) = draft.finish(&file::variable)?;
        (conflicting_keys, config)
    } else {
        file::edit(config_file, |draft| draft.absorb(imported))?
    };
    let reason = format!("ferrodex has its own; `ferrodex import --force` takes {}'s", args.from.title());
    omissions.extend(conflicting_keys.into_iter().map(|key| Omission { key, why: reason.clone() }));
    Ok(ImportReport { config, backup: None, omissions })
}

impl ImportReport {
    fn provider_names(&self) -> Vec<&str> {
        self.config.providers.keys().map(String::as_str).collect()
    }

    fn combo_names(&self) -> Vec<&str> {
        let has_model =
            |combo: &Combo| combo.targets.iter().any(|target| !self.config.disabled.contains_key(&target.provider));
        self.config
            .settings
            .combos
            .iter()
            .filter(|(_, combo)| has_model(combo))
            .map(|(name, _)| name.as_str())
            .collect()
    }

    fn to_text(&self, from: Program) -> String {
        let mut lines = Vec::new();
        if let Some(backup) = &self.backup {
            lines.push(format!("The earlier config is in {}.", backup.display()));
        }
        lines.push("\nCarried over, with every setting that is not named below:".to_owned());
        for (kind, names) in [("providers", self.provider_names()), ("combos", self.combo_names())] {
            if !names.is_empty() {
                lines.push(format!("  {kind}: {}", names.join(", ")));
            }
        }
        if !self.omissions.is_empty() {
            lines.push("\nNot carried over:".to_owned());
        }
        for same_reason in self.omissions.chunk_by(|one, next| one.why == next.why) {
            let keys: Vec<_> = same_reason.iter().map(|omission| omission.key.as_str()).collect();
            lines.push(format!("  {}: {}", single_line(keys.join(", ")), single_line(&same_reason[0].why)));
        }
        let follow_ups = follow_ups(&self.config);
        if !follow_ups.is_empty() {
            lines.push("\nStill to do:".to_owned());
        }
        lines.extend(follow_ups.iter().map(|note| format!("  {}", single_line(note))));
        lines.push(format!("\nNext: stop {} with `{}`, then run `ferrodex start`.", from.title(), from.stop_command()));
        lines.join("\n")
    }
}

/// What the user should attend to after the import, such as a key that is missing.
fn follow_ups(config: &ResolvedConfig) -> Vec<String> {
    let mut notes: Vec<_> = config.providers.values().filter_map(|provider| provider.access.clone().err()).collect();
    notes.extend(config.lost_models());
    let Sidecars { search, vision } = &config.sidecars;
    let recipients = [
        ("search queries", "webSearchSidecar", search.as_ref().map(SearchSidecar::recipient)),
        ("images", "visionSidecar", vision.as_ref().map(|vision| vision.model.recipient())),
    ];
    for (what, key, recipient) in recipients {
        notes.extend(recipient.map(|recipient| {
            format!("routed models' {what} go to {recipient}; `ferrodex config set {key}.enabled false` stops that")
        }));
        notes.extend(config.warnings.iter().filter(|warning| warning.contains(&format!("{key}` is off"))).cloned());
    }
    if !config.websockets {
        notes.push(
            "`websockets` is off, as is usual in OpenCodex; `ferrodex config unset websockets` turns it on".into(),
        );
    }
    notes
}
