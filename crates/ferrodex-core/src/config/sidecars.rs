//! Resolves the *sidecars*: the backends that search the web and describe images for models that cannot.
//!
//! Each sends the user's text to one more vendor, so one that is incomplete is turned off with a warning. It never
//! falls back to another backend.

use std::num::NonZeroU32;
use std::time::Duration;

use ferrodex_wire::protocols::search_api::SearchApi;
use http::HeaderValue;
use secrecy::ExposeSecret;

use super::file::{SearchBackendName, SidecarOverride, VisionBackendName, VisionSidecarFile, WebSearchSidecarFile};
use super::rules::CODEX_BACKGROUND_MODEL;
use super::secret::expand_variables;
use super::spelling::misspelt_key;
use super::{Address, Env, ResolvedConfig, Secret};
use crate::credential::{ApiKey, KeyValue};
use crate::model_id::NATIVE;

#[derive(Debug, Clone, Default)]
pub struct Sidecars {
    pub search: Option<SearchSidecar>,
    pub vision: Option<VisionSidecar>,
}

#[derive(Debug, Clone)]
pub struct SearchSidecar {
    pub backend: SearchBackend,
    pub(crate) max_searches: usize,
    pub(crate) timeout: Duration,
    pub(crate) effort: String,
    pub(crate) cost_per_search: Option<f64>,
}

#[derive(Debug, Clone)]
pub enum SearchBackend {
    Api(SearchApiAccess),
    Model(SideModel),
}

#[derive(Debug, Clone)]
pub struct SearchApiAccess {
    pub(crate) api: SearchApi,
    pub(crate) address: Address,
    pub(crate) key: Option<ApiKey>,
}

#[derive(Debug, Clone)]
pub struct VisionSidecar {
    pub model: SideModel,
    pub(crate) max_descriptions: usize,
    pub(crate) timeout: Duration,
}

/// A model that works for a sidecar.
#[derive(Debug, Clone)]
pub struct SideModel {
    pub(crate) id: String,
    /// It runs on the caller's ChatGPT login, so it serves Codex alone.
    pub needs_login: bool,
}

impl SideModel {
    /// Who gets what the model is sent, for the user.
    pub fn recipient(&self) -> String {
        let login = if self.needs_login { " on Codex's ChatGPT login" } else { "" };
        format!("`{}`{login}", self.id)
    }
}

impl SearchSidecar {
    pub fn needs_login(&self) -> bool {
        matches!(&self.backend, SearchBackend::Model(model) if model.needs_login)
    }

    /// Who gets the queries, for the user.
    pub fn recipient(&self) -> String {
        match &self.backend {
            SearchBackend::Api(access) => format!("{} at {}", access.api.facts().title, access.address.origin()),
            SearchBackend::Model(model) => model.recipient(),
        }
    }
}

/// A vendor that `backend` can name.
struct Vendor {
    /// The usual names of its provider.
    providers: &'static [&'static str],
    default_model: Option<&'static str>,
}

const OPENAI: Vendor = Vendor { providers: &[NATIVE], default_model: Some(CODEX_BACKGROUND_MODEL) };
const ANTHROPIC: Vendor =
    Vendor { providers: &["anthropic", "anthropic-apikey"], default_model: Some("claude-sonnet-5") };
const XAI: Vendor = Vendor { providers: &["xai"], default_model: None };
const GOOGLE: Vendor = Vendor { providers: &["google", "gemini"], default_model: None };

impl ResolvedConfig {
    /// Call this once the providers are resolved.
    pub(super) fn add_sidecars(&mut self, env: Env<'_>) {
        let file = &self.settings;
        let claude = &file.claude_code;
        let mut warnings = Vec::new();
        let mut resolve = |prefix: &str, search: Option<WebSearchSidecarFile>, vision: Option<VisionSidecarFile>| {
            let mut warn = |key: &str, why: String| warnings.push(format!("`{prefix}{key}` is off: {why}"));
            let search = search
                .filter(|search| search.enabled != Some(false))
                .and_then(|search| self.search_sidecar(&search, env).map_err(|why| warn("webSearchSidecar", why)).ok());
            let is_on = |vision: &VisionSidecarFile| {
                vision.enabled != Some(false) && vision.max_descriptions_per_turn != Some(0)
            };
            let vision = vision.filter(is_on);
            let vision =
                vision.and_then(|vision| self.vision_sidecar(&vision).map_err(|why| warn("visionSidecar", why)).ok());
            Sidecars { search, vision }
        };
        let sidecars = resolve("", file.web_search_sidecar.clone(), file.vision_sidecar.clone());
        let overridden = resolve(
            "claudeCode.",
            claude.web_search_sidecar.as_ref().map(|change| overridden_search(file.web_search_sidecar.clone(), change)),
            claude.vision_sidecar.as_ref().map(|change| overridden_vision(file.vision_sidecar.clone(), change)),
        );
        self.messages_sidecars = Sidecars {
            search: if claude.web_search_sidecar.is_some() { overridden.search } else { sidecars.search.clone() },
            vision: if claude.vision_sidecar.is_some() { overridden.vision } else { sidecars.vision.clone() },
        };
        self.sidecars = sidecars;
        self.warnings.append(&mut warnings);
    }

    fn search_sidecar(&self, file: &WebSearchSidecarFile, env: Env<'_>) -> Result<SearchSidecar, String> {
        let api = |api| search_api_access(api, file, env).map(SearchBackend::Api);
        let model = |vendor| self.side_model(vendor, file.model.as_deref()).map(SearchBackend::Model);
        let is_meant_for_api = file.base_url.is_some() || file.api_key.is_some();
        let backend = match file.backend {
            Some(SearchBackendName::Searxng) => api(SearchApi::Searxng),
            Some(SearchBackendName::Brave) => api(SearchApi::Brave),
            Some(SearchBackendName::Tavily) => api(SearchApi::Tavily),
            Some(SearchBackendName::Exa) => api(SearchApi::Exa),
            Some(SearchBackendName::Zai) => api(SearchApi::Zai),
            Some(SearchBackendName::Ollama) => api(SearchApi::Ollama),
            Some(SearchBackendName::Routed) => model(None),
            Some(SearchBackendName::Openai) => model(Some(&OPENAI)),
            Some(SearchBackendName::Anthropic) => model(Some(&ANTHROPIC)),
            Some(SearchBackendName::Xai) => model(Some(&XAI)),
            Some(SearchBackendName::Gemini) => model(Some(&GOOGLE)),
            None if is_meant_for_api || self.has_misspelt_key_under("webSearchSidecar") => Err(NO_BACKEND.to_owned()),
            None => model(default_vendor(file.model.as_deref())),
        };
        Ok(SearchSidecar {
            backend: backend?,
            max_searches: file.max_searches_per_turn.unwrap_or(3),
            timeout: millis(file.timeout_ms, 60_000),
            effort: file.reasoning.as_deref().unwrap_or("low").to_owned(),
            cost_per_search: file.cost_per_search,
        })
    }

    fn vision_sidecar(&self, file: &VisionSidecarFile) -> Result<VisionSidecar, String> {
        let vendor = match file.backend {
            Some(VisionBackendName::Routed) => None,
            Some(VisionBackendName::Openai) => Some(&OPENAI),
            Some(VisionBackendName::Anthropic) => Some(&ANTHROPIC),
            None if self.has_misspelt_key_under("visionSidecar") => return Err(NO_BACKEND.to_owned()),
            None => default_vendor(file.model.as_deref()),
        };
        Ok(VisionSidecar {
            model: self.side_model(vendor, file.model.as_deref())?,
            max_descriptions: file.max_descriptions_per_turn.unwrap_or(8),
            timeout: millis(file.timeout_ms, 45_000),
        })
    }

    /// If so, the default backend must not be assumed.
    fn has_misspelt_key_under(&self, parent: &str) -> bool {
        misspelt_key(&self.unknown_keys, &format!("{parent}."), &["backend", "model", "enabled"]).is_some()
    }

    /// With no `vendor`, `model` is a whole id.
    fn side_model(&self, vendor: Option<&Vendor>, model: Option<&str>) -> Result<SideModel, String> {
        let id = match vendor {
            None => model.ok_or("it names no model; set its `model` to PROVIDER/MODEL")?.to_owned(),
            Some(Vendor { providers, default_model }) => {
                let mut usable = providers.iter().filter_map(|name| self.provider(name));
                let provider = usable.find(|provider| provider.access.is_ok()).ok_or_else(|| {
                    format!("it needs the provider `{0}`, with a key; run `ferrodex provider add {0}`", providers[0])
                })?;
                let model = model.or(*default_model).or(provider.settings.default_model.as_deref());
                let model = model.ok_or("it names no model; set its `model`")?;
                let prefix = format!("{}/", provider.name);
                format!("{prefix}{}", model.strip_prefix(&prefix).unwrap_or(model))
            }
        };
        let provider = id.split_once('/').and_then(|(prefix, _)| self.provider(self.name_behind(prefix)));
        Ok(SideModel { needs_login: provider.is_some_and(|provider| provider.uses_chatgpt_login()), id })
    }
}

const NO_BACKEND: &str = "it names no backend; set its `backend`";

fn default_vendor(model: Option<&str>) -> Option<&'static Vendor> {
    model.is_none_or(|model| !model.contains('/')).then_some(&OPENAI)
}

fn search_api_access(api: SearchApi, file: &WebSearchSidecarFile, env: Env<'_>) -> Result<SearchApiAccess, String> {
    let facts = api.facts();
    let url = file.base_url.as_deref().or(facts.base_url.as_deref());
    let url = url.ok_or_else(|| format!("{} has no address; set its `baseUrl`", facts.title))?;
    let url = expand_variables(url, env).map_err(|unresolved| unresolved.to_string())?;
    let address = Address::parse(&url).map_err(|fix| format!("its `baseUrl` is not valid; {fix}"))?;
    if address.is_public_http() {
        return Err("others on the network could read the queries; give it an https:// `baseUrl`".to_owned());
    }

    let exa_key = file.exa_api_key.as_ref().filter(|_| api == SearchApi::Exa);
    let usual_variable = facts.key_variables.iter().find(|name| env(name).is_some_and(|key| !key.trim().is_empty()));
    let written = file.api_key.as_ref().or(exa_key).filter(|key| !key.is_blank()).cloned();
    let written = written.or_else(|| usual_variable.map(|name| Secret::new(format!("${name}"))));
    if let Some(source) = written.as_ref().and_then(Secret::in_keychain) {
        return Ok(SearchApiAccess { api, address, key: Some(ApiKey { id: None, value: KeyValue::Fetched(source) }) });
    }
    let secret = written.map(|key| key.resolve(env)).transpose().map_err(|unresolved| unresolved.to_string())?;
    match (&secret, facts.key_variables.first()) {
        (None, Some(variable)) => Err(format!("{} has no key; set its `apiKey`, or export {variable}", facts.title)),
        (Some(key), _) if !HeaderValue::try_from(key.expose_secret()).is_ok_and(|value| value.to_str().is_ok()) => {
            Err("its key holds a line break or a character outside ASCII; paste it again".to_owned())
        }
        _ => Ok(SearchApiAccess {
            api,
            address,
            key: secret.map(|secret| ApiKey { id: None, value: KeyValue::Fixed(secret) }),
        }),
    }
}

/// The address and the key belong to the main backend, so another backend does not inherit them.
fn overridden_search(
    main: Option<WebSearchSidecarFile>,
    change: &SidecarOverride<SearchBackendName>,
) -> WebSearchSidecarFile {
    let mut file = main.unwrap_or_default();
    if change.backend.is_some() && change.backend != file.backend {
        file = WebSearchSidecarFile { backend: change.backend, model: None, base_url: None, api_key: None, ..file };
    }
    WebSearchSidecarFile { model: change.model.clone().or(file.model), ..file }
}

fn overridden_vision(
    main: Option<VisionSidecarFile>,
    change: &SidecarOverride<VisionBackendName>,
) -> VisionSidecarFile {
    let mut file = main.unwrap_or_default();
    if change.backend.is_some() && change.backend != file.backend {
        file = VisionSidecarFile { backend: change.backend, model: None, ..file };
    }
    VisionSidecarFile { model: change.model.clone().or(file.model), ..file }
}

fn millis(written: Option<NonZeroU32>, default: u32) -> Duration {
    Duration::from_millis(written.map_or(default, NonZeroU32::get).into())
}
