//! Resolves one entry of `providers`. What the entry leaves out comes from its preset.

mod access;
mod cloud;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::families::family_of;
use ferrodex_wire::quirks::Quirks;
use http::HeaderName;
use secrecy::SecretString;

use super::file::ProviderFile;
use super::secret::expand_variables;
use super::{Address, CHATGPT_URL, ConfigError, Env, Preset, SendPolicy};
use crate::credential::{KeyValue, SecretSource};
use crate::model_id::NATIVE;
pub use access::{Access, ConfiguredAuth};
pub use cloud::Cloud;

/// The adapters that ferrodex has.
pub const ADAPTERS: [&str; 7] =
    ["openai-chat", "openai-responses", "anthropic", "google", "azure-openai", "bedrock", "vertex"];

pub fn protocol_of(adapter: &str) -> Option<UpstreamProtocol> {
    Some(match adapter {
        "openai-chat" => UpstreamProtocol::Chat,
        "openai-responses" | "azure" | "azure-openai" => UpstreamProtocol::Responses,
        "anthropic" => UpstreamProtocol::Anthropic,
        "google" | "vertex" => UpstreamProtocol::Gemini,
        "bedrock" => UpstreamProtocol::Converse,
        _ => return None,
    })
}

#[derive(Debug, Clone)]
pub struct Provider {
    pub name: String,
    /// The preset that it is named after, or else the one at its address.
    pub preset: Option<&'static Preset>,
    pub adapter: String,
    pub protocol: UpstreamProtocol,
    pub address: Address,
    pub cloud: Option<Cloud>,
    pub quirks: Quirks,
    /// The header that the quirk `auth` names.
    pub key_header: Option<HeaderName>,
    /// What requests are sent with. If none may be sent, the error says why and what to do.
    pub access: Result<Access, String>,
    pub send_policy: SendPolicy,
    /// As written, for the keys that need no resolving.
    pub settings: ProviderFile,
}

/// Why an entry gives no provider.
pub(super) enum Unusable {
    Invalid(ConfigError),
    /// It needs something that ferrodex lacks. The rest of the config still serves.
    Unsupported(String),
}

impl Provider {
    pub(super) fn resolve(
        name: &str,
        settings: ProviderFile,
        env: Env<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Unusable> {
        let mode = auth_mode(name, &settings);
        let base_url = settings.base_url.as_deref().map(|url| expand_variables(url, env)).transpose();
        let base_url = base_url.map_err(|unresolved| Unusable::Unsupported(format!("`baseUrl`: {unresolved}")))?;
        let base_url = base_url.as_deref();
        let cloud_preset = Cloud::preset_name(name, &settings);
        let cloud = cloud_preset.map(|preset| Cloud::resolve(preset, &settings, env)).transpose().map_err(|key| {
            Unusable::Invalid(ConfigError::at(&["providers", name, key], "write only letters, digits and `-`"))
        })?;
        let cloud_url = cloud.as_ref().map(|cloud| cloud.default_url(env));
        let base_url = base_url.or(cloud_url.as_deref());
        let named = match name {
            _ if mode == "chatgpt" => None,
            // These may be the names of gateways.
            "bedrock" | "vertex" if cloud.is_none() => None,
            _ if cloud.is_some() => cloud_preset.and_then(Preset::named),
            NATIVE if mode != "forward" => Preset::named("openai-apikey"),
            "anthropic" if settings.base_url.is_none() => Preset::named("anthropic-apikey"),
            name => Preset::named(name),
        };
        let preset = named.or_else(|| Preset::at(&Address::parse(base_url?).ok()?).filter(|preset| !preset.is_cloud()));
        let entry = ProviderEntry { name, settings: &settings, base_url, preset, is_named: named.is_some(), mode, env };
        let (adapter, protocol) = entry.adapter()?;
        let address = entry.address(adapter)?;
        entry.check_mode(protocol, &address)?;
        entry.check_routes()?;
        let quirks = entry.quirks()?;
        let key_header = entry.key_header(&quirks)?;
        let access = entry.access(&address, cloud.as_ref(), &quirks, warnings);
        let adapter = adapter.to_owned();
        let send_policy = SendPolicy::resolve(&settings);
        Ok(Self {
            name: name.to_owned(),
            preset,
            adapter,
            protocol,
            address,
            cloud,
            quirks,
            key_header,
            access,
            send_policy,
            settings,
        })
    }

    /// Whether it relays the caller's ChatGPT login.
    pub fn is_forward(&self) -> bool {
        auth_mode(&self.name, &self.settings) == "forward"
    }

    /// Whether it is a ChatGPT login that `ferrodex account add` has made.
    pub fn is_named_login(&self) -> bool {
        self.settings.auth_mode.as_deref() == Some("chatgpt")
    }

    pub fn uses_chatgpt_login(&self) -> bool {
        self.is_forward() || self.is_named_login()
    }

    /// Where the key with this id, or else the active one, is fetched from.
    pub fn secret_source(&self, key_id: Option<&str>) -> Option<&SecretSource> {
        let Ok(Access { credential: ConfiguredAuth::Keys(keys), .. }) = &self.access else { return None };
        match &keys.iter().find(|key| key_id.is_none() || key.id.as_deref() == key_id)?.value {
            KeyValue::Fetched(source) => Some(source),
            KeyValue::Fixed(_) => None,
        }
    }

    /// Its keys, but for those that are fetched.
    pub fn fixed_keys(&self) -> impl Iterator<Item = &SecretString> {
        let keys = match &self.access {
            Ok(Access { credential: ConfiguredAuth::Keys(keys), .. }) => &keys[..],
            _ => &[],
        };
        keys.iter().filter_map(|key| if let KeyValue::Fixed(secret) = &key.value { Some(secret) } else { None })
    }

    /// The protocol in which it serves `model`, unless the config or its list says otherwise.
    pub(crate) fn protocol_for(&self, model: &str) -> UpstreamProtocol {
        match &self.cloud {
            Some(cloud) => cloud.protocol_for(model, &self.address),
            None if self.address.is_foundry() && family_of(model) == Some("claude") => UpstreamProtocol::Anthropic,
            None => self.protocol,
        }
    }

    pub fn is_azure(&self) -> bool {
        self.adapter.starts_with("azure") || self.address.is_azure()
    }

    /// What the user should do about a key that the provider refuses. `key_id` is its id in the pool.
    pub fn how_to_replace_key(&self, key_id: Option<&str>) -> String {
        let name = &self.name;
        if let Some(source) = self.secret_source(key_id) {
            return source.remedy(name);
        }
        let pool_key =
            self.settings.api_key_pool.iter().find(|entry| key_id.is_some() && entry.id.as_deref() == key_id);
        let variable = match pool_key.map(|entry| &entry.key).or(self.settings.api_key.as_ref()) {
            Some(key) => key.variable(),
            None if matches!(&self.access, Ok(Access { credential: ConfiguredAuth::Keys(_), .. })) => {
                self.preset.and_then(|preset| preset.key_variables.first().copied())
            }
            None => None,
        };
        match (variable, key_id) {
            (Some(variable), _) => format!("export a valid key as {variable}, and run `ferrodex restart`"),
            (None, Some(id)) => format!("set a valid key with `ferrodex provider replace-key {name} {id}`"),
            (None, None) => format!("set a valid key with `ferrodex provider edit {name} --api-key -`"),
        }
    }

    /// Its preset, unless `baseUrl` points somewhere other than the preset's own address.
    pub fn hosted_preset(&self) -> Option<&'static Preset> {
        self.preset.filter(|preset| preset.base_url == self.address.as_str())
    }
}

fn auth_mode<'a>(name: &str, settings: &'a ProviderFile) -> &'a str {
    let is_built_in = name == NATIVE
        && settings.api_key.is_none()
        && settings.api_key_pool.is_empty()
        && settings.base_url.as_deref().is_none_or(|url| url.trim_end_matches('/') == CHATGPT_URL);
    settings.auth_mode.as_deref().unwrap_or(if is_built_in { "forward" } else { "key" })
}

struct ProviderEntry<'a> {
    name: &'a str,
    settings: &'a ProviderFile,
    /// With its variables read.
    base_url: Option<&'a str>,
    preset: Option<&'static Preset>,
    /// Only naming a preset lets its key be taken from the environment; being at its address does not.
    is_named: bool,
    mode: &'a str,
    env: Env<'a>,
}

impl<'a> ProviderEntry<'a> {
    fn invalid(&self, keys: &[&str], message: impl Into<String>) -> Unusable {
        Unusable::Invalid(ConfigError::at(&[&["providers", self.name], keys].concat(), message))
    }

    fn adapter(&self) -> Result<(&'a str, UpstreamProtocol), Unusable> {
        let adapter = match (self.settings.adapter.as_deref(), self.preset) {
            // Ollama serves the same models over Chat Completions.
            (Some("ollama-native"), Some(preset)) => preset.adapter,
            (None, Some(preset)) => {
                let url = self.base_url.map(|url| url.trim().trim_end_matches('/'));
                let elsewhere = preset.other_urls.iter().find(|(_, other)| url == Some(other));
                elsewhere.map_or(preset.adapter, |(adapter, _)| adapter)
            }
            (Some(adapter), _) => adapter,
            (None, None) if matches!(self.mode, "forward" | "chatgpt") => "openai-responses",
            (None, None) => "openai-chat",
        };
        let protocol = protocol_of(adapter).ok_or_else(|| {
            Unusable::Unsupported(format!("ferrodex has no adapter `{adapter}`; use one of {}", ADAPTERS.join(", ")))
        })?;
        match self.settings.google_mode.as_deref() {
            None | Some("ai-studio" | "vertex") => Ok((adapter, protocol)),
            Some(mode) => {
                Err(Unusable::Unsupported(format!("ferrodex has no googleMode `{mode}`; use `ai-studio` or `vertex`")))
            }
        }
    }

    fn address(&self, adapter: &str) -> Result<Address, Unusable> {
        let url = match (self.base_url, self.preset) {
            (Some(url), _) => url,
            (None, _) if matches!(self.mode, "forward" | "chatgpt") => CHATGPT_URL,
            (None, Some(preset)) if preset.needs_url() => {
                return Err(self.invalid(&["baseUrl"], format!("add your own address, as in {}", preset.base_url)));
            }
            (None, Some(preset)) => preset.other_urls.get(adapter).unwrap_or(&preset.base_url),
            (None, None) => {
                let fix = "add the provider's address, or name the provider after one of `ferrodex provider presets`";
                return Err(self.invalid(&["baseUrl"], fix));
            }
        };
        let mut address = Address::parse(url).map_err(|fix| self.invalid(&["baseUrl"], fix))?;
        if self.settings.adapter.as_deref() == Some("ollama-native") {
            let root = address.base_for(UpstreamProtocol::Anthropic).trim_end_matches("/api");
            address = Address::parse(&format!("{root}/v1")).map_err(|fix| self.invalid(&["baseUrl"], fix))?;
        }
        if adapter.starts_with("azure") || address.is_azure() {
            address.complete_for_azure();
        }
        // Local servers print their address without the path that their OpenAI routes are under.
        if adapter.starts_with("openai") && self.preset.is_some_and(|preset| !preset.needs_key()) {
            address.default_path("/v1");
        }
        Ok(address)
    }

    fn check_mode(&self, protocol: UpstreamProtocol, address: &Address) -> Result<(), Unusable> {
        let may_get_login =
            protocol == UpstreamProtocol::Responses && (address.as_str() == CHATGPT_URL || address.is_loopback());
        let reason = match self.mode {
            "key" | "local" | "entra" => return Ok(()),
            "forward" if may_get_login && self.name == NATIVE => return Ok(()),
            "chatgpt" if may_get_login && self.name != NATIVE => return Ok(()),
            "chatgpt" => format!("a named login goes only to {CHATGPT_URL}, and cannot be named `{NATIVE}`"),
            "forward" => format!(
                "the ChatGPT login goes only to the provider `{NATIVE}`, with the adapter `openai-responses`, at \
                 {CHATGPT_URL}; set `authMode` to `key` and give it an `apiKey`"
            ),
            mode => format!(
                "ferrodex has no authMode `{mode}`; give it a key with `ferrodex provider edit {} --api-key -`",
                self.name
            ),
        };
        Err(Unusable::Unsupported(reason))
    }

    /// The header that the quirk `auth` names.
    fn key_header(&self, quirks: &Quirks) -> Result<Option<HeaderName>, Unusable> {
        match quirks.auth.as_deref() {
            None => Ok(None),
            Some("bearer") => Ok(Some(http::header::AUTHORIZATION)),
            Some(name) => match HeaderName::try_from(name) {
                Ok(header) => Ok(Some(header)),
                Err(_) => Err(self.invalid(&["quirks"], "give `auth=` the name of a header")),
            },
        }
    }

    fn check_routes(&self) -> Result<(), Unusable> {
        let ProviderFile { responses_path, chat_completions_path, .. } = self.settings;
        for (key, path) in [("responsesPath", responses_path), ("chatCompletionsPath", chat_completions_path)] {
            if path.as_ref().is_some_and(|path| !path.starts_with('/')) {
                return Err(self.invalid(&[key], "write a path that starts with `/`"));
            }
        }
        match self.settings.headers.keys().find(|name| HeaderName::try_from(*name).is_err()) {
            Some(_) => Err(self.invalid(&["headers"], "write each header's name with letters, digits and `-` alone")),
            None => Ok(()),
        }
    }

    /// The preset's quirks and the entry's own. An entry such as `-eof-ok` removes one of the preset's.
    fn quirks(&self) -> Result<Quirks, Unusable> {
        let own = self.settings.quirks.iter().map(|quirk| quirk.trim());
        let (removals, added): (Vec<_>, Vec<_>) = own.partition(|quirk| quirk.starts_with('-'));
        let name_of = |quirk: &'a str| quirk.trim_start_matches('-').split('=').next();
        let is_removed = |quirk: &'a str| removals.iter().any(|removal| name_of(removal) == name_of(quirk));
        let inherited = self.preset.into_iter().flat_map(|preset| preset.quirks.split_whitespace());

        let mut quirks = Quirks::default();
        for quirk in inherited.filter(|quirk| !is_removed(quirk)).chain(added) {
            quirks.add(quirk).map_err(|error| self.invalid(&["quirks"], error.to_string()))?;
        }
        quirks.no_parallel = self.settings.parallel_tool_calls.map_or(quirks.no_parallel, |parallel| !parallel);
        quirks.cache_key = self.settings.prompt_cache_key.unwrap_or(quirks.cache_key);
        Ok(quirks)
    }
}
