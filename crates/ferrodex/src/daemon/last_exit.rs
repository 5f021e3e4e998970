//! Remembers a proxy that died, so that `status` and `doctor` can say so.

use std::fs;
use std::path::PathBuf;

use ferrodex_core::display;
use ferrodex_server::atomic::{self, Mode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::background;
use crate::home::Home;

/// The stored format of `last-exit.json`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LastExit {
    /// The id of the instance.
    id: String,
    /// It ended without stopping in good order, as after `kill -9` or a power cut.
    died: bool,
    /// `None` if no watcher saw it end.
    at: Option<Timestamp>,
}

impl LastExit {
    /// Returns the last exit, if that proxy died.
    pub(crate) fn death(home: &Home) -> Option<Self> {
        Self::load(home).filter(|exit| exit.died)
    }

    pub(crate) fn record_stop(home: &Home, id: &str) {
        Self { id: id.to_owned(), died: false, at: Some(Timestamp::now()) }.save(home);
    }

    /// Records that the instance `id` has ended, and returns whether it did so without recording a stop.
    pub(crate) fn record_end(home: &Home, id: &str, at: Option<Timestamp>) -> bool {
        let known = Self::load(home).filter(|exit| exit.id == id);
        if known.as_ref().is_some_and(|exit| !exit.died) {
            return false;
        }
        Self { id: id.to_owned(), died: true, at: at.or(known.and_then(|exit| exit.at)) }.save(home);
        true
    }

    pub(crate) fn describe(&self, home: &Home) -> String {
        let when = self.at.map(|at| format!(" at {}", display::local_time(at, Timestamp::now()))).unwrap_or_default();
        format!(
            "the last run ended badly{when}: it crashed or was killed (see {})",
            background::log_file(home).display()
        )
    }

    fn load(home: &Home) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::file(home)).ok()?).ok()
    }

    /// A failure is ignored, since this record only informs.
    fn save(&self, home: &Home) {
        if let Ok(bytes) = serde_json::to_vec(self) {
            let _ = atomic::write(&Self::file(home), &bytes, Mode::Private);
        }
    }

    fn file(home: &Home) -> PathBuf {
        home.data_dir().join("last-exit.json")
    }
}
