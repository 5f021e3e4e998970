//! `/v1/models`: what discovery asks, what each client is told, and what the real Codex makes of it.

use std::fs;

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Codex, Part, Profile, Purpose, Rig, Upstream, Vendor, finish};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

const FOR_CODEX: &str = "/v1/models?client_version=0.177.3";

fn lists(upstream: &Upstream, pages: impl IntoIterator<Item = Answer>) {
    upstream.set(|settings| settings.models = pages.into_iter().collect());
}

fn ok(body: Value) -> Answer {
    Answer::status(200, body)
}

/// A rig whose providers `names` are asked for their models.
async fn discovering(names: &[&str]) -> Rig {
    let mut rig = idle_rig().await;
    for name in names {
        rig.config["providers"][name].as_object_mut().unwrap().retain(|key, _| !key.to_lowercase().ends_with("models"));
    }
    rig
}

/// Codex's list, by slug.
async fn catalog(caller: Caller) -> Value {
    let list = caller.get(FOR_CODEX).await.json();
    list["models"].as_array().unwrap().iter().map(|model| (model["slug"].as_str().unwrap(), model.clone())).collect()
}

#[tokio::test]
async fn codex_gets_the_live_native_list_and_every_page_of_each_provider() {
    let mut rig = discovering(&["chat", "claude", "gem"]).await;
    lists(&rig.chat, [ok(json!({"data": [{"id": "vendor/big", "context_length": 65_536}]}))]);
    let claude = |id, has_more| ok(json!({"data": [{"id": id}], "has_more": has_more, "last_id": id}));
    lists(&rig.claude, [claude("one", true), claude("two", false)]);
    let gemini = |name, next| ok(json!({"models": [{"name": name}], "nextPageToken": next}));
    lists(&rig.gemini, [gemini("models/one", "a&b"), gemini("models/two", "")]);
    rig.start().await;

    let models = catalog(rig.caller()).await;
    assert_eq!(models[NATIVE]["field_from_the_future"], json!({"kept": true}));
    assert_eq!(models["chat/vendor/big"]["context_window"], 65_536);
    assert!(["claude/one", "claude/two", "gem/one", "gem/two", "backup/m"].iter().all(|slug| models[slug].is_object()));
    assert_eq!(rig.claude.requests(Purpose::Models)[1].path, "/v1/models?limit=1000&after_id=one");
    assert_eq!(rig.gemini.requests(Purpose::Models)[1].path, "/v1beta/models?pageSize=1000&pageToken=a%26b");

    catalog(rig.caller()).await;
    let (native, chat) = (rig.native.requests(Purpose::Models), rig.chat.requests(Purpose::Models));
    assert_eq!((native.len(), chat.len(), rig.backup.requests(Purpose::Models).len()), (2, 1, 0));
    assert_eq!((native[0].header("chatgpt-account-id"), chat[0].header("chatgpt-account-id")), (Rig::ACCOUNT, ""));
    assert_eq!(chat[0].header("authorization"), "Bearer sk-test-chat");
}

#[tokio::test]
async fn a_silent_broken_or_endless_provider_spoils_nothing() {
    let mut rig = discovering(&["chat", "backup", "claude", "gateway"]).await;
    rig.config["providers"]["backup"]["models"] = json!(["written"]);
    lists(&rig.backup, [Answer::Silence]);
    lists(&rig.gateway, [Answer::status(200, "<html>")]);
    lists(&rig.claude, [ok(json!({"data": [{"id": "again"}], "has_more": true}))]);
    rig.start().await;
    let models = catalog(rig.caller()).await;
    assert!(
        [NATIVE, "chat/m", "backup/written", "claude/again"].iter().all(|slug| models[slug].is_object()),
        "{models}"
    );
    rig.turn("backup/written", &[user("hi")]).await.ok();
}

#[tokio::test]
async fn the_last_lists_outlive_a_restart_and_an_outage() {
    let mut rig = discovering(&["chat"]).await;
    lists(&rig.chat, [ok(json!({"data": [{"id": "vendor/big"}]})), Answer::error(500, "down")]);
    rig.start().await;
    let before = catalog(rig.caller()).await;
    lists(&rig.native, [Answer::error(500, "down")]);
    rig.crash_and_restart().await;

    // With no list fetched by a client, a thread from OpenCodex still finds its model.
    rig.turn("chat/vendor-big", &[user("hi")]).await.ok();
    assert_eq!(rig.chat.last().body["model"], "vendor/big");
    assert_eq!(catalog(rig.caller()).await, before);
    assert!(catalog(rig.caller().account("another")).await[NATIVE].is_null());
    for file in fs::read_dir(rig.home().join("models")).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("sk-test"));
    }
}

#[tokio::test]
async fn a_stale_list_is_asked_for_again_and_changes_the_tag() {
    let mut rig = discovering(&["chat"]).await;
    rig.config["modelCacheTtlMs"] = 0.into();
    rig.start().await;
    let tag = rig.caller().get(FOR_CODEX).await.header("etag").to_owned();
    let again = async || rig.caller().header("if-none-match", &tag).get(FOR_CODEX).await;
    assert_eq!(again().await.status, 304);
    lists(&rig.chat, [ok(json!({"data": [{"id": "pulled"}]}))]);
    ferrodex_testkit::within("the new model", async { while !again().await.body.contains("chat/pulled") {} }).await;
}

#[tokio::test]
async fn an_expired_login_reaches_codex_as_a_401() {
    let rig = rig().await;
    lists(&rig.native, [Answer::error(401, "expired")]);
    assert_eq!(rig.caller().get(FOR_CODEX).await.status, 401);
}

#[tokio::test]
async fn each_client_gets_its_own_shape_with_no_login() {
    let rig = rig().await;
    let bare = || Caller::bare(rig.origin());
    assert!(catalog(bare()).await["chat/m"].is_object());
    let first = async |caller: Caller| caller.get("/v1/models").await.json()["data"][0].clone();
    let (openai, anthropic) = (first(bare()).await, first(bare().header("anthropic-version", "2023-06-01")).await);
    assert_eq!(json!([openai["id"], openai["object"], openai["owned_by"]]), json!(["backup/m", "model", "backup"]));
    assert_eq!(json!([anthropic["id"], anthropic["type"]]), json!(["backup/m", "model"]));
    assert_eq!(first(bare().header("user-agent", "claude-code/2.1")).await["id"], "claude-ocx-backup--m");
    assert_eq!(bare().get("/v1/models/chat%2Fm").await.json()["id"], "chat/m");
    assert_eq!(bare().get("/v1/models/nobody/m").await.status, 404);
    assert!(rig.native.requests(Purpose::Models).is_empty());
}

#[tokio::test]
async fn a_client_key_sees_only_its_scope() {
    let rig =
        crate::rig_with(|config| config["apiKeys"] = json!([{"key": "mine", "allowedProviders": ["chat"]}])).await;
    let models = catalog(rig.caller().header("x-ferrodex-api-key", "mine")).await;
    assert_eq!(models.as_object().unwrap().keys().collect::<Vec<_>>(), ["chat/m"]);
}

#[tokio::test]
async fn published_facts_are_fetched_once_and_kept_on_disk() {
    let (mut rig, mirror) = (idle_rig().await, Upstream::start(Vendor::Gateway).await);
    let _groq = rig.add_provider("groq", Vendor::Chat(Profile::Plain), "m").await;
    lists(&mirror, [ok(json!({"groq": {"models": {"m": {"limit": {"context": 4242}}}}}))]);
    rig.config["modelFactsUrl"] = format!("{}/models", mirror.base_url()).into();
    for (is_on, window, asked) in [(false, 128_000, 0), (true, 4242, 1), (true, 4242, 1)] {
        rig.config["modelFacts"] = is_on.into();
        rig.start().await;
        assert_eq!(catalog(rig.caller()).await["groq/m"]["context_window"], window);
        assert_eq!(mirror.requests(Purpose::Models).len(), asked);
        rig.stop().await;
    }
    assert_eq!(mirror.requests(Purpose::Models)[0].header("authorization"), "");
}

#[tokio::test]
async fn real_codex_reads_every_kind_of_entry() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let chat = &mut rig.config["providers"]["chat"];
    chat["reasoningEfforts"] = json!(["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra", "odd"]);
    (chat["models"], chat["noVisionModels"]) = (json!(["vendor/big"]), json!(["vendor/big"]));
    rig.config["providers"]["backup"]["codexToolMode"] = "code_mode_only".into();
    rig.config["combos"] = json!({"c": {"alias": "daily", "targets": [{"provider": "chat", "model": "m"}]}});
    (rig.config["multiAgentMode"], rig.config["subagentModels"]) = ("v1".into(), json!(["daily"]));
    rig.start().await;

    let wiring = format!("openai_base_url=\"{}/v1\"", rig.origin());
    let read = finish(rig.program(&codex.path).args(["-c", &wiring, "debug", "models"])).await.ok().json();
    let slugs: Vec<_> =
        read["models"].as_array().unwrap().iter().map(|model| model["slug"].as_str().unwrap()).collect();
    assert!(
        [NATIVE, "daily", "chat/vendor/big", "chat/vendor-big"].iter().all(|slug| slugs.contains(slug)),
        "{slugs:?}"
    );
    let run = codex.exec(&rig, "chat/vendor/big", &["Hello."]).await.ok();
    assert!(run.items("error").is_empty() && rig.chat.last().holds("Edit files with the `apply_patch` tool"));
}

#[tokio::test]
async fn real_codex_gets_the_patch_tool_for_a_model_that_only_its_flag_names() {
    let mut rig = idle_rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let path = format!("{}:{}", codex.path.parent().unwrap().display(), std::env::var("PATH").unwrap());
    rig.env.push(("PATH".into(), path));
    rig.chat.script([Part::call("apply_patch", "*** Begin Patch\n*** Add File: made.txt\n+made\n*** End Patch")]);
    rig.run(&[&["codex"][..], &Codex::EXEC, &["-m", "chat/unlisted", "Go."]].concat()).await.ok();
    assert_eq!(fs::read_to_string(rig.workspace().join("made.txt")).unwrap(), "made\n");
}
