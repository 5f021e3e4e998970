//! Tests providers, for `doctor`, `init` and `provider test`.

use ferrodex_core::catalog::listing;
use ferrodex_core::config::Provider;
use ferrodex_core::display::counted;
use ferrodex_server::{Discovery, Probe};
use ferrodex_wire::failure::{Failure, FailureKind};
use futures_util::future::join_all;

use super::findings::{Finding, Severity};

/// A provider's error message is cut to this length, since it may be a whole web page.
const MAX_QUOTED_CHARS: usize = 200;

/// Checks the providers concurrently, and returns their findings in the given order.
pub(super) async fn check_all(discovery: &Discovery, providers: impl IntoIterator<Item = &Provider>) -> Vec<Finding> {
    let checks = providers.into_iter().map(|provider| check(discovery, provider));
    join_all(checks).await.into_iter().flatten().collect()
}

/// Asks the provider for its models with each of its keys, which costs nothing.
pub(super) async fn check(discovery: &Discovery, provider: &Provider) -> Vec<Finding> {
    let name = &provider.name;
    if let Err(error) = &provider.access {
        return vec![Finding::from_error(Severity::Fail, name, error, "correct the config")];
    }
    let probes = discovery.probe(provider).await;
    let mut findings: Vec<_> = probes.into_iter().map(|probe| probe_finding(provider, probe)).collect();
    if provider.address.is_public_http() {
        let message = "`allowHttp` lets its requests cross the network unencrypted";
        findings.push(Finding::warn(name, message, "use an https:// `baseUrl`"));
    }
    findings
}

/// Interprets the outcome of one request for the provider's models.
fn probe_finding(provider: &Provider, probe: Probe) -> Finding {
    let subject = &match probe.key {
        Some(key) => format!("{}, key {key}", provider.name),
        None => provider.name.clone(),
    };
    match probe.outcome {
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
        Err(failure) => error_response_finding(provider, subject, &failure),
    }
}

/// Interprets an error from a provider that could be reached.
fn error_response_finding(provider: &Provider, subject: &str, failure: &Failure) -> Finding {
    let name = &provider.name;
    let message: String = failure.message.chars().take(MAX_QUOTED_CHARS).collect();
    match failure.kind {
        FailureKind::Auth => {
            let fix = match provider.settings.api_key.as_ref().and_then(|key| key.variable()) {
                Some(variable) => format!("export a valid key as {variable}"),
                None => format!("set a valid key with `ferrodex provider edit {name} --api-key -`"),
            };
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
