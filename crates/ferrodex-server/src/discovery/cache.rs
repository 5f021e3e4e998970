//! Caches the last answer of one source on disk. A missing or damaged file is just a cache miss.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::atomic::{self, Mode};

pub(crate) struct Cache {
    file: PathBuf,
    source: String,
}

pub(crate) struct Cached<T> {
    pub(crate) answer: T,
    pub(crate) age: Duration,
    pub(crate) is_for_this_source: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    source: String,
    at: Timestamp,
    answer: T,
}

impl Cache {
    pub(super) fn new(file: PathBuf, source: &str) -> Self {
        Self { file, source: source.to_owned() }
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self) -> Option<Cached<T>> {
        self.parse(&tokio::fs::read(&self.file).await.ok()?)
    }

    /// Like [`Self::read`], for a caller that has no async runtime.
    pub(super) fn read_blocking<T: DeserializeOwned>(&self) -> Option<Cached<T>> {
        self.parse(&std::fs::read(&self.file).ok()?)
    }

    fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Option<Cached<T>> {
        let Stored { source, at, answer } = serde_json::from_slice(bytes).ok()?;
        // If the clock was put back, the age is unknown, so the answer counts as stale.
        let age = Timestamp::now().duration_since(at).try_into().unwrap_or(Duration::MAX);
        Some(Cached { answer, age, is_for_this_source: source == self.source })
    }

    pub(crate) async fn write(&self, answer: &(impl Serialize + ?Sized)) {
        let stored = serde_json::to_vec(&Stored { source: self.source.clone(), at: Timestamp::now(), answer });
        let file = self.file.clone();
        if let Ok(Err(error)) = spawn_blocking(move || atomic::write(&file, &stored?, Mode::Private)).await {
            tracing::info!("{error}");
        }
    }
}

/// Identifies a source without revealing its URL or key.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(&[0]);
    }
    hasher.finalize().to_hex()[..32].to_owned()
}
