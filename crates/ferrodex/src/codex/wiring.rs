//! Writes the proxy's settings to Codex's `config.toml`, and takes them out again.
//!
//! A journal in ferrodex's home is written before the config is touched, and removed after it is put back, so any
//! process can finish the job at any point. Undoing goes by key and value, because Codex may drop comments.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub(crate) use ferrodex_server::Wiring as State;
use serde::{Deserialize, Serialize};

use super::Codex;
use super::plan::{self, BASE_URL, Change, PROVIDERS};
use super::settings::{self, Settings, same};
use crate::atomic::{self, Mode};
use crate::home::{Home, create_private_dir};
use crate::instance::Instance;

/// Ends each line that ferrodex writes, for whoever opens the file after a power cut.
const MARKER: &str = "# Set by ferrodex while it runs. To undo: ferrodex restore";
const MODEL: [&str; 1] = ["model"];

/// Says whether a model id works only through the proxy.
pub(crate) type IsRouted<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Serialize, Deserialize)]
pub(crate) struct Journal {
    /// The id of the [`Instance`] that Codex is wired to.
    pub(crate) owner: String,
    pub(crate) file: PathBuf,
    /// `None` if there was no file.
    original: Option<String>,
    wired: String,
    paths: Vec<Vec<String>>,
}

/// The sole right to wire or restore, among all processes that use this home.
pub(crate) struct Wiring {
    journal_file: PathBuf,
    _lock: File,
}

/// The state of the config that this home wired, or else of `codex`'s, and the path of that config.
pub(crate) fn state(home: &Home, codex: &Codex) -> Result<(State, PathBuf)> {
    Ok(match read_journal(&journal_file(home)) {
        Some(journal) if Instance::is_alive(home, &journal.owner) => (State::Wired, journal.file),
        Some(journal) => (State::Stale, journal.file),
        None if marked_url(&codex.config_file())?.is_some() => (State::Stale, codex.config_file()),
        None => (State::Unwired, codex.config_file()),
    })
}

/// The URL that some ferrodex wrote to `file`, going by its marker.
pub(crate) fn marked_url(file: &Path) -> Result<Option<String>> {
    let text = settings::read(file)?.unwrap_or_default();
    let line = text.lines().find(|line| line.contains(MARKER) && line.contains(BASE_URL));
    Ok(line.and_then(|line| Some(Settings::parse(line).ok()?.text(&[BASE_URL])?.to_owned())))
}

impl Wiring {
    /// Waits for the lock, which others hold only for the length of one edit.
    pub(crate) fn lock(home: &Home) -> Result<Self> {
        let journal_file = journal_file(home);
        let lock = create_private_dir(home.data_dir())
            .and_then(|()| File::create(journal_file.with_extension("lock")))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot write to {}", home.data_dir().display()))?;
        Ok(Self { journal_file, _lock: lock })
    }

    pub(crate) fn journal(&self) -> Option<Journal> {
        read_journal(&self.journal_file)
    }

    /// Makes `changes` in `file` on behalf of the instance `owner`. Any earlier wiring must have been undone.
    pub(crate) fn apply(&self, owner: &str, file: &Path, changes: &[Change]) -> Result<()> {
        let journal = Journal::new(owner, file, settings::read(file)?, changes)?;
        atomic::write(&self.journal_file, &serde_json::to_vec_pretty(&journal)?, Mode::Private)?;
        let written = atomic::write(file, journal.wired.as_bytes(), Mode::Keep);
        Ok(written.inspect_err(|_| _ = fs::remove_file(&self.journal_file))?)
    }

    /// Undoes the wiring that `journal` records. If the file cannot be written, the journal stays for another try.
    pub(crate) fn undo(&self, journal: &Journal, is_routed: IsRouted) -> Result<()> {
        if let Some(current) = settings::read(&journal.file)? {
            match journal.undone(&current, is_routed) {
                Some(text) if text == current => {}
                Some(text) => atomic::write(&journal.file, text.as_bytes(), Mode::Keep)?,
                None => atomic::follow_links(&journal.file)
                    .and_then(fs::remove_file)
                    .with_context(|| format!("cannot remove {}", journal.file.display()))?,
            }
        }
        fs::remove_file(&self.journal_file).with_context(|| format!("cannot remove {}", self.journal_file.display()))
    }

    /// Removes marked lines that no journal explains, as when the config was copied from another machine.
    pub(crate) fn remove_marked_lines(&self, file: &Path) -> Result<bool> {
        let Some(text) = settings::read(file)?.filter(|text| text.contains(MARKER)) else { return Ok(false) };
        atomic::write(file, replace_marked_lines(&text, "").as_bytes(), Mode::Keep)?;
        Ok(true)
    }

    /// Removes what OpenCodex wrote for good, and returns the keys.
    pub(crate) fn remove_opencodex(&self, codex: &Codex) -> Result<Vec<&'static str>> {
        let file = codex.config_file();
        let mut settings = Settings::load(&file)?;
        let keys = plan::opencodex_wiring(&settings, plan::opencodex_url(codex, &settings).as_deref());
        if !keys.is_empty() {
            keys.iter().for_each(|key| settings.remove(&[key]));
            let text = settings.to_string();
            let kept: String =
                text.split_inclusive('\n').filter(|line| !line.starts_with(plan::OPENCODEX_MARKER)).collect();
            atomic::write(&file, kept.as_bytes(), Mode::Keep)?;
        }
        Ok(keys)
    }
}

impl Journal {
    fn new(owner: &str, file: &Path, original: Option<String>, changes: &[Change]) -> Result<Self> {
        let mut settings = Settings::parse(original.as_deref().unwrap_or_default())?;
        let mut paths = Vec::new();
        for Change { path, value } in changes {
            if same(settings.get(path), value.clone().map(Into::into).as_ref()) {
                continue;
            }
            match value {
                Some(value) => settings.set(path, value.clone().decorated(" ", format!(" {MARKER}")))?,
                None => settings.remove(path),
            }
            paths.push(path.iter().map(|key| (*key).to_owned()).collect());
        }
        Ok(Self { owner: owner.to_owned(), file: file.to_owned(), original, wired: settings.to_string(), paths })
    }

    /// What `current` should become, or `None` if there should be no file.
    fn undone(&self, current: &str, is_routed: IsRouted) -> Option<String> {
        match (self.undo_by_key(current, is_routed), self.undo_by_key(&self.wired, is_routed)) {
            (Ok(text), Ok(unedited)) if text == unedited => self.original.clone(),
            (Ok(text), _) => Some(text),
            // The user is in the middle of an edit. Lines can still be told apart.
            (Err(_), _) => Some(replace_marked_lines(current, self.original.as_deref().unwrap_or_default())),
        }
    }

    fn undo_by_key(&self, current: &str, is_routed: IsRouted) -> Result<String> {
        let original = Settings::parse(self.original.as_deref().unwrap_or_default())?;
        let wired = Settings::parse(&self.wired)?;
        let mut current = Settings::parse(current)?;
        for path in &self.paths {
            // A value that the user has changed since is theirs.
            if same(current.get(path), wired.get(path)) {
                put_back(&mut current, &original, path)?;
            }
        }
        if current.text(&MODEL).is_some_and(is_routed) {
            put_back(&mut current, &original, &MODEL)?;
        }
        let had_header = original.get(&[PROVIDERS]).and_then(|item| item.as_table()).is_some_and(|t| !t.is_implicit());
        if !had_header {
            current.remove_bare_header(PROVIDERS);
        }
        Ok(current.to_string().replace(&format!(" {MARKER}"), ""))
    }
}

fn put_back(current: &mut Settings, original: &Settings, path: &[impl AsRef<str>]) -> Result<()> {
    match original.get(path).and_then(|item| item.as_value()) {
        Some(value) => current.set(path, value.clone())?,
        None => current.remove(path),
    }
    Ok(())
}

/// Swaps each marked line for the line of `original` that set the same key in the same table, or for nothing.
fn replace_marked_lines(text: &str, original: &str) -> String {
    let earlier = |name| named_lines(original).find(|(other, _)| *other == name).map_or("", |(_, line)| line);
    named_lines(text).map(|(name, line)| if line.contains(MARKER) { earlier(name) } else { line }).collect()
}

/// Each line, with the header above it and the key that it starts with.
fn named_lines(text: &str) -> impl Iterator<Item = ((&str, &str), &str)> {
    text.split_inclusive('\n').scan("", |header, line| {
        if line.trim_start().starts_with('[') {
            *header = line.trim();
        }
        Some(((*header, line.split('=').next().unwrap_or_default().trim()), line))
    })
}

fn journal_file(home: &Home) -> PathBuf {
    home.data_dir().join("codex-wiring.json")
}

/// A journal that cannot be read counts as none; the marked lines still tell what to remove.
fn read_journal(file: &Path) -> Option<Journal> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

#[cfg(test)]
mod tests;
