//! The real binary in a scratch home, among stand-in providers.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::items::NATIVE;
use crate::{Caller, Output, Profile, Reply, Transport, Upstream, Vendor, finish, signal, within};

/// One way out of the proxy for each protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Native,
    Chat,
    Claude,
    Gemini,
    Gateway,
}

impl Route {
    pub const ALL: [Self; 5] = [Self::Native, Self::Chat, Self::Claude, Self::Gemini, Self::Gateway];
    pub const ROUTED: [Self; 4] = [Self::Chat, Self::Claude, Self::Gemini, Self::Gateway];

    /// The model id that takes this route.
    pub fn model(self) -> &'static str {
        match self {
            Self::Native => NATIVE,
            Self::Chat => "chat/m",
            Self::Claude => "claude/claude-sonnet-4-5",
            Self::Gemini => "gem/gemini-3-pro",
            Self::Gateway => "gateway/m",
        }
    }
}

/// Each upstream is a provider: `openai`, `chat`, `backup`, `claude`, `gem` and `gateway`. The key of
/// provider NAME is `sk-test-NAME`.
pub struct Rig {
    pub native: Upstream,
    pub chat: Upstream,
    /// A second Chat provider, with the model `backup/m`.
    pub backup: Upstream,
    pub claude: Upstream,
    pub gemini: Upstream,
    pub gateway: Upstream,
    /// Written to `config.json` at each start.
    pub config: Value,
    /// Further variables for every program that the rig runs.
    pub env: Vec<(String, String)>,
    binary: PathBuf,
    proxy: Option<(Child, Caller)>,
    dir: TempDir,
}

impl Rig {
    /// The account that [`Rig::caller`] and the real Codex are logged in to.
    pub const ACCOUNT: &str = "acct-a";
    /// The thread of [`Rig::caller`].
    pub const THREAD: &str = "0199a000-0000-7000-8000-000000000001";

    /// Starts the upstreams, but not yet the proxy. With `FERRODEX_TEST_STORE=postgres`, its store is a database of
    /// its own there. `binary` is `env!("CARGO_BIN_EXE_ferrodex")`.
    pub async fn new(binary: impl Into<PathBuf>) -> Self {
        let binary = binary.into();
        // Codex refuses to set itself up inside the system's temporary folder.
        let scratch = binary.ancestors().nth(2).unwrap().join("tmp");
        fs::create_dir_all(&scratch).unwrap();
        let mut rig = Self {
            native: Upstream::start(Vendor::ChatGpt).await,
            chat: Upstream::start(Vendor::Chat(Profile::Plain)).await,
            backup: Upstream::start(Vendor::Chat(Profile::Plain)).await,
            claude: Upstream::start(Vendor::Anthropic).await,
            gemini: Upstream::start(Vendor::Gemini).await,
            gateway: Upstream::start(Vendor::Gateway).await,
            config: Value::Null,
            env: Vec::new(),
            binary,
            proxy: None,
            dir: tempfile::Builder::new().prefix("rig-").tempdir_in(scratch).unwrap(),
        };
        for folder in [rig.home(), rig.codex_home(), rig.workspace()] {
            fs::create_dir(folder).unwrap();
        }
        // With port 0, a command that looks for a running proxy cannot find one that the test did not start.
        rig.config = json!({"port": 0, "defaultProvider": "openai", "modelFacts": false, "providers": {
            "openai": {"adapter": "openai-responses", "authMode": "forward", "baseUrl": rig.native.base_url()},
            "chat": rig.chat.provider("sk-test-chat", "m"),
            "backup": rig.backup.provider("sk-test-backup", "m"),
            "claude": rig.claude.provider("sk-test-claude", "claude-sonnet-4-5"),
            "gem": rig.gemini.provider("sk-test-gem", "gemini-3-pro"),
            "gateway": rig.gateway.provider("sk-test-gateway", "m"),
        }});
        rig.write_config();
        #[cfg(unix)]
        if std::env::var("FERRODEX_TEST_STORE").as_deref() == Ok("postgres") {
            let url = crate::Postgres::common().map(crate::Postgres::database);
            rig.env.extend(url.map(|url| ("FERRODEX_DATABASE_URL".into(), url)));
        }
        rig
    }

    pub fn upstream(&self, route: Route) -> &Upstream {
        match route {
            Route::Native => &self.native,
            Route::Chat => &self.chat,
            Route::Claude => &self.claude,
            Route::Gemini => &self.gemini,
            Route::Gateway => &self.gateway,
        }
    }

    /// Starts one more upstream and adds it to the config as the provider `name`.
    pub async fn add_provider(&mut self, name: &str, vendor: Vendor, model: &str) -> Upstream {
        let upstream = Upstream::start(vendor).await;
        self.config["providers"][name] = upstream.provider(&format!("sk-test-{name}"), model);
        upstream
    }

    /// `$HOME`, which holds the other folders.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// `$FERRODEX_HOME`.
    pub fn home(&self) -> PathBuf {
        self.dir().join("state")
    }

    /// `$CODEX_HOME`.
    pub fn codex_home(&self) -> PathBuf {
        self.dir().join(".codex")
    }

    /// The working folder of every program.
    pub fn workspace(&self) -> PathBuf {
        self.dir().join("project")
    }

    pub fn write_config(&self) {
        let file = self.home().join("config.json");
        fs::write(&file, format!("{:#}\n", self.config)).unwrap();
        #[cfg(unix)]
        fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    }

    /// `program`, with no input and nothing of the test's environment but `PATH`.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.dir()).env("FERRODEX_HOME", self.home()).env("CODEX_HOME", self.codex_home());
        command.env("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{}/oauth/token", self.native.origin()));
        command.envs(self.env.iter().cloned()).current_dir(self.workspace()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// `ferrodex ARGUMENTS`, not yet started.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    /// Runs `ferrodex ARGUMENTS` to its end.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        finish(&mut self.command(arguments)).await
    }

    /// Writes the config and starts `ferrodex serve` on a free port.
    pub async fn start(&mut self) {
        self.write_config();
        self.start_as(&["serve", "--port", "0"]).await;
    }

    /// Makes `ferrodex ARGUMENTS` the rig's proxy, with the config file as it is.
    pub async fn start_as(&mut self, arguments: &[&str]) {
        self.start_command(&mut self.command(arguments)).await;
    }

    /// Like [`Rig::start_as`], for a command that sets something up and then executes ferrodex.
    pub async fn start_command(&mut self, command: &mut Command) {
        assert!(self.proxy.is_none(), "the proxy is running already");
        self.proxy = Some(self.spawn_as(command).await);
    }

    /// Starts a proxy on this home and waits until it prints its address. Dropping the child kills it.
    pub async fn spawn(&self, arguments: &[&str]) -> (Child, Caller) {
        self.spawn_as(&mut self.command(arguments)).await
    }

    pub(crate) async fn spawn_as(&self, command: &mut Command) -> (Child, Caller) {
        let log = fs::File::options().create(true).append(true).open(self.dir().join("proxy.log")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log.try_clone().unwrap()).spawn().unwrap();
        let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        within("the proxy to start", stdout.read_line(&mut line)).await.unwrap();
        let Some((_, rest)) = line.split_once("http://127.0.0.1:") else {
            panic!("the proxy printed no address: {line}{}", self.printed());
        };
        let origin = format!("http://127.0.0.1:{}", rest.split(|c: char| !c.is_ascii_digit()).next().unwrap());
        tokio::spawn(async move {
            let mut log = tokio::fs::File::from_std(log);
            tokio::io::copy(&mut stdout, &mut log).await?;
            log.flush().await
        });
        (child, Self::codex_at(&origin))
    }

    pub(crate) fn codex_at(origin: &str) -> Caller {
        Caller::bare(origin).account(Self::ACCOUNT).thread(Self::THREAD).header("originator", "codex_exec")
    }

    /// All that the proxies have printed, less their first lines.
    pub fn printed(&self) -> String {
        fs::read_to_string(self.dir().join("proxy.log")).unwrap_or_default()
    }

    /// All that the proxies have printed or stored, less the config.
    pub fn traces(&self) -> String {
        let entries = [self.home(), self.home().join("ferrodex-inbox")].into_iter().flat_map(fs::read_dir).flatten();
        let files = entries.map(|entry| entry.unwrap().path());
        let stored = files.filter(|path| path.is_file() && !path.ends_with("config.json"));
        stored.fold(self.printed(), |all, path| all + &String::from_utf8_lossy(&fs::read(path).unwrap_or_default()))
    }

    /// Sends the signal `name`, such as `TERM`, to the proxy.
    pub fn signal(&self, name: &str) {
        signal(&self.running().0, name);
    }

    /// Waits for the proxy to end, and returns its exit code.
    pub async fn ended(&mut self) -> Option<i32> {
        let (mut child, _) = self.proxy.take().expect("the proxy is not running");
        within("the proxy to end", child.wait()).await.unwrap().code()
    }

    /// Stops the proxy with SIGTERM, and asserts that it ends in good order.
    pub async fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.ended().await, Some(0), "{}", self.printed());
    }

    /// Ends the proxy as `kill -9` does.
    pub async fn kill(&mut self) {
        self.proxy.as_mut().expect("the proxy is not running").0.start_kill().unwrap();
        self.ended().await;
    }

    /// Kills the proxy and starts it again, on a new port.
    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.start().await;
    }

    /// The request log, oldest first. A running proxy is stopped first, which flushes it.
    pub async fn logs(&mut self) -> Vec<Value> {
        if self.proxy.is_some() {
            self.stop().await;
        }
        serde_json::from_value(self.run(&["logs", "--json"]).await.ok().json()).unwrap()
    }

    /// `http://127.0.0.1:PORT` of the running proxy.
    pub fn origin(&self) -> &str {
        &self.running().1.origin
    }

    /// A logged-in Codex on [`Rig::THREAD`]. It does not outlast a restart.
    pub fn caller(&self) -> Caller {
        self.running().1.clone()
    }

    /// The base URL with the owner's token, which ferrodex gives to the clients that it sets up.
    pub fn owner_url(&self) -> String {
        format!("{}/k/{}", self.origin(), fs::read_to_string(self.home().join("owner-token")).unwrap())
    }

    /// Like [`Rig::caller`], but admitted even once a client key exists.
    pub fn owner(&self) -> Caller {
        Self::codex_at(&self.owner_url())
    }

    /// One turn over SSE.
    pub async fn turn(&self, model: &str, items: &[Value]) -> Reply {
        self.turn_via(Transport::Sse, model, items).await
    }

    pub async fn turn_via(&self, via: Transport, model: &str, items: &[Value]) -> Reply {
        self.caller().turn(via, model, items).await
    }

    fn running(&self) -> &(Child, Caller) {
        self.proxy.as_ref().expect("the proxy is not running")
    }
}

impl Drop for Rig {
    #[expect(clippy::print_stderr, reason = "the test runner shows it beside the failure")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the proxy printed:\n{}", self.printed());
        }
    }
}
