//! `ferrodex export`.

use std::fs;
use std::path::PathBuf;

use ferrodex_testkit::{Caller, Rig, case, finish, strings};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

const COMMENTED_JSON: &str = "\u{feff}{\r\n  // Keep me.\r\n  \"theme\": \"dark\", /* And me. */\r\n}\r\n";
const TOML: &str = "\u{feff}# Keep me.\r\n[model.own]\r\nmodel = \"grok\" # And me.\r\n";
const YAML: &str = "\u{feff}# Keep me.\r\nmodel: sonnet # And me.\r\nread:\r\n  - NOTES.md";
const ENV: &str = "\u{feff}# Keep me.\r\nexport GEMINI_API_KEY='own' # And me.\r\n";

/// Each client with the files that an export writes.
async fn files_of(rig: &Rig, client: &str) -> Vec<PathBuf> {
    let printed = rig.run(&["export", client]).await.ok().stderr;
    printed.lines().filter_map(|line| Some(line.strip_prefix("For ")?.strip_suffix(':')?.into())).collect()
}

fn write(file: &PathBuf, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

fn read(file: &PathBuf) -> String {
    fs::read_to_string(file).unwrap()
}

#[tokio::test]
async fn every_export_keeps_the_users_text_and_is_undone_with_or_without_their_later_edits() {
    let rig = rig().await;
    for client in ["opencode", "gemini", "pi", "aider", "cline", "kilo", "zed", "continue", "grok", "claude-desktop"] {
        case(client);
        let files = files_of(&rig, client).await;
        let export = async |flag: &str| rig.run(&["export", client, flag]).await.ok();
        assert!(!files.is_empty() && !files.iter().any(|file| file.exists()), "printing wrote a file");
        export("--write").await;
        assert!(files.iter().map(read).collect::<String>().contains(rig.origin()));
        export("--undo").await;
        assert!(!files.iter().any(|file| file.exists()));

        let original = |file: &PathBuf| match file.extension().and_then(|it| it.to_str()) {
            Some("toml") => TOML,
            Some("yml") => YAML,
            None => ENV,
            _ => COMMENTED_JSON,
        };
        files.iter().for_each(|file| write(file, original(file)));
        export("--write").await;
        rig.run(&["export", client, "--write", "--model", "backup/m"]).await.ok();
        for text in files.iter().map(read) {
            assert!(text.starts_with('\u{feff}') && text.contains("Keep me.") && text.contains("And me."), "{text}");
            assert_eq!(text.matches('\n').count(), text.matches("\r\n").count(), "{text}");
        }
        export("--undo").await;
        files.iter().for_each(|file| assert_eq!(read(file), original(file)));

        export("--write").await;
        files.iter().for_each(|file| write(file, &read(file).replace("Keep me.", "Edited.")));
        export("--undo").await;
        for text in files.iter().map(read) {
            assert!(text.contains("Edited.") && text.contains("And me.") && !text.contains("127.0.0.1"), "{text}");
            assert!(!text.contains("ferrodex") && !text.contains("/m\""), "{text}");
        }
        assert!(export("--undo").await.stdout.contains("written nothing"));
    }
}

#[tokio::test]
async fn a_client_is_told_each_models_window_cap_and_modalities() {
    let rig = rig_with(|config| {
        let provider = &mut config["providers"]["chat"];
        provider["modelContextWindows"] = json!({"m": 64_000});
        provider["modelMaxOutputTokens"] = json!({"m": 5000});
        provider["modelInputModalities"] = json!({"m": ["text"]});
    })
    .await;
    let opencode = rig.run(&["export", "opencode"]).await.ok().json();
    let model = &opencode["provider"]["ferrodex"]["models"]["chat/m"];
    assert_eq!(
        (&model["limit"], &model["modalities"]["input"]),
        (&json!({"context": 64_000, "output": 5000}), &json!(["text"]))
    );
    let zed = rig.run(&["export", "zed", "-m", "chat/m"]).await.ok().json();
    let model = &zed["language_models"]["openai_compatible"]["ferrodex"]["available_models"][0];
    assert_eq!(
        (&model["name"], &model["max_tokens"], &model["max_output_tokens"]),
        (&json!("chat/m"), &json!(64_000), &json!(5000))
    );
    let grok: toml_edit::DocumentMut = rig.run(&["export", "grok"]).await.ok().stdout.parse().unwrap();
    assert_eq!(grok["model"]["ferrodex/chat/m"]["context_window"].as_integer(), Some(64_000));
    assert!(
        rig.run(&["export", "gemini", "-m", "chat/m"]).await.ok().stdout.contains("\"compressionThreshold\": 0.0428")
    );
    rig.run(&["export", "zed", "-m", "nowhere/m"]).await.failed_with(&["no provider `nowhere`"]);
}

#[tokio::test]
async fn claude_desktops_profile_joins_the_others_and_its_ids_lead_to_their_models() {
    let rig = rig().await;
    let [profile, meta] = files_of(&rig, "claude-desktop").await.try_into().unwrap();
    write(&meta, &json!({"appliedId": "own", "entries": [{"id": "own", "name": "Work"}]}).to_string());
    rig.run(&["export", "claude-desktop", "--write", "-m", "chat/Qwen/3.5:8b"]).await.ok();
    let [settings, selection] = [&profile, &meta].map(|file| serde_json::from_str::<Value>(&read(file)).unwrap());
    assert_eq!(selection["appliedId"].as_str(), profile.file_stem().unwrap().to_str());
    assert_eq!(strings(&selection["entries"]).len(), 4);

    let id = settings["inferenceModels"][0]["name"].as_str().unwrap();
    assert!(id.starts_with("claude-") && id.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-')), "{id}");
    let body = json!({"model": id, "max_tokens": 99, "messages": [{"role": "user", "content": "Hello."}]});
    Caller::bare(settings["inferenceGatewayBaseUrl"].as_str().unwrap()).post("/v1/messages", body.to_string()).await;
    assert_eq!(rig.chat.last().body["model"], "Qwen/3.5:8b");
}

#[tokio::test]
async fn an_undo_keeps_a_setting_that_the_user_has_changed_but_never_ferrodexs_provider() {
    let rig = rig().await;
    let providers = &files_of(&rig, "cline").await[0];
    rig.run(&["export", "cline", "--write"]).await.ok();
    let mut settings: Value = serde_json::from_str(&read(providers)).unwrap();
    settings["providers"]["ferrodex"]["settings"]["model"] = "gateway/m".into();
    settings["lastUsedProvider"] = "own".into();
    write(providers, &settings.to_string());
    assert!(rig.run(&["export", "cline", "--undo"]).await.ok().stdout.contains("`lastUsedProvider`"));
    let expected = json!({"version": 1, "providers": {}, "lastUsedProvider": "own"});
    assert_eq!(serde_json::from_str::<Value>(&read(providers)).unwrap(), expected);
}

#[tokio::test]
async fn a_file_that_cannot_take_the_settings_is_named_and_no_file_changes() {
    let rig = rig().await;
    for (client, index, text, words) in [
        ("cline", 1, "{\"version\": ", "line 1"),
        ("pi", 0, "{\"providers\": [1]}", "`providers` must hold an object"),
        ("zed", 0, "[]", "the file must hold an object"),
        ("grok", 0, "model = \"grok\"\n", "`model`"),
        ("aider", 0, "{model: sonnet}\n", "start of a line"),
    ] {
        case(client);
        let files = files_of(&rig, client).await;
        write(&files[index], text);
        rig.run(&["export", client, "--write"]).await.failed_with(&[&files[index].display().to_string(), words]);
        assert_eq!(read(&files[index]), text);
        assert_eq!(files.iter().filter(|file| file.exists()).count(), 1);
    }
}

#[tokio::test]
async fn the_owner_token_is_written_only_once_it_is_needed_and_never_into_git() {
    let mut rig = idle_rig().await;
    rig.run(&["export", "pi"]).await.failed_with(&["`port` is 0"]);
    rig.config["port"] = 10_777.into();
    rig.write_config();
    let stopped = rig.run(&["export", "pi"]).await.ok();
    assert!(stopped.stderr.contains("ferrodex start") && stopped.stdout.contains("\"http://127.0.0.1:10777/"));
    assert_eq!(stopped.stdout.contains("/k/"), !cfg!(target_os = "linux"));

    rig.run(&["key", "create", "ana"]).await.ok();
    rig.start().await;
    let file = &files_of(&rig, "pi").await[0];
    rig.run(&["export", "pi", "--write"]).await.ok();
    let settings: Value = serde_json::from_str(&read(file)).unwrap();
    assert_eq!(
        Caller::bare(settings["providers"]["ferrodex"]["baseUrl"].as_str().unwrap()).get("/models").await.status,
        200
    );
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);

    rig.run(&["export", "pi", "--undo"]).await.ok();
    write(file, "{}");
    for arguments in [["init", "."], ["add", "models.json"]] {
        finish(rig.program("git").current_dir(file.parent().unwrap()).args(arguments)).await.ok();
    }
    rig.run(&["export", "pi", "--write"]).await.failed_with(&["Git"]);
    assert_eq!(read(file), "{}");
}

#[tokio::test]
async fn a_connected_user_exports_the_gateway_with_their_key() {
    let mut gateway = idle_rig().await;
    let key = gateway.run(&["key", "create", "ana", "--json"]).await.ok().json()["key"].as_str().unwrap().to_owned();
    gateway.start().await;
    let user = idle_rig().await;
    user.run(&["connect", gateway.origin(), "--key", &key, "--only", "claude"]).await.ok();
    let provider = user.run(&["export", "pi"]).await.ok().json()["providers"]["ferrodex"].take();
    assert_eq!(
        (&provider["baseUrl"], &provider["apiKey"]),
        (&json!(format!("{}/agent/pi/v1", gateway.origin())), &json!(key))
    );
}
