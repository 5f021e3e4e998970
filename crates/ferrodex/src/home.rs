//! Locates ferrodex's own config and data, and opens them for a command.

use std::env;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_server::config::file;
use ferrodex_server::{Options, WiringProbe};
use ferrodex_store::{Database, StoreSettings};

use crate::terminal;

/// The folders that hold ferrodex's config and data. Their paths are absolute, and they may not exist yet.
///
/// Both are `$FERRODEX_HOME` if that is set. Otherwise each is a folder named `ferrodex`, in the platform's config
/// folder and in its data folder.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    config_dir: PathBuf,
    data_dir: PathBuf,
}

impl Home {
    pub(crate) fn locate() -> Result<Self> {
        if let Some(dir) = folder_from_env("FERRODEX_HOME")? {
            return Ok(Self::at(&dir));
        }
        let base = etcetera::choose_base_strategy()
            .context("cannot find your home folder; set FERRODEX_HOME to a folder for ferrodex's files")?;
        Ok(Self { config_dir: base.config_dir().join("ferrodex"), data_dir: base.data_dir().join("ferrodex") })
    }

    /// A home that keeps everything in `dir`.
    pub(crate) fn at(dir: &Path) -> Self {
        Self { config_dir: dir.to_owned(), data_dir: dir.to_owned() }
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.config_dir.join("config.json")
    }

    pub(crate) fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The token with which this user's clients are admitted by this home's proxies.
    pub(crate) fn owner_token(&self) -> Result<String> {
        ferrodex_server::owner_token(&self.data_dir)
            .with_context(|| format!("cannot write to {}", self.data_dir.display()))
    }

    /// Reads and validates the config. A missing file counts as an empty one.
    pub(crate) fn read_config(&self) -> Result<Arc<ResolvedConfig>> {
        Ok(Arc::new(file::read(&self.config_file())?))
    }

    /// The options for a server that runs from this home, on the config's port and with no report of Codex's wiring.
    pub(crate) fn server_options(&self) -> Options {
        Options {
            config_file: self.config_file(),
            data_dir: self.data_dir.clone(),
            port: None,
            wiring: WiringProbe(Arc::new(|_| None)),
            dropped_log_lines: terminal::log::dropped_lines,
            release_memory: || mimalloc::collect(true),
        }
    }

    /// The settings of this home's database.
    ///
    /// If the config is invalid but the default database may exist, the defaults are used, so that a mistake in the
    /// config does not keep the user from reading the logs.
    pub(crate) fn store_settings(&self) -> Result<StoreSettings> {
        let options = self.server_options();
        let config_error = match file::read(&options.config_file) {
            Ok(config) => return Ok(options.store_settings(&config)),
            Err(error) => error,
        };
        if let Ok(defaults) = ResolvedConfig::parse(b"", &file::variable) {
            let settings = options.store_settings(&defaults);
            if settings.location.may_exist() {
                return Ok(settings);
            }
        }
        Err(config_error.into())
    }

    /// Runs `work` on the database, whether or not a proxy has it open, once the log has every finished request. Returns
    /// the default value if there is no database yet.
    pub(crate) async fn with_database<T: Default>(
        &self,
        work: impl AsyncFnOnce(&mut Database) -> Result<T, ferrodex_store::Error>,
    ) -> Result<T> {
        if !self.store_settings()?.location.may_exist() {
            return Ok(T::default());
        }
        self.with_bare_database(async |database| {
            if let Err(error) = database.catch_up().await {
                terminal::eprint(format_args!("warning: the newest requests may be missing from the log: {error}"));
            }
            work(database).await
        })
        .await
    }

    /// Runs `work` on the database and touches nothing else in it, so that no fault of the log can hold it up. It creates
    /// the database if there is none.
    pub(crate) async fn with_bare_database<T>(
        &self,
        work: impl AsyncFnOnce(&mut Database) -> Result<T, ferrodex_store::Error>,
    ) -> Result<T> {
        let location = self.store_settings()?.location;
        let outcome = async {
            let mut database = Database::open_for_command(&location).await?;
            let outcome = work(&mut database).await;
            database.close().await;
            outcome
        };
        outcome.await.with_context(|| format!("cannot use {location}"))
    }
}

/// The folder that the variable `name` holds, made absolute. An empty variable counts as unset.
pub(crate) fn folder_from_env(name: &str) -> Result<Option<PathBuf>> {
    let dir = env::var_os(name).filter(|dir| !dir.is_empty());
    dir.map(path::absolute).transpose().with_context(|| format!("cannot resolve the folder in {name}"))
}
