//! Finds the cloud logins that are on this machine, from files and variables alone. Nothing is sent or run.

use std::path::PathBuf;
use std::{env, fs};

use ferrodex_core::config::edit::ProviderChange;
use ferrodex_server::config::file::variable;
use ferrodex_server::{aws_profile_region, google_credentials_file};
use serde_json::Value;

/// A provider that a cloud's login would serve.
pub(super) struct CloudLogin {
    pub(super) preset_name: &'static str,
    pub(super) change: ProviderChange,
    pub(super) description: String,
}

pub(super) async fn logins() -> Vec<CloudLogin> {
    let mut logins = Vec::new();
    let mut change = ProviderChange { profile: first_set(&["AWS_PROFILE"]), ..ProviderChange::default() };
    complete("bedrock", &mut change).await;
    if let Some(region) = change.region.clone().filter(|_| has_aws_login()) {
        let description = format!("Amazon Bedrock in {region}, with your AWS login");
        logins.push(CloudLogin { preset_name: "bedrock", change, description });
    }

    let mut change = ProviderChange::default();
    complete("vertex", &mut change).await;
    if let Some(project) = change.project.clone().filter(|_| google_credentials_file().is_some()) {
        let description = format!("Vertex AI in the project {project}, with your Google Cloud login");
        logins.push(CloudLogin { preset_name: "vertex", change, description });
    }

    let has_entra_login = first_set(&["AZURE_CLIENT_ID"]).is_some() || exists("AZURE_CONFIG_DIR", ".azure");
    if let Some(endpoint) = first_set(&["AZURE_OPENAI_ENDPOINT"]).filter(|_| has_entra_login) {
        let change = ProviderChange {
            base_url: Some(endpoint),
            auth_mode: Some("entra".to_owned()),
            ..ProviderChange::default()
        };
        let description = "Azure OpenAI at AZURE_OPENAI_ENDPOINT, with your Entra login".to_owned();
        logins.push(CloudLogin { preset_name: "azure-openai", change, description });
    }
    logins
}

/// Gives a new provider at Bedrock or Vertex the region or the project that the cloud's own tools would use.
pub(super) async fn complete(name: &str, change: &mut ProviderChange) {
    match change.adapter.as_deref().unwrap_or(name) {
        "bedrock" if change.region.is_none() => {
            change.region = match first_set(&["AWS_REGION", "AWS_DEFAULT_REGION"]) {
                Some(region) => Some(region),
                None => aws_profile_region(change.profile.as_deref()).await,
            };
        }
        "vertex" if change.project.is_none() => {
            change.project = first_set(&["GOOGLE_CLOUD_PROJECT"]).or_else(google_project)
        }
        _ => {}
    }
}

fn google_project() -> Option<String> {
    let file: Value = serde_json::from_slice(&fs::read(google_credentials_file()?).ok()?).ok()?;
    file["project_id"].as_str().or(file["quota_project_id"].as_str()).map(str::to_owned)
}

fn has_aws_login() -> bool {
    let variables = ["AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_WEB_IDENTITY_TOKEN_FILE"];
    first_set(&variables).is_some()
        || exists("AWS_CONFIG_FILE", ".aws/config")
        || exists("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")
}

/// Whether the path in the variable `name` exists, or else `in_home` does.
fn exists(name: &str, in_home: &str) -> bool {
    let path = first_set(&[name]).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)));
    path.is_some_and(|path| path.exists())
}

fn first_set(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| variable(name)).find(|value| !value.trim().is_empty())
}
