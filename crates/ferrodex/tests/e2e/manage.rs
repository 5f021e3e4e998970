//! Tests the commands that set up, change and check the config.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Purpose, Rig, finish};
use serde_json::{Value, json};

use crate::idle_rig;

/// A rig whose config has only the native provider.
async fn native_only_rig() -> Rig {
    let mut rig = idle_rig().await;
    rig.config["providers"].as_object_mut().unwrap().retain(|name, _| name == "openai");
    rig.write_config();
    rig
}

fn config_text(rig: &Rig) -> String {
    fs::read_to_string(rig.home().join("config.json")).unwrap()
}

fn saved_config(rig: &Rig) -> Value {
    serde_json::from_str(&config_text(rig)).unwrap()
}

/// Runs each line as a command, and returns everything that a terminal would show. Fails if a command prints a key.
///
/// `NATIVE`, `CHAT` and `BACKUP` stand for the origins of the rig's upstreams, in the script and in the result.
async fn transcript(rig: &Rig, script: &str) -> String {
    let origins = [("NATIVE", rig.native.origin()), ("CHAT", rig.chat.origin()), ("BACKUP", rig.backup.origin())];
    let mut shown = String::new();
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let command = origins.iter().fold(line.to_owned(), |line, (name, origin)| line.replace(name, origin));
        let output = rig.run(&command.split(' ').collect::<Vec<_>>()).await;
        assert!(!output.printed().contains("sk-test"), "`{line}` printed a key: {}", output.printed());
        let exit = match output.code {
            Some(0) | None => String::new(),
            Some(code) => format!("[exit {code}]\n"),
        };
        shown += &format!("$ ferrodex {line}\n{}{exit}\n", output.printed());
    }
    let shown = origins.iter().fold(shown, |shown, (name, origin)| shown.replace(origin, name));
    shown.replace(rig.dir().to_str().unwrap(), "~")
}

#[tokio::test]
async fn providers_are_added_shown_changed_and_removed() {
    let rig = native_only_rig().await;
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
    insta::assert_snapshot!(transcript(&rig, script).await);
    assert_eq!(rig.chat.requests(Purpose::Models)[0].header("x-token"), "sk-test-2");
    assert_eq!(rig.run(&["provider", "presets", "--json"]).await.ok().json().as_array().unwrap().len(), 48);
}

#[tokio::test]
async fn models_aliases_and_combos_are_managed() {
    let rig = native_only_rig().await;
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
    insta::assert_snapshot!(transcript(&rig, script).await);
}

#[tokio::test]
async fn the_printed_targets_of_a_combo_can_be_pasted_back() {
    let rig = idle_rig().await;
    rig.run(&["combo", "set", "main", "--targets", "chat/m-v1:0:1,chat/m:7:3,backup/m"]).await.ok();
    let targets = async |id| rig.run(&["combo", "show", id, "--json"]).await.ok().json()["targets"].take();
    let original = targets("main").await;
    assert_eq!(original[0], json!({"provider": "chat", "model": "m-v1:0", "weight": 1}));

    for command in [&["combo", "list"][..], &["combo", "show", "main"]] {
        let table = rig.run(command).await.ok().stdout;
        let row = table.lines().find(|line| line.starts_with("combo/main")).unwrap();
        let printed_targets = &row[table.find("TARGETS").unwrap()..];
        rig.run(&["combo", "set", "copy", "--targets", printed_targets]).await.ok();
        assert_eq!(targets("copy").await, original, "{table}");
    }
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
    insta::assert_snapshot!(transcript(&rig, script).await);
    assert_eq!(saved_config(&rig)["providers"]["chat"]["apiKey"], "sk-test-chat");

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
    assert_eq!(config_text(&rig), "{\n\"providers\": {");
}

#[tokio::test]
async fn concurrent_edits_all_apply_and_keep_the_comments_and_permissions() {
    let rig = idle_rig().await;
    fs::write(rig.home().join("config.json"), "// mine\n{\"future\": 1}").unwrap();
    let mut writers = Vec::new();
    for index in 0..8 {
        let mut command = rig.command(&["config", "set", &format!("providerContextCaps.p{index}"), "1"]);
        writers.push(tokio::spawn(async move { finish(&mut command).await.ok() }));
    }
    for writer in writers {
        writer.await.unwrap();
    }
    let file: Value = serde_json::from_str(config_text(&rig).strip_prefix("// mine\n").unwrap()).unwrap();
    assert_eq!(file["providerContextCaps"].as_object().unwrap().len(), 8);
    assert_eq!(file["future"], json!(1));
    assert_eq!(fs::metadata(rig.home().join("config.json")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_running_proxy_loads_a_new_provider_with_a_key_from_the_environment() {
    let mut rig = native_only_rig().await;
    rig.env.push(("DEEPSEEK_API_KEY".into(), "sk-test-env\n".into()));
    rig.start().await;
    rig.run(&["provider", "add", "deepseek", "--base-url", &rig.chat.base_url()]).await.ok();
    assert_eq!(saved_config(&rig)["providers"]["deepseek"]["apiKey"], "${DEEPSEEK_API_KEY}");
    rig.chat.received(Purpose::Models, 1).await;
    rig.turn("deepseek/m", &[user("hi")]).await.ok();
    assert_eq!(rig.chat.last().header("authorization"), "Bearer sk-test-env");
}

#[tokio::test]
async fn init_saves_only_what_passes_its_test() {
    let mut rig = native_only_rig().await;
    rig.env.push(("GROQ_API_KEY".into(), "sk-test-env".into()));
    rig.backup.set(|settings| settings.models = [Answer::error(401, "Invalid API key sk-test-env")].into());
    let script = "init
        init --provider grok
        init --provider groq --base-url BACKUP/v1
        init --provider groq --base-url CHAT/v1
        init --provider mine --base-url BACKUP/v1 --no-test --json
        config get providers.groq";
    insta::assert_snapshot!(transcript(&rig, script).await);
}

#[tokio::test]
async fn init_finds_keys_and_local_servers() {
    let mut rig = native_only_rig().await;
    rig.env
        .extend(["MINIMAX_API_KEY", "ZHIPU_API_KEY", "LM_API_TOKEN"].map(|name| (name.into(), "sk-test-env".into())));
    rig.env.push(("OLLAMA_HOST".into(), rig.chat.origin().replace("http://", "")));
    rig.backup.set(|settings| settings.models = [Answer::error(404, "something else")].into());
    let (something_else, models) = (rig.backup.origin(), rig.gateway.origin());
    let urls = ["--lm-studio-url", something_else, "--vllm-url", something_else, "--llama-cpp-url", models];
    let added = rig.run(&[&["init", "--yes", "--no-test", "--json"][..], &urls].concat()).await.ok();
    assert_eq!(added.json()["added"], json!(["zhipu-bigmodel", "minimax", "ollama", "llama-cpp"]));
    assert_eq!(saved_config(&rig)["providers"]["minimax"], json!({"apiKey": "${MINIMAX_API_KEY}"}));
    assert_eq!(rig.chat.requests(Purpose::Models)[0].path, "/v1/models");
    assert!(rig.backup.requests(Purpose::Models).iter().all(|sent| sent.header("authorization").is_empty()));
}

#[tokio::test]
async fn import_reports_what_did_not_carry_over_and_loses_nothing() {
    let rig = idle_rig().await;
    let opencodex_config = include_str!("fixtures/opencodex.json");
    let folder = rig.dir().join(".opencodex");
    rig.run(&["import"]).await.failed_with(&[".opencodex/config.json", "ferrodex import PATH"]);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("config.json"), opencodex_config).unwrap();
    fs::write(folder.join("auth.json"), "{}").unwrap();

    let before = config_text(&rig);
    rig.run(&["import", "--dry-run"]).await.ok();
    assert_eq!(config_text(&rig), before);
    let merged = rig.run(&["import", "--json"]).await.ok().json();
    assert!(merged["notCarried"].as_array().unwrap().iter().any(|omitted| omitted["key"] == "providers.gateway"));
    assert_eq!(saved_config(&rig)["providers"]["gateway"], rig.config["providers"]["gateway"]);
    assert!(saved_config(&rig)["providers"]["deepseek"].is_object());

    let merged = config_text(&rig);
    insta::assert_snapshot!(transcript(&rig, "import --force\nprovider list").await);
    assert_eq!(fs::read_to_string(rig.home().join("config.json.1.bak")).unwrap(), merged);
    assert_eq!(fs::read_to_string(folder.join("config.json")).unwrap(), opencodex_config);
}

#[tokio::test]
async fn doctor_gives_a_fix_for_each_problem_and_exits_with_1_on_a_failure() {
    let mut rig = native_only_rig().await;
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
    insta::assert_snapshot!(transcript(&rig, "doctor").await);
}

#[tokio::test]
async fn the_published_schema_matches_the_generated_one() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/config.schema.json");
    let published: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let schema = idle_rig().await.run(&["config", "schema"]).await.ok().json();
    assert!(schema == published, "run `cargo run -- config schema > docs/config.schema.json`");
}
