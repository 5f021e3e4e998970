//! Microsoft Entra: a client secret, a workload identity, a managed identity or the Azure CLI, in that order.

use url::Url;

use super::oauth::{self, METADATA_HOST, variable};
use super::token::{SourceError, Token};
use super::{Network, command};

pub(super) async fn token(resource: &str, may_ask_metadata: bool, network: &Network) -> Result<Token, SourceError> {
    let client_id = variable("AZURE_CLIENT_ID");
    if let (Some(tenant), Some(client_id)) = (variable("AZURE_TENANT_ID"), &client_id)
        && let Some(proof) = application_proof().await?
    {
        let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "login.microsoftonline.com".to_owned());
        let scheme = if authority.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
        let scope = format!("{resource}/.default");
        let mut fields = vec![("grant_type", "client_credentials"), ("client_id", client_id), ("scope", &scope)];
        fields.extend(proof.iter().map(|(name, value)| (*name, value.as_str())));
        return network.exchange(&url, &fields).await;
    }

    let identity_url = |endpoint: &str, version: &str| {
        let client = client_id.as_deref().map(|id| ("client_id", id));
        let query = [("api-version", version), ("resource", resource)].into_iter().chain(client);
        Url::parse_with_params(endpoint, query)
            .map_err(|_| SourceError::new("the managed identity's address is not a URL"))
    };
    if let (Some(endpoint), Some(secret)) = (variable("IDENTITY_ENDPOINT"), variable("IDENTITY_HEADER")) {
        let request = network.get(identity_url(&endpoint, "2019-08-01")?.as_str());
        return oauth::request_token(request.header("x-identity-header", &secret), &[&secret]).await;
    }
    let usual_origin = may_ask_metadata.then(|| format!("http://{METADATA_HOST}"));
    if let Some(origin) = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").or(usual_origin) {
        let url =
            identity_url(&format!("{}/metadata/identity/oauth2/token", origin.trim_end_matches('/')), "2018-02-01")?;
        let from_identity = oauth::request_token(network.get(url.as_str()).header("metadata", "true"), &[]).await;
        // A machine with no identity may still have a user's login.
        if from_identity.is_ok() || command::find("az").is_err() {
            return from_identity;
        }
    }
    let printed =
        command::output(&["az", "account", "get-access-token", "--output", "json", "--resource", resource]).await?;
    oauth::read_token(printed.as_bytes())
}

/// The form fields by which an application proves who it is, if the environment has them.
async fn application_proof() -> Result<Option<Vec<(&'static str, String)>>, SourceError> {
    if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
        return Ok(Some(vec![("client_secret", secret)]));
    }
    let Some(path) = variable("AZURE_FEDERATED_TOKEN_FILE") else { return Ok(None) };
    let assertion = tokio::fs::read_to_string(&path).await;
    let assertion = assertion.map_err(|error| SourceError::new(format!("cannot read {path}: {error}")))?;
    Ok(Some(vec![
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
        ("client_assertion", assertion.trim().to_owned()),
    ]))
}
