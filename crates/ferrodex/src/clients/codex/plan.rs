//! Which settings point Codex at the proxy.
//!
//! Codex pins each thread to a provider id, and lists only the threads of the current one. So the built-in provider
//! `openai` is kept whenever there is a login, and only its URL changes. With no login Codex refuses that provider,
//! and gets one named `ferrodex` instead. So it does for a team's gateway, as `openai` takes no header for the key.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use toml_edit::{InlineTable, Item, Value};

use super::settings::Settings;
use super::{Codex, Login};
use crate::atomic::{self, Mode};
use crate::clients::gateway::KEY_HEADER;
use crate::home::Home;

pub(crate) const BASE_URL: &str = "openai_base_url";
pub(crate) const PROVIDER: &str = "model_provider";
pub(crate) const PROVIDERS: &str = "model_providers";
pub(crate) const HEADERS: &str = "http_headers";
const CATALOG: &str = "model_catalog_json";
const REALTIME_URL: &str = "experimental_realtime_ws_base_url";
const OPENAI: &str = "openai";
const FERRODEX: &str = "ferrodex";
const OPENCODEX: &str = "opencodex";
/// The providers that ferrodex may define.
pub(crate) const OWN_PROVIDERS: [&str; 2] = [FERRODEX, OPENCODEX];
const SENDS_LOGIN: &str = "requires_openai_auth";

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

    /// The same while Codex is connected to a gateway.
    pub(crate) fn gateway_provider(&self) -> &'static str {
        if self.current_provider() == OPENCODEX { OPENCODEX } else { FERRODEX }
    }

    pub(crate) fn current_provider(&self) -> &str {
        provider_of(self.settings)
    }

    /// Whether a login has come or gone since Codex was connected.
    pub(crate) fn has_outdated_login(&self) -> bool {
        let sends_login = self.settings.get(&[PROVIDERS, self.current_provider(), SENDS_LOGIN]);
        sends_login.and_then(Item::as_bool) != Some(self.login != Login::None)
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
        for id in OWN_PROVIDERS {
            if self.settings.get(&[PROVIDERS, id]).is_some() {
                changes.push(set(&[PROVIDERS, id, "base_url"], &base_url));
                changes.push(set(&[PROVIDERS, id, "model_catalog_url"], &models_url));
            } else if id == provider || (id == FERRODEX && self.has_own_threads) {
                let fields = [("name", FERRODEX), ("base_url", &base_url), ("model_catalog_url", &models_url)];
                let mut table = InlineTable::from_iter(fields);
                // A thread that was made with a gateway may be on a native model.
                table.extend((self.login != Login::None).then_some((SENDS_LOGIN, true)));
                changes.push(set(&[PROVIDERS, id], table));
            }
        }
        changes.extend(self.catalog_changes());
        changes
    }

    /// The changes for a gateway that takes `key`. `model` is the one that was chosen under an earlier connection.
    pub(crate) fn gateway_changes(&self, key: &str, model: Option<&str>) -> Vec<Change> {
        let (base_url, id, has_login) = (self.base_url(), self.gateway_provider(), self.login != Login::None);
        let mut fields: Vec<(&str, Value)> = vec![
            // By this name Codex treats a provider as its own, in compaction too. But then it lists no models
            // unless it has a login.
            ("name", if has_login { "OpenAI" } else { FERRODEX }.into()),
            ("base_url", base_url.as_str().into()),
            ("model_catalog_url", format!("{base_url}/models").into()),
            (SENDS_LOGIN, has_login.into()),
            ("supports_websockets", true.into()),
            ("supports_standalone_web_search", has_login.into()),
        ];
        let mut changes = vec![set(&[PROVIDER], id)];
        match self.settings.get(&[PROVIDERS, id, HEADERS]) {
            Some(_) => changes.push(set(&[PROVIDERS, id, HEADERS, KEY_HEADER], key)),
            None => fields.push((HEADERS, InlineTable::from_iter([(KEY_HEADER, key)]).into())),
        }
        if self.settings.get(&[PROVIDERS, id]).is_some() {
            changes.extend(fields.into_iter().map(|(name, value)| set(&[PROVIDERS, id, name], value)));
            // These are another server's credentials, and would take the place of the login.
            let foreign = ["env_key", "experimental_bearer_token"];
            changes.extend(foreign.map(|name| Change { path: vec![PROVIDERS, id, name], value: None }));
        } else {
            changes.push(set(&[PROVIDERS, id], InlineTable::from_iter(fields)));
        }
        changes.extend(model.map(|model| set(&["model"], model)));
        changes.extend(self.catalog_changes());
        changes
    }

    /// Names our model list if there is one, and sets aside what else of OpenCodex's would bypass the proxy.
    fn catalog_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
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
        self.remember(self.provider(), home)
    }

    /// The same for a gateway, so that its threads resume through a proxy on this machine.
    pub(crate) fn remember_gateway_provider(&self, home: &Home) -> Result<()> {
        self.remember(self.gateway_provider(), home)
    }

    fn remember(&self, provider: &str, home: &Home) -> Result<()> {
        if provider == FERRODEX && !self.has_own_threads {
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

/// The id of the provider that the config gives new threads.
pub(crate) fn provider_of(settings: &Settings) -> &str {
    settings.text(&[PROVIDER]).unwrap_or(OPENAI)
}

/// The gateway that the config sends new threads and a key to.
pub(crate) fn gateway(settings: &Settings) -> Option<&str> {
    let provider = provider_of(settings);
    settings.get(&[PROVIDERS, provider, HEADERS, KEY_HEADER])?;
    settings.text(&[PROVIDERS, provider, "base_url"])?.strip_suffix("/v1")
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
