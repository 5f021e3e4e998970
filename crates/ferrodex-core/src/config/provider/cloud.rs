//! Bedrock and Vertex, whose addresses follow from a region, and which serve each model over its vendor's protocol.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::families::family_of;
use ferrodex_wire::profile::Host;

use crate::config::file::ProviderFile;
use crate::config::{Address, Env};
use crate::credential::SecretSource;

const CLOUD_DOMAINS: [&str; 2] = [".amazonaws.com", "aiplatform.googleapis.com"];
const VERTEX_GLOBAL_URL: &str = "https://aiplatform.googleapis.com";

#[derive(Debug, Clone)]
pub enum Cloud {
    Bedrock {
        region: Option<String>,
        /// Where its lists of models are, unless the provider has a `baseUrl`.
        control_url: Option<String>,
    },
    Vertex {
        project: Option<String>,
        location: String,
    },
}

/// Where and how a cloud serves one model.
pub(crate) struct CloudEndpoint {
    pub(crate) base_url: String,
    pub(crate) host: Host,
    /// The provider's API key does not work here.
    pub(crate) needs_login: bool,
}

impl Cloud {
    /// The preset of the cloud that the entry named `name` is at, if any.
    pub(super) fn preset_name(name: &str, settings: &ProviderFile) -> Option<&'static str> {
        // At any other address, a provider with such a name is a gateway, or one of the cloud's OpenAI-shaped routes.
        let is_clouds_root = |url: &str| CLOUD_DOMAINS.iter().any(|domain| url.trim_end_matches('/').ends_with(domain));
        let adapter =
            settings.adapter.as_deref().or(settings.base_url.as_deref().is_none_or(is_clouds_root).then_some(name));
        match (adapter, settings.google_mode.as_deref()) {
            (Some("bedrock"), _) => Some("bedrock"),
            (Some("vertex"), _) | (_, Some("vertex")) => Some("vertex"),
            _ => None,
        }
    }

    /// The error is the key whose value could change the host or the path.
    pub(super) fn resolve(preset_name: &str, settings: &ProviderFile, env: Env<'_>) -> Result<Self, &'static str> {
        let read = |key: &'static str, written: &Option<String>, variables: &[&str]| {
            let value = written.clone().or_else(|| first_set(variables, env)).map(|value| value.trim().to_owned());
            let allowed = if key == "project" { "-.:" } else { "-" };
            let is_plain = |value: &String| value.chars().all(|c| c.is_ascii_alphanumeric() || allowed.contains(c));
            if value.iter().all(is_plain) { Ok(value.filter(|value| !value.is_empty())) } else { Err(key) }
        };
        if preset_name == "bedrock" {
            let region = read("region", &settings.region, &["AWS_REGION", "AWS_DEFAULT_REGION"])?;
            let usual_url = || Some(format!("https://bedrock.{}.{}", region.as_ref()?, aws_domain(region.as_ref()?)));
            let control_url = first_set(&["AWS_ENDPOINT_URL_BEDROCK", "AWS_ENDPOINT_URL"], env).or_else(usual_url);
            let is_at_own_address = settings.base_url.is_some() || runtime_override(env).is_some();
            let has_override = first_set(&["AWS_ENDPOINT_URL_BEDROCK"], env).is_some();
            return Ok(Self::Bedrock {
                control_url: control_url.filter(|_| has_override || !is_at_own_address),
                region,
            });
        }
        let project = read("project", &settings.project, &["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"])?;
        let location = read("location", &settings.location, &["GOOGLE_CLOUD_LOCATION"])?;
        Ok(Self::Vertex { project, location: location.unwrap_or_else(|| "global".to_owned()) })
    }

    /// The address for a provider that has no `baseUrl`.
    pub(super) fn default_url(&self, env: Env<'_>) -> String {
        match self {
            Self::Bedrock { region, .. } => runtime_override(env).unwrap_or_else(|| {
                // With no region, nothing is sent.
                runtime_url(region.as_deref().unwrap_or("us-east-1"))
            }),
            Self::Vertex { location, .. } => vertex_url(location),
        }
    }

    /// The cloud's own login. The error is the key that the provider lacks for it.
    pub(crate) fn login(&self, settings: &ProviderFile) -> Result<SecretSource, &'static str> {
        let may_ask_metadata = settings.instance_metadata;
        match self {
            Self::Bedrock { region: None, .. } => Err("region"),
            Self::Bedrock { region: Some(region), .. } => {
                Ok(SecretSource::Aws { profile: settings.profile.clone(), region: region.clone(), may_ask_metadata })
            }
            Self::Vertex { project: None, .. } => Err("project"),
            Self::Vertex { project: Some(_), .. } => Ok(SecretSource::Google { may_ask_metadata }),
        }
    }

    /// The protocol in which the cloud serves `model` at `address`.
    pub(crate) fn protocol_for(&self, model: &str, address: &Address) -> UpstreamProtocol {
        match self {
            _ if family_of(model) == Some("claude") => UpstreamProtocol::Anthropic,
            Self::Bedrock { .. } if is_only_at_mantle(model) => UpstreamProtocol::Responses,
            Self::Bedrock { .. } if address.is_mantle() => UpstreamProtocol::Chat,
            Self::Bedrock { .. } => UpstreamProtocol::Converse,
            // An open model's id is `publisher/model`.
            Self::Vertex { .. } if model.trim_start_matches("models/").contains('/') => UpstreamProtocol::Chat,
            Self::Vertex { .. } => UpstreamProtocol::Gemini,
        }
    }

    /// `has_key` says that the provider has an API key.
    pub(crate) fn endpoint(
        &self,
        model: &str,
        protocol: UpstreamProtocol,
        address: &Address,
        has_key: bool,
    ) -> CloudEndpoint {
        let base = address.as_str();
        let (base_url, host) = match self {
            Self::Bedrock { region, .. } => {
                let region = region.as_deref().unwrap_or_default();
                match protocol {
                    UpstreamProtocol::Anthropic if address.is_mantle() => {
                        (format!("{}/anthropic", address.origin()), Host::Direct)
                    }
                    UpstreamProtocol::Anthropic | UpstreamProtocol::Converse => (base.to_owned(), Host::Bedrock),
                    _ if is_only_at_mantle(model) && base == runtime_url(region) => {
                        (format!("https://bedrock-mantle.{region}.api.aws/openai/v1"), Host::Direct)
                    }
                    _ if address.is_mantle() && !is_only_at_mantle(model) => {
                        (format!("{}/v1", address.origin()), Host::Direct)
                    }
                    _ => (format!("{}/openai/v1", base.trim_end_matches("/openai/v1")), Host::Direct),
                }
            }
            // An express key belongs to no project or location.
            Self::Vertex { location, .. } if has_key && protocol == UpstreamProtocol::Gemini => {
                let base = if base == vertex_url(location) { VERTEX_GLOBAL_URL } else { base.trim_end_matches("/v1") };
                return CloudEndpoint { base_url: format!("{base}/v1"), host: Host::Vertex, needs_login: false };
            }
            Self::Vertex { project, location } => {
                let (base, project) = (base.trim_end_matches("/v1"), project.as_deref().unwrap_or_default());
                let suffix = if protocol == UpstreamProtocol::Chat { "/endpoints/openapi" } else { "" };
                (format!("{base}/v1/projects/{project}/locations/{location}{suffix}"), Host::Vertex)
            }
        };
        CloudEndpoint { base_url, host, needs_login: host == Host::Vertex }
    }
}

/// OpenAI's hosted models. With a profile's prefix, such as `us.`, Converse serves them too.
fn is_only_at_mantle(model: &str) -> bool {
    model.starts_with("openai.gpt-") && !model.contains("-oss")
}

fn runtime_override(env: Env<'_>) -> Option<String> {
    first_set(&["AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"], env)
}

fn runtime_url(region: &str) -> String {
    format!("https://bedrock-runtime.{region}.{}", aws_domain(region))
}

fn aws_domain(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}

fn vertex_url(location: &str) -> String {
    match location {
        "global" => VERTEX_GLOBAL_URL.to_owned(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
        _ => format!("https://{location}-aiplatform.googleapis.com"),
    }
}

fn first_set(variables: &[&str], env: Env<'_>) -> Option<String> {
    variables.iter().filter_map(|name| env(name)).find(|value| !value.trim().is_empty())
}
