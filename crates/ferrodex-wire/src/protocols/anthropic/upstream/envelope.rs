//! Where a Messages request says its model, its version and its betas. Each cloud has them in other places.

use super::encode::{BINDING_CONTROLS, VERSION};
use crate::EncodedRequest;
use crate::profile::{BodyWriter, Host, Profile};
use crate::protocols::encoding::in_path;

/// A cloud refuses a beta that it does not know. These are the starts of those that both take.
const CLOUD_BETAS: [&str; 6] = [
    "interleaved-thinking-",
    "per-turn-control-",
    "thinking-token-count-",
    "context-1m-",
    "tool-search-tool-",
    "web-search-",
];

pub(super) struct RequestEnvelope<'a> {
    profile: &'a Profile,
    /// The client's `anthropic-version`.
    version: Option<String>,
    betas: Vec<&'a str>,
}

impl<'a> RequestEnvelope<'a> {
    /// `betas` are separated by commas.
    pub(super) fn new(
        profile: &'a Profile,
        version: Option<String>,
        betas: Option<&'a str>,
        binds_thinking: bool,
    ) -> Self {
        let mut betas: Vec<&str> = betas.into_iter().chain(binds_thinking.then_some(BINDING_CONTROLS)).collect();
        if profile.host != Host::Direct {
            betas = betas.into_iter().flat_map(|list| list.split(',')).filter_map(at_cloud).collect();
        }
        Self { profile, version, betas }
    }

    /// Whether this top-level field of a client's request is one that the host refuses.
    pub(super) fn refuses(&self, field: &str) -> bool {
        self.profile.host != Host::Direct && field == "context_management"
    }

    pub(super) fn write_start(&self, body: &mut BodyWriter<'_>) {
        match self.profile.host {
            Host::Direct => body.field("model", &self.profile.model),
            Host::Vertex => body.field("anthropic_version", "vertex-2023-10-16"),
            Host::Bedrock => {
                body.field("anthropic_version", "bedrock-2023-05-31");
                body.optional("anthropic_beta", &Some(&self.betas[..]).filter(|betas| !betas.is_empty()));
            }
        }
    }

    pub(super) fn write_stream(&self, body: &mut BodyWriter<'_>) {
        body.optional("stream", &(self.profile.host != Host::Bedrock).then_some(true));
    }

    /// Gives `request` its path and its headers.
    pub(super) fn address(self, mut request: EncodedRequest) -> EncodedRequest {
        let model = in_path(&self.profile.model);
        request.path = match self.profile.host {
            Host::Direct => "/v1/messages".to_owned(),
            Host::Vertex => format!("/publishers/anthropic/models/{model}:streamRawPredict"),
            Host::Bedrock => format!("/model/{model}/invoke-with-response-stream"),
        };
        if self.profile.host == Host::Direct {
            request.headers.push(("anthropic-version", self.version.unwrap_or_else(|| VERSION.into())));
        }
        if self.profile.host != Host::Bedrock && !self.betas.is_empty() {
            request.headers.push(("anthropic-beta", self.betas.join(",")));
        }
        request
    }
}

/// The beta's name at a cloud, if it has one.
fn at_cloud(beta: &str) -> Option<&str> {
    let beta = beta.trim();
    if beta.starts_with("advanced-tool-use-") {
        return Some("tool-search-tool-2025-10-19");
    }
    CLOUD_BETAS.iter().any(|start| beta.starts_with(start)).then_some(beta)
}
