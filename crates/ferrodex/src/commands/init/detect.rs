//! Finds the providers that are ready to use: those with a key or a cloud login on this machine, and local servers that answer.

use std::time::Duration;

use ferrodex_core::config::{Preset, ResolvedConfig};
use ferrodex_server::Discovery;
use ferrodex_server::config::file;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Args, ProviderCandidate};
use crate::commands::clouds::{self, CloudLogin};
use crate::home::Home;

const LOCAL_PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A provider that is ready to use.
pub(super) struct DetectedProvider {
    pub(super) candidate: ProviderCandidate,
    /// Its title and how it was found, as in `Groq, with the key in GROQ_API_KEY`.
    pub(super) description: String,
}

/// A model server that may be running on this machine.
struct LocalServer<'a> {
    preset_name: &'static str,
    /// Where the user said to look, instead of the preset's address.
    url: Option<&'a str>,
    default_port: u16,
}

/// Finds the usable providers that the config does not have yet.
pub(super) async fn providers(args: &Args, home: &Home, config: &ResolvedConfig) -> Vec<DetectedProvider> {
    let is_new = |name: &str| !config.settings.providers.contains_key(name);
    let mut detected = hosted_with_keys();
    for CloudLogin { preset_name, change, description } in clouds::logins().await {
        detected.retain(|provider| provider.candidate.name != preset_name);
        detected.push(DetectedProvider {
            candidate: ProviderCandidate { name: preset_name.to_owned(), change },
            description,
        });
    }
    detected.retain(|provider| is_new(&provider.candidate.name));

    let servers = [
        LocalServer { preset_name: "ollama", url: args.ollama_url.as_deref(), default_port: 11434 },
        LocalServer { preset_name: "lm-studio", url: args.lm_studio_url.as_deref(), default_port: 1234 },
        LocalServer { preset_name: "llama-cpp", url: args.llama_cpp_url.as_deref(), default_port: 8080 },
        LocalServer { preset_name: "vllm", url: args.vllm_url.as_deref(), default_port: 8000 },
    ];
    let probes = servers.iter().filter(|server| is_new(server.preset_name)).map(|server| probe(server, home));
    detected.extend(join_all(probes).await.into_iter().flatten());
    detected
}

/// The presets that need nothing but a key, and whose key is in the environment.
fn hosted_with_keys() -> Vec<DetectedProvider> {
    let hosted = || Preset::all().iter().filter(|preset| preset.needs_key() && !preset.needs_url());
    let mut detected = Vec::new();
    for preset in hosted() {
        let Some(variable) = preset.key_variable_in(&file::variable) else { continue };
        // If several presets accept this variable, it belongs to the first that lists it as its main one.
        let owner = hosted().find(|other| other.key_variables.first() == Some(&variable)).unwrap_or(preset);
        if owner.name == preset.name {
            detected.push(DetectedProvider {
                candidate: ProviderCandidate::new(preset.name, None, None),
                description: format!("{}, with the key in {variable}", preset.title),
            });
        }
    }
    detected
}

/// Returns `None` unless the server answers a request for its models.
async fn probe(server: &LocalServer<'_>, home: &Home) -> Option<DetectedProvider> {
    let base_url = server.url.filter(|url| !url.is_empty()).map(|url| complete_url(url, server.default_port));
    let candidate = ProviderCandidate::new(server.preset_name, base_url, None);
    // Any program might be listening there, so the probe carries no key.
    let mut without_key = candidate.clone();
    without_key.change.auth_mode = Some("local".to_owned());
    let config = without_key.preview_config(home).ok()?;
    let provider = config.providers.get(server.preset_name)?;

    let discovery = Discovery::standalone(config.clone(), home.data_dir());
    let probes = timeout(LOCAL_PROBE_TIMEOUT, discovery.probe(provider)).await.ok()?;
    if probes.last()?.outcome.is_err() {
        return None;
    }
    let description = format!("{}, running at {}", provider.preset?.title, provider.address.origin());
    Some(DetectedProvider { candidate, description })
}

/// Makes a URL from a value such as `OLLAMA_HOST`, which may lack the scheme and the port, or name every interface.
fn complete_url(address: &str, default_port: u16) -> String {
    let address = address.trim().replace("0.0.0.0", "127.0.0.1");
    if address.contains("://") {
        address
    } else if address.contains(':') {
        format!("http://{address}")
    } else {
        format!("http://{address}:{default_port}")
    }
}
