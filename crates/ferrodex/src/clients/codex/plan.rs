//! Decides which settings point Codex at a proxy or a gateway.
//!
//! Codex pins each thread to a provider id, and lists only the threads of the current provider. To keep the user's
//! threads listed, ferrodex keeps the built-in provider `openai` and changes only its URL, which then holds any client
//! key. In two cases that cannot work, and ferrodex defines a provider named `ferrodex` instead: when there is no
//! login, because Codex then refuses `openai`, and when the key must stay in an environment variable.

use std::path::PathBuf;

use anyhow::Result;
use ferrodex_server::BasePath;
use ferrodex_server::atomic::{self, Mode};
use toml_edit::{InlineTable, Item, Value};

use super::config::{
    BASE_URL, CATALOG, CodexConfig, FERRODEX, HEADERS, HEADERS_FROM_VARIABLES, MANAGED_PROVIDERS, OPENAI, OPENCODEX,
    PROVIDER, PROVIDERS, REALTIME_URL,
};
use super::{CodexInstall, CodexLogin, opencodex, wiring};
use crate::clients::endpoint;
use crate::clients::gateway::{Gateway, KEY_HEADER};
use crate::clients::settings::SettingChange;
use crate::home::Home;

/// The key in a provider's table that makes Codex send the user's login to that provider.
const SENDS_LOGIN: &str = "requires_openai_auth";

pub(crate) type CodexChange = SettingChange<Value>;

/// Works out the changes to Codex's config from its current settings and login.
pub(crate) struct CodexPlanner<'a> {
    config: &'a CodexConfig,
    pub(crate) login: CodexLogin,
    /// The proxy or gateway, such as `http://127.0.0.1:10100`.
    proxy_url: &'a str,
    /// The key of Codex's config that names an endpoint of the user's own, if one does.
    other_endpoint_key: Option<&'static str>,
    /// The config's base URL, if OpenCodex wrote it.
    opencodex_url: Option<String>,
    /// Whether threads may be pinned to the provider `ferrodex`. They resume only while that provider is defined.
    has_ferrodex_threads: bool,
    /// Whether the connection that is being replaced used the provider `ferrodex`.
    was_connected_as_ferrodex: bool,
    /// The model list to give to a Codex that does not fetch one. The caller writes the file and sets this.
    pub(crate) catalog_file: Option<PathBuf>,
}

impl<'a> CodexPlanner<'a> {
    pub(crate) fn new(
        home: &Home,
        codex: &CodexInstall,
        config: &'a CodexConfig,
        login: CodexLogin,
        proxy_url: &'a str,
    ) -> Self {
        let base_url = config.text(&[BASE_URL]).unwrap_or_default();
        let names_proxy = base_url.trim_end_matches('/').strip_suffix("/v1") == Some(proxy_url);
        Self {
            config,
            login,
            proxy_url,
            other_endpoint_key: other_endpoint_key(home, codex, config).filter(|key| *key != BASE_URL || !names_proxy),
            opencodex_url: opencodex::base_url(codex, config),
            has_ferrodex_threads: provider_used_file(home).exists(),
            was_connected_as_ferrodex: false,
            catalog_file: None,
        }
    }

    /// Keeps the provider of the connection that `previous` has, because Codex lists and resumes threads by provider.
    pub(crate) fn replace_connection(&mut self, previous: &CodexConfig) {
        self.was_connected_as_ferrodex = previous.gateway_url().is_some() && previous.provider() == FERRODEX;
    }

    /// The provider that new threads get with a local proxy. OpenCodex's is kept, so that its threads stay listed.
    pub(crate) fn local_provider(&self) -> &'static str {
        match self.current_provider() {
            OPENCODEX => OPENCODEX,
            FERRODEX => FERRODEX,
            _ if self.has_login() && !self.was_connected_as_ferrodex => OPENAI,
            _ => FERRODEX,
        }
    }

    /// The provider that new threads get while Codex is connected to `gateway`.
    pub(crate) fn gateway_provider(&self, gateway: &Gateway) -> &'static str {
        match self.local_provider() {
            OPENAI if gateway.key_variable.is_some() => FERRODEX,
            provider => provider,
        }
    }

    /// The provider that new threads get before any change.
    pub(crate) fn current_provider(&self) -> &str {
        self.config.provider()
    }

    /// Whether the user has logged in or out since Codex was connected to a gateway.
    pub(crate) fn login_changed_since_connect(&self) -> bool {
        if self.current_provider() == OPENAI {
            return !self.has_login();
        }
        let sends_login = self.config.get(&[PROVIDERS, self.current_provider(), SENDS_LOGIN]);
        sends_login.and_then(Item::as_bool) != Some(self.has_login())
    }

    /// Whether Codex needs a model list on disk. With an API key, its built-in provider never fetches one.
    pub(crate) fn needs_catalog(&self) -> bool {
        self.login == CodexLogin::ApiKey && self.local_provider() == OPENAI && self.users_catalog().is_none()
    }

    /// The file of the user's own fixed model list, which hides the proxy's list.
    pub(crate) fn users_catalog(&self) -> Option<&str> {
        if opencodex::has_catalog(self.config) {
            return None;
        }
        self.config.text(&[CATALOG])
    }

    /// The key by which the user already sends Codex somewhere else, if there is one.
    pub(crate) fn conflicting_key(&self) -> Option<&'static str> {
        self.other_endpoint_key
    }

    pub(crate) fn has_opencodex_settings(&self) -> bool {
        !self.opencodex_keys().is_empty()
    }

    /// The changes that point Codex at a proxy on this machine.
    pub(crate) fn local_changes(&self) -> Vec<CodexChange> {
        let base_url = self.base_url();
        let models_url = format!("{base_url}/models");
        let provider = self.local_provider();
        let mut changes = vec![CodexChange::set(&[BASE_URL], &base_url)];
        if provider != self.current_provider() {
            changes.push(CodexChange::set(&[PROVIDER], provider));
        }
        for id in MANAGED_PROVIDERS {
            if self.config.get(&[PROVIDERS, id]).is_some() {
                changes.push(CodexChange::set(&[PROVIDERS, id, "base_url"], &base_url));
                changes.push(CodexChange::set(&[PROVIDERS, id, "model_catalog_url"], &models_url));
            } else if id == provider || (id == FERRODEX && self.has_ferrodex_threads) {
                let fields = [("name", FERRODEX), ("base_url", &base_url), ("model_catalog_url", &models_url)];
                let mut table = InlineTable::from_iter(fields);
                // A thread that was started through a gateway may use a native model, which needs the login.
                if self.has_login() {
                    table.insert(SENDS_LOGIN, true.into());
                }
                changes.push(CodexChange::set(&[PROVIDERS, id], table));
            }
        }
        changes.extend(self.catalog_and_realtime_changes());
        changes
    }

    /// The changes that point Codex at `gateway`.
    pub(crate) fn gateway_changes(&self, gateway: &Gateway) -> Vec<CodexChange> {
        let id = self.gateway_provider(gateway);
        let mut changes = Vec::new();
        if id != OPENAI || self.current_provider() != OPENAI {
            changes.push(CodexChange::set(&[PROVIDER], id));
        }
        if id == OPENAI {
            let with_key = BasePath { secret: Some(gateway.key.clone()), ..BasePath::default() }.url(&gateway.url);
            changes.push(CodexChange::set(&[BASE_URL], format!("{with_key}/v1")));
            if self.has_ferrodex_threads {
                changes.extend(self.gateway_provider_changes(FERRODEX, gateway));
            }
        } else {
            changes.extend(self.gateway_provider_changes(id, gateway));
        }
        changes.extend(self.catalog_and_realtime_changes());
        changes
    }

    /// The changes that make `gateway` the provider `id`, which is sent the key in a header.
    fn gateway_provider_changes(&self, id: &'static str, gateway: &Gateway) -> Vec<CodexChange> {
        let base_url = self.base_url();
        let has_login = self.has_login();
        // Codex treats a provider named "OpenAI" like its built-in one, also for compaction. Without a login it lists
        // no models for such a provider, so the name is used only with one.
        let name = if has_login { "OpenAI" } else { FERRODEX };
        let mut fields: Vec<(&str, Value)> = vec![
            ("name", name.into()),
            ("base_url", base_url.as_str().into()),
            ("model_catalog_url", format!("{base_url}/models").into()),
            (SENDS_LOGIN, has_login.into()),
            ("supports_websockets", true.into()),
            ("supports_standalone_web_search", has_login.into()),
        ];
        let (headers, key) = match &gateway.key_variable {
            Some(variable) => (HEADERS_FROM_VARIABLES, variable.as_str()),
            None => (HEADERS, gateway.key.as_str()),
        };
        let mut changes = Vec::new();
        if self.config.get(&[PROVIDERS, id, headers]).is_some() {
            changes.push(CodexChange::set(&[PROVIDERS, id, headers, KEY_HEADER], key));
        } else {
            fields.push((headers, InlineTable::from_iter([(KEY_HEADER, key)]).into()));
        }
        if self.config.get(&[PROVIDERS, id]).is_some() {
            for (field, value) in fields {
                changes.push(CodexChange::set(&[PROVIDERS, id, field], value));
            }
            // These are credentials for another server, and Codex would send them instead of the login.
            changes.push(CodexChange::remove(&[PROVIDERS, id, "env_key"]));
            changes.push(CodexChange::remove(&[PROVIDERS, id, "experimental_bearer_token"]));
        } else {
            changes.push(CodexChange::set(&[PROVIDERS, id], InlineTable::from_iter(fields)));
        }
        changes
    }

    /// Names our model list if there is one, and removes OpenCodex's list and realtime URL, which bypass the proxy.
    fn catalog_and_realtime_changes(&self) -> Vec<CodexChange> {
        let mut changes = Vec::new();
        if let Some(file) = &self.catalog_file {
            changes.push(CodexChange::set(&[CATALOG], &*file.to_string_lossy()));
        } else if opencodex::has_catalog(self.config) {
            changes.push(CodexChange::remove(&[CATALOG]));
        }
        if self.opencodex_keys().contains(&REALTIME_URL) {
            changes.push(CodexChange::remove(&[REALTIME_URL]));
        }
        changes
    }

    /// Records that new threads get `provider`.
    ///
    /// If that is `ferrodex`, later runs keep defining it, so that those threads resume after a login or a disconnect.
    pub(crate) fn record_provider_use(&self, home: &Home, provider: &str) -> Result<()> {
        if provider == FERRODEX && !self.has_ferrodex_threads {
            atomic::write(&provider_used_file(home), b"", Mode::Private)?;
        }
        Ok(())
    }

    fn has_login(&self) -> bool {
        self.login != CodexLogin::None
    }

    fn opencodex_keys(&self) -> Vec<&'static str> {
        opencodex::written_keys(self.config, self.opencodex_url.as_deref())
    }

    fn base_url(&self) -> String {
        format!("{}/v1", self.proxy_url)
    }
}

/// A change as an argument of Codex's `-c` flag. Returns `None` for a removal, which that flag cannot express.
pub(crate) fn to_flag(change: &CodexChange) -> Option<String> {
    Some(format!("{}={}", change.dotted_key(), change.value.as_ref()?))
}

/// The key of Codex's config that names an endpoint of the user's own, if one does.
pub(crate) fn other_endpoint_key(home: &Home, codex: &CodexInstall, config: &CodexConfig) -> Option<&'static str> {
    users_endpoint_key(home, codex, config).or_else(|| super::system::endpoint_key(config))
}

fn users_endpoint_key(home: &Home, codex: &CodexInstall, config: &CodexConfig) -> Option<&'static str> {
    if ![OPENAI, FERRODEX, OPENCODEX].contains(&config.provider()) {
        return Some(PROVIDER);
    }
    let url = config.text(&[BASE_URL])?;
    let is_opencodex = opencodex::base_url(codex, config).as_deref() == Some(url);
    // A proxy that has crashed may have left its URL, on a port that is no longer ours.
    let is_leftover = wiring::marked_url(&codex.config_file()).is_ok_and(|marked| marked.as_deref() == Some(url))
        && !BasePath::split_url(url.trim_end_matches("/v1")).1.closes_native_route;
    (!is_opencodex && !is_leftover && endpoint::is_elsewhere(url, home)).then_some(BASE_URL)
}

/// An empty file that exists once Codex has been given the provider `ferrodex`.
fn provider_used_file(home: &Home) -> PathBuf {
    home.data_dir().join("codex-provider-used")
}
