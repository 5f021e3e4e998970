//! The real Codex and the real Claude Code, with dummy credentials and their telemetry off.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::{env, fs};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::items::NATIVE;
use crate::json::Fields;
use crate::{Answer, Output, Rig, finish, login, within};

const QUIET_CODEX: &str = r#"check_for_update_on_startup = false
cli_auth_credentials_store = "file"
analytics.enabled = false
feedback.enabled = false
otel.exporter = "none"
otel.metrics_exporter = "none"
otel.trace_exporter = "none"
features.apps = false
features.plugins = false
features.remote_plugin = false
features.shell_snapshot = false
features.daemon_auto_start = false
features.unbounded_connection_retries = false
"#;

/// Reports that the current test cannot run because `missing` is not installed. With `CI=true` that fails it.
pub fn skip(missing: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{missing} is missing, and CI may skip no test");
    let line = format!("skipped {}: {missing} is missing\n", std::thread::current().name().unwrap_or("a test"));
    // Written past the runner's capture, which hides what a passing test prints.
    match env::var_os("FERRODEX_TEST_SKIPS") {
        Some(list) => fs::File::options().create(true).append(true).open(list).unwrap().write_all(line.as_bytes()),
        None => std::io::stderr().write_all(line.as_bytes()),
    }
    .unwrap();
}

/// The path that `variable` names, else that of `name` among what `scripts/test` installed.
fn locate(variable: &str, name: &str) -> Option<PathBuf> {
    if let Some(path) = env::var_os(variable) {
        return Some(std::path::absolute(path).unwrap());
    }
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let path = workspace.join("target/clients/node_modules").join(name);
    if !path.exists() {
        skip(&format!("the client `{name}` (scripts/test installs it with npm)"));
        return None;
    }
    Some(path)
}

#[derive(Clone, Debug)]
pub struct Codex {
    pub path: PathBuf,
}

/// A finished `codex exec --json`.
#[derive(Clone, Debug)]
pub struct CodexRun {
    pub output: Output,
    pub events: Vec<Value>,
}

impl Codex {
    /// Logs Codex in, in the rig's home, and has the backend list two of the models that Codex ships with.
    /// `None` means that Codex is not installed and that the test has been reported as skipped.
    pub async fn set_up(rig: &Rig) -> Option<Self> {
        static CATALOG: OnceLock<String> = OnceLock::new();
        let codex = Self { path: locate("CODEX", ".bin/codex")? };
        let token = login(Rig::ACCOUNT);
        let auth = json!({"auth_mode": "chatgpt", "last_refresh": "2099-01-01T00:00:00Z", "tokens": {
            "id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": Rig::ACCOUNT}});
        fs::write(rig.codex_home().join("auth.json"), auth.to_string()).unwrap();
        // Left alone, Codex talks straight to the stand-in backend.
        let (base, origin) = (rig.native.base_url(), rig.native.origin());
        let config = format!("openai_base_url = \"{base}\"\nchatgpt_base_url = \"{origin}/unused/\"\n{QUIET_CODEX}");
        fs::write(rig.codex_home().join("config.toml"), config).unwrap();
        if CATALOG.get().is_none() {
            let bundled = finish(rig.program(&codex.path).args(["debug", "models", "--bundled"])).await.ok().stdout;
            // The whole list is a megabyte, and Codex waits only five seconds for it.
            let mut catalog: Value = serde_json::from_str(&bundled).unwrap();
            catalog["models"].as_array_mut().unwrap().retain(|model| [NATIVE, "gpt-5.5"].contains(&model.text("slug")));
            CATALOG.get_or_init(|| catalog.to_string());
        }
        rig.native.set(|settings| settings.models = [Answer::status(200, CATALOG.get().unwrap())].into());
        Some(codex)
    }

    /// The arguments of an unattended run. It carries out whatever a script asks, with no sandbox.
    pub const EXEC: [&str; 4] =
        ["exec", "--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"];

    /// Runs a turn through the proxy. `arguments` end in a prompt, or in `resume THREAD PROMPT`.
    pub async fn exec(&self, rig: &Rig, model: &str, arguments: &[&str]) -> CodexRun {
        let wiring = format!("openai_base_url=\"{}/v1\"", rig.origin());
        self.exec_unwired(rig, model, &[&["-c", &wiring], arguments].concat()).await
    }

    /// One call to Codex's app server, which is how its apps list, read and fork threads.
    pub async fn ask(&self, rig: &Rig, method: &str, params: Value) -> Value {
        let mut command = rig.program(&self.path);
        command.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = command.spawn().unwrap();
        let (mut input, mut lines) =
            (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
        let mut answer = Value::Null;
        for (method, params) in
            [("initialize", json!({"clientInfo": {"name": "test", "version": "1"}})), (method, params)]
        {
            let call = json!({"id": method, "method": method, "params": params});
            input.write_all(format!("{call}\n").as_bytes()).await.unwrap();
            while answer["id"] != method {
                answer = serde_json::from_str(&within(method, lines.next_line()).await.unwrap().unwrap()).unwrap();
            }
        }
        drop(input);
        within("the app server to end", server.wait()).await.unwrap();
        answer["result"].take()
    }

    /// Runs a turn as Codex's own config says: at first, straight to the backend.
    pub async fn exec_unwired(&self, rig: &Rig, model: &str, arguments: &[&str]) -> CodexRun {
        finish(rig.program(&self.path).args(Self::EXEC).args(["-m", model]).args(arguments)).await.into()
    }
}

impl From<Output> for CodexRun {
    fn from(output: Output) -> Self {
        Self { events: output.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(), output }
    }
}

impl CodexRun {
    /// Asserts that the turn completed.
    #[track_caller]
    pub fn ok(self) -> Self {
        Self { output: self.output.ok(), ..self }
    }

    pub fn thread(&self) -> &str {
        self.events.iter().find_map(|event| event["thread_id"].as_str()).expect("Codex started no thread")
    }

    /// The completed items of this type, such as `agent_message`, `reasoning` or `error`.
    pub fn items(&self, kind: &str) -> Vec<&Value> {
        let completed = self.events.iter().filter(|event| event["type"] == "item.completed");
        completed.map(|event| &event["item"]).filter(|item| item["type"] == kind).collect()
    }

    /// The model's last message.
    pub fn answer(&self) -> &str {
        self.items("agent_message").last().map_or("", |item| item.text("text"))
    }
}

#[derive(Clone, Debug)]
pub struct ClaudeCode {
    pub path: PathBuf,
}

impl ClaudeCode {
    /// Keeps Claude Code from retrying, from reading instructions above the scratch folder, and off the network.
    pub const QUIET: [(&str, &str); 3] = [
        ("CLAUDE_CODE_MAX_RETRIES", "0"),
        ("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "1"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ];

    /// `None` means that Claude Code is not installed and that the test has been reported as skipped.
    pub fn find() -> Option<Self> {
        Some(Self { path: locate("CLAUDE", ".bin/claude")? })
    }

    /// `claude -p PROMPT` through the proxy, allowed to run commands. It prints one JSON object, with
    /// `is_error`, `result` and `num_turns`.
    pub fn command(&self, rig: &Rig, model: &str, prompt: &str) -> Command {
        let mut command = rig.program(&self.path);
        command.envs(Self::QUIET).env("ANTHROPIC_BASE_URL", rig.origin()).env("ANTHROPIC_AUTH_TOKEN", "dummy");
        command.args(["-p", prompt, "--model", model, "--allowedTools", "Bash", "--max-turns", "6"]);
        command.args(["--output-format", "json", "--no-session-persistence"]);
        command
    }

    pub async fn print(&self, rig: &Rig, model: &str, prompt: &str) -> Output {
        finish(&mut self.command(rig, model, prompt)).await
    }
}

/// The official `openai` and `@anthropic-ai/sdk` packages for Node.js.
#[derive(Clone, Debug)]
pub struct Sdks {
    modules: PathBuf,
}

impl Sdks {
    /// `None` means that they are not installed and that the test has been reported as skipped.
    pub fn find() -> Option<Self> {
        Some(Self { modules: locate("OPENAI_SDK", "openai")?.parent().unwrap().into() })
    }

    /// Runs `script`, which can `require` both. They are pointed at the proxy, with dummy keys.
    pub async fn run(&self, rig: &Rig, script: &str, arguments: &[&str]) -> Output {
        let mut command = rig.program("node");
        command.env("NODE_PATH", &self.modules).env("OPENAI_BASE_URL", format!("{}/v1", rig.origin()));
        command
            .env("ANTHROPIC_BASE_URL", rig.origin())
            .env("OPENAI_API_KEY", "dummy")
            .env("ANTHROPIC_API_KEY", "dummy");
        finish(command.args(["-e", script, "--"]).args(arguments)).await
    }
}
