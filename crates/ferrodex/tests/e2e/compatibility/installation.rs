//! A scratch home with the release's config and one of its databases.

use std::fs::{self, File};

use ferrodex_testkit::items::{NATIVE, agent_message, forged, user};
use ferrodex_testkit::{Answer, Caller, Output, Postgres, Rig, Transport, Upstream, Vendor};

use super::{release_json, release_path};
use crate::idle_rig;

/// The key in `release/config.json`. It has no name, so it shares its ledger with callers that show no key.
pub(super) const OPERATOR_KEY: &str = "test-operator-key";
const ADMIN_TOKEN: &str = "test-admin-token-0123456789";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    /// The name in `release/` of a file that belongs to this store's database.
    pub(super) fn file(self, name: &str) -> String {
        match self {
            Self::Sqlite => format!("sqlite/{name}"),
            Self::Postgres => format!("postgres/{name}"),
        }
    }

    /// The client key that the release issued under `name`.
    pub(super) fn client_key(self, name: &str) -> String {
        release_json(&self.file("client.json"))["keys"][name].as_str().unwrap().to_owned()
    }
}

pub(super) struct Installation {
    /// Its `backup` upstream serves the provider `pool`.
    pub(super) rig: Rig,
    /// Serves the provider `api`, which is an OpenAI endpoint other than the ChatGPT backend.
    pub(super) api: Upstream,
}

impl Installation {
    /// The release's config, with an empty SQLite database.
    pub(super) async fn empty() -> Self {
        let mut rig = idle_rig().await;
        let api = Upstream::start(Vendor::OpenAi).await;
        // Its providers are at `http://` addresses that look public, so it gets the changelog's upgrade step for those.
        let config = fs::read_to_string(release_path("config.json")).unwrap();
        fs::write(rig.home().join("config.json"), config.replace(r#""proxy":"#, r#""allowHttp": true, "proxy":"#))
            .unwrap();
        // The test chooses the store, whichever one the rest of the suite runs on.
        rig.env.clear();
        for (variable, upstream) in [
            ("OPENAI_STAND_IN", &rig.native),
            ("API_STAND_IN", &api),
            ("CHAT_STAND_IN", &rig.chat),
            ("POOL_STAND_IN", &rig.backup),
            ("CLAUDE_STAND_IN", &rig.claude),
            ("GEMINI_STAND_IN", &rig.gemini),
        ] {
            rig.env.push((variable.into(), upstream.origin().into()));
        }
        // No output may depend on the machine's time zone, or on the clients that are installed there.
        rig.env.push(("TZ".into(), "UTC".into()));
        rig.env.push(("PATH".into(), rig.workspace().to_str().unwrap().into()));
        rig.env.push(("FERRODEX_ADMIN_TOKEN".into(), ADMIN_TOKEN.into()));
        Self { rig, api }
    }

    /// The release's config and database. Returns `None` if that needs PostgreSQL and it is not installed.
    pub(super) async fn released(store: Store) -> Option<Self> {
        let mut installation = Self::empty().await;
        let rig = &mut installation.rig;
        match store {
            Store::Sqlite => {
                fs::copy(release_path("sqlite/ferrodex.db"), rig.home().join("ferrodex.db")).unwrap();
            }
            Store::Postgres => {
                let server = Postgres::common()?;
                let url = server.database();
                let dump = File::open(release_path("postgres/dump.sql")).unwrap();
                let mut psql = server.program("psql");
                let output = psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &url]).stdin(dump).output().unwrap();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                rig.env.push(("FERRODEX_DATABASE_URL".into(), url));
            }
        }
        Some(installation)
    }

    /// Starts the proxy, which also upgrades the database. Commands never upgrade a PostgreSQL database.
    pub(super) async fn start(&mut self) {
        self.rig.start_as(&["serve", "--port", "0"]).await;
    }

    /// Runs `ferrodex` with the words of `line`.
    pub(super) async fn run(&self, line: &str) -> Output {
        self.rig.run(&line.split(' ').collect::<Vec<_>>()).await
    }

    pub(super) fn caller(&self, key: &str) -> Caller {
        self.rig.caller().header("x-ferrodex-api-key", key)
    }

    pub(super) async fn dashboard_page(&self, path: &str) -> String {
        let admin = Caller::bare(self.rig.origin()).header("authorization", &format!("Bearer {ADMIN_TOKEN}"));
        let page = admin.get(path).await;
        assert_eq!(page.status, 200, "{path}: {}", page.body);
        page.body
    }

    /// Gives the running proxy something to report: a cost, a repair, a cooldown and a failure.
    pub(super) async fn send_traffic(&self) {
        let caller = self.caller(OPERATOR_KEY).thread("traffic");
        let greeting = [user("Hello.")];
        caller.turn(Transport::Sse, "chat/m", &greeting).await.ok();
        caller.turn(Transport::Sse, NATIVE, &[agent_message(&forged())]).await.ok();
        let rate_limit = Answer::error(429, "Slow down.")
            .header("retry-after", "3600")
            .header("x-ratelimit-limit-requests", "10")
            .header("x-ratelimit-remaining-requests", "0")
            .header("x-ratelimit-reset-requests", "1h");
        self.rig.backup.script(rate_limit);
        caller.turn(Transport::Sse, "pool/m", &greeting).await.ok();
        self.rig.chat.script(Answer::error(400, "Blocked by content_policy."));
        caller.turn(Transport::Sse, "chat/m", &greeting).await.failed();
    }
}
