//! Reads and writes `config.json`. No other module touches the file.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::{ADMIN_TOKEN_VARIABLE, ConfigError, Env, ResolvedConfig};

use crate::atomic::{self, Mode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {error}", file.display())]
    Unreadable { file: PathBuf, error: io::Error },
    #[error("{}: {error}", file.display())]
    Invalid { file: PathBuf, error: ConfigError },
    /// The edit cannot be made, or would leave an invalid config.
    #[error("{0}. Nothing was changed.")]
    Refused(ConfigError),
    #[error("something else has changed {} meanwhile, so it was left as it is; edit it again", file.display())]
    ChangedMeanwhile { file: PathBuf },
    #[error(
        "{path} holds keys, other users can read it, and ferrodex cannot change that; run `chmod 600 {path}`, or write each key as `${{NAME}}` and export it",
        path = file.display()
    )]
    KeysExposed { file: PathBuf },
    #[error(transparent)]
    Unwritable(#[from] io::Error),
}

/// The environment of this process, which `${NAME}` refers to.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The names of the variables that the config in `file` reads, whether or not they are set.
pub fn variables_read(file: &Path, env: Env<'_>) -> BTreeSet<String> {
    let names = RefCell::new(BTreeSet::from([ADMIN_TOKEN_VARIABLE.to_owned()]));
    let recording_env = |name: &str| {
        names.borrow_mut().insert(name.to_owned());
        env(name)
    };
    // An invalid config has read some of its variables, and is reported elsewhere.
    let _ = ResolvedConfig::parse(&bytes(file).unwrap_or_default(), &recording_env);
    names.into_inner()
}

/// A short hash of each variable that the config reads and this process has, by which two processes can compare their
/// values. `salt` keeps a reader of the hashes from guessing a weak value.
pub fn variable_fingerprints(file: &Path, salt: &str) -> BTreeMap<String, String> {
    let with_fingerprint = |name: String| {
        let value = variable(&name).filter(|value| !value.trim().is_empty())?;
        let hash = blake3::keyed_hash(blake3::hash(salt.as_bytes()).as_bytes(), value.trim().as_bytes());
        Some((name, hex::encode(&hash.as_bytes()[..8])))
    };
    variables_read(file, &variable).into_iter().filter_map(with_fingerprint).collect()
}

/// A missing file counts as an empty one.
pub fn read(file: &Path) -> Result<ResolvedConfig, Error> {
    parse(file, &bytes(file)?)
}

/// The file as it is written, valid config or not.
pub fn draft(file: &Path) -> Result<Draft, Error> {
    Draft::open(&bytes(file)?).map_err(|error| Error::Invalid { file: file.to_owned(), error })
}

/// Both forms of the file, from one reading.
pub(crate) fn draft_and_config(file: &Path) -> Result<(Draft, ResolvedConfig), Error> {
    let bytes = bytes(file)?;
    let draft = Draft::open(&bytes).map_err(|error| Error::Invalid { file: file.to_owned(), error })?;
    Ok((draft, parse(file, &bytes)?))
}

/// Whether the file holds anything that `config show` would hide.
pub fn holds_keys(file: &Path) -> bool {
    let Ok(draft) = draft(file) else { return false };
    let written = draft.value().clone();
    written != *draft.redacted().value()
}

/// Makes a file that holds keys readable by its owner only, and fails if everybody can still read it.
#[cfg(unix)]
pub(crate) fn keep_keys_private(file: &Path) -> Result<(), Error> {
    use std::os::unix::fs::PermissionsExt;
    let Ok(mode) = fs::metadata(file).map(|metadata| metadata.permissions().mode()) else { return Ok(()) };
    if mode & 0o044 == 0 || !holds_keys(file) {
        return Ok(());
    }
    if fs::set_permissions(file, fs::Permissions::from_mode(mode & 0o700)).is_ok() {
        tracing::warn!("{} holds keys and other users could read it; now only you can", file.display());
        return Ok(());
    }
    // A file that belongs to another user, and that only its group can read, was given to this process on purpose.
    if mode & 0o004 == 0 { Ok(()) } else { Err(Error::KeysExposed { file: file.to_owned() }) }
}

/// Other systems keep a user's own folders private.
#[cfg(not(unix))]
pub(crate) fn keep_keys_private(_file: &Path) -> Result<(), Error> {
    Ok(())
}

/// Saves what `change` makes of the file, if that is a valid config. It blocks while another process edits the file.
pub fn edit<T>(
    file: &Path,
    change: impl FnOnce(&mut Draft) -> Result<T, ConfigError>,
) -> Result<(T, ResolvedConfig), Error> {
    let _lock = lock(file)?;
    let mut draft = draft(file)?;
    let outcome = change(&mut draft).map_err(Error::Refused)?;
    Ok((outcome, save_draft(file, draft)?))
}

/// The part of [`edit`] that is not generic, so that it is compiled once. The caller must hold the file's lock.
fn save_draft(file: &Path, draft: Draft) -> Result<ResolvedConfig, Error> {
    let (text, config) = draft.finish(&variable).map_err(Error::Refused)?;
    atomic::write(file, text.as_bytes(), Mode::Private)?;
    Ok(config)
}

/// Saves `text` as it is, if it is a valid config and the file still holds `before`.
pub fn save_text(file: &Path, before: &str, text: &str) -> Result<ResolvedConfig, Error> {
    let _lock = lock(file)?;
    if bytes(file)? != before.as_bytes() {
        return Err(Error::ChangedMeanwhile { file: file.to_owned() });
    }
    let config = ResolvedConfig::parse(text.as_bytes(), &variable).map_err(Error::Refused)?;
    atomic::write(file, text.as_bytes(), Mode::Private)?;
    Ok(config)
}

/// Saves `draft` in place of the file. Whatever the file held is first copied beside it, to the path that is returned.
pub fn replace(file: &Path, draft: Draft) -> Result<(Option<PathBuf>, ResolvedConfig), Error> {
    let _lock = lock(file)?;
    let (text, config) = draft.finish(&variable).map_err(Error::Refused)?;
    let before = bytes(file)?;
    let mut backup = None;
    if !before.is_empty() && before != text.as_bytes() {
        let mut names = (1..).map(|number: u32| file.with_added_extension(format!("{number}.bak")));
        backup = names.find(|name| !name.exists());
    }
    if let Some(backup) = &backup {
        atomic::write(backup, &before, Mode::Private)?;
    }
    atomic::write(file, text.as_bytes(), Mode::Private)?;
    Ok((backup, config))
}

pub(crate) fn bytes(file: &Path) -> Result<Vec<u8>, Error> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| Error::Unreadable { file: file.to_owned(), error }),
    }
}

pub(crate) fn parse(file: &Path, bytes: &[u8]) -> Result<ResolvedConfig, Error> {
    parse_with(file, bytes, &variable)
}

pub(crate) fn parse_with(file: &Path, bytes: &[u8], env: Env<'_>) -> Result<ResolvedConfig, Error> {
    ResolvedConfig::parse(bytes, env).map_err(|error| Error::Invalid { file: file.to_owned(), error })
}

/// The lock is on a file of its own, since a write puts a new file in the config's place.
fn lock(file: &Path) -> io::Result<File> {
    let path = file.with_extension("lock");
    let acquire = || {
        if let Some(folder) = path.parent() {
            atomic::create_private_dir(folder)?;
        }
        let lock = File::create(&path)?;
        lock.lock()?;
        Ok(lock)
    };
    acquire()
        .map_err(|error: io::Error| io::Error::new(error.kind(), format!("cannot lock {}: {error}", path.display())))
}
