//! A provider's `baseUrl`, from any of the forms in which people paste it.

use ferrodex_wire::UpstreamProtocol;
use url::{Host, Url};

pub const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";
pub const OPENAI_URL: &str = "https://api.openai.com/v1";

/// People often paste the URL of a route. These are cut off its end.
const ROUTES: [&str; 4] = ["/chat/completions", "/responses", "/v1/messages", "/models"];

#[derive(Debug, Clone)]
pub struct Address {
    /// With no route and no trailing slash.
    base: String,
    host: Host,
    /// Goes after the route, as Azure's `api-version` does.
    pub query: Option<String>,
}

impl Address {
    pub(super) fn parse(written: &str) -> Result<Self, &'static str> {
        const NOT_HTTP: &str = "write a whole URL that starts with https:// or http://";
        let url = Url::parse(written.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(NOT_HTTP)?;
        if written.contains(['{', '}']) {
            return Err("fill in the part in braces");
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("take the credential out of the URL, and put it in `apiKey` or `headers`");
        }
        let path = url.path().trim_end_matches('/');
        let path = ROUTES.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
        Ok(Self {
            base: url.origin().ascii_serialization() + path,
            host: url.host().ok_or(NOT_HTTP)?.to_owned(),
            query: url.query().filter(|query| !query.is_empty()).map(str::to_owned),
        })
    }

    /// Azure shows a resource's address without the path that its API needs.
    pub(super) fn complete_for_azure(&mut self) {
        self.default_path("/openai");
        // The `/v1` routes refuse a dated version.
        let is_dated = self.query.as_ref().is_some_and(|query| query.contains("api-version=20"));
        if self.base.ends_with("/openai") && !is_dated {
            self.base.push_str("/v1");
        }
    }

    /// Adds `path` to an address that has none.
    pub(super) fn default_path(&mut self, path: &str) {
        if self.base == self.origin() {
            self.base.push_str(path);
        }
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> &str {
        self.base.match_indices('/').nth(2).map_or(&self.base, |(path_start, _)| &self.base[..path_start])
    }

    pub fn as_str(&self) -> &str {
        &self.base
    }

    /// The URL that `protocol`'s routes are appended to. Anthropic's and Gemini's routes include the version themselves.
    pub fn base_for(&self, protocol: UpstreamProtocol) -> &str {
        let versions: &[&str] = match protocol {
            UpstreamProtocol::Responses
            | UpstreamProtocol::Chat
            | UpstreamProtocol::Converse
            | UpstreamProtocol::Search(_) => &[],
            UpstreamProtocol::Anthropic | UpstreamProtocol::Ollama => &["/v1"],
            UpstreamProtocol::Gemini => &["/v1beta", "/v1"],
        };
        versions.iter().find_map(|version| self.base.strip_suffix(version)).unwrap_or(&self.base)
    }

    pub fn is_openai(&self) -> bool {
        is_under(&self.host, "api.openai.com")
    }

    pub fn is_azure(&self) -> bool {
        is_under(&self.host, "openai.azure.com")
    }

    /// Whether it is a resource of Microsoft Foundry, which serves Claude beside OpenAI's models.
    pub(crate) fn is_foundry(&self) -> bool {
        is_under(&self.host, "services.ai.azure.com")
    }

    /// Whether it is the host at which Bedrock serves only other vendors' protocols.
    pub(crate) fn is_mantle(&self) -> bool {
        self.base.starts_with("https://bedrock-mantle.")
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }

    /// Whether it is on this machine or a private network.
    pub fn is_local(&self) -> bool {
        is_private(&self.host)
    }

    /// Whether requests to it would cross a public network unencrypted.
    pub fn is_public_http(&self) -> bool {
        self.base.starts_with("http://") && !self.is_local()
    }
}

fn is_under(host: &Host, domain: &str) -> bool {
    let Host::Domain(name) = host else { return false };
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(ip) => ip.is_loopback(),
        Host::Ipv6(ip) => ip.is_loopback(),
    }
}

/// Whether `host`, as a URL has it, is this machine or on a private network.
pub fn is_private_host(host: &str) -> bool {
    Host::parse(host).is_ok_and(|host| is_private(&host))
}

pub(super) fn is_private(host: &Host) -> bool {
    /// `svc` is for Kubernetes services, and `ts.net` for Tailscale.
    const PRIVATE_DOMAINS: [&str; 7] = ["local", "lan", "internal", "localhost", "home.arpa", "svc", "ts.net"];
    let is_on_private_network = match host {
        Host::Domain(name) => !name.contains('.') || PRIVATE_DOMAINS.iter().any(|domain| is_under(host, domain)),
        Host::Ipv4(ip) => {
            // 100.64.0.0/10, which VPNs use, is not routed on the internet either.
            let is_shared_range = matches!(ip.octets(), [100, 64..=127, ..]);
            ip.is_private() || ip.is_link_local() || ip.is_unspecified() || is_shared_range
        }
        Host::Ipv6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
    };
    is_on_private_network || is_loopback(host)
}
