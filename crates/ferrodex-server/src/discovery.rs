//! Keeps [`KnownModels`] up to date from each provider's list and from models.dev.
//!
//! Each source is asked in a task of its own: at the start, after a change to the config, and when an answer that has
//! gone stale is needed. An idle proxy asks nobody. The last answer is kept on disk, and stands until there is another.

mod cache;
pub(crate) mod fetch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use ferrodex_core::catalog::{KnownModels, Models, listing, published};
use ferrodex_core::config::{Provider, ResolvedConfig};
use ferrodex_core::credential::Credential;
use ferrodex_core::routing::target::Target;
use ferrodex_core::routing::{self, Caller, Route};
use ferrodex_wire::failure::{Failure, FailureKind};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::upstream::clients::HttpClients;
pub(crate) use cache::{Cache, digest};

/// How long after a source is first asked a request for the list may still wait for it. Codex gives up on a list after 5 seconds.
const FIRST_WAIT: Duration = Duration::from_millis(1500);
/// The same, once the source has answered or failed before.
const LATER_WAIT: Duration = Duration::from_millis(400);
/// How long a turn may wait, which it does only after a start or a change to the config.
const TURN_WAIT: Duration = Duration::from_millis(300);
const LIST_RETRY: Duration = Duration::from_secs(10);
const PUBLISHED_TTL: Duration = Duration::from_hours(24);
const PUBLISHED_RETRY: Duration = Duration::from_mins(10);
/// No provider can have this name.
const PUBLISHED: &str = "(models.dev)";

pub struct Discovery {
    config: Arc<ArcSwap<ResolvedConfig>>,
    outbound: Arc<HttpClients>,
    known: ArcSwap<KnownModels>,
    folder: PathBuf,
    /// By provider, or [`PUBLISHED`].
    jobs: Mutex<BTreeMap<String, Job>>,
}

/// The latest time that a source was asked.
#[derive(Clone)]
pub(crate) struct Job {
    /// A digest of the address and key. An answer for any other is of no use.
    source: String,
    /// Fires once there is something to go by, or the asking has failed.
    informed: CancellationToken,
    finished: CancellationToken,
    started: Instant,
    /// How long after that a request for the list waits.
    wait: Duration,
    /// When to ask again. `None` while the job runs.
    due: Option<Instant>,
    fault: Option<Failure>,
}

/// What came of asking a provider for its models with one of its keys.
pub struct Probe {
    /// The key's id in the pool.
    pub key: Option<String>,
    pub outcome: Result<Models, Failure>,
}

impl Discovery {
    pub(crate) fn new(config: Arc<ArcSwap<ResolvedConfig>>, outbound: Arc<HttpClients>, data_dir: &Path) -> Arc<Self> {
        let (known, jobs) = Default::default();
        Arc::new(Self { config, outbound, known, folder: data_dir.join("models"), jobs })
    }

    pub(crate) fn known(&self) -> Arc<KnownModels> {
        self.known.load_full()
    }

    /// For a command, with no proxy around it. It shares the proxy's files.
    pub fn alone(config: Arc<ResolvedConfig>, data_dir: &Path) -> Arc<Self> {
        let config = Arc::new(ArcSwap::new(config));
        Self::new(Arc::clone(&config), Arc::new(HttpClients::new(config)), data_dir)
    }

    /// What is known once every source has answered or failed.
    pub async fn settled(self: &Arc<Self>) -> Arc<KnownModels> {
        for job in self.refresh() {
            job.finished.cancelled().await;
        }
        self.known()
    }

    /// The sources whose latest asking has given no answer, and why.
    pub fn missing(&self) -> Vec<(String, String)> {
        let why = |job: &Job| match &job.fault {
            Some(fault) => Some(fault.message.clone()),
            None => (!job.finished.is_cancelled()).then(|| "it has not answered yet".to_owned()),
        };
        self.jobs()
            .iter()
            .filter_map(|(name, job)| Some((name.trim_matches(['(', ')']).to_owned(), why(job)?)))
            .collect()
    }

    /// Asks a provider for its models now, once with each of its keys.
    pub async fn probe(&self, provider: &Provider) -> Vec<Probe> {
        let target = match routing::endpoint(&self.config.load(), provider, &Caller::default()) {
            Ok(target) => target,
            Err(fault) => return vec![Probe { key: None, outcome: Err(fault) }],
        };
        let urls = listing::urls(provider);
        let probe = async |key: &Credential| Probe {
            key: key.id.clone(),
            outcome: fetch::list(&self.outbound, &target, key, &urls).await,
        };
        futures_util::future::join_all(target.credentials.iter().map(probe)).await
    }

    /// What is known, after a short wait for the sources that are being asked.
    pub async fn current(self: &Arc<Self>) -> Arc<KnownModels> {
        for job in self.refresh() {
            let _ = timeout_at(job.started + job.wait, job.finished.cancelled()).await;
        }
        self.known()
    }

    /// Gives a source that has only just been asked for the first time a moment to answer, so that the first turn
    /// after a start is routed like the later ones.
    pub(crate) async fn warmed(&self) {
        let now = Instant::now();
        let is_cold = |job: &&Job| !job.informed.is_cancelled() && now < job.started + TURN_WAIT;
        let cold: Vec<Job> = self.jobs().values().filter(is_cold).cloned().collect();
        for job in cold {
            let _ = timeout_at(job.started + TURN_WAIT, job.informed.cancelled()).await;
        }
    }

    /// [`routing::route`] with what is known now. What is stale about its targets is asked again, for later turns.
    pub(crate) fn route(
        self: &Arc<Self>,
        config: &ResolvedConfig,
        model: &str,
        caller: &Caller,
    ) -> Result<Route, Failure> {
        let route = routing::route(config, &self.known.load(), model, caller)?;
        for target in route.targets().iter().filter(|target| !target.uses_callers_credential()) {
            if config.presets.contains_key(&target.provider) {
                self.name(target);
            }
            if [&*target.provider, PUBLISHED].iter().any(|name| self.jobs().get(*name).is_some_and(Job::is_due)) {
                self.refresh();
            }
        }
        Ok(route)
    }

    /// Notes that a client asked for this model, so that the list describes it from now on.
    pub(crate) fn name(self: &Arc<Self>, target: &Target) {
        if !self.known.load().was_requested(&target.provider, &target.profile.model) {
            self.update(|known| known.record_request(&target.provider, &target.profile.model));
            self.refresh();
        }
    }

    /// Starts to ask the sources that are new, changed or stale, and forgets those that the config no longer has.
    pub(crate) fn refresh(self: &Arc<Self>) -> Vec<Job> {
        let (config, mut jobs, mut wanted) = (self.config.load_full(), self.jobs(), BTreeSet::new());
        for provider in self.known.load().providers(&config).into_iter().filter(|it| listing::should_fetch(it)) {
            let Ok(target) = routing::endpoint(&config, provider, &Caller::default()) else { continue };
            let urls = listing::urls(provider);
            let key = target.credentials.iter().filter_map(Credential::secret);
            let source = digest(urls.iter().map(String::as_str).chain(key));
            wanted.insert(provider.name.as_str());
            if let Some(job) = Job::begin(&mut jobs, &provider.name, source) {
                tokio::spawn(Arc::clone(self).ask_provider(job, target, urls));
            }
        }
        if let Some((url, ids)) = published::url_and_provider_ids(&config) {
            wanted.insert(PUBLISHED);
            if let Some(job) = Job::begin(&mut jobs, PUBLISHED, digest(ids.iter().copied().chain([url]))) {
                tokio::spawn(Arc::clone(self).ask_models_dev(job, url.to_owned(), ids));
            }
        }
        jobs.retain(|name, _| wanted.contains(name.as_str()));
        if self.known.load().listed.keys().any(|name| !jobs.contains_key(name)) {
            self.update(|known| known.listed.retain(|name, _| jobs.contains_key(name)));
        }
        jobs.values().cloned().collect()
    }

    pub(crate) fn cache(&self, name: &str, source: &str) -> Cache {
        Cache::new(self.folder.join(format!("{name}.json")), source)
    }

    async fn ask_provider(self: Arc<Self>, job: Job, target: Target, urls: Vec<String>) {
        let name = &target.provider;
        let cache = self.cache(&format!("provider-{name}"), &job.source);
        let learn = |models: Option<Arc<Models>>| {
            self.learn(name, &job, |known| match &models {
                Some(models) => _ = known.listed.insert(name.clone(), Arc::clone(models)),
                None => _ = known.listed.remove(name),
            });
        };
        if !job.informed.is_cancelled() {
            let kept = cache.read().await.filter(|kept| kept.is_for_this_source).map(|kept| kept.answer);
            learn(kept.clone());
            if kept.is_some() {
                job.informed.cancel();
            }
        }
        let mut outcome = Err(Failure::new(FailureKind::Auth, "the provider has no key"));
        for key in target.credentials.iter() {
            outcome = fetch::list(&self.outbound, &target, key, &urls).await.map(Arc::new);
            if !outcome.as_ref().is_err_and(|fault| {
                matches!(fault.kind, FailureKind::Auth | FailureKind::Quota | FailureKind::RateLimited)
            }) {
                break;
            }
        }
        let ttl = self.config.load().model_cache_ttl;
        if let Ok(models) = &outcome {
            learn(Some(Arc::clone(models)));
            cache.write(models).await;
        }
        self.finish(name, &job, if outcome.is_ok() { ttl } else { ttl.min(LIST_RETRY) }, outcome.err());
    }

    async fn ask_models_dev(self: Arc<Self>, job: Job, url: String, ids: BTreeSet<&'static str>) {
        let cache = self.cache("published", &job.source);
        let learn = |all: &Arc<_>| self.learn(PUBLISHED, &job, |known| known.published = Arc::clone(all));
        // What was kept for other providers still holds for those that it has.
        if let Some(kept) = cache.read().await {
            learn(&kept.answer);
            job.informed.cancel();
            if let Some(left) = PUBLISHED_TTL.checked_sub(kept.age).filter(|_| kept.is_for_this_source) {
                return self.finish(PUBLISHED, &job, left, None);
            }
        }
        match fetch::published(&self.outbound, &url, ids).await.map(Arc::new) {
            Ok(all) => {
                learn(&all);
                cache.write(&all).await;
                self.finish(PUBLISHED, &job, PUBLISHED_TTL, None);
            }
            Err(fault) => self.finish(PUBLISHED, &job, PUBLISHED_RETRY, Some(fault)),
        }
    }

    /// Takes in an answer, unless the config has moved on since the question.
    fn learn(&self, name: &str, job: &Job, change: impl Fn(&mut KnownModels)) {
        let jobs = self.jobs();
        if jobs.get(name).is_some_and(|latest| latest.source == job.source) {
            self.update(change);
        }
    }

    fn finish(&self, name: &str, job: &Job, fresh_for: Duration, fault: Option<Failure>) {
        if let Some(fault) = &fault {
            tracing::info!("cannot get the models of {name}: {:?}", fault.message);
        }
        if let Some(latest) = self.jobs().get_mut(name).filter(|latest| latest.source == job.source) {
            (latest.due, latest.fault) = (Instant::now().checked_add(fresh_for), fault);
        }
        job.informed.cancel();
        job.finished.cancel();
    }

    fn update(&self, change: impl Fn(&mut KnownModels)) {
        self.known.rcu(|known| {
            let mut known = KnownModels::clone(known);
            change(&mut known);
            known
        });
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<String, Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    /// `None` if the source is being asked already, or its answer is fresh.
    fn begin(jobs: &mut BTreeMap<String, Self>, name: &str, source: String) -> Option<Self> {
        let (informed, wait) = match jobs.get(name).filter(|earlier| earlier.source == source) {
            Some(earlier) if earlier.is_due() => (earlier.informed.clone(), LATER_WAIT),
            Some(_) => return None,
            None => (CancellationToken::new(), FIRST_WAIT),
        };
        let finished = CancellationToken::new();
        let job = Self { source, informed, finished, started: Instant::now(), wait, due: None, fault: None };
        jobs.insert(name.to_owned(), job.clone());
        Some(job)
    }

    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}
