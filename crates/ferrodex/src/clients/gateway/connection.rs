//! Saves the arguments of the last `ferrodex connect`, so that later commands can check or repeat it.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ferrodex_server::atomic::{self, Mode};
use serde::{Deserialize, Serialize};

use super::Gateway;
use crate::clients::files;
use crate::clients::settings::ClientName;
use crate::home::Home;

/// The stored format of `connection.json`. What the command changed is in each client's edit record.
#[derive(Serialize, Deserialize)]
pub(crate) struct GatewayConnection {
    #[serde(flatten)]
    pub(crate) gateway: Gateway,
    /// The one client to connect, or `None` for every client that is installed.
    pub(crate) only: Option<ClientName>,
}

impl GatewayConnection {
    /// Returns `None` if no connection is saved, or if its file cannot be read.
    pub(crate) fn load(home: &Home) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::file(home)).ok()?).ok()
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        Ok(atomic::write(&Self::file(home), &serde_json::to_vec_pretty(self)?, Mode::Private)?)
    }

    /// Removes the saved connection, if there is one.
    pub(crate) fn remove(home: &Home) -> Result<()> {
        let file = Self::file(home);
        if file.exists() {
            files::remove(&file)?;
        }
        Ok(())
    }

    fn file(home: &Home) -> PathBuf {
        home.data_dir().join("connection.json")
    }
}
