//! Bedrock, Vertex and Entra. Every token service is a stand-in on loopback, and no metadata service is allowed.

use std::fs;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Codex, Part, Purpose, Rig, Upstream, Vendor, case};
use serde_json::json;

use crate::idle_rig;

const NOVA: &str = "aws/us.amazon.nova-pro-v1:0";
const CLAUDE: &str = "aws/us.anthropic.claude-sonnet-4-5-20250929-v1:0";
const GEMINI: &str = "google-cloud/gemini-3-pro";

fn set_env(rig: &mut Rig, variables: &[(&str, &str)]) {
    rig.env.extend(variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
}

/// Adds the provider `aws`, with no credentials.
async fn add_bedrock(rig: &mut Rig) -> Upstream {
    let bedrock = Upstream::start(Vendor::Bedrock).await;
    rig.config["providers"]["aws"] =
        json!({"adapter": "bedrock", "region": "eu-west-1", "baseUrl": bedrock.origin(), "liveModels": false});
    set_env(rig, &[("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", bedrock.origin())]);
    bedrock
}

fn grant(upstream: &Upstream, token: &str) {
    let reply = Answer::status(200, json!({"access_token": token, "expires_in": 3600}));
    upstream.set(|settings| settings.other_routes = [reply].into());
}

/// Adds the provider `google-cloud`, with a user's default credentials.
async fn add_vertex(rig: &mut Rig) -> Upstream {
    let vertex = Upstream::start(Vendor::Gemini).await;
    grant(&vertex, "first-token");
    let file = rig.dir().join("default credentials.json");
    let login = json!({"type": "authorized_user", "client_id": "c", "client_secret": "client-secret",
        "refresh_token": "refresh-secret", "quota_project_id": "billed", "token_uri": format!("{}/token", vertex.origin())});
    fs::write(&file, login.to_string()).unwrap();
    set_env(rig, &[("NO_GCE_CHECK", "true"), ("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())]);
    rig.config["providers"]["google-cloud"] =
        json!({"adapter": "vertex", "project": "p1", "baseUrl": vertex.origin(), "liveModels": false});
    vertex
}

#[tokio::test]
async fn codex_takes_a_thread_from_gpt_to_bedrock_to_vertex_and_back() {
    let mut rig = idle_rig().await;
    let (bedrock, vertex) = (add_bedrock(&mut rig).await, add_vertex(&mut rig).await);
    set_env(&mut rig, &[("AWS_ACCESS_KEY_ID", "AKIDTEST"), ("AWS_SECRET_ACCESS_KEY", "aws-secret")]);
    rig.start().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.native.script([Part::think("Plan."), Part::text("Started.")]);
    let first = codex.exec(&rig, NATIVE, &["Start."]).await.ok();
    for (model, upstream) in [(NOVA, &bedrock), (CLAUDE, &bedrock), (GEMINI, &vertex)] {
        case(model);
        let earlier = upstream.issued();
        upstream.script([Part::think("Look."), Part::call("exec_command", json!({"cmd": "echo $((6 * 7))done"}))]);
        assert_eq!(codex.exec(&rig, model, &["resume", first.thread(), "Go on."]).await.ok().answer(), "ok");
        let (sent, issued) = (upstream.last(), upstream.issued());
        let signatures: Vec<_> = issued.iter().filter(|signature| !earlier.contains(signature)).collect();
        assert!(sent.holds("42done") && signatures.len() == 1 && sent.holds(signatures[0]));
        upstream.assert_refused_nothing();
    }
    codex.exec(&rig, NATIVE, &["resume", first.thread(), "Again."]).await.ok();
    rig.native.assert_refused_nothing();
    assert_eq!(rig.native.last().blobs(), rig.native.issued());
    assert!(bedrock.last().header("authorization").contains("/eu-west-1/bedrock/aws4_request"));
    assert!(vertex.last().path.starts_with("/v1/projects/p1/locations/global/publishers/google/models/gemini-3-pro:"));
    assert_eq!(vertex.last().header("x-goog-user-project"), "billed");
    assert!(["aws-secret", "refresh-secret", "first-token"].iter().all(|secret| !rig.traces().contains(secret)));
}

#[tokio::test]
async fn aws_credentials_come_from_where_the_aws_cli_finds_them() {
    let assumed = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIAROLE</AccessKeyId>\
        <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>\
        </Credentials></AssumeRoleResult></AssumeRoleResponse>";
    let profiles = r#"[profile keys]
aws_access_key_id = AKIDKEYS
aws_secret_access_key = s
[profile process]
credential_process = echo '{"Version": 1, "AccessKeyId": "AKIDPROCESS", "SecretAccessKey": "s"}'
[profile role]
role_arn = arn:aws:iam::123456789012:role/models
source_profile = keys
"#;
    let mut rig = idle_rig().await;
    let bedrock = add_bedrock(&mut rig).await;
    bedrock.set(|settings| settings.other_routes = [Answer::status(200, assumed)].into());
    fs::create_dir(rig.dir().join(".aws")).unwrap();
    fs::write(rig.dir().join(".aws/config"), profiles).unwrap();
    for profile in ["keys", "process", "role", "absent"] {
        rig.config["providers"][profile] = rig.config["providers"]["aws"].clone();
        rig.config["providers"][profile]["profile"] = profile.into();
    }
    rig.start().await;
    assert!(bedrock.requests(Purpose::Other).is_empty(), "a cloud was called at start");
    for (profile, key_id) in [("keys", "AKIDKEYS"), ("process", "AKIDPROCESS"), ("role", "ASIAROLE")] {
        case(profile);
        rig.turn(&NOVA.replace("aws", profile), &[user("Go.")]).await.ok();
        assert!(bedrock.last().header("authorization").contains(&format!("Credential={key_id}/")));
    }
    rig.turn(&NOVA.replace("aws", "absent"), &[user("Go.")]).await.failed_with("aws sso login --profile absent");
    rig.turn(NOVA, &[user("Go.")]).await.failed_with("providers.aws.instanceMetadata true");
    rig.turn("chat/m", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn bedrocks_too_many_tokens_is_a_limit_and_no_overflow() {
    let mut rig = idle_rig().await;
    let bedrock = add_bedrock(&mut rig).await;
    rig.config["providers"]["aws"]["apiKey"] = "bearer-key".into();
    rig.start().await;
    bedrock.script(Answer::status(429, json!({"message": "Too many tokens, please wait before trying again."})));
    bedrock.script(Answer::status(400, json!({"message": "Input is too long for requested model."})));
    for code in ["rate_limit_exceeded", "context_length_exceeded"] {
        assert_eq!(rig.turn(NOVA, &[user("Go.")]).await.failed().error()["code"], code);
    }
    assert_eq!(bedrock.last().header("authorization"), "Bearer bearer-key");
}

#[tokio::test]
async fn a_token_that_is_refused_is_renewed_and_the_threads_signatures_survive() {
    let mut rig = idle_rig().await;
    let vertex = add_vertex(&mut rig).await;
    rig.start().await;
    vertex.script([Part::call("exec_command", json!({"cmd": "ls"}))]);
    let history = rig.turn(GEMINI, &[user("Go.")]).await.ok().after(&[user("Go.")]);
    grant(&vertex, "second-token");
    vertex.script(Answer::error(401, "Request had invalid authentication credentials."));
    rig.turn(GEMINI, &history).await.ok();
    assert_eq!(
        (vertex.last().header("authorization"), vertex.requests(Purpose::Other).len()),
        ("Bearer second-token", 2)
    );
    assert!(vertex.last().holds(&vertex.issued()[0]));
}

#[tokio::test]
async fn entra_gives_a_token_for_a_secret_a_workload_or_a_managed_identity() {
    for (proof, expected) in [
        ("AZURE_CLIENT_SECRET", "client_secret="),
        ("AZURE_FEDERATED_TOKEN_FILE", "client_assertion=federated"),
        ("IDENTITY_HEADER", "api-version="),
    ] {
        case(proof);
        let mut rig = idle_rig().await;
        let (origin, file) = (rig.backup.origin().to_owned(), rig.dir().join("assertion"));
        fs::write(&file, "federated\n").unwrap();
        grant(&rig.backup, "entra-token");
        set_env(&mut rig, &[("AZURE_TENANT_ID", "t1"), ("AZURE_CLIENT_ID", "c1"), (proof, file.to_str().unwrap())]);
        set_env(&mut rig, &[("AZURE_AUTHORITY_HOST", &origin), ("IDENTITY_ENDPOINT", &origin)]);
        for name in ["chat", "claude"] {
            let provider = rig.config["providers"][name].as_object_mut().unwrap();
            provider.shift_remove("apiKey");
            provider.insert("authMode".to_owned(), "entra".into());
        }
        rig.start().await;
        for (model, upstream) in [("chat/m", &rig.chat), ("claude/claude-sonnet-4-5", &rig.claude)] {
            rig.turn(model, &[user("Go.")]).await.ok();
            assert_eq!(upstream.last().header("authorization"), "Bearer entra-token");
        }
        let asked = &rig.backup.requests(Purpose::Other)[0];
        assert!(format!("{}{}", asked.path, asked.raw).contains(expected), "{asked:?}");
    }
}

#[tokio::test]
async fn doctor_tests_a_cloud_login_and_names_the_command_that_mends_it() {
    let mut rig = idle_rig().await;
    let vertex = add_vertex(&mut rig).await;
    vertex.set(|settings| settings.other_routes = [Answer::status(400, json!({"error": "invalid_grant"}))].into());
    rig.write_config();
    rig.run(&["doctor"]).await.failed_with(&["the Google Cloud login", "gcloud auth application-default login"]);
}
