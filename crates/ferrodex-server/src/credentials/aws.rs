//! AWS credentials and SigV4, by AWS's own crates. Their requests go through ferrodex's clients, for its proxy settings.

use std::time::SystemTime;

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use ferrodex_wire::json::Rope;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use ring::digest::{Context, SHA256};

use super::Network;
use super::oauth::variable;
use super::token::{SourceError, Token};
use crate::blocking;
use crate::http_clients::root_cause;

const MAX_REPLY_BYTES: usize = 1 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A named profile is used alone, as with the AWS CLI's `--profile`.
pub(super) async fn token(
    profile: Option<&str>,
    region: &str,
    may_ask_metadata: bool,
    network: Network,
) -> Result<Token, SourceError> {
    let client = http_client_fn(move |_, _| SharedHttpConnector::new(network.clone()));
    let config =
        ProviderConfig::without_region().with_region(Some(Region::new(region.to_owned()))).with_http_client(client);
    let from_files = ProfileFileCredentialsProvider::builder().configure(&config);
    let chain = match profile {
        Some(profile) => CredentialsProviderChain::first_try("profile", from_files.profile_name(profile).build()),
        None => {
            let chain =
                CredentialsProviderChain::first_try("environment", EnvironmentVariableCredentialsProvider::new())
                    .or_else("web identity", WebIdentityTokenCredentialsProvider::builder().configure(&config).build())
                    .or_else("profile", from_files.build())
                    .or_else("container", EcsCredentialsProvider::builder().configure(&config).build());
            if may_ask_metadata || variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some() {
                chain.or_else("instance", ImdsCredentialsProvider::builder().configure(&config).build())
            } else {
                chain
            }
        }
    };
    let credentials = chain.provide_credentials().await.map_err(|error| match error {
        CredentialsError::CredentialsNotLoaded(_) => SourceError::new("there are no such credentials on this machine"),
        CredentialsError::ProviderTimedOut(_) => SourceError::transient(root_cause(&error)),
        _ => SourceError::new(root_cause(&error)),
    })?;
    let expires_at = credentials.expiry().and_then(|expiry| Timestamp::try_from(expiry).ok());
    Ok(Token::signature(Signer { credentials, region: region.to_owned() }, expires_at))
}

/// The region in the AWS CLI's files for this profile, or for the one in use.
pub async fn aws_profile_region(profile: Option<&str>) -> Option<String> {
    let provider = match profile {
        Some(profile) => ProfileFileRegionProvider::builder().profile_name(profile),
        None => ProfileFileRegionProvider::builder(),
    };
    Some(ProvideRegion::region(&provider.build()).await?.to_string())
}

pub(super) struct Signer {
    credentials: Credentials,
    region: String,
}

impl Signer {
    pub(super) fn secrets(&self) -> Vec<&str> {
        [self.credentials.secret_access_key()].into_iter().chain(self.credentials.session_token()).collect()
    }

    pub(super) async fn sign(&self, request: &mut reqwest::Request, body: &Rope) -> Result<(), SourceError> {
        let body = body.clone();
        let body_hash = blocking::run(body.len(), move || sha256(body)).await;
        self.sign_at(request, body_hash, SystemTime::now()).map_err(SourceError::new)
    }

    fn sign_at(&self, request: &mut reqwest::Request, body_hash: String, time: SystemTime) -> Result<(), BoxError> {
        let is_mantle = request.url().host_str().is_some_and(|host| host.starts_with("bedrock-mantle."));
        let identity = self.credentials.clone().into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(if is_mantle { "bedrock-mantle" } else { "bedrock" })
            .time(time)
            .settings(SigningSettings::default())
            .build()?;
        // A proxy on the way may change any other header.
        let is_signed = |name: &str| name == "content-type" || name.starts_with("x-amz");
        let headers = request.headers().iter().filter(|(name, _)| is_signed(name.as_str()));
        let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Precomputed(body_hash);
        let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        for (name, value) in instructions.headers() {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            request.headers_mut().insert(HeaderName::try_from(name)?, value);
        }
        Ok(())
    }
}

fn sha256(body: Rope) -> String {
    let mut hash = Context::new(&SHA256);
    for chunk in body.into_chunks() {
        hash.update(&chunk);
    }
    hex::encode(hash.finish())
}

impl HttpConnector for Network {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.client(request.uri());
        let send = async move {
            let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
            let (head, body) = http::Response::from(client.execute(request.try_into()?).await?).into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
            Ok::<_, BoxError>(HttpResponse::try_from(http::Response::from_parts(head, SdkBody::from(body)))?)
        };
        HttpConnectorFuture::new(async move { send.await.map_err(ConnectorError::io) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_the_one_that_botocore_makes() {
        let url = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.example.m-v1%3A0/converse-stream";
        let mut request = reqwest::Request::new(http::Method::POST, url.parse().unwrap());
        request.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
        let credentials = Credentials::new("AKIDEXAMPLE", "secret", None, None, "test");
        let time = "2026-01-02T03:04:05Z".parse::<Timestamp>().unwrap();
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(time.as_second() as u64);
        let signer = Signer { credentials, region: "us-east-1".into() };
        signer.sign_at(&mut request, sha256(bytes::Bytes::from("{}").into()), time).unwrap();
        let signature = request.headers()["authorization"].to_str().unwrap();
        assert!(signature.ends_with("=ed1d9554be32334c6223c08d4a839ba454502aa13157c6d10881c71b01ad57cb"));
    }
}
