//! Makes and undoes every edit of a client's settings, for `start`, `connect`, `export` and the launchers.
//!
//! Each edit leaves an [`EditRecord`]. An undo compares the file with that record key by key, so it keeps what the user
//! has changed since. If the user has picked a routed model meanwhile, the undo moves it to the saved [`picks`].

mod export;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrodex_server::atomic::{self, Mode, create_private_dir};

use super::claude::ClaudeSettings;
use super::codex::config::CodexConfig;
use super::edit_record::EditRecord;
use super::files;
use super::picks::{self, Pick, SavedPick};
use super::settings::{ClientName, EditKind, MODEL, SettingChange, Settings};
use crate::home::Home;
pub(crate) use export::{ExportFile, ExportedSetting, Syntax};

/// Holds a lock that keeps every other process of this home from editing either client.
pub(crate) struct Editor {
    home: Home,
    _lock: File,
}

pub(crate) struct Edit<'a, S: Settings> {
    pub(crate) kind: EditKind,
    /// See [`EditRecord::owner`].
    pub(crate) owner: &'a str,
    pub(crate) file: &'a Path,
    pub(crate) changes: &'a [SettingChange<S::Value>],
    pub(crate) pick: Option<&'a Pick>,
    /// The changes hold a secret, so only its owner may read the file.
    pub(crate) is_secret: bool,
}

/// A file whose edit has been undone.
#[derive(Debug)]
pub(crate) struct Restored {
    pub(crate) client: ClientName,
    pub(crate) file: PathBuf,
}

impl Restored {
    pub(crate) fn message(&self) -> String {
        format!("Restored {}. Restart {} if it is open.", self.file.display(), self.client)
    }
}

/// Shows other processes that a launcher is running a client, until it is dropped or this process ends.
pub(super) struct LaunchLock {
    _lock: File,
}

/// The record of the current edit of this kind, if there is one that can be read.
pub(crate) fn record(home: &Home, client: ClientName, kind: EditKind) -> Option<EditRecord> {
    EditRecord::load(&record_file(home, client, kind))
}

impl Editor {
    /// Waits for the lock, which other processes hold only for one edit.
    pub(crate) fn lock(home: &Home) -> Result<Self> {
        let take_lock = || -> io::Result<File> {
            create_private_dir(home.data_dir())?;
            let file = File::create(home.data_dir().join("codex-wiring.lock"))?;
            file.lock()?;
            Ok(file)
        };
        let lock = take_lock().with_context(|| format!("cannot write to {}", home.data_dir().display()))?;
        Ok(Self { home: home.clone(), _lock: lock })
    }

    /// Replaces an earlier edit of the same kind in one write, so that no client ever sees the file without either.
    pub(crate) fn apply<S: Settings>(&self, edit: &Edit<'_, S>) -> Result<()> {
        self.undo_recorded::<S>(EditKind::Launch)?;
        let mut record = EditRecord::begin(edit.owner, edit.file, self.users_text::<S>(edit.kind, edit.file)?);
        let mut settings = S::from_text(record.original_text())?;
        for change in edit.changes {
            if settings.change(change, edit.kind)? {
                record.changed_paths.push(change.path.clone());
            }
        }
        // These are not among the changed paths, because an undo treats the model and its effort as one.
        for change in edit.pick.into_iter().flat_map(Pick::changes::<S>) {
            settings.change(&change, edit.kind)?;
        }
        record.edited = settings.to_string();
        let mode = if edit.is_secret { Mode::Private } else { Mode::Keep };
        // A client must not stay wired to a dead port, even if the disk is full when the proxy stops.
        let needs_spare = edit.kind == EditKind::LocalProxy;
        let original = record.original.clone().filter(|_| needs_spare);
        record.commit(&record_file(&self.home, S::CLIENT, edit.kind), mode)?;
        if let Some(original) = original {
            // Without a spare, the undo still works while the disk has room.
            let _ = atomic::write_spare(edit.file, original.as_bytes());
        }
        Ok(())
    }

    /// Undoes the edit of this kind, if it has a record. After a failure the record stays, for another try.
    pub(crate) fn undo(&self, client: ClientName, kind: EditKind) -> Result<Option<Restored>> {
        let Some(file) = record(&self.home, client, kind).map(|record| record.file) else { return Ok(None) };
        let is_changed = match client {
            ClientName::Codex => self.undo_recorded::<CodexConfig>(kind),
            ClientName::Claude => self.undo_recorded::<ClaudeSettings>(kind),
        }?;
        self.record_for_launchers(client, &file)?;
        Ok((is_changed || kind != EditKind::Launch).then_some(Restored { client, file }))
    }

    /// Undoes the edit of this kind, and any marked lines in `file` that have no record, as in a file that was copied
    /// from another machine.
    pub(crate) fn undo_all(&self, client: ClientName, kind: EditKind, file: &Path) -> Result<Vec<Restored>> {
        let mut restored = Vec::from_iter(self.undo(client, kind)?);
        let text = files::read_if_exists(file)?.unwrap_or_default();
        let without_marked_lines = match client {
            ClientName::Codex => CodexConfig::undo_by_marks(&text, "", kind),
            ClientName::Claude => ClaudeSettings::undo_by_marks(&text, "", kind),
        };
        if let Some(text) = without_marked_lines {
            atomic::write(file, text.as_bytes(), Mode::Keep)?;
            restored.push(Restored { client, file: file.to_owned() });
        }
        Ok(restored)
    }

    /// Undoes the wiring of each client whose proxy `is_owner` accepts. A failure with one does not stop the other.
    pub(crate) fn undo_wiring(&self, is_owner: impl Fn(&str) -> bool) -> Result<Vec<Restored>> {
        let outcomes = ClientName::ALL.map(|client| {
            if !record(&self.home, client, EditKind::LocalProxy).is_some_and(|record| is_owner(&record.owner)) {
                return Ok(None);
            }
            let advice =
                || format!("{client} is still wired to ferrodex; correct the cause and run `ferrodex restore`");
            self.undo(client, EditKind::LocalProxy).with_context(advice)
        });
        outcomes.into_iter().filter_map(Result::transpose).collect()
    }

    /// The routed model to select again in `file`, unless the user has picked another model in the plain client since.
    pub(crate) fn last_pick<S: Settings>(&self, kind: EditKind, file: &Path) -> Result<Option<Pick>> {
        self.undo(S::CLIENT, EditKind::Launch)?;
        let settings = S::from_text(&self.users_text::<S>(kind, file)?.unwrap_or_default()).ok();
        let Some(saved) = picks::load(&self.home, S::CLIENT, kind) else { return Ok(None) };
        let is_current = settings.is_some_and(|settings| settings.string_at(&[MODEL]) == saved.plain_model);
        Ok(is_current.then_some(saved.routed))
    }

    pub(super) fn forget_pick(&self, client: ClientName) -> Result<()> {
        picks::save(&self.home, client, EditKind::Launch, None)
    }

    /// Moves a routed model out of `file` although no record covers it, and saves it as the user's pick.
    pub(crate) fn take_back_pick<S: Settings>(&self, file: &Path) -> Result<()> {
        let mut settings = S::from_text(&files::read_if_exists(file)?.unwrap_or_default())?;
        let Some(routed) = Pick::read(&settings) else { return Ok(()) };
        restore_pick(&mut settings, &S::from_text("")?, &routed)?;
        picks::save(&self.home, S::CLIENT, EditKind::LocalProxy, Some(SavedPick { routed, plain_model: None }))?;
        Ok(atomic::write(file, settings.to_string().as_bytes(), Mode::Keep)?)
    }

    /// Notes that a launcher begins to run `client`. Once the lock is gone, undo [`EditKind::Launch`].
    pub(super) fn begin_launch(&self, client: ClientName, file: &Path) -> Result<LaunchLock> {
        self.undo(client, EditKind::Launch)?;
        let lock = File::create(launch_lock_file(&self.home, client))?;
        lock.lock_shared()?;
        self.record_for_launchers(client, file)?;
        Ok(LaunchLock { _lock: lock })
    }

    /// While any launcher runs, some record must cover the client's file, so that a pick can be undone.
    fn record_for_launchers(&self, client: ClientName, file: &Path) -> Result<()> {
        let is_launcher_running = File::open(launch_lock_file(&self.home, client))
            .is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)));
        let kinds = [EditKind::LocalProxy, EditKind::Gateway, EditKind::Launch];
        if is_launcher_running && kinds.iter().all(|kind| record(&self.home, client, *kind).is_none()) {
            EditRecord::begin("launcher", file, files::read_if_exists(file)?).save(&record_file(
                &self.home,
                client,
                EditKind::Launch,
            ))?;
        }
        Ok(())
    }

    /// The text of `file` as it would be without the edit of this kind, or `None` if there would be no file.
    pub(crate) fn users_text<S: Settings>(&self, kind: EditKind, file: &Path) -> Result<Option<String>> {
        match (files::read_if_exists(file)?, record(&self.home, S::CLIENT, kind)) {
            (Some(current), Some(record)) if record.file == file => self.text_after_undo::<S>(&record, &current, kind),
            (current, _) => Ok(current),
        }
    }

    /// Returns whether the client's file changed.
    fn undo_recorded<S: Settings>(&self, kind: EditKind) -> Result<bool> {
        let Some(record) = record(&self.home, S::CLIENT, kind) else { return Ok(false) };
        let is_changed = record.revert(&record_file(&self.home, S::CLIENT, kind), |current| {
            self.text_after_undo::<S>(&record, current, kind)
        })?;
        if kind == EditKind::LocalProxy {
            atomic::remove_spare(&record.file);
        }
        Ok(is_changed)
    }

    /// Returns `current` without the edit, or `None` if the file should be removed. It also saves the user's pick.
    fn text_after_undo<S: Settings>(
        &self,
        record: &EditRecord,
        current: &str,
        kind: EditKind,
    ) -> Result<Option<String>> {
        let restored = match self.undo_by_key::<S>(record, current, kind) {
            Ok(restored) => restored,
            // The client cannot read this file either, so it has saved no pick there.
            Err(_) if kind == EditKind::Launch => return Ok(Some(current.to_owned())),
            Err(error) => {
                // The user is probably halfway through an edit. Undoing by marks could leave a client key behind.
                let by_marks = S::undo_by_marks(current, record.original_text(), kind);
                let by_marks = by_marks.filter(|_| kind != EditKind::Gateway);
                let invalid = format!("{} is not valid {}", record.file.display(), S::FORMAT);
                return by_marks.map(Some).ok_or(error.context(invalid));
            }
        };
        // Picking the plain client's own model again changes nothing in the file, except its time.
        let is_repicked = kind == EditKind::Launch
            && current == record.edited
            && files::is_newer(&record.file, &record_file(&self.home, S::CLIENT, kind));
        // The settings matter more than the pick, so they are restored even if it cannot be saved.
        let _ = self.update_pick::<S>(record, current, kind, is_repicked);
        // If the user has changed nothing that survives the undo, the original is restored byte for byte.
        let is_unchanged = self.undo_by_key::<S>(record, &record.edited, kind).is_ok_and(|text| text == restored);
        Ok(if is_unchanged { record.original.clone() } else { Some(restored) })
    }

    /// Gives each changed setting its original value, and keeps the changes that the user has made since.
    fn undo_by_key<S: Settings>(&self, record: &EditRecord, current: &str, kind: EditKind) -> Result<String> {
        let original = S::from_text(record.original_text())?;
        let edited = S::from_text(&record.edited)?;
        let mut current = S::from_text(current)?;
        if let Some(pick) = self.routed_pick(&current, &original, kind) {
            restore_pick(&mut current, &original, &pick)?;
        }
        record.restore_unchanged(&mut current, &original, &edited)?;
        current.finish_undo(&original, &edited, kind)
    }

    /// Saves the user's pick if it is a routed model, and forgets the saved one if they have picked another kind.
    fn update_pick<S: Settings>(
        &self,
        record: &EditRecord,
        current: &str,
        kind: EditKind,
        is_repicked: bool,
    ) -> Result<()> {
        let original = S::from_text(record.original_text())?;
        let current = S::from_text(current)?;
        if let Some(routed) = self.routed_pick(&current, &original, kind) {
            let saved = SavedPick { routed, plain_model: original.string_at(&[MODEL]) };
            return picks::save(&self.home, S::CLIENT, kind, Some(saved));
        }
        if is_repicked || Pick::read(&current) != Pick::read(&S::from_text(&record.edited)?) {
            picks::save(&self.home, S::CLIENT, kind, None)?;
        }
        Ok(())
    }

    /// The routed model that is selected in `current`, unless the user had it there before the edit.
    fn routed_pick<S: Settings>(&self, current: &S, original: &S, kind: EditKind) -> Option<Pick> {
        let pick = Pick::read(current)?;
        let is_new = original.string_at(&[MODEL]).as_ref() != Some(&pick.model);
        (is_new && S::is_routed(&pick.model, kind, &self.home)).then_some(pick)
    }
}

fn restore_pick<S: Settings>(current: &mut S, original: &S, pick: &Pick) -> Result<()> {
    current.restore(original, &[MODEL])?;
    current.restore(original, &S::effort_path(&pick.model))
}

fn record_file(home: &Home, client: ClientName, kind: EditKind) -> PathBuf {
    let name = match kind {
        EditKind::LocalProxy => "wiring",
        EditKind::Gateway => "connection",
        EditKind::Launch => "launch",
    };
    home.data_dir().join(format!("{}-{name}.json", client.id()))
}

fn launch_lock_file(home: &Home, client: ClientName) -> PathBuf {
    home.data_dir().join(format!("{}-launch.lock", client.id()))
}
