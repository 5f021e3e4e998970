//! Keeps [`KnownModels`] up to date from each provider's list and from models.dev.
//!
//! Each of these sources is fetched in a task of its own: at the start, after a change to the config, and when a request
//! needs data that has gone stale. An idle proxy fetches nothing. The last answer is cached on disk, and is used until
//! there is a newer one.

mod accounts;
mod cache;
mod ollama;
pub(crate) mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use ferrodex_core::catalog::ollama::may_be_ollama;
use ferrodex_core::catalog::{KnownModels, Models, listing, llama_cpp, published};
use ferrodex_core::config::{Provider, ResolvedConfig};
use ferrodex_core::credential::{Credential, SecretSource};
use ferrodex_core::model_list::shapes::NativeModels;
use ferrodex_core::routing::target::Target;
use ferrodex_core::routing::{self, Caller, Route};
use ferrodex_wire::failure::{Failure, FailureKind};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::credentials::Credentials;
use crate::http_clients::HttpClients;
pub use accounts::KeyBalance;
pub(crate) use cache::{Cache, digest};
use ollama::OllamaServer;

/// How long into a source's first fetch a request for the model list waits for it. Codex gives up after 5 seconds.
const FIRST_WAIT: Duration = Duration::from_millis(1500);
/// The same for later fetches.
const LATER_WAIT: Duration = Duration::from_millis(400);
/// How long into a source's first fetch a turn waits for it. Turns never wait for later fetches.
const TURN_WAIT: Duration = Duration::from_millis(300);
const LIST_RETRY: Duration = Duration::from_secs(10);
const PUBLISHED_TTL: Duration = Duration::from_hours(24);
const PUBLISHED_RETRY: Duration = Duration::from_mins(10);
/// The key of models.dev among the fetches. No provider can have this name.
const PUBLISHED: &str = "(models.dev)";
const CACHE_FOLDER: &str = "models";
/// The name of the cache of the ChatGPT backend's list.
pub(crate) const NATIVE_CACHE: &str = "native";

pub struct Discovery {
    config: Arc<ArcSwap<ResolvedConfig>>,
    clients: Arc<HttpClients>,
    credentials: Arc<Credentials>,
    known: ArcSwap<KnownModels>,
    folder: PathBuf,
    /// The latest fetch of each source, by provider name or [`PUBLISHED`].
    fetches: Mutex<BTreeMap<String, Fetch>>,
}

/// One fetch of one source's models.
#[derive(Clone)]
pub(crate) struct Fetch {
    /// A digest of the URL and the key. If either changes, earlier answers no longer apply.
    source: String,
    /// Fires once the cache or the source has given data, or the fetch has failed.
    has_data: CancellationToken,
    finished: CancellationToken,
    started: Instant,
    /// How long after `started` a request for the list waits.
    wait: Duration,
    /// When to fetch again. `None` while this fetch runs.
    stale_at: Option<Instant>,
    failure: Option<Failure>,
}

/// Why the sources are refreshed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// Nobody needs a list yet, so no cloud login, keychain or command is used for one.
    ConfigLoaded,
    Request,
}

/// The result of asking a provider for its models with one of its keys.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// The key's id in the pool.
    pub key: Option<String>,
    /// The ids of the models that the provider lists.
    pub outcome: Result<Vec<String>, ProbeFailure>,
}

#[derive(Serialize, Deserialize)]
pub struct ProbeFailure {
    pub kind: FailureKind,
    pub message: String,
}

impl From<Failure> for ProbeFailure {
    fn from(failure: Failure) -> Self {
        Self { kind: failure.kind, message: failure.message.clone() }
    }
}

impl Discovery {
    pub(crate) fn new(
        config: Arc<ArcSwap<ResolvedConfig>>,
        clients: Arc<HttpClients>,
        credentials: Arc<Credentials>,
        data_dir: &Path,
    ) -> Arc<Self> {
        Arc::new(Self {
            config,
            clients,
            credentials,
            known: ArcSwap::default(),
            folder: data_dir.join(CACHE_FOLDER),
            fetches: Mutex::default(),
        })
    }

    pub(crate) fn known(&self) -> Arc<KnownModels> {
        self.known.load_full()
    }

    /// For a command that runs without a proxy. It shares the proxy's cache files.
    pub fn standalone(config: Arc<ResolvedConfig>, data_dir: &Path) -> Arc<Self> {
        let config = Arc::new(ArcSwap::new(config));
        let clients = Arc::new(HttpClients::new(Arc::clone(&config)));
        Self::new(config, Arc::clone(&clients), Credentials::new(clients, data_dir), data_dir)
    }

    /// The providers' lists as they were last cached, however old. Nothing is fetched.
    pub fn cached(config: &ResolvedConfig, data_dir: &Path) -> KnownModels {
        let cached_list = |name: &String| {
            let cache = Cache::new(data_dir.join(CACHE_FOLDER).join(format!("provider-{name}.json")), "");
            Some((name.clone(), cache.read_blocking()?.answer))
        };
        KnownModels { listed: config.providers.keys().filter_map(cached_list).collect(), ..KnownModels::default() }
    }

    /// What is known once every source has answered or failed.
    pub async fn wait_for_all(self: &Arc<Self>) -> Arc<KnownModels> {
        for fetch in self.refresh() {
            fetch.finished.cancelled().await;
        }
        self.known()
    }

    /// The sources whose latest fetch has given no answer, each with the reason.
    pub fn unanswered_sources(&self) -> Vec<(String, String)> {
        let mut unanswered = Vec::new();
        for (name, fetch) in self.fetches().iter() {
            let reason = match &fetch.failure {
                Some(failure) => failure.message.clone(),
                None if fetch.finished.is_cancelled() => continue,
                None => "it has not answered yet".to_owned(),
            };
            unanswered.push((name.trim_matches(['(', ')']).to_owned(), reason));
        }
        unanswered
    }

    /// Asks a provider for its models now, once with each of its keys.
    pub async fn probe(&self, provider: &Provider) -> Vec<Probe> {
        let target = match routing::endpoint(&self.config.load(), provider, &Caller::default()) {
            Ok(target) => target,
            Err(failure) => return vec![Probe { key: None, outcome: Err(failure.into()) }],
        };
        let urls = listing::urls(provider);
        let probe = async |key: &Credential| {
            let listed = self.list(&target, key, &urls).await;
            let outcome = listed.map(|models| models.into_keys().collect()).map_err(ProbeFailure::from);
            Probe { key: key.id.clone(), outcome }
        };
        futures_util::future::join_all(target.credentials.iter().map(probe)).await
    }

    /// What is known, after a short wait for the sources that are being asked.
    pub async fn current(self: &Arc<Self>) -> Arc<KnownModels> {
        for fetch in self.refresh() {
            let _ = timeout_at(fetch.started + fetch.wait, fetch.finished.cancelled()).await;
        }
        self.known()
    }

    /// Gives a source that has only just been asked for the first time a moment to answer, so that the first turn
    /// after a start is routed like the later ones.
    pub(crate) async fn wait_for_first_answers(&self) {
        let now = Instant::now();
        let is_cold = |fetch: &&Fetch| !fetch.has_data.is_cancelled() && now < fetch.started + TURN_WAIT;
        let cold: Vec<Fetch> = self.fetches().values().filter(is_cold).cloned().collect();
        for fetch in cold {
            let _ = timeout_at(fetch.started + TURN_WAIT, fetch.has_data.cancelled()).await;
        }
    }

    /// [`routing::route`] with what is known now. Stale data about its targets is fetched for later turns.
    pub(crate) fn route(
        self: &Arc<Self>,
        config: &ResolvedConfig,
        model: &str,
        caller: &Caller,
    ) -> Result<Route, Failure> {
        let route = routing::route(config, &self.known.load(), model, caller)?;
        for target in route.targets().iter().filter(|target| !target.uses_callers_credential()) {
            if config.presets.contains_key(&target.provider) {
                self.record_request(target);
            }
            if [&*target.provider, PUBLISHED].iter().any(|name| self.fetches().get(*name).is_some_and(Fetch::is_stale))
            {
                self.refresh();
            }
        }
        Ok(route)
    }

    /// Notes that a client asked for this model, so that the list describes it from now on.
    pub(crate) fn record_request(self: &Arc<Self>, target: &Target) {
        if !self.known.load().was_requested(&target.provider, &target.profile.model) {
            self.update(|known| known.record_request(&target.provider, &target.profile.model));
            self.refresh();
        }
    }

    /// Starts to fetch the sources that are new, changed or stale, and forgets those that the config no longer has.
    pub(crate) fn refresh(self: &Arc<Self>) -> Vec<Fetch> {
        self.refresh_for(Occasion::Request)
    }

    pub(crate) fn refresh_for(self: &Arc<Self>, occasion: Occasion) -> Vec<Fetch> {
        // The lock comes first, so that a caller with an older config cannot follow one with a newer.
        let mut fetches = self.fetches();
        let config = self.config.load_full();
        let mut wanted = BTreeSet::new();
        for provider in
            self.known.load().providers(&config).into_iter().filter(|provider| listing::should_fetch(provider))
        {
            let Ok(target) = routing::endpoint(&config, provider, &Caller::default()) else { continue };
            let urls = listing::urls(provider);
            let key = target.credentials.iter().filter_map(Credential::secret);
            let fetched_from = target.first_credential().secret_source().map(SecretSource::title);
            let source = digest(urls.iter().map(String::as_str).chain(key).chain(fetched_from.as_deref()));
            wanted.insert(provider.name.as_str());
            if let Some(fetch) = Fetch::begin(&mut fetches, &provider.name, source) {
                tokio::spawn(Arc::clone(self).fetch_provider_list(fetch, target, urls, occasion));
            }
        }
        if let Some((url, ids)) = published::url_and_provider_ids(&config).filter(|_| config.proxy.is_ok()) {
            wanted.insert(PUBLISHED);
            if let Some(fetch) = Fetch::begin(&mut fetches, PUBLISHED, digest(ids.iter().copied().chain([url]))) {
                tokio::spawn(Arc::clone(self).fetch_models_dev(fetch, url.to_owned(), ids));
            }
        }
        fetches.retain(|name, _| wanted.contains(name.as_str()));
        if self.known.load().listed.keys().any(|name| !fetches.contains_key(name)) {
            self.update(|known| known.listed.retain(|name, _| fetches.contains_key(name)));
        }
        fetches.values().cloned().collect()
    }

    /// Remembers the ids in the ChatGPT backend's list, so that they are routed to it.
    pub(crate) fn set_native_ids(&self, models: &NativeModels) {
        let ids: Arc<BTreeSet<String>> = Arc::new(models.ids().map(str::to_owned).collect());
        self.update(|known| known.native_ids = Arc::clone(&ids));
    }

    /// Codex keeps its own copy of the backend's list, so after a restart it may use an id before it asks for the list.
    pub(crate) async fn load_native_ids(&self) {
        if let Some(cached) = self.cache(NATIVE_CACHE, "").read().await {
            self.set_native_ids(&cached.answer);
        }
    }

    pub(crate) fn cache(&self, name: &str, source: &str) -> Cache {
        Cache::new(self.folder.join(format!("{name}.json")), source)
    }

    async fn fetch_provider_list(self: Arc<Self>, fetch: Fetch, target: Target, urls: Vec<String>, occasion: Occasion) {
        let name = &target.provider;
        let cache = self.cache(&format!("provider-{name}"), &fetch.source);
        let store_models = |models: Option<Arc<Models>>| {
            self.update_if_current(name, &fetch, |known| match &models {
                Some(models) => _ = known.listed.insert(name.clone(), Arc::clone(models)),
                None => _ = known.listed.remove(name),
            });
        };
        if !fetch.has_data.is_cancelled() {
            let cached = cache.read().await.filter(|cached| cached.is_for_this_source).map(|cached| cached.answer);
            store_models(cached.clone());
            if cached.is_some() {
                fetch.has_data.cancel();
            }
        }
        if occasion == Occasion::ConfigLoaded && target.credentials.iter().any(|key| key.secret_source().is_some()) {
            return self.finish(name, &fetch, Duration::ZERO, None);
        }
        let mut outcome = Err(Failure::new(FailureKind::Auth, "the provider has no key"));
        for key in target.credentials.iter() {
            outcome = self.list(&target, key, &urls).await.map(Arc::new);
            let another_key_may_work = outcome.as_ref().is_err_and(|failure| {
                matches!(failure.kind, FailureKind::Auth | FailureKind::Quota | FailureKind::RateLimited)
            });
            if !another_key_may_work {
                break;
            }
        }
        let config = self.config.load_full();
        if let Ok(models) = &mut outcome
            && config.provider(name).is_some_and(may_be_ollama)
            && let Some(server) = OllamaServer::describe(&self.clients, &target, models).await
        {
            let earlier = self.known().listed.get(name).cloned();
            let mut default_window = server.known_default_window(earlier.as_deref()).await;
            if default_window.is_none() {
                // Loading a model takes a while, and turns need not wait for it.
                store_models(Some(Arc::new(server.with_details(models, None))));
                fetch.has_data.cancel();
                default_window = server.load_to_find_default_window().await;
            }
            *models = Arc::new(server.with_details(models, default_window));
        }
        // `/props` describes one model, so it says nothing certain of a server that lists several.
        if let Ok(models) = &mut outcome
            && models.len() == 1
            && config.provider(name).is_some_and(llama_cpp::may_be_llama_cpp)
            && let Some(props) = requests::server_api(&self.clients, &target, "/props", None).await
            && let Some(served) = llama_cpp::read_props(&props)
        {
            *models =
                Arc::new(models.iter().map(|(id, listed)| (id.clone(), served.clone().or(Some(listed)))).collect());
        }
        let ttl = config.model_cache_ttl;
        if let Ok(models) = &outcome {
            store_models(Some(Arc::clone(models)));
            cache.write(models).await;
        }
        self.finish(name, &fetch, if outcome.is_ok() { ttl } else { ttl.min(LIST_RETRY) }, outcome.err());
    }

    async fn fetch_models_dev(self: Arc<Self>, fetch: Fetch, url: String, ids: BTreeSet<&'static str>) {
        let cache = self.cache("published", &fetch.source);
        let store_models =
            |all: &Arc<_>| self.update_if_current(PUBLISHED, &fetch, |known| known.published = Arc::clone(all));
        // Data that was cached for another set of providers is still right for those that it covers.
        if let Some(cached) = cache.read().await {
            store_models(&cached.answer);
            fetch.has_data.cancel();
            if let Some(left) = PUBLISHED_TTL.checked_sub(cached.age).filter(|_| cached.is_for_this_source) {
                return self.finish(PUBLISHED, &fetch, left, None);
            }
        }
        match requests::published(&self.clients, &url, ids).await.map(Arc::new) {
            Ok(all) => {
                store_models(&all);
                cache.write(&all).await;
                self.finish(PUBLISHED, &fetch, PUBLISHED_TTL, None);
            }
            Err(failure) => self.finish(PUBLISHED, &fetch, PUBLISHED_RETRY, Some(failure)),
        }
    }

    /// Applies `change`, unless the source's URL or key has changed since `fetch` began.
    fn update_if_current(&self, name: &str, fetch: &Fetch, change: impl Fn(&mut KnownModels)) {
        let fetches = self.fetches();
        if fetches.get(name).is_some_and(|latest| latest.source == fetch.source) {
            self.update(change);
        }
    }

    fn finish(&self, name: &str, fetch: &Fetch, fresh_for: Duration, failure: Option<Failure>) {
        if let Some(failure) = &failure {
            tracing::info!("cannot get the models of {name}: {:?}", failure.message);
        }
        if let Some(latest) = self.fetches().get_mut(name).filter(|latest| latest.source == fetch.source) {
            latest.stale_at = Instant::now().checked_add(fresh_for);
            latest.failure = failure;
        }
        fetch.has_data.cancel();
        fetch.finished.cancel();
    }

    fn update(&self, change: impl Fn(&mut KnownModels)) {
        self.known.rcu(|known| {
            let mut known = KnownModels::clone(known);
            change(&mut known);
            known
        });
    }

    fn fetches(&self) -> MutexGuard<'_, BTreeMap<String, Fetch>> {
        self.fetches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fetch {
    /// Registers a new fetch. Returns `None` if one is running already, or the last answer is still fresh.
    fn begin(fetches: &mut BTreeMap<String, Self>, name: &str, source: String) -> Option<Self> {
        let (has_data, wait) = match fetches.get(name).filter(|earlier| earlier.source == source) {
            Some(earlier) if earlier.is_stale() => (earlier.has_data.clone(), LATER_WAIT),
            Some(_) => return None,
            None => (CancellationToken::new(), FIRST_WAIT),
        };
        let finished = CancellationToken::new();
        let fetch = Self { source, has_data, finished, started: Instant::now(), wait, stale_at: None, failure: None };
        fetches.insert(name.to_owned(), fetch.clone());
        Some(fetch)
    }

    fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|stale_at| stale_at <= Instant::now())
    }
}
