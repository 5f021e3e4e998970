//! Which settings point Codex at the proxy.
//!
//! Codex pins each thread to a provider id, and lists only the threads of the current one. So the built-in provider
//! `openai` is kept whenever there is a login, and only its URL changes. With no login Codex refuses that provider,
//! and gets one named `ferrodex` instead.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use toml_edit::{InlineTable, Value};

use super::settings::Settings;
use super::{Codex, Login};
use crate::atomic::{self, Mode};
use crate::home::Home;

pub(crate) const BASE_URL: &str = "openai_base_url";
pub(crate) const PROVIDER: &str = "model_provider";
pub(crate) const PROVIDERS: &str = "model_providers";
const CATALOG: &str = "model_catalog_json";
const REALTIME_URL: &str = "experimental_realtime_ws_base_url";
const OPENAI: &str = "openai";
const FERRODEX: &str = "ferrodex";
const OPENCODEX: &str = "opencodex";

/// One setting to write, or with no value, to remove.
pub(crate) struct Change {
    pub(crate) path: Vec<&'static str>,
    pub(crate) value: Option<Value>,
}

/// What is known about Codex before it is pointed at the proxy.
pub(crate) struct Situation<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) login: Login,
    /// The proxy, such as `http://127.0.0.1:10100`.
    pub(crate) proxy_url: &'a str,
    /// The URL that OpenCodex says it wrote to the config.
    pub(crate) opencodex_url: Option<String>,
    /// Whether threads may be pinned to the provider `ferrodex`. They resume only while it is defined.
    pub(crate) has_own_threads: bool,
    /// A model list to hand to a Codex that will not fetch one.
    pub(crate) catalog: Option<PathBuf>,
}

impl<'a> Situation<'a> {
    pub(crate) fn new(home: &Home, codex: &Codex, settings: &'a Settings, login: Login, proxy_url: &'a str) -> Self {
        let opencodex_url = opencodex_url(codex, settings);
        Self {
            settings,
            login,
            proxy_url,
            opencodex_url,
            has_own_threads: own_threads_mark(home).exists(),
            catalog: None,
        }
    }

    /// The id of the provider that new threads get. OpenCodex's is kept, so that its threads stay listed.
    pub(crate) fn provider(&self) -> &'static str {
        match (self.current_provider(), self.login) {
            (OPENCODEX, _) => OPENCODEX,
            (FERRODEX, _) | (_, Login::None) => FERRODEX,
            _ => OPENAI,
        }
    }

    pub(crate) fn current_provider(&self) -> &str {
        self.settings.text(&[PROVIDER]).unwrap_or(OPENAI)
    }

    /// With an API key, Codex's built-in provider never asks the proxy for its models.
    pub(crate) fn needs_catalog(&self) -> bool {
        self.login == Login::ApiKey && self.provider() == OPENAI && self.users_catalog().is_none()
    }

    /// The user's own fixed model list, which hides the proxy's.
    pub(crate) fn users_catalog(&self) -> Option<&str> {
        self.settings.text(&[CATALOG]).filter(|file| !is_opencodex_catalog(file))
    }

    /// The setting by which the user already sends Codex somewhere else, if there is one.
    pub(crate) fn conflict(&self) -> Option<&'static str> {
        if ![OPENAI, FERRODEX, OPENCODEX].contains(&self.current_provider()) {
            return Some(PROVIDER);
        }
        let url = self.settings.text(&[BASE_URL])?;
        (url.trim_end_matches('/') != self.base_url() && Some(url) != self.opencodex_url.as_deref()).then_some(BASE_URL)
    }

    pub(crate) fn has_opencodex_wiring(&self) -> bool {
        !opencodex_wiring(self.settings, self.opencodex_url.as_deref()).is_empty()
    }

    pub(crate) fn changes(&self) -> Vec<Change> {
        let (base_url, provider) = (self.base_url(), self.provider());
        let models_url = format!("{base_url}/models");
        let mut changes = vec![set(&[BASE_URL], &base_url)];
        if provider != self.current_provider() {
            changes.push(set(&[PROVIDER], provider));
        }
        for id in [FERRODEX, OPENCODEX] {
            if self.settings.get(&[PROVIDERS, id]).is_some() {
                changes.push(set(&[PROVIDERS, id, "base_url"], &base_url));
                changes.push(set(&[PROVIDERS, id, "model_catalog_url"], &models_url));
            } else if id == provider || (id == FERRODEX && self.has_own_threads) {
                let fields = [("name", FERRODEX), ("base_url", &base_url), ("model_catalog_url", &models_url)];
                changes.push(set(&[PROVIDERS, id], InlineTable::from_iter(fields)));
            }
        }
        match &self.catalog {
            Some(file) => changes.push(set(&[CATALOG], &*file.to_string_lossy())),
            None if self.has_opencodex_catalog() => changes.push(Change { path: vec![CATALOG], value: None }),
            None => {}
        }
        if self.opencodex_url.is_some() && self.settings.text(&[REALTIME_URL]) == self.opencodex_url.as_deref() {
            changes.push(Change { path: vec![REALTIME_URL], value: None });
        }
        changes
    }

    pub(crate) fn has_opencodex_catalog(&self) -> bool {
        self.settings.text(&[CATALOG]).is_some_and(is_opencodex_catalog)
    }

    /// Notes that threads may now be pinned to the provider `ferrodex`, so that it stays defined after a later login.
    pub(crate) fn remember_provider(&self, home: &Home) -> Result<()> {
        if self.provider() == FERRODEX && !self.has_own_threads {
            atomic::write(&own_threads_mark(home), b"", Mode::Private)?;
        }
        Ok(())
    }

    fn base_url(&self) -> String {
        format!("{}/v1", self.proxy_url)
    }
}

impl Change {
    pub(crate) fn key(&self) -> String {
        self.path.join(".")
    }

    /// The argument of Codex's `-c` flag, which has no way to remove a setting.
    pub(crate) fn flag(&self) -> Option<String> {
        Some(format!("{}={}", self.key(), self.value.as_ref()?))
    }
}

fn set(path: &[&'static str], value: impl Into<Value>) -> Change {
    Change { path: path.to_vec(), value: Some(value.into()) }
}

fn own_threads_mark(home: &Home) -> PathBuf {
    home.data_dir().join("codex-provider-used")
}

/// The root keys that OpenCodex wrote. Its provider table is not among them: old threads need it.
pub(crate) fn opencodex_wiring(settings: &Settings, url: Option<&str>) -> Vec<&'static str> {
    let is_theirs = |key: &&str| match (*key, settings.text(&[key])) {
        (_, None) => false,
        (CATALOG, Some(file)) => is_opencodex_catalog(file),
        (PROVIDER, Some(id)) => id == OPENCODEX,
        (_, value) => value == url,
    };
    [BASE_URL, REALTIME_URL, CATALOG, PROVIDER].into_iter().filter(is_theirs).collect()
}

/// The Codex app drops comments, so OpenCodex's URL is known by its journal and its catalog as well as by its marker.
pub(crate) fn opencodex_url(codex: &Codex, settings: &Settings) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Journal {
        injected_openai_base_url: String,
    }

    let url = settings.text(&[BASE_URL])?;
    let journal = fs::read(codex.home.join("opencodex-journal.json")).unwrap_or_default();
    let text = settings.to_string();
    let mut line_pairs = text.lines().zip(text.lines().skip(1));
    let is_theirs = line_pairs.any(|(above, line)| above.contains(OPENCODEX_MARKER) && line.starts_with(BASE_URL))
        || serde_json::from_slice::<Journal>(&journal).is_ok_and(|journal| journal.injected_openai_base_url == url)
        || (settings.text(&[CATALOG]).is_some_and(is_opencodex_catalog) && settings.text(&[REALTIME_URL]) == Some(url));
    is_theirs.then(|| url.to_owned())
}

pub(crate) const OPENCODEX_MARKER: &str = "# Auto-injected by opencodex";

fn is_opencodex_catalog(file: &str) -> bool {
    Path::new(file).ends_with("opencodex-catalog.json")
}
