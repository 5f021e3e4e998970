//! The configuration. [`mod@file`] has the types of `config.json` as it is written. [`ResolvedConfig::parse`] checks them,
//! reads the environment and applies the defaults, so later code never meets an invalid setting.

mod address;
mod check;
pub mod edit;
mod failover;
mod faults;
mod fences;
pub mod file;
mod gateway;
mod listen_settings;
mod preset;
mod provider;
mod references;
pub(crate) mod rules;
mod schema;
mod secret;
mod sidecars;
mod source;
mod spelling;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use crate::digest::Digest;
use crate::model_id::NATIVE;
pub use address::{Address, CHATGPT_URL, OPENAI_URL, is_private_host};
pub(crate) use failover::PROFILE_PREFIX;
pub use failover::{ComboPolicy, RateLimitRetryPolicy, SendPolicy, Strategy};
pub use faults::{Fault, faults};
pub(crate) use fences::Fence;
use file::{ConfigFile, Hosts, ProviderFile};
pub use gateway::{ADMIN_TOKEN_VARIABLE, CLIENT_KEY_VARIABLES, ClientKey, REPLICA_VARIABLES};
pub use listen_settings::ListenSettings;
pub use preset::Preset;
use provider::Unusable;
pub use provider::{ADAPTERS, Access, Cloud, ConfiguredAuth, Provider, protocol_of};
pub use references::ModelReference;
pub use rules::CODEX_BACKGROUND_MODEL;
use rules::RoutingRule;
pub use schema::schema;
pub use secret::{HIDDEN, KEYCHAIN_PREFIX, Secret, Unresolved, redact};
pub use sidecars::{SearchApiAccess, SearchBackend, SearchSidecar, SideModel, Sidecars, VisionSidecar};
pub use source::ConfigError;
use source::Source;
pub(crate) use spelling::nearest_names;
pub use spelling::suggestion;

/// The keys of a provider that decide where its requests go. If one is misspelt, they would go elsewhere.
const DESTINATION_KEYS: [&str; 3] = ["baseUrl", "proxy", "disabled"];

const MIB: usize = 1 << 20;

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone)]
pub struct ResolvedConfig {
    /// Problems to tell the user about that do not stop the proxy.
    pub warnings: Vec<String>,
    /// The dotted paths of the keys that have no effect.
    pub unknown_keys: Vec<String>,
    pub port: u16,
    pub hostname: String,
    /// The names under which other machines call ferrodex, in lower case and with no port.
    pub public_hosts: Vec<String>,
    /// The URL of a PostgreSQL database. Without one, the store is a SQLite file.
    pub database_url: Option<SecretString>,
    pub websockets: bool,
    /// The outbound proxy. If the file asks for one that cannot be used, nothing may be sent, and this says why.
    pub proxy: Result<Option<SecretString>, String>,
    pub no_proxy: Vec<String>,
    pub cors_allow_origins: Vec<String>,
    pub client_keys: Vec<ClientKey>,
    pub stall_timeout: Duration,
    pub connect_timeout: Duration,
    pub drain_delay: Duration,
    /// How long running turns may take to finish when the system ends the proxy.
    pub shutdown_timeout: Duration,
    /// The same, when the user stops it and can choose not to wait.
    pub stop_timeout: Duration,
    pub send_budget: usize,
    pub(crate) rescues: bool,
    pub(crate) empty_completion_retry: Option<bool>,
    pub(crate) keeps_plain_summaries: bool,
    pub max_body_bytes: usize,
    pub max_nesting: usize,
    pub max_event_bytes: usize,
    pub max_transcript_bytes: usize,
    pub max_in_flight_bytes: usize,
    pub max_connections: usize,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub ledger_retention: Duration,
    pub log_retention: Duration,
    pub log_max_rows: u64,
    pub sidecar_retention: Duration,
    pub sidecar_max_rows: u64,
    pub sidecars: Sidecars,
    /// The same for `/v1/messages`, with what `claudeCode` changes.
    pub messages_sidecars: Sidecars,
    pub plaintext_agent_messages: bool,
    pub model_cache_ttl: Duration,
    /// Whether `/v1/messages` is served.
    pub(crate) serves_messages: bool,
    /// The one address that a caller's own Anthropic credential may go to. `None` if that route is turned off.
    pub(crate) claude_login_url: Option<String>,
    pub(crate) routing_rules: Vec<RoutingRule>,
    pub(crate) fences: Vec<Fence>,
    pub(crate) wait_for_limit: Duration,
    pub default_provider: String,
    /// The providers that the file names, and the native one.
    pub providers: BTreeMap<String, Provider>,
    /// The providers that the file names but that cannot be used, each with the error to show.
    pub disabled: BTreeMap<String, String>,
    /// The presets that the file does not name. Nothing is sent to one until a model id names it.
    pub presets: BTreeMap<String, Provider>,
    /// Why `presets` is empty, if it is.
    pub(crate) refused_presets: Option<String>,
    /// The checked file. Routing and the model list read their tables of models from it. A turn does not read it.
    pub settings: ConfigFile,
}

/// The config with no file and no environment, which has only the native provider.
impl Default for ResolvedConfig {
    fn default() -> Self {
        Self::parse(b"", &|_| None).expect("an empty config is valid")
    }
}

impl ResolvedConfig {
    /// The key with this hash in `apiKeys` or the environment.
    pub fn client_key(&self, hash: &Digest) -> Option<&ClientKey> {
        self.client_keys.iter().find(|key| key.hash == *hash)
    }

    /// Where there is no file, pass no bytes: presets still find their keys in `env`.
    pub fn parse(file: &[u8], env: Env<'_>) -> Result<Self, ConfigError> {
        let source = Source::read(file)?;
        let (settings, unknown_keys) = source.typed()?;
        Self::resolve(settings, unknown_keys, env).map_err(|error| source.locate(error))
    }

    /// The provider or preset of exactly this name.
    pub fn provider(&self, name: &str) -> Option<&Provider> {
        self.providers.get(name).or_else(|| self.presets.get(name))
    }

    /// Whether `name` is a preset that the file mentions nowhere. Its key is only a variable in the environment of the
    /// proxy's user, who has not offered it to anyone else.
    pub fn is_unmentioned_preset(&self, name: &str) -> bool {
        let mut combo_targets = self.settings.combos.values().flat_map(|combo| &combo.targets);
        self.presets.contains_key(name)
            && self.default_provider != name
            && !combo_targets.any(|target| target.provider == name)
    }

    /// Whether a request's route depends on its content, its project or its thread's earlier routes.
    pub fn remembers_routing(&self) -> bool {
        let has_named_login = self.providers.values().any(Provider::is_named_login);
        has_named_login || !self.fences.is_empty() || !self.settings.routing_rules.is_empty()
    }

    /// Whether a fence or a rule names projects.
    pub fn routes_by_project(&self) -> bool {
        !self.fences.is_empty() || self.settings.routing_rules.iter().any(|rule| rule.when.project.is_some())
    }

    /// Whether the file or the environment has a client key, even one that cannot be used.
    pub fn has_client_keys(&self) -> bool {
        !self.client_keys.is_empty() || !self.settings.api_keys.is_empty()
    }

    fn resolve(mut file: ConfigFile, unknown_keys: Vec<String>, env: Env<'_>) -> Result<Self, ConfigError> {
        failover::add_profiles_as_combos(&mut file);
        let size = |set: Option<NonZeroUsize>, default| set.map_or(default, NonZeroUsize::get);
        let count = |set: Option<NonZeroU32>, default| u64::from(set.map_or(default, NonZeroU32::get));
        let days = |set, default| Duration::from_hours(24 * count(set, default).min(36_500));
        let max_body_bytes = size(file.max_body_bytes, 256 * MIB);
        let mut warnings = Vec::new();
        if !unknown_keys.is_empty() {
            warnings.push(format!(
                "these keys are unknown and have no effect: {}",
                spelling::describe_unknown_keys(&unknown_keys)
            ));
        }
        let proxy = outbound_proxy(file.proxy.as_ref(), &unknown_keys, env)?;
        warnings.extend(proxy.as_ref().err().cloned());
        let has_routed_provider =
            file.providers.iter().any(|(name, provider)| name != NATIVE && !provider.is_turned_off());
        let mut config = Self {
            port: file.port.unwrap_or(10100),
            hostname: file.hostname.as_deref().map_or("127.0.0.1", str::trim).to_owned(),
            public_hosts: gateway::public_hosts(file.public_host.as_ref(), env)?,
            database_url: gateway::database_url(file.database_url.as_ref(), env)?,
            websockets: file.websockets.unwrap_or(true),
            proxy,
            no_proxy: file.no_proxy.as_ref().map(Hosts::each).unwrap_or_default(),
            cors_allow_origins: file
                .cors_allow_origins
                .iter()
                .map(|origin| origin.trim_end_matches('/').to_owned())
                .collect(),
            client_keys: gateway::client_keys(&file.api_keys, &unknown_keys, env, &mut warnings)?,
            stall_timeout: Duration::from_secs(count(file.stall_timeout_sec, 300)),
            connect_timeout: Duration::from_millis(count(file.connect_timeout_ms, 200_000)),
            drain_delay: Duration::from_millis(file.drain_delay_ms.unwrap_or(0).into()),
            shutdown_timeout: Duration::from_millis(file.shutdown_timeout_ms.unwrap_or(5000).into()),
            stop_timeout: Duration::from_millis(file.shutdown_timeout_ms.unwrap_or(600_000).into()),
            send_budget: size(file.send_budget, 8),
            rescues: file.rescue.unwrap_or(true),
            empty_completion_retry: file.empty_completion_retry,
            keeps_plain_summaries: file.keep_plain_summaries.unwrap_or(has_routed_provider),
            max_body_bytes,
            max_nesting: size(file.max_nesting, 128),
            max_event_bytes: size(file.max_event_bytes, 64 * MIB),
            max_transcript_bytes: size(file.max_transcript_bytes, 64 * MIB),
            max_in_flight_bytes: size(file.max_in_flight_bytes, max_body_bytes.max(256 * MIB).saturating_mul(4)),
            max_connections: size(file.max_connections, 4096),
            header_timeout: Duration::from_secs(count(file.header_timeout_sec, 120)),
            body_timeout: Duration::from_secs(count(file.body_timeout_sec, 300)),
            ledger_retention: days(file.ledger_retention_days, 180),
            log_retention: days(file.log_retention_days, 30),
            log_max_rows: file.log_max_rows.map_or(1_000_000, NonZeroU64::get),
            sidecar_retention: days(file.sidecar_retention_days, 30),
            sidecar_max_rows: file.sidecar_max_rows.map_or(20_000, NonZeroU64::get),
            sidecars: Sidecars::default(),
            messages_sidecars: Sidecars::default(),
            plaintext_agent_messages: file.plaintext_v2_agent_messages,
            model_cache_ttl: Duration::from_millis(file.model_cache_ttl_ms.unwrap_or(300_000)),
            serves_messages: file.claude_code.enabled.unwrap_or(true),
            claude_login_url: file.claude_code.login_url()?,
            routing_rules: Vec::new(),
            fences: Vec::new(),
            wait_for_limit: Duration::from_millis(file.wait_for_limit_ms.into()),
            default_provider: file.default_provider.as_deref().unwrap_or(NATIVE).to_owned(),
            providers: BTreeMap::new(),
            disabled: BTreeMap::new(),
            presets: BTreeMap::new(),
            refused_presets: None,
            warnings,
            unknown_keys,
            settings: file,
        };
        config.add_providers(env)?;
        check::all(&config)?;
        config.routing_rules = rules::resolve(&config, env)?;
        config.fences = fences::resolve(&config, env)?;
        config.add_sidecars(env);
        let reference_warnings = config.unknown_prefix_warnings();
        config.warnings.extend(reference_warnings);
        Ok(config)
    }

    fn add_providers(&mut self, env: Env<'_>) -> Result<(), ConfigError> {
        let mut entries = self.settings.providers.clone();
        entries.entry(NATIVE.to_owned()).or_default();
        let misspelt_section = spelling::misspelt_key(&self.unknown_keys, "", &["providers"]);
        for preset in Preset::all().iter().filter(|preset| !entries.contains_key(preset.name)) {
            // The misspelt section may give this preset another address.
            if let Some(misspelt) = &misspelt_section
                && self.settings.providers.is_empty()
            {
                self.refused_presets = Some(format!("no preset is used, because {misspelt}"));
                break;
            }
            if let Ok(provider) = Provider::resolve(preset.name, ProviderFile::default(), env, &mut Vec::new()) {
                self.presets.insert(preset.name.to_owned(), provider);
            }
        }
        let own_login = Some(&entries[NATIVE]).filter(|native| native.auth_mode.as_deref() == Some("forward"));
        let chatgpt_url = own_login.and_then(|native| native.base_url.clone());
        for (name, mut settings) in entries {
            if settings.auth_mode.as_deref() == Some("chatgpt") && settings.base_url.is_none() {
                // All ChatGPT logins go to the same backend.
                settings.base_url.clone_from(&chatgpt_url);
            }
            if settings.is_turned_off() {
                let why =
                    format!("the provider `{name}` is disabled; run `ferrodex provider edit {name} --enabled on`");
                self.disabled.insert(name, why);
                continue;
            }
            let misspelt = spelling::misspelt_key(&self.unknown_keys, &format!("providers.{name}."), &DESTINATION_KEYS);
            let resolved = match misspelt {
                Some(misspelt) => Err(Unusable::Unsupported(misspelt)),
                None => Provider::resolve(&name, settings, env, &mut self.warnings),
            };
            match resolved {
                Ok(provider) => {
                    self.warnings.extend(provider.access.as_ref().err().cloned());
                    for (model, adapter) in &provider.settings.model_adapters {
                        if protocol_of(adapter).is_none() {
                            self.warnings.push(format!(
                                "`{name}/{model}` uses its provider's adapter, since ferrodex has no `{adapter}`"
                            ));
                        }
                    }
                    self.providers.insert(name, provider);
                }
                Err(Unusable::Unsupported(why)) => {
                    let why = format!("the provider `{name}` is disabled: {why}");
                    self.warnings.push(why.clone());
                    self.disabled.insert(name, why);
                }
                Err(Unusable::Invalid(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The outer error refuses the whole config. The inner one refuses only sends, which would go around the proxy.
fn outbound_proxy(
    written: Option<&Secret>,
    unknown_keys: &[String],
    env: Env<'_>,
) -> Result<Result<Option<SecretString>, String>, ConfigError> {
    let Some(written) = written.filter(|proxy| !proxy.is_blank()) else {
        return Ok(match spelling::misspelt_key(unknown_keys, "", &["proxy"]) {
            Some(misspelt) => Err(format!("nothing is sent, because {misspelt}")),
            None => Ok(None),
        });
    };
    match written.resolve(env) {
        Ok(proxy) => {
            check_proxy(&proxy).map_err(|message| ConfigError::at(&["proxy"], message))?;
            Ok(Ok(Some(proxy)))
        }
        Err(unresolved) => Ok(Err(format!("nothing is sent until `proxy` can be used or is removed: {unresolved}"))),
    }
}

fn check_proxy(proxy: &SecretString) -> Result<(), &'static str> {
    match url::Url::parse(proxy.expose_secret()) {
        Ok(url) if url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") => Ok(()),
        _ => Err("write a URL that starts with http://, https:// or socks5://"),
    }
}
