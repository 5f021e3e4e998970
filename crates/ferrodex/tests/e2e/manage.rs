//! The commands that set up, change and check the config.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Purpose, Rig, finish};
use serde_json::{Value, json};

use crate::idle_rig;

/// A rig whose config has the native stand-in alone.
async fn bare_rig() -> Rig {
    let mut rig = idle_rig().await;
    rig.config["providers"].as_object_mut().unwrap().retain(|name, _| name == "openai");
    rig.write_config();
    rig
}

fn text(rig: &Rig) -> String {
    fs::read_to_string(rig.home().join("config.json")).unwrap()
}

fn saved(rig: &Rig) -> Value {
    serde_json::from_str(&text(rig)).unwrap()
}

/// Runs each line as a command, and returns all that a terminal would show. No command may print a key.
async fn session(rig: &Rig, script: &str) -> String {
    let origins = [("NATIVE", rig.native.origin()), ("CHAT", rig.chat.origin()), ("BACKUP", rig.backup.origin())];
    let mut shown = String::new();
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let filled = origins.iter().fold(line.to_owned(), |line, (name, origin)| line.replace(name, origin));
        let output = rig.run(&filled.split(' ').collect::<Vec<_>>()).await;
        assert!(!output.printed().contains("sk-test"), "`{line}` printed a key: {}", output.printed());
        let exit = output.code.filter(|code| *code != 0).map(|code| format!("[exit {code}]\n")).unwrap_or_default();
        shown += &format!("$ ferrodex {line}\n{}{exit}\n", output.printed());
    }
    let shown = origins.iter().fold(shown, |shown, (name, origin)| shown.replace(origin, name));
    shown.replace(rig.dir().to_str().unwrap(), "~")
}

#[tokio::test]
async fn providers_are_added_shown_changed_and_removed() {
    let rig = bare_rig().await;
    let script = "provider add mine --base-url CHAT/v1/chat/completions --api-key sk-test-1 --set-default --allow-private-network --sync
        provider add groq
        provider add groq
        provider add nowhere
        provider edit mine --headers {\"X-Token\":\"sk-test-2\"} --quirks id9
        provider edit mien --enabled off
        provider list
        provider show mine
        provider test mine
        provider test groq --json
        provider selected mine --set a,b
        provider selected mine
        provider edit groq --enabled off
        provider remove mine
        provider list --json
        config show";
    insta::assert_snapshot!(session(&rig, script).await);
    assert_eq!(rig.chat.requests(Purpose::Models)[0].header("x-token"), "sk-test-2");
    assert_eq!(rig.run(&["provider", "presets", "--json"]).await.ok().json().as_array().unwrap().len(), 45);
}

#[tokio::test]
async fn models_aliases_and_combos_are_managed() {
    let rig = bare_rig().await;
    rig.backup.set(|settings| settings.models = [Answer::error(500, "down")].into());
    let script = "provider add a --base-url CHAT/v1
        provider add b --base-url BACKUP/v1
        models add b v/big-2.5 --context-window 4096 --modalities text --efforts low,high
        models set-price b/v/big-2.5 --input 0.3 --output 1.2
        alias set b/v/big-2.5 big
        alias set a b
        alias set a x
        alias list
        combo set main --targets a/m:3,b/big,gpt-5.5 --strategy round-robin --alias daily
        combo set bad --targets nobody/m
        combo list
        models disable x/m
        models live --all
        models enable a/m
        models live --provider a --json
        provider remove a
        combo remove main --yes
        alias remove big
        models remove b/v/big-2.5
        config get providers.b";
    insta::assert_snapshot!(session(&rig, script).await);
}

#[tokio::test]
async fn the_config_is_read_and_written_by_path() {
    let rig = idle_rig().await;
    let script = "config set providers.chat.modelContextWindows.gpt-5.5 4096
        config get providers.chat.modelContextWindows
        config get providers.chat.apiKey
        config set port many
        config set prot 1
        config set effortCap high --json
        config unset effortCap
        config get effortCap
        config unset providers.chat.baseUrl
        config export copy.json
        config unset providers.chat
        config import copy.json
        config validate
        config path";
    insta::assert_snapshot!(session(&rig, script).await);
    assert_eq!(saved(&rig)["providers"]["chat"]["apiKey"], "sk-test-chat");

    fs::write(rig.workspace().join("shown.json"), rig.run(&["config", "show"]).await.ok().stdout).unwrap();
    rig.run(&["config", "import", "shown.json"]).await.failed_with(&["keys hidden"]);
}

#[tokio::test]
async fn a_broken_file_is_named_and_never_replaced() {
    let rig = idle_rig().await;
    fs::write(rig.home().join("config.json"), "{\n\"providers\": {").unwrap();
    for command in
        [&["provider", "add", "groq"][..], &["config", "validate"], &["config", "set", "port", "1"], &["doctor"]]
    {
        rig.run(command).await.failed_with(&["config.json: line 2"]);
    }
    assert!(rig.run(&["status"]).await.ok().stdout.contains("config.json: line 2"));
    assert_eq!(text(&rig), "{\n\"providers\": {");
}

#[tokio::test]
async fn writers_take_turns_and_keep_comments_and_the_file_private() {
    let rig = idle_rig().await;
    fs::write(rig.home().join("config.json"), "// mine\n{\"future\": 1}").unwrap();
    let mut writers = Vec::new();
    for count in 0..8 {
        let mut command = rig.command(&["config", "set", &format!("providerContextCaps.p{count}"), "1"]);
        writers.push(tokio::spawn(async move { finish(&mut command).await.ok() }));
    }
    for writer in writers {
        writer.await.unwrap();
    }
    let file: Value = serde_json::from_str(text(&rig).strip_prefix("// mine\n").unwrap()).unwrap();
    assert_eq!((file["providerContextCaps"].as_object().unwrap().len(), &file["future"]), (8, &json!(1)));
    assert_eq!(fs::metadata(rig.home().join("config.json")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_running_proxy_takes_up_a_provider_with_a_key_from_the_environment() {
    let mut rig = bare_rig().await;
    rig.env.push(("DEEPSEEK_API_KEY".into(), "sk-test-env\n".into()));
    rig.start().await;
    rig.run(&["provider", "add", "deepseek", "--base-url", &rig.chat.base_url()]).await.ok();
    assert_eq!(saved(&rig)["providers"]["deepseek"]["apiKey"], "${DEEPSEEK_API_KEY}");
    rig.chat.received(Purpose::Models, 1).await;
    rig.turn("deepseek/m", &[user("hi")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-test-env");
}

#[tokio::test]
async fn init_saves_only_what_passes_its_test() {
    let mut rig = bare_rig().await;
    rig.env.push(("GROQ_API_KEY".into(), "sk-test-env".into()));
    rig.backup.set(|settings| settings.models = [Answer::error(401, "Invalid API key sk-test-env")].into());
    let script = "init
        init --provider grok
        init --provider groq --base-url BACKUP/v1
        init --provider groq --base-url CHAT/v1
        init --provider mine --base-url BACKUP/v1 --no-test --json
        config get providers.groq";
    insta::assert_snapshot!(session(&rig, script).await);
}

#[tokio::test]
async fn init_finds_keys_and_local_servers() {
    let mut rig = bare_rig().await;
    rig.env
        .extend(["MINIMAX_API_KEY", "ZHIPU_API_KEY", "LM_API_TOKEN"].map(|name| (name.into(), "sk-test-env".into())));
    rig.env.push(("OLLAMA_HOST".into(), rig.chat.origin().replace("http://", "")));
    rig.backup.set(|settings| settings.models = [Answer::error(404, "something else")].into());
    let added = rig.run(&["init", "--yes", "--no-test", "--json", "--lm-studio-url", rig.backup.origin()]).await.ok();
    assert_eq!(added.json()["added"], json!(["zhipu-bigmodel", "minimax", "ollama"]));
    assert_eq!(saved(&rig)["providers"]["minimax"], json!({"apiKey": "${MINIMAX_API_KEY}"}));
    assert_eq!(rig.chat.requests(Purpose::Models)[0].path, "/v1/models");
    assert!(rig.backup.requests(Purpose::Models).iter().all(|sent| sent.header("authorization").is_empty()));
}

#[tokio::test]
async fn import_reports_what_did_not_carry_over_and_loses_nothing() {
    let rig = idle_rig().await;
    let (theirs, folder) = (include_str!("fixtures/opencodex.json"), rig.dir().join(".opencodex"));
    rig.run(&["import"]).await.failed_with(&[".opencodex/config.json", "ferrodex import PATH"]);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("config.json"), theirs).unwrap();
    fs::write(folder.join("auth.json"), "{}").unwrap();

    let before = text(&rig);
    rig.run(&["import", "--dry-run"]).await.ok();
    assert_eq!(text(&rig), before);
    let merged = rig.run(&["import", "--json"]).await.ok().json();
    assert!(merged["notCarried"].as_array().unwrap().iter().any(|omitted| omitted["key"] == "providers.gateway"));
    assert_eq!(saved(&rig)["providers"]["gateway"], rig.config["providers"]["gateway"]);
    assert!(saved(&rig)["providers"]["deepseek"].is_object());

    let merged = text(&rig);
    insta::assert_snapshot!(session(&rig, "import --force\nprovider list").await);
    assert_eq!(fs::read_to_string(rig.home().join("config.json.1.bak")).unwrap(), merged);
    assert_eq!(fs::read_to_string(folder.join("config.json")).unwrap(), theirs);
}

#[tokio::test]
async fn doctor_gives_each_finding_its_fix_and_tells_by_its_exit_code() {
    let mut rig = bare_rig().await;
    rig.env.push(("PATH".into(), rig.workspace().to_str().unwrap().into()));
    rig.config["providers"]["ollama"] = json!({"baseUrl": rig.chat.origin()});
    rig.write_config();
    assert_eq!(rig.run(&["doctor", "--json"]).await.ok().json()["ok"], true);

    let pool = json!([{"id": "one", "key": "sk-test-one"}, {"id": "two", "key": "${GONE}"}]);
    rig.config["providers"]["pool"] = json!({"baseUrl": rig.backup.base_url(), "apiKeyPool": pool, "api_key": "x"});
    rig.config["providers"]["unset"] = json!({"baseUrl": rig.chat.base_url(), "apiKey": "${GONE}"});
    rig.write_config();
    rig.backup.set(|settings| settings.models = [Answer::error(401, "Bad key sk-test-one")].into());
    fs::set_permissions(rig.home().join("config.json"), fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(rig.codex_home().join("config.toml"), "openai_base_url = \"https://other.example/v1\"").unwrap();
    fs::write(rig.home().join("ferrodex.db"), "not a database, whatever its name says").unwrap();
    insta::assert_snapshot!(session(&rig, "doctor").await);
}

#[tokio::test]
async fn the_published_schema_is_the_one_that_the_types_give() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/config.schema.json");
    let published: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let schema = idle_rig().await.run(&["config", "schema"]).await.ok().json();
    assert!(schema == published, "run `cargo run -- config schema > docs/config.schema.json`");
}
