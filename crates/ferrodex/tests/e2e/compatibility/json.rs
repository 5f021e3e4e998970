//! The fields in the release's JSON: that of each command with `--json`, and that of `/healthz` and `/readyz`.

use std::collections::BTreeMap;
use std::fs;

use ferrodex_testkit::{Rig, case, finish};
use serde_json::Value;
use tokio::process::Command;

use super::installation::{Installation, OPERATOR_KEY, Store};
use super::{Features, assert_still_offered, help, release_json, release_path};

/// These run in order, with `--json` added. `CHAT_URL` stands for the base URL of a stand-in.
const CONFIG_COMMANDS: &[&str] = &[
    "provider",
    "provider list",
    "provider show chat",
    "provider test chat",
    "provider presets",
    "provider selected chat",
    "models",
    "models list",
    "models live --all",
    "alias",
    "alias list",
    "combo",
    "combo list",
    "combo show main",
    "config",
    "config show",
    "config get providers.chat",
    "config path",
    "config validate",
    "config export",
    "config export copy.json",
    "doctor",
    "provider add mine --base-url CHAT_URL --api-key sk-test-mine",
    "provider edit mine --default-model m",
    "provider add-key mine --label spare",
    "provider selected mine --set m",
    "provider set-default mine",
    "models add mine big --context-window 4096",
    "models set-price mine/big --input 1 --output 2",
    "models disable mine/big",
    "models enable mine/big",
    "models remove mine/big",
    "alias set mine/m tiny",
    "alias remove tiny",
    "combo set other --targets mine/m",
    "combo remove other",
    "provider remove mine",
    "config set unknownKey 1",
    "config unset unknownKey",
    "config import copy.json",
    "init --provider local --base-url CHAT_URL --api-key sk-test-local",
    "import",
];

const STORE_COMMANDS: &[&str] = &[
    "logs",
    "usage --all",
    "usage --all --by hour,day,month,provider,model,key,provider-key,thread",
    "key",
    "key list",
    "key create carol --models chat/m --providers chat --expires 90d --rpm 5 --daily-budget 1.5 --monthly-budget 2.5",
    "key edit carol --rpm 6",
    "key revoke carol",
    "custody show",
    "custody forget",
    "repair",
    "repair --all --write",
    "repair --all --undo",
];

const PROXY_COMMANDS: &[&str] = &["status", "health", "ready", "service status", "stop"];

/// The outputs of one scenario, by command line or by route.
type Outputs = BTreeMap<String, Value>;

/// Stops the proxy that `restart` leaves in the background, also when the test fails.
struct StopOnDrop(Command);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.as_std_mut().output().unwrap();
    }
}

async fn run_commands(rig: &Rig, lines: &[&str]) -> Outputs {
    // `provider add-key` reads a key from standard input.
    let input = rig.workspace().join("input");
    fs::write(&input, "sk-test-spare").unwrap();
    let mut outputs = Outputs::new();
    for line in lines {
        case(line);
        let filled = line.replace("CHAT_URL", &rig.chat.base_url());
        let arguments: Vec<_> = filled.split(' ').chain(["--json"]).collect();
        let output = finish(rig.command(&arguments).stdin(fs::File::open(&input).unwrap())).await;
        // The exit code of `doctor` depends on its findings.
        let output = if *line == "doctor" { output } else { output.ok() };
        outputs.insert((*line).to_owned(), output.json());
    }
    outputs
}

async fn config_outputs() -> Outputs {
    let installation = Installation::released(Store::Sqlite).await.unwrap();
    let opencodex = installation.rig.dir().join(".opencodex");
    fs::create_dir(&opencodex).unwrap();
    fs::copy(release_path("opencodex.json"), opencodex.join("config.json")).unwrap();
    run_commands(&installation.rig, CONFIG_COMMANDS).await
}

async fn store_outputs() -> Outputs {
    let installation = Installation::released(Store::Sqlite).await.unwrap();
    super::databases::install_thread_file(&installation.rig);
    let mut outputs = run_commands(&installation.rig, STORE_COMMANDS).await;
    let id = outputs["logs"][0]["id"].as_str().unwrap();
    let request = installation.run(&format!("logs {id} --json")).await.ok().json();
    outputs.insert("logs ID".to_owned(), request);
    outputs
}

async fn proxy_outputs() -> Outputs {
    let mut installation = Installation::empty().await;
    let _stop = StopOnDrop(installation.rig.command(&["stop"]));
    // A service manager starts the proxy with this flag, and `service status` then reports its id and port.
    installation.rig.start_as(&["start", "--service"]).await;
    installation.send_traffic().await;
    let mut outputs = Outputs::new();
    for route in ["/healthz", "/readyz"] {
        outputs.insert(route.to_owned(), installation.caller(OPERATOR_KEY).get(route).await.json());
    }
    installation.run(&format!("connect {} --key {OPERATOR_KEY} --only claude", installation.rig.origin())).await.ok();
    outputs.extend(run_commands(&installation.rig, PROXY_COMMANDS).await);
    installation.rig.ended().await;

    installation.run("disconnect").await.ok();
    installation.start().await;
    outputs.extend(run_commands(&installation.rig, &["restart"]).await);
    outputs
}

fn features(value: &Value) -> Features {
    let mut features = Features::new();
    add_features(value, "$", &mut features);
    features
}

fn add_features(value: &Value, path: &str, features: &mut Features) {
    features.insert(path.to_owned());
    let kind = match value {
        // A null shows that the field exists, but not its type.
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(elements) => {
            for element in elements {
                add_features(element, &format!("{path}[]"), features);
            }
            "an array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                add_features(field, &format!("{path}.{name}"), features);
            }
            "an object"
        }
    };
    features.insert(format!("{path} is {kind}"));
}

fn released_outputs(scenario: &str) -> Outputs {
    serde_json::from_value(release_json(&format!("json/{scenario}.json"))).unwrap()
}

fn assert_fields_kept(scenario: &str, current: &Outputs) {
    for (name, released) in released_outputs(scenario) {
        let output = current.get(&name).unwrap_or_else(|| panic!("the test does not run `{name}`"));
        assert_still_offered(&format!("JSON of `{name}`"), &features(&released), &features(output));
    }
}

#[tokio::test]
async fn commands_on_the_config_keep_every_field() {
    assert_fields_kept("config", &config_outputs().await);
}

#[tokio::test]
async fn commands_on_stored_data_keep_every_field() {
    assert_fields_kept("store", &store_outputs().await);
}

#[tokio::test]
async fn health_routes_and_commands_on_a_running_proxy_keep_every_field() {
    assert_fields_kept("proxy", &proxy_outputs().await);
}

#[test]
fn every_released_command_with_json_has_a_golden_output() {
    let pages = help::released_pages();
    // The schema has a golden file and a test of its own.
    let mut covered = vec!["config schema"];
    for scenario in ["config", "store", "proxy"] {
        for line in released_outputs(scenario).keys() {
            let commands = pages.keys().filter(|command| format!("{line} ").starts_with(&format!("{command} ")));
            covered.extend(commands.max_by_key(|command| command.len()).map(String::as_str));
        }
    }
    let with_json = pages.iter().filter(|(_, page)| help::features(page).contains("--json takes no value"));
    let with_json: Vec<_> = with_json.map(|(command, _)| command.as_str()).collect();
    assert!(with_json.contains(&"logs"), "the help pages were misread");
    let uncovered: Vec<_> = with_json.iter().filter(|command| !covered.contains(command)).collect();
    assert!(uncovered.is_empty(), "release/json has no output of {uncovered:?}");
}
