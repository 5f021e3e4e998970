//! Writes the proxy's settings to Codex's `config.toml`, and takes them out again.
//!
//! A [`Journal`] lets any process finish the job at any point. Undoing goes by key and value, because Codex may drop
//! comments.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrodex_core::routing::is_native_id;
pub(crate) use ferrodex_server::Wiring as State;

use super::Codex;
use super::plan::{self, BASE_URL, Change, HEADERS, OWN_PROVIDERS, PROVIDERS};
use super::settings::{Settings, same};
use crate::atomic::{self, Mode};
use crate::clients::edit_record::{Journal, read};
use crate::clients::gateway::KEY_HEADER;
use crate::daemon::instance::Instance;
use crate::home::{Home, create_private_dir};

const MODEL: [&str; 1] = ["model"];

/// How long wiring lasts. Each term has its own journal and marker, so whoever undoes one never sees the other.
struct Term {
    journal: &'static str,
    /// Ends each line that ferrodex writes, for whoever opens the file later.
    marker: &'static str,
    mode: Mode,
}

/// For as long as a proxy on this machine runs.
const RUN: Term = Term {
    journal: "codex-wiring.json",
    marker: "# Set by ferrodex while it runs. To undo: ferrodex restore",
    mode: Mode::Keep,
};
/// From `connect` to `disconnect`, during which the config holds a key.
const CONNECTION: Term = Term {
    journal: "codex-connection.json",
    marker: "# Set by ferrodex connect. To undo: ferrodex disconnect",
    mode: Mode::Private,
};

/// Says whether a model id works only through the proxy.
pub(crate) type IsRouted<'a> = &'a dyn Fn(&str) -> bool;

/// The sole right to wire or restore, among all processes that use this home.
pub(crate) struct Wiring {
    home: Home,
    term: Term,
    _lock: File,
}

/// Whether `ferrodex connect` has edited `codex`'s config, from this home or another.
pub(crate) fn is_connected(home: &Home, codex: &Codex) -> bool {
    let file = codex.config_file();
    connection(home).is_some_and(|journal| journal.file == file)
        || read(&file).is_ok_and(|text| text.is_some_and(|text| text.contains(CONNECTION.marker)))
}

/// The edit that `ferrodex connect` made from this home.
pub(crate) fn connection(home: &Home) -> Option<Journal> {
    Journal::load(&CONNECTION.journal_file(home))
}

/// The state of the config that this home wired, or else of `codex`'s, and the path of that config.
pub(crate) fn state(home: &Home, codex: &Codex) -> Result<(State, PathBuf)> {
    Ok(match Journal::load(&RUN.journal_file(home)) {
        Some(journal) if Instance::is_alive(home, &journal.owner) => (State::Wired, journal.file),
        Some(journal) => (State::Stale, journal.file),
        None if marked_url(&codex.config_file())?.is_some() => (State::Stale, codex.config_file()),
        None if is_connected(home, codex) => (State::Connected, codex.config_file()),
        None => (State::Unwired, codex.config_file()),
    })
}

/// The URL that some ferrodex wrote to `file`, going by its marker.
pub(crate) fn marked_url(file: &Path) -> Result<Option<String>> {
    let text = read(file)?.unwrap_or_default();
    let line = text.lines().find(|line| line.contains(RUN.marker) && line.contains(BASE_URL));
    Ok(line.and_then(|line| Some(Settings::parse(line).ok()?.text(&[BASE_URL])?.to_owned())))
}

impl Wiring {
    /// Waits for the lock, which others hold only for the length of one edit. It acts on the wiring of a run.
    pub(crate) fn lock(home: &Home) -> Result<Self> {
        let lock = create_private_dir(home.data_dir())
            .and_then(|()| File::create(RUN.journal_file(home).with_extension("lock")))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot write to {}", home.data_dir().display()))?;
        Ok(Self { home: home.clone(), term: RUN, _lock: lock })
    }

    /// Keeps the lock, and acts on the connection to a gateway instead.
    pub(crate) fn of_connection(self) -> Self {
        Self { term: CONNECTION, ..self }
    }

    /// With a journal that cannot be read, the marked lines still tell what to remove.
    pub(crate) fn journal(&self) -> Option<Journal> {
        Journal::load(&self.term.journal_file(&self.home))
    }

    /// Makes `changes` in `file` on behalf of `owner`. Any earlier wiring must have been undone.
    pub(crate) fn apply(&self, owner: &str, file: &Path, changes: &[Change]) -> Result<()> {
        let mut journal = Journal::begin(owner, file)?;
        let mut settings = Settings::parse(journal.original_text())?;
        for Change { path, value } in changes {
            if same(settings.get(path), value.clone().map(Into::into).as_ref()) {
                continue;
            }
            match value {
                Some(value) => settings.set(path, value.clone().decorated(" ", format!(" {}", self.term.marker)))?,
                None => settings.remove(path),
            }
            journal.paths.push(path.iter().map(|key| (*key).to_owned()).collect());
        }
        journal.wired = settings.to_string();
        journal.commit(&self.term.journal_file(&self.home), self.term.mode)
    }

    /// Undoes the wiring that `journal` records. If the file cannot be written, the journal stays for another try.
    pub(crate) fn undo(&self, journal: &Journal, is_routed: IsRouted) -> Result<()> {
        journal.revert(&self.term.journal_file(&self.home), |current| self.term.undone(journal, current, is_routed))
    }

    /// Undoes a connection, with or without a journal, and returns the files that changed.
    pub(crate) fn disconnect(&self, codex: &Codex) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        if let Some(journal) = self.journal() {
            // The gateway's aliases are not known here, so any id that does not look native may be one.
            self.undo(&journal, &|model| !is_native_id(model))?;
            files.push(journal.file);
        }
        files.extend(self.remove_marked_lines(&codex.config_file())?.then(|| codex.config_file()));
        Ok(files)
    }

    /// Removes marked lines that no journal explains, as when the config was copied from another machine.
    pub(crate) fn remove_marked_lines(&self, file: &Path) -> Result<bool> {
        let Some(text) = read(file)?.filter(|text| text.contains(self.term.marker)) else { return Ok(false) };
        atomic::write(file, self.term.replace_marked_lines(&text, "").as_bytes(), Mode::Keep)?;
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

impl Term {
    fn journal_file(&self, home: &Home) -> PathBuf {
        home.data_dir().join(self.journal)
    }

    /// What `current` should become, or `None` if there should be no file.
    fn undone(&self, journal: &Journal, current: &str, is_routed: IsRouted) -> Result<Option<String>> {
        let by_key = |text| self.undo_by_key(journal, text, is_routed);
        Ok(match (by_key(current), by_key(&journal.wired)) {
            (Ok(text), Ok(unedited)) if text == unedited => journal.original.clone(),
            (Ok(text), _) => Some(text),
            // Going by lines could leave the key behind, and whoever disconnects is there to mend the file.
            (Err(error), _) if self.mode == Mode::Private => {
                return Err(error.context(format!("{} is not valid TOML", journal.file.display())));
            }
            // The user is in the middle of an edit. Lines can still be told apart.
            (Err(_), _) => Some(self.replace_marked_lines(current, journal.original_text())),
        })
    }

    fn undo_by_key(&self, journal: &Journal, current: &str, is_routed: IsRouted) -> Result<String> {
        let (original, wired) = (Settings::parse(journal.original_text())?, Settings::parse(&journal.wired)?);
        let mut current = Settings::parse(current)?;
        for path in &journal.paths {
            // A value that the user has changed since is theirs.
            if same(current.get(path), wired.get(path)) {
                put_back(&mut current, &original, path)?;
            }
        }
        // But a key never outlasts its connection.
        for path in OWN_PROVIDERS.map(|id| [PROVIDERS, id, HEADERS, KEY_HEADER]) {
            if !same(original.get(&path), wired.get(&path)) && current.get(&path).is_some() {
                put_back(&mut current, &original, &path)?;
            }
        }
        if current.text(&MODEL).is_some_and(is_routed) {
            put_back(&mut current, &original, &MODEL)?;
        }
        let had_header = original.get(&[PROVIDERS]).and_then(|item| item.as_table()).is_some_and(|t| !t.is_implicit());
        if !had_header {
            current.remove_bare_header(PROVIDERS);
        }
        Ok(current.to_string().replace(&format!(" {}", self.marker), ""))
    }

    /// Swaps each marked line for the line of `original` that set the same key in the same table, or for nothing.
    fn replace_marked_lines(&self, text: &str, original: &str) -> String {
        let earlier = |name| named_lines(original).find(|(other, _)| *other == name).map_or("", |(_, line)| line);
        named_lines(text).map(|(name, line)| if line.contains(self.marker) { earlier(name) } else { line }).collect()
    }
}

fn put_back(current: &mut Settings, original: &Settings, path: &[impl AsRef<str>]) -> Result<()> {
    match original.get(path).and_then(|item| item.as_value()) {
        Some(value) => current.set(path, value.clone())?,
        None => current.remove(path),
    }
    Ok(())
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

#[cfg(test)]
mod tests;
