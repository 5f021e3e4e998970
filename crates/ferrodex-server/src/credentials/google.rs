//! Google's application default credentials.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::oauth::{self, METADATA_HOST, variable};
use super::token::{SourceError, Token};
use super::{Network, command};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

#[derive(Default, Deserialize)]
#[serde(default)]
struct CredentialsFile {
    #[serde(rename = "type")]
    kind: String,
    token_uri: Option<String>,
    quota_project_id: Option<String>,
    client_email: String,
    private_key: String,
    private_key_id: String,
    client_id: String,
    client_secret: String,
    refresh_token: String,
}

/// The file that holds the default credentials. One that the environment names may not exist.
pub fn google_credentials_file() -> Option<PathBuf> {
    if let Some(named) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(named.into());
    }
    let usual_folder = || {
        if cfg!(windows) {
            Some(PathBuf::from(variable("APPDATA")?).join("gcloud"))
        } else {
            Some(std::env::home_dir()?.join(".config/gcloud"))
        }
    };
    let folder = variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(usual_folder)?;
    Some(folder.join("application_default_credentials.json")).filter(|file| file.exists())
}

pub(super) async fn token(may_ask_metadata: bool, network: &Network) -> Result<Token, SourceError> {
    let Some(path) = google_credentials_file() else { return from_metadata(may_ask_metadata, network).await };
    let text = tokio::fs::read_to_string(&path).await;
    let text = text.map_err(|error| SourceError::new(format!("cannot read {}: {error}", path.display())))?;
    let file: CredentialsFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|_| SourceError::new(format!("{} is not a credentials file", path.display())))?;
    let url = file.token_uri.as_deref().unwrap_or(TOKEN_URL);
    let token = match file.kind.as_str() {
        "service_account" => {
            let assertion = assertion(&file).ok_or_else(|| SourceError::new("its private key is not valid"))?;
            let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
            network.exchange(url, &[grant, ("assertion", &assertion)]).await?
        }
        "authorized_user" => {
            let fields = [
                ("grant_type", "refresh_token"),
                ("client_id", &file.client_id),
                ("client_secret", &file.client_secret),
                ("refresh_token", &file.refresh_token),
            ];
            network.exchange(url, &fields).await?
        }
        // Federation and impersonation take several steps, which Google's own program knows.
        _ => {
            Token::key(&command::output(&["gcloud", "auth", "application-default", "print-access-token"]).await?, None)?
        }
    };
    let quota_project = variable("GOOGLE_CLOUD_QUOTA_PROJECT").or(file.quota_project_id);
    Ok(token.with_header("x-goog-user-project", quota_project.as_deref()))
}

/// The signed claim that a service account exchanges for a token.
fn assertion(account: &CredentialsFile) -> Option<String> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(account.private_key.as_bytes()).ok()?;
    let key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok()?;
    let now = Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": account.private_key_id});
    let claims = json!({"iss": account.client_email, "aud": TOKEN_URL, "iat": now, "exp": now + 3600,
        "scope": "https://www.googleapis.com/auth/cloud-platform"});
    let message = [header, claims].map(|part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

async fn from_metadata(may_ask: bool, network: &Network) -> Result<Token, SourceError> {
    let is_turned_off = variable("NO_GCE_CHECK").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let usual_host = (may_ask && !is_turned_off).then(|| METADATA_HOST.to_owned());
    let host = variable("GCE_METADATA_HOST")
        .or(usual_host)
        .ok_or_else(|| SourceError::new("there is none on this machine"))?;
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    oauth::request_token(network.get(&url).header("metadata-flavor", "Google"), &[]).await
}
