//! Tests `ferrodex connect` and `disconnect`. One rig is the team's gateway, and another, with no proxy, is a laptop.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ferrodex_testkit::items::NATIVE;
use ferrodex_testkit::{Caller, ClaudeCode, Codex, Output, Purpose, Rig, Route, Transport, case, finish, login};
use serde_json::{Value, json};

use crate::idle_rig;

const KEY: &str = "fdx_0123456789abcdef0123456789abcdef0123456789abcdef";
const NEW_KEY: &str = "another-key";
const CONFIG: &str =
    "\u{feff}# mine\r\nmodel = \"gpt-5.5\"   # keep\r\n\r\n[mcp_servers.docs]\r\ncommand = \"docs\"\r\n";
const SETTINGS: &str = "\u{feff}{\r\n\t\"theme\": \"dark\"\r\n}\r\n";

/// A gateway that listens beyond loopback, so that every request needs a key.
async fn gateway() -> Rig {
    let mut rig = idle_rig().await;
    rig.config["hostname"] = "0.0.0.0".into();
    rig.config["apiKeys"] = json!([{"key": KEY}, {"key": NEW_KEY}]);
    rig.config["claudeCode"] = json!({"anthropicBaseUrl": rig.claude.origin()});
    rig.config["providers"]["backup"]["contextWindow"] = 150_000.into();
    rig.start().await;
    rig
}

/// A laptop with Codex's config and Claude Code's settings, both readable by other users.
async fn laptop() -> (Rig, [PathBuf; 2]) {
    let rig = idle_rig().await;
    let files = [rig.codex_home().join("config.toml"), rig.dir().join(".claude/settings.json")];
    fs::create_dir(rig.dir().join(".claude")).unwrap();
    for (file, text) in files.iter().zip([CONFIG, SETTINGS]) {
        fs::write(file, text).unwrap();
        set_mode(file, 0o644);
    }
    (rig, files)
}

async fn connect(laptop: &Rig, gateway: &Rig) -> Output {
    let output = laptop.run(&["connect", gateway.origin(), "--key", KEY]).await;
    assert!(!output.printed().contains(KEY));
    output
}

fn read(file: &PathBuf) -> String {
    fs::read_to_string(file).unwrap()
}

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(file: &Path, mode: u32) {
    fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
}

/// The files under `folder` that contain `text`. Symbolic links are not followed.
fn files_holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_symlink() {
            continue;
        }
        if path.is_dir() {
            found.extend(files_holding(&path, text));
        } else if String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).contains(text) {
            found.push(path);
        }
    }
    found
}

/// Asserts that no upstream received the client key, and that ferrodex stored `login` on neither machine.
async fn assert_no_secret_leaked(gateway: &mut Rig, laptop: &Rig, login: &str) {
    let purposes = [Purpose::Turn, Purpose::WarmUp, Purpose::Upgrade, Purpose::Models, Purpose::Other];
    for (route, purpose) in Route::ALL.into_iter().flat_map(|route| purposes.map(|purpose| (route, purpose))) {
        for sent in gateway.upstream(route).requests(purpose) {
            let headers: Vec<_> = sent.headers.values().map(|value| value.to_str().unwrap()).collect();
            let all = format!("{} {headers:?} {}", sent.path, sent.raw);
            assert!(!all.contains(KEY) && (route != Route::Chat || !all.contains(login)), "{route:?} {purpose:?}");
        }
    }
    gateway.stop().await;
    for folder in [gateway.home(), laptop.home()] {
        assert_eq!(files_holding(&folder, login), [""; 0].map(PathBuf::from));
    }
    assert!(!gateway.traces().contains(KEY) && !gateway.traces().contains(login));
}

/// Calls a list method of Codex's app server, and returns the ids.
async fn listed_ids(codex: &Codex, laptop: &Rig, method: &str, params: Value) -> Vec<String> {
    let list = codex.ask(laptop, method, params).await;
    list["data"].as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn plain_codex_uses_the_gateway_with_its_own_login_and_keeps_its_threads() {
    let mut gateway = gateway().await;
    let laptop = idle_rig().await;
    let Some(codex) = Codex::set_up(&laptop).await else { return };
    Codex::set_up(&gateway).await;
    let threads = async || listed_ids(&codex, &laptop, "thread/list", json!({"sourceKinds": ["exec"]})).await;
    let earlier = codex.exec_unwired(&laptop, NATIVE, &["EARLIER"]).await.ok();

    connect(&laptop, &gateway).await.ok();
    let models = listed_ids(&codex, &laptop, "model/list", json!({})).await;
    assert!([NATIVE, "chat/m"].iter().all(|id| models.iter().any(|model| model == id)), "{models:?}");
    let run = codex.exec_unwired(&laptop, NATIVE, &["resume", earlier.thread(), "CONNECTED"]).await.ok();
    let sent = gateway.native.last();
    assert!(sent.transport == Transport::Ws && sent.holds("EARLIER"));
    assert_eq!(sent.header("authorization"), format!("Bearer {}", login(Rig::ACCOUNT)));
    codex.exec_unwired(&laptop, "chat/m", &["resume", run.thread(), "Again."]).await.ok();
    assert!(gateway.chat.last().holds("CONNECTED"));
    assert_eq!((laptop.native.sends().len(), threads().await), (1, vec![earlier.thread().to_owned()]));
    gateway.native.assert_refused_nothing();
    assert_no_secret_leaked(&mut gateway, &laptop, &login(Rig::ACCOUNT)).await;

    laptop.run(&["disconnect"]).await.ok();
    assert_eq!(threads().await, [earlier.thread()]);
    codex.exec_unwired(&laptop, NATIVE, &["resume", earlier.thread(), "Back."]).await.ok();
    assert!(laptop.native.last().holds("CONNECTED"));
    assert_eq!(files_holding(laptop.dir(), KEY), [""; 0].map(PathBuf::from));
}

#[tokio::test]
async fn plain_codex_needs_no_login_and_gains_one_by_connecting_again() {
    let gateway = gateway().await;
    let laptop = idle_rig().await;
    let Some(codex) = Codex::set_up(&laptop).await else { return };
    let auth = laptop.codex_home().join("auth.json");
    let moved_auth = laptop.dir().join("moved-auth.json");
    fs::rename(&auth, &moved_auth).unwrap();
    connect(&laptop, &gateway).await.ok();
    assert_eq!(codex.ask(&laptop, "account/read", json!({})).await["requiresOpenaiAuth"], false);
    assert!(listed_ids(&codex, &laptop, "model/list", json!({})).await.contains(&"chat/m".into()));
    let run = codex.exec_unwired(&laptop, "chat/m", &["Go."]).await.ok();
    assert_eq!((run.answer(), gateway.chat.sends().len()), ("ok", 1));

    fs::rename(&moved_auth, &auth).unwrap();
    assert!(laptop.run(&["doctor", "--offline"]).await.stdout.contains("login has changed"));
    laptop.run(&["connect"]).await.ok();
    codex.exec_unwired(&laptop, NATIVE, &["resume", run.thread(), "Again."]).await.ok();
    assert_eq!(gateway.native.last().header("chatgpt-account-id"), Rig::ACCOUNT);
}

/// `claude -p`, with nothing in its environment that names a server or a credential.
fn plain_claude(claude: &ClaudeCode, laptop: &Rig) -> tokio::process::Command {
    let mut command = laptop.program(&claude.path);
    command.envs(ClaudeCode::QUIET).args(["-p", "--no-session-persistence"]);
    command
}

/// Runs one turn of Claude Code, and returns its report of the models that it used.
async fn model_usage(claude: &ClaudeCode, laptop: &Rig, arguments: &[&str]) -> Value {
    let mut command = plain_claude(claude, laptop);
    finish(command.args(["Go.", "--output-format", "json"]).args(arguments)).await.ok().json()["modelUsage"].take()
}

#[tokio::test]
async fn plain_claude_code_with_no_login_runs_on_the_gateways_models() {
    let Some(claude) = ClaudeCode::find() else { return };
    let gateway = gateway().await;
    let (laptop, _) = laptop().await;
    connect(&laptop, &gateway).await.ok();
    assert_eq!(model_usage(&claude, &laptop, &[]).await["backup/m"]["contextWindow"], 150_000);
    assert_eq!(gateway.backup.last().header("authorization"), "Bearer sk-test-backup");
    assert!(read(&laptop.dir().join(".claude/cache/gateway-models.json")).contains("claude-ocx-chat--m"));
}

#[tokio::test]
async fn plain_claude_code_keeps_its_subscription_beside_routed_models() {
    const TOKEN: &str = "sk-ant-oat01-dummy";
    let Some(claude) = ClaudeCode::find() else { return };
    let mut gateway = gateway().await;
    let (laptop, [_, settings]) = laptop().await;
    let login = json!({"claudeAiOauth": {"accessToken": TOKEN, "expiresAt": 4_102_444_800_000_u64,
        "scopes": ["user:inference"], "subscriptionType": "max"}});
    fs::write(laptop.dir().join(".claude/.credentials.json"), login.to_string()).unwrap();
    let earlier = json!({"env": {"ANTHROPIC_BASE_URL": laptop.claude.origin(), "ANTHROPIC_AUTH_TOKEN": "another's"}});
    fs::write(&settings, earlier.to_string()).unwrap();
    connect(&laptop, &gateway).await.ok();

    model_usage(&claude, &laptop, &["--model", "claude-sonnet-4-5"]).await;
    assert_eq!(gateway.claude.last().header("authorization"), format!("Bearer {TOKEN}"));
    model_usage(&claude, &laptop, &["--model", "chat/m"]).await;
    assert_eq!(gateway.chat.last().header("authorization"), "Bearer sk-test-chat");
    let question = laptop.dir().join("question.json");
    let request = json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
    fs::write(&question, format!("{request}\n")).unwrap();
    let mut command = plain_claude(&claude, &laptop);
    command.args(["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]);
    let picker = finish(command.stdin(fs::File::open(question).unwrap())).await.ok().stdout;
    assert!([r#""value":"opus""#, r#""value":"chat/m""#].iter().all(|entry| picker.contains(entry)), "{picker}");
    assert_no_secret_leaked(&mut gateway, &laptop, TOKEN).await;

    laptop.run(&["disconnect"]).await.ok();
    model_usage(&claude, &laptop, &["--model", "claude-sonnet-4-5"]).await;
    assert_eq!(laptop.claude.last().header("authorization"), "Bearer another's");
    assert_eq!(files_holding(laptop.dir(), KEY), [""; 0].map(PathBuf::from));
}

#[tokio::test]
async fn key_comes_by_flag_pipe_or_variable_and_is_saved_only_in_private_files() {
    let gateway = gateway().await;
    let (laptop, files) = laptop().await;
    assert!(laptop.run(&["disconnect"]).await.ok().stdout.contains("not connected"));
    let url = gateway.origin().replace("http://", "") + "/v1/";
    let key_file = gateway.dir().join("key");
    for (source, key, other) in
        [("flag", KEY, NEW_KEY), ("-", NEW_KEY, KEY), ("pipe", KEY, NEW_KEY), ("env", NEW_KEY, KEY)]
    {
        case(source);
        fs::write(&key_file, format!("\u{feff}{key}\r\n")).unwrap();
        let mut command = laptop.command(&["connect", &url]);
        let input = fs::File::open(&key_file).unwrap();
        let command = match source {
            "flag" => command.args(["--key", key]).env("FERRODEX_API_KEY", other),
            "-" => command.args(["--key", "-"]).stdin(input),
            "pipe" => command.stdin(input),
            _ => command.env("FERRODEX_API_KEY", key),
        };
        assert!(!finish(command).await.ok().printed().contains(key));
        let holders = files_holding(laptop.dir(), key);
        assert!(files.iter().all(|file| holders.contains(file)) && holders.iter().all(|file| mode(file) == 0o600));
        assert!(files_holding(laptop.dir(), other).is_empty());
    }
    laptop.run(&["disconnect"]).await.ok();
    assert_eq!(files.each_ref().map(read), [CONFIG, SETTINGS]);
    assert_eq!(files.each_ref().map(|file| mode(file)), [0o644; 2]);
    assert!(files_holding(laptop.dir(), NEW_KEY).is_empty());
    laptop.run(&["connect"]).await.failed_with(&["name the gateway"]);
}

#[tokio::test]
async fn another_gateway_replaces_the_first_and_edits_outlast_both() {
    let first = gateway().await;
    let second = gateway().await;
    let (laptop, files) = laptop().await;
    connect(&laptop, &first).await.ok();
    fs::write(&files[0], read(&files[0]).replace("gpt-5.5", "chat/m").replace("# mine", "# ours")).unwrap();
    fs::write(&files[1], read(&files[1]).replace("dark", "light")).unwrap();
    connect(&laptop, &second).await.ok();
    for text in files.each_ref().map(read) {
        assert!(text.contains(second.origin()) && !text.contains(first.origin()), "{text}");
    }
    assert!(read(&files[0]).contains("chat/m"));
    laptop.run(&["connect", "--only", "codex"]).await.ok();
    assert_eq!(read(&files[1]), SETTINGS.replace("dark", "light"));
    laptop.run(&["disconnect"]).await.ok();
    assert_eq!(read(&files[0]), CONFIG.replace("# mine", "# ours"));
}

#[tokio::test]
async fn wrong_url_or_key_changes_nothing() {
    let mut gateway = gateway().await;
    let (laptop, files) = laptop().await;
    let url = gateway.origin().to_owned();
    let other_server = laptop.chat.origin();
    let refusal = Caller::bare(&url).header("x-ferrodex-api-key", "wrong-secret").get("/v1/models").await.json();
    let refused = format!("refuses the key: {}", refusal["error"]["message"].as_str().unwrap());
    for (arguments, expected) in [
        (&[&url, "--key", "wrong-secret"][..], &*refused),
        (&[&url, "--key", "secret\nand more"], "one line"),
        (&[&url], "FERRODEX_API_KEY"),
        (&[&url, "secret"], "--key"),
        (&[other_server, "--key", "secret"], "is not a ferrodex"),
    ] {
        let output = laptop.run(&[&["connect"], arguments].concat()).await.failed_with(&[expected]);
        assert!(!output.printed().contains("secret"));
    }
    let requests = laptop.chat.requests(Purpose::Other);
    assert!(requests.len() == 1 && requests[0].header("x-ferrodex-api-key").is_empty());
    gateway.stop().await;
    laptop.run(&["connect", &url, "--key", KEY]).await.failed_with(&["cannot reach"]);
    assert_eq!(files.each_ref().map(read), [CONFIG, SETTINGS]);
    assert_eq!(laptop.run(&["status", "--json"]).await.json()["gateway"], Value::Null);
}

#[tokio::test]
async fn file_that_cannot_be_edited_stops_both_clients_until_it_is_left_out() {
    let gateway = gateway().await;
    let (laptop, files) = laptop().await;
    for (file, text, mode, expected) in [
        (&files[0], "[half\n", 0o644, ["not valid TOML", "--only claude"]),
        (&files[0], CONFIG, 0o444, ["read-only", "--only claude"]),
        (&files[1], "{} // mine\n", 0o644, ["comments", "--only codex"]),
        (&files[1], SETTINGS, 0o444, ["read-only", "--only codex"]),
    ] {
        fs::write(file, text).unwrap();
        set_mode(file, mode);
        let before = files.each_ref().map(read);
        connect(&laptop, &gateway).await.failed_with(&expected);
        assert_eq!(files.each_ref().map(read), before);
        laptop
            .run(&["connect", gateway.origin(), "--key", KEY, "--only", expected[1].strip_prefix("--only ").unwrap()])
            .await
            .ok();
        assert_eq!(files.iter().filter(|file| read(file).contains(KEY)).count(), 1);
        laptop.run(&["disconnect"]).await.ok();
        assert_eq!(files.each_ref().map(read), before);
        set_mode(file, 0o644);
    }
}

#[tokio::test]
async fn failure_to_disconnect_one_client_leaves_the_other_unchanged() {
    let first = gateway().await;
    let second = gateway().await;
    let (laptop, files) = laptop().await;
    connect(&laptop, &first).await.ok();
    fs::write(&files[1], read(&files[1]) + "{half").unwrap();
    let before = files.each_ref().map(read);
    laptop.run(&["connect", second.origin(), "--key", KEY, "--only", "codex"]).await.failed_with(&["still connected"]);
    assert_eq!(files.each_ref().map(read), before);
}

#[tokio::test]
async fn key_that_has_no_edit_record_is_pointed_out() {
    let gateway = gateway().await;
    let (laptop, files) = laptop().await;
    connect(&laptop, &gateway).await.ok();
    fs::remove_dir_all(laptop.home()).unwrap();
    let uncommented: Vec<String> = read(&files[0]).lines().map(|line| line.split('#').next().unwrap().into()).collect();
    fs::write(&files[0], uncommented.join("\n")).unwrap();
    assert_eq!(
        laptop.run(&["disconnect"]).await.ok().stdout.matches("and a key, which ferrodex has no record of").count(),
        2
    );
}

#[tokio::test]
async fn symlink_is_kept_and_a_file_that_connect_created_is_removed() {
    let gateway = gateway().await;
    let (laptop, [config, settings]) = laptop().await;
    let target = laptop.dir().join("dotfile");
    fs::rename(&config, &target).unwrap();
    symlink(&target, &config).unwrap();
    fs::remove_file(&settings).unwrap();
    connect(&laptop, &gateway).await.ok();
    assert_eq!([mode(&target), mode(&settings)], [0o600; 2]);
    laptop.run(&["disconnect"]).await.ok();
    assert!(config.is_symlink() && read(&target) == CONFIG && !settings.exists());
}

#[tokio::test]
async fn other_commands_report_the_connection_and_leave_it_in_place() {
    let mut gateway = gateway().await;
    let (mut laptop, files) = laptop().await;
    laptop.start_as(&["start"]).await;
    connect(&laptop, &gateway).await.failed_with(&["ferrodex stop"]);
    laptop.run(&["connect", gateway.origin(), "--key", KEY, "--only", "claude"]).await.ok();
    laptop.stop().await;
    connect(&laptop, &gateway).await.ok();
    let connected = files.each_ref().map(read);

    laptop.start_as(&["start", "--force"]).await;
    assert_eq!(files.each_ref().map(read), connected);
    assert!(laptop.caller().get("/").await.body.contains("Codex is connected to a gateway"));
    laptop.run(&["stop"]).await.ok();
    laptop.ended().await;
    assert!(laptop.run(&["restore"]).await.ok().stdout.contains("stays connected"));
    assert!(laptop.run(&["status"]).await.ok().stdout.contains(gateway.origin()));
    let status = laptop.run(&["status", "--json"]).await.json();
    assert_eq!([&status["gateway"], &status["codex"]["wiring"]], [gateway.origin(), "connected"]);
    assert!(laptop.run(&["doctor"]).await.stdout.contains("accepts your key"));

    // Both clients are replaced by `echo`, which shows that ferrodex adds no arguments of its own.
    let bin = laptop.dir().join("bin");
    fs::create_dir(&bin).unwrap();
    for client in ["codex", "claude"] {
        symlink("/bin/echo", bin.join(client)).unwrap();
        let output = finish(laptop.command(&[client, "hello"]).env("PATH", &bin)).await.ok();
        assert!(output.stdout == "hello\n" && output.stderr.contains(gateway.origin()), "{}", output.printed());
    }
    assert_eq!(files.each_ref().map(read), connected);

    fs::write(&files[1], SETTINGS).unwrap();
    gateway.stop().await;
    let output = laptop.run(&["doctor"]).await.failed_with(&["cannot reach", "settings.json no longer names"]);
    assert!(!output.printed().contains(KEY));
}
