//! Tests providers, for `doctor`, `init` and `provider test`.
//!
//! If a proxy is running, it makes the test, since its keys are the ones that turns use.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrodex_core::catalog::listing;
use ferrodex_core::config::{ModelReference, Provider, ResolvedConfig};
use ferrodex_core::display::counted;
use ferrodex_server::{Discovery, Probe, ProbeFailure, ProxyStatus};
use ferrodex_wire::failure::FailureKind;
use futures_util::future::join_all;
use reqwest::Method;

use super::findings::{Finding, Severity};
use crate::daemon::environment;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::terminal::Activity;

/// A provider's error message is cut to this length, since it may be a whole web page.
const MAX_QUOTED_CHARS: usize = 200;
/// Codex's picker shows eight rows at a time, and has no search.
const MAX_HANDY_MODELS: usize = 30;

pub(super) struct ProviderChecker<'a> {
    home: &'a Home,
    discovery: Arc<Discovery>,
    proxy: Option<(Instance, ProxyStatus)>,
    /// The models of each provider that has listed some, by its name.
    lists: RefCell<BTreeMap<String, Vec<String>>>,
}

impl<'a> ProviderChecker<'a> {
    /// Tests from this process, for a config that no proxy has.
    pub(super) fn standalone(home: &'a Home, config: &Arc<ResolvedConfig>) -> Self {
        Self {
            home,
            discovery: Discovery::standalone(Arc::clone(config), home.data_dir()),
            proxy: None,
            lists: RefCell::default(),
        }
    }

    /// Tests from the running proxy, if there is one.
    pub(super) async fn new(home: &'a Home, config: &Arc<ResolvedConfig>) -> Self {
        let mut checker = Self::standalone(home, config);
        if let Some(instance) = Instance::serving(home).unwrap_or_default().into_iter().next() {
            checker.proxy = instance.status(home).await.map(|status| (instance, status));
        }
        checker
    }

    /// Why no request can be sent to the provider, in the form `cause; fix`.
    pub(super) fn problem(&self, provider: &Provider) -> Option<String> {
        match &self.proxy {
            Some((instance, status)) => environment::problem(self.home, instance, status, provider),
            None => provider.access.clone().err(),
        }
    }

    /// Checks the providers concurrently, and returns their findings in the given order.
    pub(super) async fn check_all(&self, providers: impl IntoIterator<Item = &Provider>) -> Vec<Finding> {
        let _activity = Activity::show("Asking the providers");
        join_all(providers.into_iter().map(|provider| self.check(provider))).await.into_iter().flatten().collect()
    }

    /// Asks the provider for its models with each of its keys, which costs nothing.
    async fn check(&self, provider: &Provider) -> Vec<Finding> {
        let name = &provider.name;
        if let Some(problem) = self.problem(provider) {
            return vec![Finding::from_error(Severity::Fail, name, &problem, "correct the config")];
        }
        let probes = self.probe(provider).await;
        let mut findings: Vec<_> = probes.into_iter().map(|probe| probe_finding(provider, probe)).collect();
        if self.overlong_list(provider).is_some() {
            let fix = format!("choose some with `ferrodex provider selected {name} --set 'MODEL,PREFIX*'`");
            findings.push(Finding::warn(name, "all of its many models are in the picker", fix));
        }
        if provider.address.is_public_http() {
            let message = "`allowHttp` lets its requests cross the network unencrypted";
            findings.push(Finding::warn(name, message, "use an https:// `baseUrl`"));
        }
        findings
    }

    /// Asks those of the providers for their models that have a list, each once.
    pub(super) async fn fetch_lists(&self, providers: impl Iterator<Item = &Provider>) {
        let _activity = Activity::show("Asking the providers");
        let with_lists =
            providers.filter(|provider| listing::should_fetch(provider) && self.problem(provider).is_none());
        let by_name: BTreeMap<&str, &Provider> =
            with_lists.map(|provider| (provider.name.as_str(), provider)).collect();
        join_all(by_name.into_values().map(|provider| self.probe(provider))).await;
    }

    /// The models that the provider has listed to this checker.
    pub(super) fn list(&self, provider: &Provider) -> Option<Vec<String>> {
        self.lists.borrow().get(&provider.name).cloned()
    }

    /// The provider's models, if they are too many for a picker and the config does not choose among them.
    pub(super) fn overlong_list(&self, provider: &Provider) -> Option<Vec<String>> {
        self.list(provider)
            .filter(|models| models.len() > MAX_HANDY_MODELS && provider.settings.selected_models.is_empty())
    }

    /// The warnings about references to models that their providers have not listed.
    pub(super) fn check_references(&self, config: &ResolvedConfig, references: &[ModelReference]) -> Vec<String> {
        let warning =
            |reference| config.check_reference(reference, self.list(config.provider_of(reference)?).as_deref());
        references.iter().filter_map(warning).collect()
    }

    async fn probe(&self, provider: &Provider) -> Vec<Probe> {
        let probes = self.send_probes(provider).await;
        let models = probes.iter().filter_map(|probe| probe.outcome.as_ref().ok()).flatten();
        let models: BTreeSet<&String> = models.collect();
        if !models.is_empty() {
            self.lists.borrow_mut().insert(provider.name.clone(), models.into_iter().cloned().collect());
        }
        probes
    }

    async fn send_probes(&self, provider: &Provider) -> Vec<Probe> {
        if let Some((instance, _)) = &self.proxy
            && let Ok(mut reply) = instance.call(self.home, Method::POST, &["providers", &provider.name, "test"]).await
            && let Ok(probes) = serde_json::from_value(reply["probes"].take())
        {
            return probes;
        }
        self.discovery.probe(provider).await
    }
}

/// Interprets the outcome of one request for the provider's models.
fn probe_finding(provider: &Provider, probe: Probe) -> Finding {
    let subject = &match &probe.key {
        Some(key) => format!("{}, key {key}", provider.name),
        None => provider.name.clone(),
    };
    match probe.outcome {
        Err(failure)
            if provider
                .secret_source(probe.key.as_deref())
                .is_some_and(|source| failure.message.starts_with(&source.title())) =>
        {
            Finding::from_error(Severity::Fail, subject, &failure.message, "log in again")
        }
        Ok(_) if listing::urls(provider).is_empty() => match provider.secret_source(None) {
            Some(source) => Finding::ok(subject, format!("{} gives a token", source.title())),
            None => Finding::ok(subject, "it has no model list, so the key is not tested"),
        },
        // A role may be allowed to call models, and not to list them.
        Err(failure) if provider.cloud.is_some() && failure.message.contains("not authorized to perform") => {
            let fix = format!("name its models with `ferrodex models add {} MODEL`", provider.name);
            Finding::warn(subject, "the login works, but may not list models", fix)
        }
        Err(failure) if matches!(failure.kind, FailureKind::Unreachable | FailureKind::Stalled) => {
            let fix = if provider.address.is_local() {
                "start the server, or correct `baseUrl`"
            } else {
                "check your network, `baseUrl`, and `proxy` or HTTPS_PROXY"
            };
            Finding::fail(subject, format!("cannot reach {}: {}", provider.address.as_str(), failure.message), fix)
        }
        // Only Codex has the login for this provider, so any response counts as a success.
        _ if provider.is_forward() => Finding::ok(subject, "the ChatGPT backend can be reached"),
        Ok(models) if models.is_empty() && listing::should_fetch(provider) => {
            Finding::warn(subject, "it lists no chat model", "load or enable one at the provider")
        }
        Ok(models) => {
            let caveat =
                if provider.quirks.public_models { "; the list is public, so the key is not tested" } else { "" };
            Finding::ok(subject, format!("it lists {}{caveat}", counted(models.len() as u64, "model")))
        }
        Err(failure) => error_response_finding(provider, probe.key.as_deref(), subject, &failure),
    }
}

/// Interprets an error from a provider that could be reached.
fn error_response_finding(provider: &Provider, key_id: Option<&str>, subject: &str, failure: &ProbeFailure) -> Finding {
    let name = &provider.name;
    let message: String = failure.message.chars().take(MAX_QUOTED_CHARS).collect();
    match failure.kind {
        FailureKind::Auth => {
            let fix = provider.how_to_replace_key(key_id);
            Finding::fail(subject, format!("it refuses the key: {message}"), fix)
        }
        FailureKind::Quota => {
            Finding::fail(subject, format!("the account has no balance: {message}"), "add credit at the provider")
        }
        kind if kind.is_transient() => {
            Finding::warn(subject, format!("it is busy or failing: {message}"), "try again later")
        }
        _ if !listing::should_fetch(provider) => {
            Finding::ok(subject, "it answers; with no model list, the key is not tested")
        }
        _ => Finding::warn(
            subject,
            format!("{} gives no model list: {message}", provider.address.as_str()),
            format!("check `baseUrl`, which often ends in /v1, or name models with `ferrodex models add {name} MODEL`"),
        ),
    }
}
