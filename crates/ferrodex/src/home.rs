//! Where ferrodex keeps its own files.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
pub(crate) use ferrodex_server::atomic::create_private_dir;
use ferrodex_store::Database;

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

    pub(crate) fn database_file(&self) -> PathBuf {
        self.data_dir.join("ferrodex.db")
    }

    /// Runs `work` on the database, whether or not a proxy has it open. With no database yet, the answer is empty.
    pub(crate) async fn with_database<T: Default>(
        &self,
        work: impl AsyncFnOnce(&mut Database) -> Result<T, ferrodex_store::Error>,
    ) -> Result<T> {
        let file = self.database_file();
        let outcome = async {
            let Some(mut database) = Database::open_existing(&file).await? else { return Ok(T::default()) };
            let outcome = work(&mut database).await;
            database.close().await;
            outcome
        };
        outcome.await.with_context(|| format!("cannot use {}", file.display()))
    }
}

/// The folder that the variable `name` holds, made absolute. An empty variable counts as unset.
pub(crate) fn folder_from_env(name: &str) -> Result<Option<PathBuf>> {
    let dir = env::var_os(name).filter(|dir| !dir.is_empty());
    dir.map(path::absolute).transpose().with_context(|| format!("cannot resolve the folder in {name}"))
}
