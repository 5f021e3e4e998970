//! Text goes only where the user sent it.

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Rig, Route, Transport, case};
use serde_json::{Value, json};

use crate::keys::{holding, issue};
use crate::{idle_rig, rig, rig_with};

fn assert_nothing_was_sent(rig: &Rig) {
    assert!(Route::ALL.iter().all(|route| rig.upstream(*route).sends().is_empty()) && rig.backup.sends().is_empty());
}

fn remove_default_provider(config: &mut Value) {
    config.as_object_mut().unwrap().remove("defaultProvider");
}

#[tokio::test]
async fn a_bare_id_goes_to_the_provider_that_has_it_whatever_it_looks_like() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["groq"] =
        json!({"baseUrl": rig.gateway.base_url(), "apiKey": "sk-test", "liveModels": false});
    rig.config["providers"]["chat"]["defaultModel"] = "gpt-oss:20b".into();
    rig.config["providers"]["chat"]["models"] = json!(["llama-3.3-70b"]);
    rig.config["providers"]["backup"]["liveModels"] = true.into();
    rig.backup.set(|settings| settings.models = [Answer::status(200, json!({"data": [{"id": "gemma-3"}]}))].into());
    rig.start().await;
    for (model, upstream) in [("gpt-oss:20b", &rig.chat), ("llama-3.3-70b", &rig.chat), ("gemma-3", &rig.backup)] {
        rig.turn(model, &[user("Go.")]).await.ok();
        assert_eq!(upstream.last().body["model"], model);
    }
    assert!(rig.native.sends().is_empty() && rig.gateway.sends().is_empty());
}

#[tokio::test]
async fn an_id_that_no_provider_has_or_several_have_is_sent_nowhere() {
    let rig = rig_with(|config| {
        remove_default_provider(config);
        config["providers"]["chat"]["models"] = json!(["m", "qwen3-coder"]);
    })
    .await;
    rig.turn("qwen3-codr", &[user("Go.")]).await.failed_with("did you mean `chat/qwen3-coder`");
    for lookalike in ["gpt-oss-20b", "gpt-j-6b", "gpt-4all", "codex-local", "o1-llama"] {
        rig.turn(lookalike, &[user("Go.")]).await.failed_with("nothing was sent");
    }
    rig.turn("m", &[user("Go.")]).await.failed_with("several providers have the model `m`");
    assert_nothing_was_sent(&rig);
}

/// A Codex that says what kind of thread it is on.
fn codex(rig: &Rig, installation: &str, thread_source: &str) -> Caller {
    let metadata = json!({"installation_id": installation, "thread_source": thread_source});
    rig.caller().new_thread().header("x-codex-turn-metadata", &metadata.to_string())
}

#[tokio::test]
async fn the_title_of_a_routed_thread_is_written_by_its_own_model() {
    let rig = rig().await;
    let ask = async |installation, source, model| {
        codex(&rig, installation, source).turn(Transport::Sse, model, &[user("SECRET")]).await.ok();
    };
    ask("one", "user", "chat/m").await;
    ask("one", "thread_title", NATIVE).await;
    assert_eq!((rig.chat.sends().len(), rig.native.sends().len()), (2, 0));

    // Another Codex, and a native model that the user picks, are not affected.
    ask("two", "thread_title", NATIVE).await;
    ask("one", "user", NATIVE).await;
    ask("one", "thread_title", NATIVE).await;
    assert_eq!((rig.chat.sends().len(), rig.native.sends().len()), (2, 3));
}

#[tokio::test]
async fn a_preset_that_the_file_does_not_name_is_not_offered_to_a_client_key() {
    let mut rig = idle_rig().await;
    rig.env.push(("DEEPSEEK_API_KEY".into(), "sk-test-owner".into()));
    rig.config["proxy"] = rig.backup.origin().into();
    rig.start().await;
    let key = issue(&rig, "colleague", &[]).await;
    let reply = holding(&rig, &key).turn(Transport::Sse, "deepseek/deepseek-chat", &[user("Go.")]).await;
    reply.failed_with("ferrodex provider add deepseek");
}

#[tokio::test]
async fn a_removed_preset_does_not_fall_back_to_its_public_address() {
    let mut rig = idle_rig().await;
    rig.env.push(("DEEPSEEK_API_KEY".into(), "sk-test-owner".into()));
    rig.config["proxy"] = rig.backup.origin().into();
    rig.config["providers"]["deepseek"] = json!({"baseUrl": rig.chat.base_url()});
    rig.write_config();
    rig.run(&["provider", "remove", "deepseek"]).await.ok();
    rig.start_as(&["serve", "--port", "0"]).await;
    rig.turn("deepseek/deepseek-chat", &[user("Go.")]).await.failed_with("disabled");
}

#[tokio::test]
async fn a_misspelt_address_proxy_or_switch_disables_its_provider() {
    for (key, value, fix) in [
        ("baseURL", json!("http://127.0.0.1:1"), "write `baseUrl`"),
        ("proxi", json!("http://127.0.0.1:1"), "write `proxy`"),
        ("disable", json!(true), "write `disabled`"),
    ] {
        case(key);
        let rig = rig_with(|config| config["providers"]["chat"][key] = value).await;
        rig.turn("chat/m", &[user("Go.")]).await.failed_with(fix);
        assert_nothing_was_sent(&rig);
    }
}

#[tokio::test]
async fn a_client_key_with_a_misspelt_scope_admits_nobody() {
    let keys = json!([{"name": "ci", "key": "a-client-key", "allowedModel": ["backup/m"]}]);
    let rig = rig_with(|config| config["apiKeys"] = keys).await;
    let reply = holding(&rig, "a-client-key").turn(Transport::Sse, "backup/m", &[user("Go.")]).await;
    assert!(reply.status == 403 && reply.body.contains("allowedModels"), "{}", reply.body);
    assert_nothing_was_sent(&rig);
}

#[tokio::test]
async fn no_request_goes_around_a_proxy_whose_variable_is_unset() {
    let rig = rig_with(|config| config["proxy"] = "${COMPANY_PROXY}".into()).await;
    for route in Route::ALL {
        rig.turn(route.model(), &[user("Go.")]).await.failed_with("COMPANY_PROXY");
    }
    assert_nothing_was_sent(&rig);
}

#[tokio::test]
async fn plain_http_to_a_public_address_needs_the_users_word() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["chat"]["baseUrl"] = "http://provider.invalid/v1".into();
    rig.config["providers"]["chat"]["proxy"] = rig.chat.origin().into();
    rig.start().await;
    rig.turn("chat/m", &[user("Go.")]).await.failed_with("ferrodex config set providers.chat.allowHttp true");
    assert_nothing_was_sent(&rig);

    rig.config["providers"]["chat"]["allowHttp"] = true.into();
    rig.crash_and_restart().await;
    rig.turn("chat/m", &[user("Go.")]).await.ok();
}
