//! Where ferrodex keeps its own files.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use ferrodex_core::config::ResolvedConfig;
pub(crate) use ferrodex_server::atomic::create_private_dir;
use ferrodex_server::config::file;
use ferrodex_store::{Database, StoreSettings};

use crate::daemon::proxy;

/// `$FERRODEX_HOME`, else a `ferrodex` folder in the platform's config folder and another in its data folder.
///
/// The paths are absolute, and may not exist yet.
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

    /// A broken config does not hide a database file that is there.
    pub(crate) fn store_settings(&self) -> Result<StoreSettings> {
        let options = proxy::options(self, None);
        let config = file::read(&options.config_file).or_else(|fault| {
            let bare = ResolvedConfig::parse(b"", &file::variable).ok();
            bare.filter(|bare| options.store_settings(bare).location.may_exist()).ok_or(fault)
        })?;
        Ok(options.store_settings(&config))
    }

    /// Runs `work` on the database, whether or not a proxy has it open. With no database yet, the answer is empty.
    pub(crate) async fn with_database<T: Default>(
        &self,
        work: impl AsyncFnOnce(&mut Database) -> Result<T, ferrodex_store::Error>,
    ) -> Result<T> {
        if self.store_settings()?.location.may_exist() { self.with_new_database(work).await } else { Ok(T::default()) }
    }

    /// The same, but it creates the database if there is none.
    pub(crate) async fn with_new_database<T>(
        &self,
        work: impl AsyncFnOnce(&mut Database) -> Result<T, ferrodex_store::Error>,
    ) -> Result<T> {
        let location = self.store_settings()?.location;
        let outcome = async {
            let mut database = Database::open_up_to_date(&location).await?;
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
